import os

import pytest
from support import SMALL_MODEL
from support.tiny import write_checkpoint

from fieldwise import Model


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Conversions go to a folder of the run's own. Subprocesses inherit it."""
    os.environ["FIELDWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("FIELDWISE_MODEL", None)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, private_cache):
    """A three-layer Llama with random weights and a context of 4,096 tokens."""
    return write_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return Model(tiny_folder, runtime="onnx", precision="float32", threads=1)


@pytest.fixture(scope="session")
def small_model(private_cache):
    """Real weights, for mechanics. Too small to judge accuracy by."""
    return Model(SMALL_MODEL, runtime="onnx")
