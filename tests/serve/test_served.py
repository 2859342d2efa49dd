"""Which model answers what, from the flags of `serve`, `mcp` and `demo`."""

import json
from types import SimpleNamespace

import pytest
from support import tickets
from support.model_server import ModelServer
from support.stub import wants

from fieldwise import Extractor, Model, ModelError
from fieldwise.backends import models
from fieldwise.cli.flags import Flags
from fieldwise.cli.served import Served
from fieldwise.pages.playground import views
from fieldwise.pages.playground.runs import Asking, Run, Worker

SCHEMA = tickets.schema("queue")
LEAK = {"type": "noul", "instructions": "Is there a leak?"}


@pytest.fixture
def elsewhere():
    server = ModelServer(wants('{"queue": "shipping"}', "Yes", "No"))
    yield server
    server.stop()


@pytest.fixture
def schema_files(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps(SCHEMA))
    return [str(tmp_path / f"{name}.json") for name in "ab"]


@pytest.fixture
def loaded(monkeypatch):
    """The names of the models that were opened."""
    names = []

    def open_engine(options, stamp=None):
        names.append(options.name)
        return tickets.model(model=options.name or "stub")._engine

    monkeypatch.setattr(models, "open_engine", open_engine)
    return names


def test_a_model_server_answers_extraction_and_questions_but_not_chat(serve, elsewhere, schema_files):
    service = Served(Flags(base_url=elsewhere.url, embedder="none"), schema_files, "serve").service()
    service.warm()
    server = serve(SimpleNamespace(_engine=service.engine), tasks=service.tasks)
    expected = Extractor(SCHEMA, model=Model(base_url=elsewhere.url), embedder=None).predict("Hi").to_dict()
    for asked in ({"task": "a"}, {"schema": SCHEMA}):
        assert server.post("/v1/extract", json={"text": "Hi", **asked}).json()["fields"] == expected["fields"]

    question = {"model": "jev-latest", "state": "Hi", "questions": {"q": LEAK}}
    schema = {
        "properties": {"answer": {"type": "boolean", "description": LEAK["instructions"]}},
        "required": ["answer"],
    }
    result = Extractor(schema, model=Model(base_url=elsewhere.url), independent=True).predict("Hi")
    (expected,) = (option.probability for option in result.fields["/answer"].options if option.value)
    assert server.post("/v1/systemone", json=question).json()["answers"]["q"]["noul"] == pytest.approx(expected)
    refused = server.post("/v1/responses", json={"input": "Hi"})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unsupported_route")

    elsewhere.faults = [(400, {})] * 20
    failed = server.post("/v1/systemone", json=question)
    assert (failed.status_code, failed.json()["detail"]["error_type"]) == (503, "model_unavailable")
    assert elsewhere.url not in failed.text


def test_a_model_server_with_no_probabilities_is_refused_at_the_start(elsewhere):
    elsewhere.has_logprobs = False
    with pytest.raises(ModelError, match="log-probabilities"):
        Served(Flags(base_url=elsewhere.url, embedder="none"), [], "serve").service().warm()


def test_a_local_task_keeps_its_own_model_beside_a_model_server(elsewhere, tiny_model, tmp_path):
    Extractor(SCHEMA, model=tiny_model, embedder=None).save(tmp_path / "own.task")
    flags = Flags(base_url=elsewhere.url, model="stub", embedder="none", threads=1)
    service = Served(flags, [str(tmp_path / "own.task")], "serve").service()
    assert (service.engine.info.runtime, service.tasks["own"].engine().info.runtime) == ("vllm", "onnx")


def test_the_playground_extracts_on_a_model_server_and_says_where(elsewhere):
    engine = Flags(base_url=elsewhere.url).open_model()
    worker = Worker(engine, None, None)
    extract, race = (Run(Asking(json.dumps(SCHEMA), "auto", False), "Hi", 0.5, is_race) for is_race in (False, True))
    for run in (extract, race):
        worker.start("tab", run)
        run.turn.result()
    worker.close()
    assert extract.result.value == {"queue": "shipping"}
    assert "without --base-url" in views.progress(race)
    assert f"at {elsewhere.url}" in views.header(engine)


@pytest.mark.parametrize(("fallback", "names"), [("large", ["small", "large"]), ("small", ["small"])])
def test_a_fallback_is_loaded_once_for_all_tasks_and_schemas(loaded, schema_files, fallback, names):
    flags = Flags(model="small", fallback=fallback, embedder="none", threshold=1.0)
    service = Served(flags, schema_files, "serve").service()
    assert loaded == names
    assert [own.predict("crash now").source for own in service.tasks.values()] == ["fallback"] * 2
    assert (loaded, service.fallback.info.model) == (names, fallback)


@pytest.mark.slow
def test_a_fitted_task_that_needs_no_model_loads_none(loaded, tmp_path):
    fitted = Extractor(SCHEMA, model=tickets.model(), embedder=None).fit(*tickets.rows(120, "queue"))
    fitted.save(tmp_path / "triage.task")
    pipeline = Served(Flags(), [str(tmp_path / "triage.task")], "mcp").pipeline("triage")
    assert (pipeline.predict("refund now 41").value, loaded) == ({"queue": "billing"}, [])
