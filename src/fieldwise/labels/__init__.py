"""From rows and Python values to checked labels."""
