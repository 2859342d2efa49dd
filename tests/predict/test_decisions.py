"""From a table of payments to routes, on every surface."""

import csv
import datetime
import io
import json
import re
import shlex
import shutil
import sys

import pandas as pd
import pytest
import yaml
from support import fake, tickets

from fieldwise import Extractor, InputError
from fieldwise.cli.main import main
from fieldwise.core.examples import examples_folder
from fieldwise.schema.sources.reading import read_schema

FOLDER = examples_folder() / "payment_fraud"
SCHEMA = read_schema(str(FOLDER / "schema.yaml"))
ROUTES = ["approve", "approve", "review", "review", "block", "approve", "approve"]
LARGE = {"type": "boolean", "x-computed": "input.amount > 5000"}


@pytest.fixture
def model():
    return fake.fake_model(lambda field, text: "did not make" in text or "money back" in text)


@pytest.fixture
def command(monkeypatch, tmp_path, capsys, model):
    """Gives the exit status, standard output and standard error. A dict stands for a schema file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fieldwise.backends.models.open_engine", lambda *_: model._engine)
    monkeypatch.setattr(tickets.OPEN_EMBEDDER, lambda name, **options: tickets.WordEmbedder())

    def run(name, schema, *arguments):
        if isinstance(schema, dict):
            (tmp_path / "schema.json").write_text(json.dumps(schema))
        words = [name, "schema.json" if isinstance(schema, dict) else schema, *arguments]
        monkeypatch.setattr(sys, "argv", ["fieldwise", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def answered(command, tmp_path, schema, table, *options):
    (tmp_path / "in.csv").write_text(table)
    _, _, said = command("run", schema, "in.csv", "-o", "out.jsonl", "--overwrite", *options)
    return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()], said


def test_a_run_routes_the_example_and_asks_the_model_one_thing(command, tmp_path, model):
    assert command("run", FOLDER / "schema.yaml", FOLDER / "payments.csv", "-o", "out.csv")[0] == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig"))))
    assert [row["route"] for row in rows] == ROUTES
    assert [row["review_reasons"] for row in rows] == [""] * 6 + ["failed_check (input.amount > 0)"]
    assert {pointer for pointer, _ in model.calls} == {"/customer_denies"}


def test_the_guide_runs_as_written(command, tmp_path):
    guide = (FOLDER.parents[1] / "docs/guide/decisions.md").read_text("utf-8")
    shutil.copytree(FOLDER, tmp_path / "examples/payment_fraud")
    assert yaml.safe_load(re.search(r"```yaml\n(.*?)```", guide, re.DOTALL)[1]) == yaml.safe_load(
        (FOLDER / "schema.yaml").read_text()
    )
    run, predict = (shlex.split(b.replace("\\\n", ""))[1:] for b in re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    assert command(*run)[0] == 0
    names, _, *shown = (
        re.findall(r"\| `?(.*?)`? ?(?=\|)", line) for line in guide.split("\n| `id`")[1].split("\n")[:9]
    )
    rows = csv.DictReader(io.StringIO((tmp_path / "routes.csv").read_text("utf-8-sig")))
    assert [[row[name] for name in ["id", *names]] for row in rows] == shown
    assert json.loads(command(*predict)[1])["value"] == {"asks_refund": True, "refund": False}


def test_the_prompt_lists_no_computed_field(model):
    wording = Extractor(SCHEMA | {"other": "bool"}, model=model)._pipeline.wording()
    assert "customer_denies" in str(wording)
    assert not any(word in str(wording) for word in ("route", "large", "input."))


def test_a_frame_gives_expressions_their_columns(model):
    frame = pd.read_csv(FOLDER / "payments.csv", parse_dates=["paid_on"])
    assert Extractor(SCHEMA, model=model).predict_frame(frame, text="note")["route"].tolist() == ROUTES


def test_a_missing_or_unclear_cell_fails_its_row_alone(command, tmp_path):
    table = "amount;note\n18.250;A new car for her.\n;A new car for him.\n5000,01;A new car for us.\n"
    rows, _ = answered(command, tmp_path, {"denies": "bool", "large": LARGE}, table)
    assert "thousands or a decimal" in rows[0]["error"]
    assert '"amount" is missing or blank' in rows[1]["error"]
    assert rows[2]["value"]["large"] is True


def test_a_table_with_no_prose_needs_no_text(command, tmp_path):
    rows, _ = answered(command, tmp_path, {"large": LARGE}, "id,amount\na,10\nb,6000\n")
    assert [row["value"] for row in rows] == [{"large": False}, {"large": True}]


@pytest.mark.parametrize("options", [(), ("--text", "note")])
def test_a_rule_in_words_is_shown_its_column_and_flagged(command, tmp_path, options):
    schema = {"large": {"type": "boolean", "description": "The amount is large: above 5,000."}}
    table = "amount,large,shop,note\n18250.00,yes,Motors,A deposit on a car.\n"
    (row,), said = answered(command, tmp_path, schema, table, *options)
    assert row["text"] == {"amount": "18250.00", "note": "A deposit on a car."}  # and not the column of answers
    assert row["needs_review"]
    assert 'x-computed: "input.amount > 5000"' in said


def test_today_comes_from_a_date_or_a_column_and_never_from_the_clock(command, tmp_path):
    schema = {"denies": "bool", "late": {"type": "boolean", "x-computed": "input.due < today"}}
    table = "due,seen,note\n2025-03-09,2025-03-01,Please pay this bill soon.\n"
    late = [answered(command, tmp_path, schema, table, "--today", day)[0][0] for day in ("2025-03-10", "seen")]
    assert [row["value"]["late"] for row in late] == [True, False]
    assert "--today" in answered(command, tmp_path, schema, table)[0][0]["error"]


def test_a_relative_date_is_resolved_before_a_rule_reads_it():
    schema = {"due": "date", "days": {"type": "integer", "x-computed": "(due - today) / duration('1d')"}}
    extractor = Extractor(schema, model=fake.fake_model(lambda field, text: "tomorrow"))
    result = extractor.predict("Remind me tomorrow.", today=datetime.date(2025, 3, 10))
    assert (result.value, result.needs_review) == ({"due": "2025-03-11", "days": 1}, False)


@pytest.mark.parametrize(("today", "kept"), [("2025-03-10", None), ("paid_on", "paid_on")])
def test_a_task_file_keeps_the_column_of_today_and_no_date(model, tmp_path, today, kept):
    Extractor(SCHEMA, model=model, today=today).save(tmp_path / "t.task")
    assert Extractor.load(tmp_path / "t.task")._pipeline.task.today == kept
    with pytest.raises(InputError, match="today"):
        Extractor(SCHEMA, model=model, today="2025-13-40")


def test_a_field_is_shown_the_computed_value_that_it_depends_on(model, monkeypatch):
    shown, score = [], fake.FakeSession.score

    def noted(session, keyed):
        shown.extend({field.pointer: value for field, value in seen.items()} for _, seen, *_ in keyed)
        return score(session, keyed)

    monkeypatch.setattr(fake.FakeSession, "score", noted)
    held = {"type": "boolean", "x-computed": "denies && input.amount > 5000"}
    schema = {"call": {"type": "boolean", "x-depends-on": "held"}, "held": held, "denies": "bool"}
    Extractor(schema, model=model).predict({"amount": 6000, "note": "I did not make it."})
    assert shown == [{}, {"/held": True}]


def test_a_worked_example_need_not_give_what_is_computed(model):
    extractor = Extractor({"denies": "bool", "large": LARGE}, model=model, examples=[("Mine.", {"denies": False})])
    assert extractor.predict({"amount": 1}).value == {"denies": False, "large": False}


def test_fit_certifies_a_route_by_its_premises_and_eval_scores_it(command, tmp_path):
    route = {"enum": ["approve", "block"], "x-computed": "denies || input.amount > 5000 ? 'block' : 'approve'"}
    notes = ("She says that the payment is hers", "She says that she did not make it")
    rows = (f"{row * 37},{notes[row % 2]} ({row}),{row % 2 == 1}\n" for row in range(200))
    (tmp_path / "labels.csv").write_text("amount,note,denies\n" + "".join(rows))
    schema = {"denies": "bool", "other": "bool", "route": route}
    status, _, said = command("fit", schema, "labels.csv", "-o", "t.task", "--gate", "route", "--max-error", "0.1")
    assert status == 0, said
    status, printed, said = command("eval", "t.task", "labels.csv")
    assert status == 0, said
    report = json.loads(printed)
    assert (report["gate"], report["fields"]["/route"]["rows"]) == (["/denies"], 200)
    assert report["fields"]["/route"]["accuracy"] == 1
    (row,), _ = answered(command, tmp_path, "t.task", f"amount,note\n7326,{notes[0]} (198)\n")
    assert (row["value"]["route"], row["fields"]["/route"]["calibrated"]) == ("block", True)
