"""The page for checking rows, which `fieldwise label` serves."""
