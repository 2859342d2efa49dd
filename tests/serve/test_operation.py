"""Limits, the queue, cancellation, keys and logs."""

import gzip
import json
import logging
import re
import runpy
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest
import zstandard
from support.stub import stub_model

from fieldwise.serve.bodies import MAX_BODY_BYTES

JSON = {"content-type": "application/json"}
QUESTION = {"model": "jev-latest", "state": "Hello", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}
CHAT = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
PACKERS = {"zstd": zstandard.compress, "gzip": gzip.compress, "identity": bytes}


def sample(server, name, **labels):
    return server.service.metrics.registry.get_sample_value(f"fieldwise_{name}", labels) or 0


def connect(server, path, length, body=b""):
    connection = socket.create_connection((server.base_url.host, server.base_url.port), timeout=120)
    head = (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
    connection.sendall(head.encode() + body)
    return connection


@pytest.mark.parametrize("encoding", PACKERS)
def test_the_size_limit_is_exact_before_and_after_unpacking(stub_server, encoding):
    for size, status in ((MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)):
        body = PACKERS[encoding](json.dumps(QUESTION).encode().ljust(size))
        # An iterator is sent in chunks, with no length announced.
        response = stub_server.post(
            "/v1/systemone", content=iter([body]), headers=JSON | {"content-encoding": encoding}
        )
        assert response.status_code == status


def test_a_body_in_several_zstd_frames_is_read_whole(stub_server):
    body = json.dumps(QUESTION).encode()
    frames = zstandard.compress(body[:20]) + zstandard.compress(body[20:])
    assert stub_server.post("/v1/systemone", content=frames, headers=JSON | {"content-encoding": "zstd"}).is_success


def test_an_announced_oversize_body_is_refused_before_it_is_sent(stub_server):
    with connect(stub_server, "/v1/systemone", MAX_BODY_BYTES + 1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", JSON, 422),
        (b"[]", JSON, 422),
        (b"\xff\xfe", JSON, 422),
        (b"[" * 100_000, JSON, 422),
        *(
            (json.dumps(QUESTION).encode().replace(b'"Hello"', state), JSON, 422)
            for state in (b"[NaN]", b"[1e999]", b'{"\\ud800": 1}', b"[" * 200 + b"]" * 200, b"[" + b"9" * 5_000 + b"]")
        ),
        (b"{}", JSON | {"content-encoding": "zstd"}, 400),
        (gzip.compress(b"{}")[:-9], JSON | {"content-encoding": "gzip"}, 400),
        (b"{}", JSON | {"content-encoding": "br"}, 415),
        (b"{}", {"content-type": "multipart/form-data; boundary=x"}, 415),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_broken_body_gets_a_json_error(stub_server, body, headers, status):
    response = stub_server.post("/v1/systemone", content=body, headers=headers)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert response.json()["detail"]
    assert response.headers["x-typesafe-request-id"]


def test_a_full_queue_answers_429_while_health_checks_answer_and_the_rest_share_a_pass(serve, held, until):
    server = serve(held.model, max_queue=4)
    extend, sizes = held.runtime.extend, []
    held.runtime.extend = lambda groups: (sizes.append(len(groups)), extend(groups))
    short = CHAT | {"max_tokens": 1}
    with ThreadPoolExecutor(4) as threads:
        sent = [threads.submit(server.post, "/v1/chat/completions", json=short)]
        assert held.entered.wait(120)
        sent += [threads.submit(server.post, "/v1/chat/completions", json=short) for _ in range(3)]
        until(lambda: len(held.model._engine.scheduler._submitted) == 3)
        for path, body in (("/v1/systemone", QUESTION), ("/v1/chat/completions", CHAT)):
            refused = server.post(path, json=body)
            assert refused.status_code == 429
            assert int(refused.headers["retry-after"]) >= 1
        assert server.get("/healthz").status_code == 200
        assert "fieldwise_queue_depth 4.0" in server.get("/metrics").text
        held.open.set()
        assert [future.result().status_code for future in sent] == [200] * 4
    assert sizes[-2:] == [1, 3]
    assert server.post("/v1/systemone", json=QUESTION).status_code == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", CHAT),
        ("/v1/chat/completions", CHAT | {"stream": True}),
        ("/v1/extract", {"texts": ["9 " * 150] * 50, "schema": {"type": "boolean"}}),
        (
            "/v1/systemone",
            QUESTION | {"questions": {n: {"type": "noul", "instructions": n} for n in map(str, range(99))}},
        ),
    ],
)
def test_a_client_that_leaves_costs_no_further_pass(serve, held, until, path, body):
    server = serve(held.model)
    sent = json.dumps(body).encode()
    with connect(server, path, len(sent), sent):
        assert held.entered.wait(120)
    until(lambda: sample(server, "requests_total", route=path, status="499") == 1)
    held.runtime.extend = lambda groups: pytest.fail("another pass was made")
    held.open.set()
    until(lambda: sample(server, "queue_depth") == 0)
    assert all(segment.parent is None for segment in held.runtime.held)


