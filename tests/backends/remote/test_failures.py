"""Servers that are slow, busy, gone or wrong, and keys that must not get out."""

import json
import logging
import zipfile

import pytest
from support import tickets
from support.reading import read
from support.stub import wants

from fieldwise import Extractor, InputError, Model, ModelError, TextTooLongError
from fieldwise.backends.remote import connection
from fieldwise.core.errors import CancelledError

SCHEMA, KEY = tickets.schema("urgent"), "sk-made-up-0123456789"
YES = wants("Yes", '{"answer": "Yes"}')


def remote(server, **options):
    return Extractor(SCHEMA, model=Model(base_url=server.url, api_key=server.key), effort="fast", **options)


@pytest.mark.parametrize("form", ["{}", "{}/", "{}/v1", "{}/v1/", "{}/v1/chat/completions", " {} "])
def test_an_address_as_people_write_it(serve, form):
    url = serve(YES).url
    for written in (url, url.removeprefix("http://")):
        assert repr(Model(base_url=form.format(written))) == "Model('stub', runtime='vllm')"


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://", "http://127.0.0.1:port", "127.0.0.1?key=1", 80])
def test_what_is_no_address(url):
    with pytest.raises(InputError, match="base_url must be"):
        Model(base_url=url)


def test_wrong_arguments_are_named(serve):
    server = serve(YES)
    with pytest.raises(InputError, match="precision is for a model on this machine"):
        Model(base_url=server.url, precision="float32")
    with pytest.raises(InputError, match="give its base_url"):
        Model(api_key=KEY)
    server.names = ["one", "two"]
    for name, cause in (((), "several models"), (("three",), "no model three")):
        with pytest.raises(ModelError, match=f"{cause}; name one of one, two"):
            Model(*name, base_url=server.url)


def test_a_server_that_is_not_running_is_reported_at_once(serve, pauses):
    (server := serve(YES)).stop()
    with pytest.raises(ModelError, match=r"nothing answers at .* start the server"):
        Model(base_url=server.url)
    assert pauses == []


def test_what_passes_is_waited_out(serve, pauses):
    server = serve(YES)
    server.faults += [(429, {"Retry-After": 7}), "drop", (503, {}), (429, {"Retry-After": "soon"}), (500, {})]
    assert remote(server).predict("Now!").value == {"urgent": True}
    assert (pauses[0], len(pauses)) == (7, 5)


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (["drop"] * 50, "out of reach"),
        ([(429, {"Retry-After": 3600})], "asks to wait 3600 s"),
        ([(429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})], "asks to wait"),
        ([(500, {})] * 2, r"answered 500 \(not now\)"),
        ([(307, {"Location": "/elsewhere"})], "redirects to /elsewhere"),
        (["hang"] * 2, "gave no answer"),
    ],
)
def test_what_lasts_is_an_error_of_the_model_and_not_of_the_row(serve, pauses, monkeypatch, faults, cause):
    server = serve(YES)
    extractor, server.faults = remote(server), list(faults)
    monkeypatch.setattr(connection, "TIMEOUT", 0.05 if "hang" in faults else 60)
    with pytest.raises(ModelError, match=cause):
        list(extractor.predict_many(["Now!"], errors="return"))
    assert sum(pauses) <= connection.PATIENCE


def test_a_server_that_wants_the_request_otherwise_says_so(serve):
    server = serve(YES, "openai")
    refusals = ["top_logprobs must be between 0 and 5", "'max_tokens' is not supported; use 'max_completion_tokens'"]
    server.faults += [(400, {}, {"message": message}) for message in refusals]
    assert remote(server).predict("Now!").value == {"urgent": True}
    assert (server.bodies[-1]["top_logprobs"], "max_tokens" in server.bodies[-1]) == (5, False)


def test_a_text_that_the_server_filters_costs_only_its_row(serve):
    server = serve(YES, "openai")
    server.faults.append((400, {}, {"message": "filtered", "code": "content_filter"}))
    outcomes = list(remote(server).predict_many(["One.", "Two."], errors="return"))
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["GenerationError", "Result"]


