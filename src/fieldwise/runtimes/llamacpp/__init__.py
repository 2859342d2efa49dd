"""GGUF files, through the low-level interface of llama.cpp."""
