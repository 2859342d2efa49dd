import os
import subprocess
import sys

import pytest
from support.limited_server import LimitedServer

from fieldwise.backends.remote import connection


@pytest.fixture
def serve():
    started = []

    def start(*arguments, **options):
        started.append(LimitedServer(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture(params=["vllm", "openai"])
def kind(request):
    return request.param


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that would have been waited."""
    waited = []
    monkeypatch.setattr(connection, "_wait", lambda seconds, _: waited.append(seconds))
    return waited


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **variables):
        line = [sys.executable, "-m", "fieldwise", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run
