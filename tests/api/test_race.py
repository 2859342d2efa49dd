import json
import re

import jsonschema
import pytest
from support.adapters import make_adapter
from support.stub import StubRuntime, answers, favours, stub_model, wants
from typer.testing import CliRunner

from fieldwise import Extractor, InputError, SchemaError
from fieldwise.api.race import Lap, Race
from fieldwise.cli.bench import print_report
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app
from fieldwise.core.errors import CancelledError, TextTooLongError
from fieldwise.core.examples import BOUNDED_EXAMPLES, load_example
from fieldwise.core.results import Usage
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import make_task


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TICKET = record(queue={"enum": ["billing", "tech"]}, urgent={"type": "boolean"}, late={"type": "boolean"})
# Alone, "late" is false. After the other answers it is true.
ANSWERS = '{"queue": "tech", "urgent": true, "late": true}', '{"urgent": true,', '{"late": false}'


def race_of(schema, model):
    return Race(Extractor(schema, model=model, embedder=None)._pipeline)


def prompts_read(model):
    runtime = model._engine.runtime
    prompts = {runtime.spell(path).rpartition(b"assistant\n")[0] for path in runtime.paths}
    runtime.paths.clear()
    return prompts


def test_token_by_token_writes_no_computed_field():
    schema = record(**TICKET["properties"], both={"type": "boolean", "x-computed": "urgent && late"})
    race = race_of(schema | {"x-checks": ["urgent || !late"]}, stub_model(wants(*ANSWERS)))
    ours, theirs = race.parallel("A text.")[0], race.token_by_token("A text.")
    assert ("both" in ours.value, theirs.value) == (True, json.loads(ANSWERS[0]))
    assert [field.pointer for field in race.compare(ours, theirs)] == ["/queue", "/urgent", "/late"]


def test_both_sides_read_the_same_cached_prompt():
    model = stub_model(wants(*ANSWERS))
    race = race_of(TICKET, model)
    race.cache_prompts()
    race.parallel("warm up")
    prompts_read(model)
    ours, _ = race.parallel(" The parcel came late.\n")
    our_prompts, pieces = prompts_read(model), []
    theirs = race.token_by_token(" The parcel came late.\n", on_text=pieces.append)
    assert prompts_read(model) == our_prompts
    assert ours.usage.cached_tokens == theirs.usage.cached_tokens > 0
    assert "".join(pieces) == ANSWERS[0]
    assert ours.usage.passes < theirs.usage.passes < theirs.usage.output_tokens  # forced tokens take no pass
    assert [(f.pointer, f.parallel, f.token_by_token) for f in race.compare(ours, theirs) if not f.agrees] == [
        ("/late", False, True)
    ]


def test_both_sides_see_the_same_shortlist():
    model = stub_model()
    race = race_of(record(shelf={"enum": [f"shelf number {number}" for number in range(1500)]}), model)
    shown = []
    for side in (race.parallel, race.token_by_token):
        side("Put it on a shelf.")
        after_text = b" ".join(prompt.partition(b"Put it on a shelf.")[2] for prompt in prompts_read(model))
        shown.append(set(re.findall(rb"shelf number \d+", after_text)))
    assert (shown[0], 1 < len(shown[0]) < 100) == (shown[1], True)


def test_spans_and_sets_can_be_raced():
    tags = {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}
    schema = record(order={"type": "string", "x-span": True}, tags=tags)
    written = {"order": "PO-1", "tags": ["b", "a"]}
    assert race_of(schema, stub_model(wants(json.dumps(written)))).token_by_token("Order PO-1").value == written


def test_the_invoice_is_valid_on_both_sides():
    example = load_example("invoice")
    race = race_of(example.schema, stub_model(favours(rb'[",\]}].*')))
    for lap in (race.parallel(example.text)[0], race.token_by_token(example.text)):
        jsonschema.validate(lap.value, example.schema)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({"tags": ["a", "b"], "n": 1}, {"tags": ["b", "a"], "n": 1.0}, {"/tags": True, "/n": True, "/to": True}),
        ({"n": 1, "to": None}, {"n": True}, {"/tags": True, "/n": False, "/to": False}),
        ({"to": {"city": "x"}}, {"to": None}, {"/tags": True, "/n": True, "/to": False}),
        ({"to": {"city": "x"}}, {"to": {"city": "y"}}, {"/tags": True, "/n": True, "/to/city": False}),
    ],
)
def test_fields_are_compared_as_json_values(ours, theirs, expected):
    fields = {
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}},
        "n": {"enum": [1, True]},
        "to": record(city={"enum": ["x", "y"]}) | {"type": ["object", "null"]},
    }
    race = race_of({"type": "object", "properties": fields}, "never loaded")
    compared = race.compare(Lap(ours, 1, Usage(), False), Lap(theirs, 1, Usage(), False))
    assert {field.pointer: field.agrees for field in compared} == expected


def test_what_cannot_be_raced_fairly_is_refused():
    with pytest.raises(SchemaError, match="#/properties/serial/enum: no race is possible"):
        race_of(record(serial={"enum": [10**20, 10**20 + 1]}), "never loaded")
    with pytest.raises(InputError, match="independent"):
        Race(Extractor(TICKET, independent=True)._pipeline)


def test_a_cancelled_lap_frees_all_but_the_prompt():
    model, pieces = stub_model(wants(*ANSWERS)), []
    with pytest.raises(CancelledError):
        race_of(TICKET, model).token_by_token("text", lambda: len(pieces) > 1, pieces.append)
    assert len(model._engine.runtime.held) == 1


