"""Takes requests through a runtime."""
