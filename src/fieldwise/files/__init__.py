"""Reading and writing tables of texts, labels and results."""
