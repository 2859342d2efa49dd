"""From a text to scores for each field, and from those to a result."""
