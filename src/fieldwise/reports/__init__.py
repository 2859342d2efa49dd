"""Evaluation and drift, as tables and as HTML."""
