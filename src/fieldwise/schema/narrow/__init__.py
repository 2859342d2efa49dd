"""Schemas narrowed to what a grammar can enforce."""
