"""Errors, results, the token tree and the runtime protocol. No heavy imports."""
