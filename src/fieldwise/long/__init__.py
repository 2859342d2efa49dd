"""Texts that are too long for one prompt, and the passages that support an answer."""
