"""A task: its file, its model, and the scorer that they come to."""
