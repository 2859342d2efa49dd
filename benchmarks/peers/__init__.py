"""The engines that `speed.py` races fieldwise against. Each imports its own library, so any can be left out."""
