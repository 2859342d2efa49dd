"""Resumable runs over a whole file, on this machine or on Ray."""
