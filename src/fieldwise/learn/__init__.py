"""Heads, calibration, error bounds and metrics, over plain arrays."""
