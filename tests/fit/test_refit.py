"""Fitting again: what is kept, what is refused, and what is not read twice."""

import csv
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import tickets
from typer.testing import CliRunner

from fieldwise import Extractor, InputError
from fieldwise.cli.main import app
from fieldwise.learn.tokens import unit
from fieldwise.store.task_file import read_task, write_task

RELEASED = Path(__file__).parents[1] / "released"


def enum(**fields):
    properties = {name: {"enum": list(options)} for name, options in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields)}


def rows_of(queues, count, *names, seed=0):
    pairs = zip(*tickets.rows(count * 9, *names, seed=seed), strict=True)
    found = [(text, label) for text, label in pairs if tickets.answer(text)["queue"] in queues][:count]
    return [text for text, _ in found], [label for _, label in found]


def accuracy(extractor, name):
    return extractor.evaluate(*tickets.rows(60, name, seed=9)).fields[f"/{name}"]["accuracy"]


def notes(extractor):
    return " ".join(extractor.fit_report.notes)


def texts_read(model, texts):
    runtime = model._engine.runtime
    written = b"\n".join(map(runtime.spell, runtime.paths)).decode(errors="replace")
    runtime.paths.clear()
    return {text for text in texts if text in written}


def write_labels(path, texts, labels):
    with open(path, "w", newline="") as file:
        lines = ([text, *label.values()] for text, label in zip(texts, labels, strict=True))
        csv.writer(file).writerows([["text", *labels[0]], *lines])


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fieldwise.backends.models.open_engine", lambda *_: tickets.model(knows=[])._engine)
    Path("schema.json").write_text(json.dumps(tickets.schema("queue", "urgent")))
    write_labels("old.csv", *tickets.rows(100, "queue", "urgent"))
    write_labels("new.csv", *tickets.rows(60, "queue", "urgent", seed=1))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_replacing_a_task_loses_nothing_unasked(command):
    command("fit schema.json old.csv -o live.task --max-error 0.1 --gate queue")
    before = Path("live.task").read_bytes()
    with pytest.raises(InputError, match=r"lose 60 of the 60 rows that it learnt from \(in old.csv\).*--warm-start"):
        command("fit live.task new.csv -o live.task")
    with pytest.raises(InputError, match=r"lose its certificate \(at most 10%"):
        command("fit schema.json old.csv -o live.task")
    with pytest.raises(InputError, match="no threshold could be certified"):
        command("fit live.task old.csv -o live.task --max-error 0.001")
    assert Path("live.task").read_bytes() == before

    report = json.loads(command("fit live.task new.csv -o live.task --warm-start live.task").stdout)
    assert (report["gate"], report["bound"]["max_error"], report["bound"]["tries"]) == (["/queue"], 0.1, 1)
    assert (report["rows"], report["bound"]["threshold"] is not None) == (120, True)
    assert "Made from old.csv (100 rows), new.csv (60 rows)." in report["notes"]
    assert "the bound leave out /urgent" in " ".join(report["notes"])
    command("fit schema.json new.csv -o live.task --overwrite")
    assert read_task("live.task").fitted.provenance.files == (("new.csv", 60),)


def test_a_file_that_is_given_again_certifies_again_on_rows_that_do_not_train(command):
    command("fit schema.json old.csv -o live.task")
    for _ in range(2):
        line = "fit live.task old.csv -o live.task --warm-start live.task --max-error 0.1 --overwrite"
        bound, fitted = json.loads(command(line).stdout)["bound"], read_task("live.task").fitted
        assert (bound["rows"], bound["threshold"] is not None) == (40, True)
        assert not np.isin(fitted.provenance.held_out, fitted.training_set.digests).any()


def test_a_field_is_added_with_a_flag_and_an_older_file_is_not_wrong_about_it(command):
    write_labels("older.csv", *tickets.rows(100, "queue", seed=2))
    Path("queue.json").write_text(json.dumps(tickets.schema("queue")))
    command("fit queue.json older.csv -o a.task --max-error 0.1")
    for line in ("fit a.task new.csv --field urgent:bool -o b.task", "fit schema.json older.csv new.csv -o c.task"):
        report = json.loads(command(line + " --max-error 0.1").stdout)
        assert (report["gate"], report["bound"]["skipped"], report["bound"]["wrong"]) == (["/queue", "/urgent"], 0, 0)
        assert report["fields"]["/queue"]["rows"] > 60 > report["fields"]["/urgent"]["rows"]
    with pytest.raises(InputError, match=r"--warm-start a\.task"):
        command("fit schema.json a.task new.csv -o d.task")


