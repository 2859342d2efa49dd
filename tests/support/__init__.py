"""Tiny checkpoints, a plain reference and a scripted runtime, shared by all tests."""

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
