"""The HTTP server: extraction, chat completions and System One questions."""
