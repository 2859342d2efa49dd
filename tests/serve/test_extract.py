import json

import pytest
from support import tickets
from support.stub import stub_model, wants

from fieldwise import Extractor
from fieldwise.core.document import MOST_CHARACTERS
from fieldwise.serve import extract

SCHEMA = {
    "type": "object",
    "properties": {"queue": {"enum": ["billing", "tech"]}, "urgent": {"type": "boolean"}},
    "required": ["queue", "urgent"],
}


def post(server, **body):
    return server.post("/v1/extract", json=body)


def timeless(result):
    return result | {"usage": result["usage"]["input_tokens"]}


def sample(server, name, **labels):
    return server.service.metrics.registry.get_sample_value(f"fieldwise_{name}", labels) or 0


@pytest.mark.parametrize("text", ["I was charged twice.", {"subject": "Køge"}])
def test_the_answer_is_the_librarys(tiny_server, tiny_model, text):
    settings = {"instructions": "Be strict.", "threshold": 0.999, "effort": "fast", "locale": "de_DE"}
    settings["evidence"] = True
    expected = Extractor(SCHEMA, model=tiny_model, embedder=None, **settings).predict(text).to_dict()
    assert expected["needs_review"]
    assert timeless(post(tiny_server, text=text, schema=SCHEMA, **settings).json()) == timeless(expected)


def test_a_bad_text_among_many_has_its_error_in_its_place(tiny_server):
    texts = ["First.", " ", "9 " * MOST_CHARACTERS, "Last."]
    results = post(tiny_server, texts=texts, schema=SCHEMA).json()["results"]
    kinds = [result["error"]["error_type"] for result in results[1:3]]
    assert kinds == ["invalid_request", "max_tokens_exceeded"]
    for index in (0, 3):
        assert timeless(results[index]) == timeless(post(tiny_server, text=texts[index], schema=SCHEMA).json())
    assert post(tiny_server, texts=[], schema=SCHEMA).json() == {"results": []}


def test_a_long_text_is_read_in_windows(stub_server):
    text = "Nothing to see on this line.\n" * 10_000
    assert len(text) > stub_server.service.longest_text
    result = post(stub_server, text=text, schema=SCHEMA, effort="fast").raise_for_status().json()
    assert "text_truncated" not in str(result["review_reasons"])


def test_a_long_text_may_be_cut(stub_server):
    for text in ("9 " * 9_000, "9 " * MOST_CHARACTERS):
        cut = post(stub_server, text=text, schema=SCHEMA, truncate=True).json()
        assert {"code": "text_truncated", "field": None} in cut["review_reasons"]


def test_tasks_are_warmed_listed_and_counted(serve):
    model = stub_model()
    server = serve(model, tasks={"triage": Extractor(SCHEMA, model=model, embedder=None, threshold=0.99)._pipeline})
    assert server.get("/readyz").status_code == 503
    server.service.warm()
    assert server.get("/readyz").status_code == 200
    assert server.get("/v1/models").json()["x_tasks"] == ["triage"]
    assert server.get("/v1/tasks").json() == {"tasks": [{"name": "triage", "schema": SCHEMA}]}
    usage = post(server, text="Hello", task="triage").json()["usage"]
    assert usage["cached_tokens"] > 0
    assert sample(server, "cached_tokens_total") == usage["cached_tokens"]
    assert 'fieldwise_results_total{needs_review="true",task="triage"} 1.0' in server.get("/metrics").text
    unknown = post(server, text="Hello", task="other")
    assert unknown.status_code == 404
    assert "triage" in unknown.json()["detail"]["message"]


def test_nothing_in_a_request_names_a_file(stub_server, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "boolean"}')
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for place in (str(tmp_path / "schema.json"), f"{tmp_path / 'code.py'}:Ticket"):
        assert post(stub_server, text="Hello", schema=place).status_code == 422
        assert post(stub_server, text="Hello", task=place).status_code == 404
    assert post(stub_server, text="Hello", schema={"$ref": (tmp_path / "schema.json").as_uri()}).status_code == 422
    for name in ("model", "embedder"):
        assert post(stub_server, text="Hello", schema=SCHEMA, **{name: str(tmp_path)}).status_code == 422
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "string", "pattern": "(ab"}, "#/pattern"),
        ({"enum": []}, "#"),
        ({"$ref": "#/$defs/gone"}, "#/$ref"),
        ("", "dictionary"),
        ({"type": "string", "pattern": "^(a{1000}){100}$"}, "20,000"),
        ({"type": "string", "pattern": "(" * 16 + "a" + ")+" * 16}, "20,000"),
        ({"type": "object", "patternProperties": {"a{99999}": {"type": "boolean"}}}, "20,000"),
        ({"description": "x" * 1_100_000}, "1,048,576"),
    ],
)
def test_a_bad_schema_is_located_and_harms_no_other_request(stub_server, schema, named):
    response = post(stub_server, text="Hello", schema=schema)
    (problem,) = response.json()["detail"]
    assert (response.status_code, problem["loc"]) == (422, ["body", "schema"])
    assert named in problem["msg"]
    assert post(stub_server, text="Hello", schema=SCHEMA).status_code == 200


