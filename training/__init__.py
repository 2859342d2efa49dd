"""Trains the adapter that the package ships. See README.md in this folder."""
