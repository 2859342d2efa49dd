"""Prompts, option tries and grammars."""
