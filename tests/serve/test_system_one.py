import json
import random
import subprocess
import sys

import numpy as np
import pytest
from support import released
from support.stub import stub_model
from typesafe_sdk import (
    Choice,
    Noul,
    Score,
    TypeSafeAuthenticationError,
    TypeSafeBadRequestError,
    TypeSafeClient,
    TypeSafeNotFoundError,
)

from fieldwise import Extractor
from fieldwise.core.results import Usage
from fieldwise.serve import system_one

FAULTY = {"type": "noul", "instructions": "Is an appliance faulty?"}
TRADE = {"type": "choice", "instructions": "Who?", "criteria": {"plumber": None, "roofer": "Roofs", "glazier": None}}
HARM = {"type": "score", "instructions": "How bad?", "criteria": ["none", "stain", "flood"]}


def ask(server, questions, state="The oven will not heat.", **more):
    return server.post("/v1/systemone", json={"model": "jev-latest", "state": state, "questions": questions, **more})


def answers(server, questions):
    return ask(server, questions).raise_for_status().json()["answers"]


@pytest.mark.parametrize(("key", "should"), [(None, 13), ("secret", 15)])
def test_jevcompat_passes_every_must_and_should(serve, tiny_model, tmp_path, key, should):
    server = serve(tiny_model, api_key=key)
    command = [sys.executable, "-c", "from jevcompat.cli import main; main()", "test", server.url]
    command += ["--json", tmp_path / "report.json", *(["--key", key] if key else [])]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    summary = json.loads((tmp_path / "report.json").read_text())["summary"]
    counts = [(summary[level]["passed"], summary[level]["failed"]) for level in ("MUST", "SHOULD")]
    assert counts == [(32, 0), (should, 0)], shown


def test_the_sdk_reads_answers_models_errors_and_request_ids(serve, tiny_model):
    server = serve(tiny_model, api_key="secret")
    questions = {
        "leak": Noul(instructions="Is there a leak?"),
        "trade": Choice(instructions="Who?", criteria=TRADE["criteria"]),
        "harm": Score(instructions="How bad?", criteria=HARM["criteria"]),
    }
    state = "Water comes through the ceiling. " * 40  # long enough for the SDK to compress it
    with TypeSafeClient(base_url=server.url, api_key="secret", timeout=120, compression="zstd") as client:
        response = client.system_one(state=state, questions=questions)
        assert [model.name for model in client.models.list().models] == [response.model, "jev-latest"]
        with pytest.raises(TypeSafeBadRequestError, match="4,096") as refused:
            client.system_one(state="9 " * 5_000, questions=questions)
    assert refused.value.body["detail"]["error_type"] == "max_tokens_exceeded"
    assert response.request_id != refused.value.request_id
    assert "/" not in response.model
    server.headers["authorization"] = "Bearer secret"
    plain = ask(server, {"trade": TRADE}, state).json()["answers"]["trade"]
    assert response.choices["trade"].probabilities == plain["probabilities"]
    assert response.scores["harm"].legend == {0: "none", 1: "stain", 2: "flood"}
    assert 0 < response.nouls["leak"].noul < 1
    with TypeSafeClient(base_url=server.url, api_key="wrong") as client, pytest.raises(TypeSafeAuthenticationError):
        client.system_one(state="Hello", questions=questions)


def test_answer_fields_agree_with_the_probabilities(stub_server, monkeypatch):
    def given(service, state, fields, call):
        odds = {"none": 0.1, "stain": 0.2, "flood": 0.7, "plumber": 0.7, "roofer": 0.2, "glazier": 0.1, True: 0.91}
        return [np.log([odds.get(option, 0.09) for option in field.options]) for field in fields], Usage()

    monkeypatch.setattr(system_one, "score_questions", given)
    found = answers(stub_server, {"harm": HARM, "trade": TRADE, "leak": FAULTY})
    assert (found["harm"]["score"], found["harm"]["confidence"]) == pytest.approx((1.6, 0.4))
    assert found["trade"] == {
        "type": "choice",
        "choice": "plumber",
        "confidence": pytest.approx(0.55),
        "probabilities": pytest.approx({"plumber": 0.7, "roofer": 0.2, "glazier": 0.1}),
    }
    assert found["leak"] == {"type": "noul", "noul": pytest.approx(0.91)}


def test_jevcompat_accepts_the_figures_for_any_distribution():
    from jevcompat.client import Response
    from jevcompat.validate import validate_success

    chance = np.random.default_rng(0)
    for _ in range(200):
        names = [f"n{index}" for index in range(chance.integers(1, 11))]
        odds = chance.dirichlet(np.full(len(names), chance.choice([0.01, 1, 1e9]))).tolist()
        questions = {
            "c": system_one.ChoiceQuestion(type="choice", criteria=dict.fromkeys(names)),
            "s": system_one.ScoreQuestion(type="score", criteria=names),
        }
        found = {name: system_one.wire_answer(question, odds) for name, question in questions.items()}
        body = {"model": "m", "usage": {"input_tokens": 1, "output_tokens": 0}, "answers": found}
        response = Response(200, {"content-type": "application/json"}, json.dumps(body).encode(), 0.0, data=body)
        sent = {"questions": {name: question.model_dump() for name, question in questions.items()}}
        assert validate_success(sent, response) == []


