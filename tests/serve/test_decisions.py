import openai
import pytest
from support.stub import stub_model

STATE = "Water comes through the ceiling."
LEAK = {"type": "predicate", "instructions": "Is there a leak?"}
TRADE = {"type": "choice", "instructions": "Who?", "choices": [{"value": "roofer", "description": "Roofs"}]}
TRADE["choices"].append({"value": "plumber"})
HARM = {
    "type": "score",
    "instructions": "How bad?",
    "levels": [{"label": "none"}, {"label": "stain"}, {"label": "flood"}],
}


def decide(server, *questions, given=STATE, **more):
    return server.openai.decisions.create(model="gpt-any", input=given, questions=questions, **more)


def test_the_answers_are_system_ones_in_the_order_asked(tiny_server):
    questions = {
        "a": {"type": "score", "instructions": "How bad?", "criteria": ["none", "stain", "flood"]},
        "b": {"type": "noul", "instructions": "Is there a leak?"},
        "c": {"type": "choice", "instructions": "Who?", "criteria": {"roofer": "Roofs", "plumber": None}},
    }
    body = {"model": "jev-latest", "state": STATE, "questions": questions}
    a, b, c = tiny_server.post("/v1/systemone", json=body).json()["answers"].values()
    decision = decide(tiny_server, HARM, LEAK | {"name": "leak"}, TRADE, prompt_cache_key="k")
    harm, leak, trade = decision.answers
    assert [answer.name for answer in decision.answers] == [None, "leak", None]
    assert leak.probability == b["noul"]
    assert (trade.choice, trade.confidence) == (c["choice"], c["confidence"])
    assert [(own.value, own.probability) for own in trade.probabilities] == list(c["probabilities"].items())
    assert (harm.score, harm.confidence) == (a["score"], a["confidence"])
    levels = zip(range(3), a["legend"].values(), a["probabilities"].values(), strict=True)
    assert [(own.value, own.label, own.probability) for own in harm.probabilities] == list(levels)
    assert decision.usage.total_tokens > 0


def test_a_boolean_and_its_spelling_are_two_choices(tiny_server):
    values = ["true", False, True]
    (answer,) = decide(tiny_server, TRADE | {"choices": [{"value": value} for value in values]}).answers
    assert [own.value for own in answer.probabilities] == values
    assert len({own.probability for own in answer.probabilities}) == 3
    assert answer.choice == max(answer.probabilities, key=lambda own: own.probability).value


def test_the_model_is_shown_the_conversation_and_descriptions_but_no_name(serve):
    server = serve(stub_model())
    given = [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "Look."}, {"type": "input_json", "data": {"å": 1}}],
        },
        {"type": "custom_tool_call", "call_id": "1", "name": "probe", "input": "attic"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "wet"},
    ]
    levels = [{"label": "low", "description": "A few drops"}, {"label": "high"}]
    asked = HARM | {"levels": levels, "name": "hidden", "instructions": [{"type": "input_text", "text": "How wet?"}]}
    decide(server, asked, given=given)
    runtime = server.service.engine.runtime
    shown = b"".join(map(runtime.spell, runtime.paths)).decode()
    assert all(part in shown for part in ('Look.\n{"å": 1}', "attic", "probe returned: wet", "A few drops", "How wet?"))
    assert "hidden" not in shown


@pytest.mark.parametrize(
    ("questions", "more", "named"),
    [
        ([], {}, "questions"),
        ([LEAK] * 401, {}, "400"),
        ([{"type": "predicate"}], {}, "instructions"),
        ([TRADE | {"choices": [{"value": "a"}]}], {}, "choices"),
        ([TRADE | {"choices": [{"value": "a"}, {"value": "a"}]}], {}, "the same value"),
        ([LEAK], {"given": ""}, "empty"),
        ([LEAK], {"given": [{"role": "user", "content": [{"type": "input_image", "image_url": ""}]}]}, "text only"),
        ([LEAK], {"given": "9 " * 9_000}, "8,192 tokens"),
        ([LEAK], {"extra_body": {"temperature": 1}}, "temperature"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(stub_server, questions, more, named):
    with pytest.raises(openai.BadRequestError, match=named):
        decide(stub_server, *questions, **more)


def test_a_system_one_body_is_told_its_route(stub_server):
    refused = stub_server.post("/v1/decisions", json={"model": "jev-latest", "state": STATE, "questions": {}})
    assert "/v1/systemone" in refused.json()["error"]["message"]
