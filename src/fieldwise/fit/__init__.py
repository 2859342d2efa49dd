"""From labels or a teacher to a scorer, and how well one does."""
