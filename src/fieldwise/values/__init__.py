"""Amounts, dates and times as they are printed, and the values that they stand for. No model is involved."""
