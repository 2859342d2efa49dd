import csv
import json

import pytest
from support import tickets
from support.fitting import full_questions, word_embedder  # noqa: F401
from typer.testing import CliRunner

from fieldwise import Extractor, InputError
from fieldwise.cli import tables
from fieldwise.cli.main import app
from fieldwise.reports.sections import sections

HOSTILE = "<script>alert(1)</script>"


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout or "null")


@pytest.fixture
def files(tmp_path):
    schema = tickets.schema("urgent")
    schema["properties"] = {
        "urgent": {"type": "boolean"},
        "queue": {"enum": [name + HOSTILE for name in tickets.TOPICS]},
    }
    schema["required"] = ["urgent", "queue"]
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    for name, count, seed in (("train", 130, 0), ("dev", 12, 1)):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            rows = zip(*tickets.rows(count, "queue", "urgent", seed=seed), strict=True)
            cells = [[text, own["queue"] + HOSTILE, own["urgent"]] for text, own in rows]
            csv.writer(file).writerows([["text", "queue", "urgent"], *cells])
    return tmp_path


def test_fit_then_predict_and_eval(files, tiny_folder, capsys, monkeypatch):
    schema, task, page = files / "schema.json", files / "t.task", files / "report.html"
    options = ["--model", tiny_folder, "--threads", 1, "--max-error", 0.1, "--gate", "queue"]
    status, report = run("fit", schema, files / "train.csv", "-o", task, *options)
    assert (status, report["gate"], report["bound"]["wrong"]) == (0, ["/queue"], 0)

    result = run("predict", task, "refund now 7")[1]
    assert (result["value"], result["review_reasons"]) == ({"urgent": True, "queue": "billing" + HOSTILE}, [])
    # Heads alone answer here, so the model's arithmetic is of no account.
    assert run("predict", task, "refund now 7", "--precision", "float32")[1]["fields"] == result["fields"]
    explained = CliRunner().invoke(app, ["predict", str(task), "refund now 7", "--explain"]).stderr
    assert ("/queue  words" in explained, "Prompt" in explained, "cheaply" in explained) == (True, False, False)

    status, report = run("eval", task, files / "dev.csv", "--html", page, "--baseline", schema)
    baseline = report.pop("baseline")
    assert (status, report) == (0, Extractor.load(task).evaluate(files / "dev.csv").to_dict())
    wrong = sum(round(12 * (1 - field["accuracy"])) for field in baseline["report"]["fields"].values())
    assert wrong > 0
    assert [change["change"] for change in baseline["changes"]] == ["fixed"] * wrong
    html = page.read_text("utf-8")
    assert (html.count("<svg"), "<script" in html, "&lt;script" in html, "http://" in html) == (2, False, True, False)

    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    tables.print_report(report | {"baseline": baseline}, as_json=False)
    shown = capsys.readouterr().out
    assert f"{wrong} fixed, 0 broken" in shown
    assert f"{baseline['report']['record']['accuracy']:.3f}" in shown.partition("The baseline")[2]


def test_the_page_and_a_baseline_across_a_change_of_schema(files, monkeypatch):
    """The stub answers "calm" throughout, under both schemas."""
    monkeypatch.setattr("fieldwise.backends.models.open_engine", lambda *_: tickets.model()._engine)
    (files / "old.json").write_text(json.dumps(tickets.schema("tone", "code")))
    (files / "new.json").write_text(json.dumps(tickets.schema("odd", "tone")))
    texts, labels = tickets.rows(20, "odd", "tone")
    lines = (json.dumps({"text": text, "labels": label}) for text, label in zip(texts, labels, strict=True))
    (files / "dev.jsonl").write_text("\n".join(lines))
    report = run(
        "eval", files / "new.json", files / "dev.jsonl", "--baseline", files / "old.json", "--html", files / "r.html"
    )[1]
    wrong, html = (
        [text for text, own in zip(texts, labels, strict=True) if own["tone"] == "cross"],
        (files / "r.html").read_text(),
    )
    assert [(own["text"], own["change"]) for own in report["baseline"]["changes"]] == [
        (t, "still wrong") for t in wrong
    ]
    assert (list(report["baseline"]["report"]["fields"]), f"{len(wrong)} still wrong" in html) == (["/tone"], True)


