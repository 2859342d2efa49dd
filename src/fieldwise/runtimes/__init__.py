"""Models and the embedder, with no schemas."""