def test_a_request_past_the_deadline_is_told_so_and_stops(serve, held, until):
    server = serve(held.model, timeout=0.2)
    response = server.post("/v1/chat/completions", json=CHAT)
    assert (response.status_code, response.json()["error"]["code"]) == (408, "request_timeout")
    held.open.set()
    until(lambda: sample(server, "queue_depth") == 0)
    assert len(held.runtime.paths) <= 1


def test_a_stalled_upload_takes_no_place_in_the_queue(serve):
    server = serve(stub_model(), max_queue=1)
    with connect(server, "/v1/systemone", 1_000, b"{"):
        assert server.post("/v1/systemone", json=QUESTION).status_code == 200


def test_the_key_guards_everything_but_health_and_docs(serve):
    server = serve(stub_model(), api_key="secret")
    for sent in (b"", b"Bearer wrong", b"Basic secret", b"secret", "Bearer sécret".encode()):
        for path in ("/v1/models", "/metrics", "/v1/extract", "/nowhere"):
            assert server.get(path, headers={b"authorization": sent}).status_code == 401
    assert all(server.get(path).status_code == 200 for path in ("/healthz", "/docs", "/openapi.json"))
    assert server.get("/metrics", headers={"authorization": "bearer secret"}).status_code == 200


def test_a_server_with_no_key_answers_only_to_names_that_no_web_page_can_have(serve):
    server = serve(stub_model(), allowed_hosts=["Triage.internal"])

    def status(host, path="/v1/tasks"):
        return server.get(path, headers={"host": host}).status_code

    for host in ("localhost", "LOCALHOST.:9", "app.localhost", "127.0.0.1:9", "[::1]:9", "triage.internal:443"):
        assert status(host) == 200
    for host in ("page.example", "localhost.page.example:8000", "127.0.0.1.page.example", "notlocalhost", "[", ""):
        assert (status(host), status(host, "/docs"), status(host, "/healthz")) == (403, 403, 200)
    refused = server.post("/v1/chat/completions", json=CHAT, headers={"host": "page.example"})
    assert (refused.status_code, "--allow-host" in refused.json()["error"]["message"]) == (403, True)
    keyed = serve(stub_model(), api_key="secret")
    assert keyed.get("/v1/tasks", headers={"host": "any.example", "authorization": "Bearer secret"}).is_success


def test_openais_client_does_not_send_a_request_again_after_the_deadline(serve, held, until):
    server = serve(held.model, timeout=0.05)
    with pytest.raises(openai.APIStatusError, match="raise --timeout"):
        server.openai.with_options(max_retries=2).chat.completions.create(**CHAT)
    until(lambda: sample(server, "requests_total", route="/v1/chat/completions", status="408"))
    assert sample(server, "requests_total", route="/v1/chat/completions", status="408") == 1


def test_no_text_reaches_the_log_or_the_metrics(serve, caplog, until):
    def logits(runtime, written):
        raise RuntimeError(written)

    caplog.set_level(logging.INFO, "fieldwise.serve")
    server = serve(stub_model(logits))
    word = "confidential"
    failed = server.post(f"/v1/systemone?{word}", json=QUESTION | {"state": word})
    assert failed.status_code == 500  # the model's own failure, which no request can bring about
    assert server.get(f"/{word}").json()["detail"]["error_type"] == "not_found"
    until(lambda: "other 404" in caplog.text)
    assert "RuntimeError" in caplog.text
    assert word not in caplog.text + failed.text + server.get("/metrics").text


def test_the_docs_page_is_whole_and_loads_nothing_from_elsewhere(stub_server):
    page = stub_server.get("/", follow_redirects=True).text
    assert all(path in page for path in stub_server.get("/openapi.json").json()["paths"])
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))
    assert not re.search("https?:|src=", page)


def test_many_clients_get_their_own_answers(serve, tiny_model):
    load = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "server_load.py"))
    server = serve(tiny_model, max_queue=28)
    report = load["run_load"](server.url, 32, 240, lambda: 0)
    assert report["faults"] == []
    assert report["distinct_answers"] == [32] * 4
    assert report["outcomes"]["200"] > 32
    assert httpx.get(f"{server.url}/healthz", trust_env=False).is_success


def test_health_checks_answer_head_and_other_routes_name_their_method(serve):
    server = serve(stub_model(), api_key="secret")
    assert [server.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    server.headers["authorization"] = "Bearer secret"
    refused = server.get("/v1/extract")
    assert (refused.status_code, refused.json()["detail"]["message"]) == (405, "method not allowed; send a POST")
