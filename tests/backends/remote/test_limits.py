"""What each kind of server refuses or leaves out, on mocks that keep to its stated limits."""

import json
import math

import pytest
from support.limited_server import Routes, ollama, speculating_llama_server
from support.stub import wants

from fieldwise import Extractor, GenerationError, Model, ModelError
from fieldwise.backends.remote.connect import connect
from fieldwise.backends.remote.server import Ask

HELLO = [{"role": "user", "content": "Hello"}]
CARDS = {"data": [{"id": "a"}]}


def remote(server, **fields):
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return Extractor(schema, model=Model(base_url=server.url), embedder=None, effort="fast")


def chat_server(content, *steps):
    """Each step is a token, its log-probability, and whether any are shown beside it."""
    tokens = [({"token": token, "logprob": logprob}, shown) for token, logprob, shown in steps]
    entries = [entry | {"top_logprobs": [entry] if shown else []} for entry, shown in tokens]
    choice = {"message": {"content": content}, "logprobs": {"content": entries}, "finish_reason": "length"}
    return Routes(lambda _, body: (200, {"choices": [choice]} if body else CARDS))


@pytest.mark.parametrize("ending", ["}", "\n}", ', "more": 1}'])
def test_vllm_writes_a_number_with_four_stop_strings(serve, ending):
    server = serve(wants('{"total": 1284' + ending), "vllm")
    assert remote(server, total={"type": "integer"}).predict("It came to 1284.").value == {"total": 1284}
    assert not any("response_format" in body for body in server.bodies)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": "string", "format": "uri"}, "https://shop.example/a"),
        ({"enum": ['12" pipe', "hose"]}, '12" pipe'),
        ({"enum": ["two\nlines", "one"]}, "two\nlines"),
    ],
)
def test_what_strict_mode_refuses_is_asked_without_it(serve, field, value):
    written = json.dumps({"item": value})
    server = serve(wants(written, json.dumps({"answer": value})), "openai")
    server.is_openai = True
    assert remote(server, item=field).predict(f"Send {value} today").value == {"item": value}
    schema = {"type": "object", "properties": {"item": field}, "required": ["item"], "additionalProperties": False}
    assert Model(base_url=server.url).generate("Which?", schema=schema).text == written


def test_a_quote_in_one_text_does_not_stop_the_others(serve):
    server = serve(wants('{"item": "pipes"}'), "openai")
    server.is_openai = True
    extractor = remote(server, item={"type": "string", "x-span": True})
    quoted, plain = extractor.predict_many(['A 12" pipe', "Two pipes"], errors="return")
    assert (type(quoted), plain.value) == (GenerationError, {"item": "pipes"})
    assert any(not body["response_format"]["json_schema"]["strict"] for body in server.bodies)


@pytest.mark.parametrize("status", [401, 403])
def test_a_key_that_may_not_list_models_serves_a_model_that_is_named(status):
    with Routes(lambda *_: (status, {"error": {"message": "Missing scopes: api.model.read"}})) as server:
        assert repr(Model("a", base_url=server.url, api_key="key")) == "Model('a', runtime='openai')"
        with pytest.raises(ModelError, match="Missing scopes"):
            Model(base_url=server.url, api_key="key")


def test_drafted_tokens_get_their_real_probabilities():
    written = [("A", 0.5), ("b", 0.8), None, ("é", 0.7), ("c", 0.9)]
    with speculating_llama_server(written) as server:
        reply = connect(None, server.url, None).complete(Ask(HELLO, max_tokens=9, top=5))
    assert [math.exp(step.taken.logprob) for step in reply.steps] == pytest.approx([0.5, 0.8, 0.7, 0.9])
    assert all(step.top for step in reply.steps)


def test_drafted_tokens_that_cannot_be_asked_again_are_refused():
    server = chat_server("ab", ("a", -0.5, True), ("b", 0.0, False))
    with server, pytest.raises(ModelError, match="turn speculative decoding off"):
        connect(None, server.url, None).complete(Ask(HELLO, max_tokens=2, top=5))


def test_ollama_loads_a_model_once_and_an_answer_that_is_not_done_was_cut_short():
    with ollama(lambda _: (200, {"response": "aaaa", "done": False})) as server:
        assert connect(None, server.url, None).complete(Ask(HELLO, max_tokens=99)).finish == "length"
    assert {body.get("shift") for _, body in server.requests if body} == {False}


def test_an_answer_that_ollama_gives_up_costs_only_its_row(pauses):
    server = ollama(lambda _: (500, {"error": "prediction aborted, token repeat limit reached"}))
    with server, pytest.raises(GenerationError, match="repeat limit"):
        connect(None, server.url, None).complete(Ask(HELLO, max_tokens=99))


def test_gpt_oss_answers_in_its_final_channel_or_is_refused():
    with ollama(lambda _: (200, {"response": "", "done": True}), "<|end|><|start|>assistant") as server:
        connect(None, server.url, None).complete(Ask(HELLO, '{"a":'))
    assert server.requests[-1][1]["prompt"] == 'Hello<|end|><|start|>assistant<|channel|>final<|message|>{"a":'
    with chat_server(None, ("<|channel|>", -0.1, True)) as server, pytest.raises(ModelError, match="reasons before"):
        remote(server, late={"type": "boolean"}).predict("Late again.")