class SlowStarter(StubRuntime):
    """Its clock is the tokens computed, and a million more for each kind of pass that it first has to load."""

    def __init__(self):
        super().__init__(wants(*ANSWERS))
        self.loaded = set()

    def prepare_adapter(self, adapter):
        return True

    def extend(self, groups):
        self.loaded.add(groups[0][0].exit_layer)
        super().extend(groups)

    def perf_counter(self):
        return self.computed + 1e6 * len(self.loaded)


@pytest.fixture(params=[False, True], ids=["frozen", "adapted"])
def engine(request, monkeypatch):
    monkeypatch.setattr("fieldwise.api.race.time", runtime := SlowStarter())
    return Engine(runtime, 1 << 30, adapter=make_adapter() if request.param else None)


SHELVES = record(**TICKET["properties"], shelf={"enum": [f"shelf number {number}" for number in range(1500)]})


@pytest.mark.parametrize(
    "schema", [TICKET, SHELVES, record(**TICKET["properties"], order={"type": "string", "maxLength": 2})]
)
def test_a_first_call_costs_what_that_side_alone_would_take_on_a_loaded_model(engine, schema):
    def racing(schema):
        """On a model that has been used, and holds the prompt of full questions, which schemas share."""
        fresh = Engine(engine.runtime, 1 << 30, adapter=engine.adapter)
        Race(Pipeline(make_task(record(other={"enum": ["a", "b"]})), fresh)).cache_prompts()
        return Race(Pipeline(make_task(schema), fresh))

    text = "Put it on shelf number 7."
    report = racing(schema).measure(text, [text], lambda: None)
    ours, theirs = report["parallel"], report["token_by_token"]
    assert ours["first_seconds"] == racing(schema).parallel(text)[0].seconds
    assert theirs["first_seconds"] == racing(schema).token_by_token(text).seconds
    assert theirs["first_seconds"] - theirs["warm_seconds"] == theirs["cached_tokens"] > 0
    assert ours["first_seconds"] > ours["warm_seconds"]
    assert report["speedup"] == theirs["warm_seconds"] / ours["warm_seconds"]


def test_no_lap_computes_a_prompt_once_they_are_cached(engine):
    race = Race(Pipeline(make_task(SHELVES, effort="careful"), engine))
    race.cache_prompts()
    prompts = set(engine.runtime.held)
    race.parallel("Shelf number 7.")
    race.token_by_token("Shelf number 7.")
    assert (engine.runtime.held, len(prompts)) == (prompts, 2)


def test_a_long_text_is_refused_with_no_pass_and_the_prompts_can_be_stopped():
    model = stub_model(context_length=4096)
    race = race_of(TICKET, model)
    with pytest.raises(TextTooLongError, match="cannot be raced"):
        race.check_length("word " * 4096)
    assert model._engine.runtime.computed == 0
    with pytest.raises(CancelledError):
        race.cache_prompts(lambda: True)


def bench(monkeypatch, model, *arguments, **options):
    monkeypatch.setattr(Flags, "open_model", lambda *settings: model._engine)
    outcome = CliRunner().invoke(app, ["bench", "--embedder", "none", *arguments], catch_exceptions=False, **options)
    return json.loads(outcome.stdout)


def test_bench_times_the_four_examples(monkeypatch):
    report = bench(monkeypatch, stub_model(), "--runs", "1", "--effort", "fast")
    assert [(row["name"], row["fields"]) for row in report["schemas"]] == list(
        zip(BOUNDED_EXAMPLES, (4, 5, 28, 4), strict=True)
    )
    assert all(row["agreement"]["compared"] == 2 * row["fields"] for row in report["schemas"])
    assert {row["effort"] for row in report["schemas"]} == {"fast"}
    assert "skips forced tokens" in report["baseline"]


def test_bench_takes_a_task_file(monkeypatch, tmp_path):
    model = stub_model(wants(*ANSWERS))
    Extractor(TICKET, model=model, embedder=None).save(tmp_path / "ticket.task")
    monkeypatch.setattr("fieldwise.backends.models.open_engine", lambda *settings: model._engine)
    [row] = bench(monkeypatch, model, str(tmp_path / "ticket.task"), "The parcel came late.")["schemas"]
    assert (row["name"], row["agreement"]["differing_fields"]) == ("ticket.task", ["/late"])


def test_bench_takes_a_schema_and_a_piped_text_and_has_a_table(monkeypatch, tmp_path, capsys):
    (path := tmp_path / "[bold].json").write_text(json.dumps(TICKET))
    report = bench(monkeypatch, stub_model(wants(*ANSWERS)), str(path), input="The parcel came late.")
    [row] = report["schemas"]
    assert row["agreement"] == {"agreed": 8, "compared": 12, "differing_fields": ["/late"]}
    monkeypatch.setenv("COLUMNS", "80")
    print_report(report)
    table = " ".join(capsys.readouterr().out.split())
    for expected in ("[bold].json parallel, auto", f"{row['speedup']:.1f}x 8/12 token by token", "skips forced tokens"):
        assert expected in table


def test_a_lone_boolean_is_asked_after_the_text_on_both_sides():
    schema = {"properties": {"late": {"type": "boolean", "description": "Was it late?"}}, "required": ["late"]}
    model = stub_model(answers(['{"late": false}'], late="No"))
    race, runtime = race_of(schema, model), model._engine.runtime
    for side in (lambda text: race.parallel(text)[0], race.token_by_token):
        assert side("On time.").value == {"late": False}
        assert b"Was it late?" in runtime.spell(runtime.paths[-1]).partition(b"On time.")[2]