def test_everyday_repeats_are_within_the_limit(stub_server):
    schema = {"type": "string", "pattern": r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\(\d{0,65535}\))?$"}
    assert post(stub_server, text="Hello", schema=schema).status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        {"schema": SCHEMA},
        {"text": "a"},
        {"text": "", "schema": SCHEMA},
        {"text": "a", "texts": ["a"], "schema": SCHEMA},
        {"text": "a", "schema": SCHEMA, "task": "t"},
        {"text": "a", "task": "t", "threshold": 0.5},
        {"text": "a", "task": "t", "effort": "fast"},
        {"text": "a", "schema": SCHEMA, "effort": "most"},
        {"text": "a", "task": "t", "locale": "../de"},
        {"text": "a", "schema": SCHEMA, "treshold": 0.5},
    ],
)
def test_a_muddled_request_is_refused(stub_server, body):
    assert post(stub_server, **body).status_code == 422


def test_compiled_schemas_are_kept_within_a_bound_and_by_their_order(serve, monkeypatch):
    monkeypatch.setattr(extract, "_CACHED_SCHEMAS", 2)
    server = serve(stub_model())
    hits = []
    for names in ("ab", "ba", "ab", "cd", "ab", "ba"):
        schema = {"type": "object", "properties": {n: {"type": "boolean"} for n in names}, "required": sorted(names)}
        assert "".join(post(server, text="Hello", schema=schema).json()["value"]) == names
        hits.append(sample(server, "schema_cache_lookups_total", outcome="hit"))
    assert hits == [0, 0, 1, 1, 2, 2]


def test_an_unknown_field_is_named_with_a_remedy(stub_server):
    (problem,) = post(stub_server, text="a", schema=SCHEMA, model="any").json()["detail"]
    assert problem["loc"] == ["body", "model"]
    assert "leave it out" in problem["msg"]


def test_a_task_takes_a_locale_and_evidence_for_one_request(serve, tiny_model):
    server = serve(tiny_model, tasks={"triage": Extractor(SCHEMA, model=tiny_model, embedder=None)._pipeline})
    text = "I was charged twice. Please hurry."
    for settings in ({"locale": "de_DE", "evidence": True}, {}):
        expected = Extractor(SCHEMA, model=tiny_model, embedder=None, **settings).predict(text).to_dict()
        assert timeless(post(server, text=text, task="triage", **settings).json()) == timeless(expected)


def test_a_request_overrules_the_servers_defaults(serve):
    server, below = serve(stub_model(), defaults={"threshold": 1.0}), {"code": "below_threshold", "field": None}
    assert below in post(server, text="Hello", schema=SCHEMA).json()["review_reasons"]
    assert below not in post(server, text="Hello", schema=SCHEMA, threshold=0).json()["review_reasons"]


def test_a_requests_own_schema_has_the_servers_fallback(serve):
    server = serve(stub_model(), defaults={"threshold": 1.0}, fallback=stub_model()._engine)
    assert post(server, text="Hello", schema=SCHEMA).json()["source"] == "fallback"
    assert sample(server, "fallbacks_total", task="") == 1


def test_unfamiliar_texts_are_counted_behind_a_fallback_too(serve):
    model = tickets.model()
    fitted = Extractor(tickets.schema("queue"), model=model, embedder=None).fit(*tickets.rows(120, "queue"))._pipeline
    server = serve(model, tasks={"alone": fitted, "backed": fitted.with_fallback(model._engine)})
    for task in ("alone", "backed"):
        usual, strange = post(server, texts=["refund now 41", "Ζεστή σούπα για δύο"], task=task).json()["results"]
        assert (usual.get("source"), strange.get("source")) == (None, "fallback" if task == "backed" else None)
        assert sample(server, "unfamiliar_texts_total", task=task) == 1
        assert sample(server, "fallbacks_total", task=task) == (task == "backed")


def test_the_longest_text_fits_in_a_body_however_it_is_escaped(stub_server):
    headers = {"content-type": "application/json"}
    longest = json.dumps({"text": "語" * MOST_CHARACTERS, "task": "missing"})
    assert stub_server.post("/v1/extract", content=longest, headers=headers).status_code == 404
    for content in (longest.ljust(25 << 20), json.dumps({"text": [[]] * 3_000_000, "task": "missing"})):
        assert stub_server.post("/v1/extract", content=content, headers=headers).status_code == 413


def test_a_misspelt_keyword_is_refused(stub_server):
    refused = post(stub_server, text="Late.", schema={"properties": SCHEMA["properties"], "requird": ["queue"]})
    assert (refused.is_client_error, "did you mean required?" in refused.text) == (True, True)


@pytest.mark.parametrize("field", [{"type": "string"}, {"enum": ["a", "b"]}, {"$ref": "#/$defs/count"}])
def test_openapis_nullable_allows_null(serve, field):
    schema = {"properties": {"x": field | {"nullable": True}}, "required": ["x"]}
    schema["$defs"] = {"count": {"type": "integer"}}
    server = serve(stub_model(wants('{"x": null}')))
    assert post(server, text="Nothing.", schema=schema, effort="fast").json()["value"] == {"x": None}