def test_fit_takes_several_files_and_a_teacher_and_drift_compares(files, monkeypatch):
    engines = {"big": tickets.model(knows=["queue"], model="big")._engine, "small": tickets.model(knows=[])._engine}
    monkeypatch.setattr("fieldwise.backends.models.open_engine", lambda options, *_: engines[options.name or "small"])
    (schema := files / "q.json").write_text(json.dumps(tickets.schema("queue")))
    (files / "a.csv").write_bytes("text,queue\nfaktura refund už,billing\nTotal,\n".encode("cp1250"))
    (files / "b.csv").write_text("text\n" + "\n".join(tickets.rows(100)[0]))
    task = files / "keep.xlsx"
    arguments = ["fit", schema, files / "a.csv", files / "b.csv", "-o", task, "--teacher", "big", "--embedder", "none"]
    task.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        run(*arguments)
    for more in (["--overwrite"], []):
        status, report = run(*arguments, "--encoding", "cp1250", *more)
    assert (status, report["fields"]["/queue"]["agreement"], "looks like a total" in report["notes"][1]) == (0, 1, True)
    assert run("predict", task, "parcel soon 4")[1]["value"] == {"queue": "shipping"}
    (files / "c.csv").write_text("".join(f"Wo bleibt {thing}?\n" for thing in ("mein Geld", "der Hund", "das Sofa")))
    status, report = run("drift", task, files / "c.csv", "--no-header")
    assert (status, report["drifted"], report["rows"], run("drift", task, files / "b.csv")[0]) == (3, True, 3, 0)
    assert "Wo bleibt" in str(sections(report))


def test_fit_refuses_before_any_work(files):
    schema, train = files / "schema.json", files / "train.csv"
    for output, message in ((train, "also an input"), (files / "no" / "t.task", "cannot write")):
        with pytest.raises(InputError, match=message):
            run("fit", schema, train, "-o", output, "--model", "/no/model")
    assert run("fit", schema, train, "-o", files / "t.task", "--max-error", 5)[0] == 2
    train.write_text(f"text,queue\nhello,billing{HOSTILE}\nbye,sales\n")
    with pytest.raises(InputError, match=r"row 3.*queue"):
        run("fit", schema, train, "-o", files / "t.task", "--model", "/no/model")


def test_fit_says_before_loading_a_model_that_it_found_no_labels(files):
    (files / "train.csv").write_text("text,category\nhello,billing\n")
    arguments = ["fit", files / "schema.json", files / "train.csv", "-o", files / "t.task", "--model", "/no/model"]
    assert 'has no labels under "urgent", "queue"' in CliRunner().invoke(app, list(map(str, arguments))).stderr


def test_evaluate_counts_what_a_plain_loop_counts():
    model = tickets.model(context_length=400)
    extractor = Extractor(tickets.schema("odd", "tone"), model=model, threshold=0.3)
    texts, labels = tickets.rows(30, "odd", "tone")
    results = list(extractor.predict_many(texts))
    report = extractor.evaluate([*texts, "long " * 500, "unlabelled"], [*labels, labels[0], {}])
    wrong = sum(result.value != label for result, label in zip(results, labels, strict=True))
    assert (report.rows, report.record["accuracy"]) == (31, pytest.approx((30 - wrong) / 31))
    assert report.fields["/odd"]["accuracy"] == pytest.approx(30 / 31)
    assert report.fields["/tone"]["confusions"] == [{"expected": "cross", "found": "calm", "rows": wrong}]
    assert [failure["row"] for failure in report.failures] == ["row 30"]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False)) == report.to_dict()