def test_questions_do_not_affect_one_another(tiny_server):
    leading = {"type": "noul", "instructions": "The oven works, doesn't it?"}
    questions = [FAULTY, leading, TRADE, HARM]
    alone = [answers(tiny_server, {"q": question})["q"] for question in questions]
    assert alone[0] != alone[1]
    chance = random.Random(0)
    for size in (2, 2, 3, 4, 20):
        picks = {f"id {chance.random()} 🎯": chance.randrange(4) for _ in range(size)}
        found = answers(tiny_server, {name: questions[pick] for name, pick in picks.items()})
        assert found == {name: alone[pick] for name, pick in picks.items()}


@pytest.mark.parametrize("effort", ["fast", "careful"])
def test_a_noul_is_read_as_an_independent_field_is(serve, tiny_model, effort):
    schema = released.record(answer={"type": "boolean", "description": FAULTY["instructions"]}) | {"description": ""}
    result = Extractor(schema, model=tiny_model, independent=True, effort=effort).predict("The oven will not heat.")
    (expected,) = (option.probability for option in result.fields["/answer"].options if option.value)
    found = answers(serve(tiny_model, defaults={"effort": effort}), {"q": FAULTY})["q"]
    assert found["noul"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("names", [[f"shelf {number}" for number in range(60)], released.GOODS])
def test_a_long_list_is_read_as_an_independent_field_is(serve, names):
    model, question = released.model(), {"type": "choice", "instructions": "Where?", "criteria": dict.fromkeys(names)}
    found = answers(serve(model), {"q": question})["q"]["probabilities"]
    schema = {"properties": {"answer": {"enum": names, "description": "Where?"}}, "required": ["answer"]}
    result = Extractor(schema, model=model, independent=True, embedder=None).predict("The oven will not heat.")
    expected = {option.value: option.probability for option in result.fields["/answer"].options}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert max(found, key=found.get) == result.value["answer"]


def test_the_served_model_answers_to_its_own_name_and_to_jevs(stub_server):
    names = ("stub", "jev-preview", "jev-1.14.0", "other/model")
    assert [ask(stub_server, {"q": FAULTY}, model=name).status_code for name in names] == [200, 200, 200, 400]


def test_the_model_sees_structured_content_and_no_id(serve):
    server = serve(stub_model())
    question = {"type": "noul", "instructions": {"ask": "Is it raining?"}, "criteria": {"false": "Dry"}}
    assert ask(server, {"unseen-id": question}, {"sky": "grå"}, seed=7).status_code == 200
    runtime = server.service.engine.runtime
    seen = b"".join(map(runtime.spell, runtime.paths)).decode()
    assert all(part in seen for part in ("Is it raining?", "Dry", '{"sky": "grå"}'))
    assert "unseen-id" not in seen


@pytest.mark.parametrize(
    "question",
    [
        {"type": "noul"},
        FAULTY | {"unknown": 1},
        {"type": "choice", "criteria": {"only": None}},
        {"type": "choice", "criteria": {"": None, " ": None, "a": None, "A": None, 'a"': None, "<|im_end|>": None}},
        {"type": "choice", "criteria": {"\u00e9": None, "e\u0301": None}},
        {"type": "score", "criteria": ["same", "same", "", ["a"], {"b": 1}]},
        {"type": "score", "criteria": ["only"]},
    ],
)
def test_odd_but_valid_questions_are_answered_in_full(tiny_server, question):
    found = ask(tiny_server, {"q": question}, "").raise_for_status().json()["answers"]["q"]
    if question["type"] != "noul":
        assert sum(found["probabilities"].values()) == pytest.approx(1)
        assert len(found["probabilities"]) == len(question["criteria"])
    if question["type"] == "choice":
        assert list(found["probabilities"]) == list(question["criteria"])


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        (
            {"questions": {"q": {"type": "score", "criteria": ["dry", None]}}},
            ["questions", "q", "score", "criteria", 1],
        ),
        ({"questions": {"q": {"type": "box"}}}, ["questions", "q"]),
        ({"questions": {"q": {"type": "noul", "question": "Is it hot?"}}}, ["questions", "q", "noul"]),
        ({"questions": {"": FAULTY}}, ["questions", "", "[key]"]),
        ({"assets": {"photo": {"part": "photo"}}}, ["assets"]),
        ({"state": 7}, ["state"]),
    ],
)
def test_a_bad_request_is_located(stub_server, changes, place):
    response = ask(stub_server, **{"questions": {"q": FAULTY}, **changes})
    assert response.status_code == 422
    assert [entry["loc"] for entry in response.json()["detail"]] == [["body", *place]]


def test_a_base_url_with_v1_is_told_to_drop_it(stub_server):
    client = TypeSafeClient(base_url=f"{stub_server.url}/v1", api_key="unused")
    with client, pytest.raises(TypeSafeNotFoundError, match="a base URL without /v1"):
        client.system_one(state="Hello", questions={"q": Noul(instructions="Is it?")})
