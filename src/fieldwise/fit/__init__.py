"""From labels or a teacher to a fitted task."""
