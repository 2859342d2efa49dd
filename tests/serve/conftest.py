import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import openai
import pytest
from support.stub import stub_model

from fieldwise.serve.running import address_of, bind, http_server
from fieldwise.serve.service import Service


@contextmanager
def serving(model, **settings):
    """A client of a real server on loopback. It has the root's `url`, the server's `service` and an `openai` client."""
    service = Service(engine=model._engine, **settings)
    server = http_server(service)
    with bind("127.0.0.1", 0) as listener:
        listener.listen()
        url = address_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.url, client.service = url, service
                # Strict, so that an answer which lacks a field of OpenAI's types fails.
                settings = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
                with openai.OpenAI(base_url=f"{url}/v1", **settings) as client.openai:
                    yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda model, **settings: stack.enter_context(serving(model, **settings))


@pytest.fixture(scope="module")
def tiny_server(tiny_model):
    with serving(tiny_model) as client:
        yield client


@pytest.fixture(scope="module")
def stub_server():
    with serving(stub_model()) as client:
        yield client


class Held:
    """A model that never stops writing, and whose passes wait while `open` is clear."""

    def __init__(self):
        self.open, self.entered = threading.Event(), threading.Event()
        self.model = stub_model(self._logits)
        self.runtime = self.model._engine.runtime

    def _logits(self, runtime, written):
        self.entered.set()
        assert self.open.wait(120)
        scores = np.zeros(runtime.size)
        scores[runtime.pieces.index(b"a")] = 9
        return scores


@pytest.fixture
def held(serve):
    """Asks for `serve` so that it is opened before the server is stopped."""
    own = Held()
    yield own
    own.open.set()


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never came about"
            time.sleep(0.005)

    return wait