@pytest.mark.parametrize("embedder", ["words", None])
def test_a_warm_start_gains_and_reorders_options_and_fields(embedder, tmp_path):
    model = tickets.model(knows=[])
    first = Extractor(enum(queue=["shipping", "billing"]), model=model, embedder=embedder)
    first.fit(*rows_of({"billing", "shipping"}, 80, "queue")).save(tmp_path / "a.task")
    second = Extractor(tickets.schema("urgent", "queue"), model=model, embedder=embedder)
    second.fit(*rows_of({"tech"}, 30, "queue", "urgent", seed=1), warm_start=tmp_path / "a.task")
    assert accuracy(second, "queue") == 1
    assert "say nothing of /urgent" in notes(second)
    assert "taken as picked" in notes(second)
    assert second.predict("crash now 1").value == {"urgent": True, "queue": "tech"}

    third = Extractor(enum(queue=["tech", "billing"]), model=model, embedder=embedder)
    third.fit(["refund now 1"], ["billing"], warm_start=second)
    assert [third.predict(text).value["queue"] for text in ("login soon 2", "invoice soon 2")] == ["tech", "billing"]
    assert '/queue has lost "shipping"' in notes(third)


def test_a_warm_start_answers_as_a_fit_on_all_the_rows_does():
    """`tone` is in the hidden states alone, and `odd` and `code` in the branches."""
    names = ("queue", "tone", "odd", "code")
    texts, labels = tickets.rows(70, *names)
    model, schema = tickets.model(hidden=True), tickets.schema(*names)
    first = Extractor(schema, model=model).fit(texts[:55], labels[:55])
    texts_read(model, texts)
    model._engine.runtime.feature_calls.clear()
    warm = Extractor(schema, model=model).fit(texts[55:], labels[55:], warm_start=first)
    assert texts_read(model, texts) <= set(texts[55:])
    assert sum(model._engine.runtime.feature_calls) == 15
    whole = Extractor(schema, model=model).fit(texts, labels)
    for pointer, summary in whole.fit_report.fields.items():
        found = warm.fit_report.fields[pointer]
        assert (found["method"], found["rows"]) == (summary["method"], 70)
        assert found["accuracy"] == pytest.approx(summary["accuracy"], abs=0.02)
    for text in tickets.rows(5, seed=3)[0]:
        assert warm.predict(text).confidence == pytest.approx(whole.predict(text).confidence, abs=0.02)


def test_a_warm_start_keeps_the_teachers_answers_and_a_set():
    schema = {"type": "object", "properties": {"tags": {"type": "array", "items": {"enum": ["now", "soon"]}}}}
    texts = tickets.rows(60)[0]
    labels = [{"tags": [word for word in ("now", "soon") if word in text]} for text in texts]
    first = Extractor(schema, model=tickets.model()).fit(texts, labels)
    schema["properties"]["tags"]["items"]["enum"] = ["soon", "never", "now"]
    warm = Extractor(schema, model=tickets.model()).fit(texts[:1], labels[:1], warm_start=first)
    for word in ("now", "soon"):  # the new member is the model's to answer
        assert set(warm.predict(f"parcel {word} 1").value["tags"]) - {"never"} == {word}

    taught = Extractor(tickets.schema("queue"), model=tickets.model(knows=["queue"])).fit(texts)
    warm = Extractor(tickets.schema("queue"), model=tickets.model(knows=[]))
    assert accuracy(warm.fit(["refund now 1"], ["billing"], warm_start=taught), "queue") == 1


def test_a_warm_start_keeps_the_tagger_and_no_text_is_stored(tmp_path):
    schema = {"type": "object", "properties": {"town": {"type": "string", "x-span": True}}, "required": ["town"]}
    towns = ["".join(np.random.default_rng(n).choice(list("bdgklmnprst"), 7)).title() for n in range(125)]
    texts = [f"please deliver to {town} by noon" for town in towns]
    first = Extractor(schema, model=tickets.model()).fit(texts[:110], towns[:110])
    warm = Extractor(schema, model=tickets.model()).fit(texts[110:], towns[110:], warm_start=first)
    assert warm.fit_report.fields["/town"] | {"method": ["tagger"], "rows": 125} == warm.fit_report.fields["/town"]
    assert warm.predict("please deliver to Zzyzx by noon").value == {"town": "Zzyzx"}
    warm.save(tmp_path / "t.task")
    with zipfile.ZipFile(tmp_path / "t.task") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not [word for word in [*towns, "deliver", "noon"] if word.encode() in content]