def test_a_request_that_hangs_can_be_cancelled(serve):
    server = serve(YES)
    server.faults.append("hang")
    with pytest.raises(CancelledError):
        remote(server)._pipeline.predict("Now!", cancelled=lambda: bool(server.bodies))


def test_no_log_probabilities(serve, kind):
    server = serve(YES, kind)
    server.has_logprobs = False
    with pytest.raises(ModelError, match="gives no log-probabilities"):
        remote(server).predict("Now!")


@pytest.mark.parametrize("cuts", [False, True])
def test_a_text_is_never_cut_unasked(serve, cuts):
    server = serve(YES, "openai", context=1500)
    server.cuts_prompts = cuts
    refused = read(remote(server), "a " * 3000)
    assert isinstance(refused, TextTooLongError)
    assert "raise the server's context length" in str(refused)
    reading = read(remote(server, truncate=True), "a " * 3000)
    assert reading.truncated


def test_the_key_gets_nowhere(serve, tmp_path, caplog):
    server = serve(YES, key=KEY)
    for wrong in (None, "sk-wrong-0123456789"):
        with pytest.raises(ModelError, match=r"401.*api_key") as raised:
            Model(base_url=server.url, api_key=wrong)
        assert "0123456789" not in str(raised.value)
    with pytest.raises(InputError) as raised:
        Model(base_url=server.url, api_key=f"{KEY}\nmore")
    assert KEY not in str(raised.value)
    with caplog.at_level(logging.DEBUG):
        (extractor := remote(server)).predict("Now!")
    extractor.save(tmp_path / "a.task")
    with zipfile.ZipFile(tmp_path / "a.task") as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    assert caplog.text
    assert KEY not in caplog.text
    assert not any(secret.encode() in stored for secret in (KEY, "127.0.0.1"))


def test_a_task_asks_only_a_server_that_the_caller_names(serve, tmp_path):
    server = serve(tickets.model()._engine.runtime._logits)
    texts, labels = tickets.rows(40, "odd")
    fitted = Extractor(tickets.schema("odd"), model=Model(base_url=server.url), embedder=None).fit(texts, labels)
    fitted.save(tmp_path / "a.task")
    server.bodies.clear()
    with pytest.raises(ModelError, match="address is never stored"):
        Extractor.load(tmp_path / "a.task").predict(texts[0])
    assert server.bodies == []
    texts, labels = tickets.rows(5, "odd", seed=1)
    results = list(Extractor.load(tmp_path / "a.task", model=Model(base_url=server.url)).predict_many(texts))
    assert [result.value for result in results] == labels
    assert all(result.fields["/odd"].calibrated for result in results)
    server.names = ["other"]
    with pytest.raises(ModelError, match="made with the model stub"):
        Extractor.load(tmp_path / "a.task", model=Model(base_url=server.url))


def test_a_run_stops_where_its_server_does_and_loses_no_row(serve, command, tmp_path):
    server = serve(YES, "openai", key=KEY)
    (tmp_path / "in.csv").write_text("text\n" + "".join(f"Row number {n} here\n" for n in range(80)))
    line = ["run", "--field", "urgent: bool", "in.csv", "-o", "out.jsonl", "--effort", "fast", "--embedder", "none"]
    variables = {"FIELDWISE_BASE_URL": server.url, "FIELDWISE_MODEL_API_KEY": KEY}
    server.faults += [None] * 20 + ["drop", (429, {})] + [None] * 50 + [(429, {"Retry-After": 3600})] * 8
    stopped = command(*line, **variables)
    assert (stopped.returncode, "asks to wait" in stopped.stderr) == (1, True), stopped.stderr
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert "address is never stored" in command(*line).stderr
    server.faults.clear()
    finished = command(*line, **variables)
    assert "Resuming after" in finished.stderr
    rows = [json.loads(row) for row in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["text"], row["value"]) for row in rows] == [
        (f"Row number {n} here", {"urgent": True}) for n in range(80)
    ]
    assert KEY not in stopped.stderr + finished.stderr
