"""Tokens only: the scheduler, the prefix cache, tries and grammars."""
