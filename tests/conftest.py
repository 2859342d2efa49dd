import os
import signal

import pytest
from support import SMALL_MODEL
from support.tiny import write_checkpoint

from fieldwise import Model
from fieldwise.prompts.profiles import PROFILES
from fieldwise.scoring.spec import TaskSpec


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests start and then interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Conversions go to a folder of the run's own. Subprocesses inherit it."""
    os.environ["FIELDWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("FIELDWISE_MODEL", "FIELDWISE_BASE_URL", "FIELDWISE_MODEL_API_KEY"):
        os.environ.pop(name, None)


@pytest.fixture
def profile_1(monkeypatch):
    """For tests of the prompt and corrections that format 1 tasks are still read with."""
    monkeypatch.setitem(TaskSpec.__init__.__kwdefaults__, "profile", PROFILES[1])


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
