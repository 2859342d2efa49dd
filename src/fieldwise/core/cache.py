"""The per-user folder for converted models and prepared schemas."""

import os
from pathlib import Path


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FIELDWISE_CACHE") or user_cache_path("fieldwise")).expanduser()
