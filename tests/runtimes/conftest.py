from functools import cache

import pytest
from runtimes.harness import SHAPES
from support.tiny import write_checkpoint


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """A tiny checkpoint for each name in `SHAPES`, written once."""
    return cache(lambda shape: write_checkpoint(tmp_path_factory.mktemp(shape), **SHAPES[shape]))
