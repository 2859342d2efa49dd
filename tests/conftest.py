import os
import signal
from pathlib import Path

import pytest
from support import SMALL_MODEL, fake
from support.tiny import write_checkpoint

from fieldwise import Model
from fieldwise.backends import models

# These need the test-all extra even to be imported, or take long.
SLOW_FILES = (
    "adapter",
    "backends/remote/test_live.py",
    "backends/test_local.py",
    "batch/test_ray.py",
    "batch/test_resume.py",
    "fit/test_certificate.py",
    "fit/test_docs.py",
    "learn/test_arrays.py",
    "pages",
    "runtimes",
    "schema/test_always_valid.py",
    "serve/test_docs.py",
    "serve/test_fuzz.py",
    "serve/test_mcp.py",
    "serve/test_system_one.py",
)
SLOW_FIXTURES = {"tiny_folder", "small_model"}


def is_slow(path):
    return any(path.is_relative_to(Path(__file__).parent / name) for name in SLOW_FILES)


def pytest_ignore_collect(collection_path, config):
    return True if config.option.markexpr == "not slow" and is_slow(collection_path) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if is_slow(item.path) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests start and then interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Conversions go to a folder of the run's own. Subprocesses inherit it."""
    os.environ["FIELDWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("FIELDWISE_MODEL", "FIELDWISE_BASE_URL", "FIELDWISE_MODEL_API_KEY"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def fake_backends(monkeypatch):
    """Only a `fake_model` gets one."""
    monkeypatch.setattr(models, "open_backend", fake.open_backend(models.open_backend))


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
