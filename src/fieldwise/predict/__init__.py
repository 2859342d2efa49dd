"""A task with its model: the main loop, the fallback and explanations."""
