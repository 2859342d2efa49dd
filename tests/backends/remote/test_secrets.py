"""Keys and texts that must reach neither a proxy nor a pickle."""

import copy
import pickle
import socket
import sys

import pytest
from support import tickets
from support.limited_server import Routes
from support.stub import wants

from fieldwise import Extractor, Model, ModelError
from fieldwise.store import pickling

KEY = "sk-made-up-0123456789"
YES = wants("Yes", '{"answer": "Yes"}', '{"urgent": true}')


def models(path, _body):
    return (200, {"data": [{"id": "a"}]}) if path.endswith("/v1/models") else (404, {})


@pytest.fixture
def proxy(monkeypatch):
    with Routes(models) as running:
        for name in ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, running.url)
        yield running


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have fewer ways to name themselves")
@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "0.0.0.0", "localhost", "127.1"])
def test_no_proxy_stands_before_this_machine(proxy, host):
    with Routes(models, host if host == "127.0.0.2" else "127.0.0.1") as server:
        Model(base_url=f"http://{host}:{server.port}", api_key=KEY)
    assert (bool(server.requests), proxy.requests) == (True, [])


def test_a_name_counts_by_what_it_resolves_to(proxy, monkeypatch):
    def resolve(host, *arguments, look_up=socket.getaddrinfo, **options):
        if host == "elsewhere.invalid":
            raise socket.gaierror
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with Routes(models) as server:
        Model(base_url=f"http://here.invalid:{server.port}")
    assert proxy.requests == []
    Model(base_url="http://elsewhere.invalid")
    assert proxy.requests[0][0] == "http://elsewhere.invalid/v1/models"


def remote(**connection):
    return Extractor(tickets.schema("urgent"), model=Model(**connection), embedder=None, effort="fast")


def test_a_pickle_holds_no_key_and_finds_it_again(serve, monkeypatch):
    monkeypatch.setenv("THE_USERS_OWN_NAME", KEY)
    extractor = remote(base_url=serve(YES, key=KEY).url, api_key=KEY)
    pickled = pickle.dumps(extractor)
    assert KEY.encode() not in pickled
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(pickling, "_TOKENS", {})  # as in another process
        assert pickle.loads(pickled).predict("Now!").value == {"urgent": True}
        monkeypatch.delenv("THE_USERS_OWN_NAME")
        with pytest.raises(ModelError, match=r"401.*environment variable"):
            pickle.loads(pickled).predict("Now!")
    assert copy.deepcopy(extractor).predict("Now!").value == {"urgent": True}


def test_a_pickle_holds_no_password_from_an_address(serve):
    extractor = remote(base_url=serve(YES).url.replace("//", "//user:made-up-password@"))
    pickled = pickle.dumps(extractor)
    assert b"made-up-password" not in pickled
    assert pickle.loads(pickled)._pipeline.model.base_url.startswith("http://user:made-up-password@")


def test_a_pickle_holds_no_text_that_was_suggested(serve):
    extractor = remote(base_url=serve(YES).url)
    assert extractor.suggest(["a confidential matter", "another confidential one"], 2)
    assert b"confidential" not in pickle.dumps(extractor)