def test_a_task_that_kept_no_rows_gives_up_their_labels(tmp_path, word_embedder):
    """Their words are lost, so this embedder has a dimension for each word that matters."""
    words = [word for topic in tickets.TOPICS.values() for word in topic]
    word_embedder.embed = lambda texts: unit(np.array([[(w in text) + 0.01 for w in words] for text in texts], "f"))
    texts, labels = rows_of({"billing", "shipping"}, 80, "queue")
    Extractor(enum(queue=["billing", "shipping"]), model=tickets.model()).fit(texts, labels).save(tmp_path / "a.task")
    task = read_task(tmp_path / "a.task")
    write_task(tmp_path / "a.task", replace(task, fitted=replace(task.fitted, training_set=None, provenance=None)))
    warm = Extractor(tickets.schema("queue"), model=tickets.model(knows=[]))
    warm.fit(*rows_of({"tech"}, 30, "queue", seed=1), warm_start=tmp_path / "a.task")
    assert accuracy(warm, "queue") == 1
    assert "worked out from its heads" in notes(warm)


@pytest.mark.parametrize("name", ["format-1/embedding-gated", "format-2/hidden", "format-2/taught", "format-1/words"])
def test_released_tasks_start_a_fit_and_are_not_replaced_unasked(name, command):
    shutil.copy(RELEASED / f"{name}.task", "old.task")
    with pytest.raises(InputError, match="does not record which they were"):
        command("fit schema.json new.csv -o old.task")
    report = json.loads(command("fit schema.json new.csv -o new.task --warm-start old.task").stdout)
    assert "worked out from its heads" in " ".join(report["notes"])
    assert report["fields"]["/queue"]["accuracy"] > 0.9


def test_a_refit_reads_only_the_new_rows(tmp_path):
    texts, labels = tickets.rows(70, "odd")
    Extractor(tickets.schema("odd"), model=tickets.model()).fit(texts[:60], labels[:60], max_error=0.2).save(
        tmp_path / "a.task"
    )
    model = tickets.model()
    again = Extractor.load(tmp_path / "a.task", model=model).fit(texts, labels)
    assert texts_read(model, texts) == set(texts[60:])
    fresh = Extractor(tickets.schema("odd"), model=model).fit(texts, labels, max_error=0.2)
    assert (again.fit_report.fields, again.fit_report.bound["threshold"]) == (
        fresh.fit_report.fields,
        fresh.fit_report.bound["threshold"],
    )
    assert "try 2 on these held-out rows" in notes(again)
    assert again.fit(texts, labels).fit_report.bound["tries"] == 2  # the same fit again is no new try


def test_eval_says_when_the_task_learnt_from_its_rows():
    texts, labels = tickets.rows(50, "queue")
    extractor = Extractor(tickets.schema("queue"), model=tickets.model()).fit(texts[:40], labels[:40])
    assert "learnt from 10 of these 20 rows" in extractor.evaluate(texts[30:], labels[30:]).notes[0]
    assert extractor.evaluate(texts[40:], labels[40:]).notes == []


@pytest.mark.parametrize("output", ["out.jsonl", "-"])
def test_run_notices_drift(output, command):
    command("fit schema.json old.csv -o live.task --max-error 0.1 --embedder none")
    assert command(f"run live.task new.csv -o {output}").exit_code == 0
    topic = [f"wo bleibt mein Geld für {thing}" for thing in ("Tisch", "Stuhl", "Lampe", "Bett", "Sofa", "Uhr")] * 2
    Path("month.csv").write_text("text\n" + "\n".join([*topic, *tickets.rows(40, seed=4)[0]]), "utf-8")
    result = command(f"run live.task month.csv -o {output} --overwrite")
    assert (result.exit_code, "The error bound does not cover it" in result.stderr) == (3, True)
    lines = (result.stdout if output == "-" else Path(output).read_text("utf-8")).splitlines()
    flagged = ["unfamiliar_text" in str(json.loads(line)["review_reasons"]) for line in lines]
    assert all(flagged[:12])
    assert sum(flagged[12:]) <= 2


def test_run_prints_lines_of_progress_where_there_is_no_terminal(command, monkeypatch):
    command("fit schema.json old.csv -o live.task")
    assert " of 100 rows, " not in command("run live.task old.csv -o a.jsonl").stderr
    monkeypatch.setattr("fieldwise.cli.run._LINE_SECONDS", 0)
    assert "32 of 100 rows, " in command("run live.task old.csv -o b.jsonl").stderr
