import csv
import datetime
import json
import shutil
import sqlite3
import tracemalloc
import zlib
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.stub import stub_model
from typer.testing import CliRunner

from fieldwise import Extractor, InputError
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.worker import answer_here
from fieldwise.cli.flags import Flags
from fieldwise.cli.main import app
from fieldwise.core.results import ReviewReason
from fieldwise.labels.label_file import read_labels


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


SIMPLE = record(queue={"enum": ["billing", "tech"]}, urgent={"type": "boolean"})
AWKWARD = record(
    queue={"enum": ["=SUM(A1)", "-", "tech", None]},
    confidence={"enum": [1, "1", True, -2.5]},
    reviewed={"type": "boolean"},
    tags={"type": "array", "items": {"enum": ["late", "a, b"]}},
    count={"type": "integer", "minimum": -500, "maximum": 500},
    order={"type": ["string", "null"], "pattern": "^0[0-9]{2}$"},
    address=record(floor={"enum": [1, 2]}) | {"type": ["object", "null"]},
    pet={"oneOf": [record(kind={"const": "cat"}, lives={"enum": [7, 9]}), record(kind={"const": "dog"})]},
)


def extractor_for(schema=SIMPLE, **options):
    def logits(runtime, written):
        return np.random.default_rng(zlib.crc32(written)).normal(size=runtime.size) * 2

    return Extractor(schema, model=stub_model(logits, context_length=2048), embedder=None, **options)


def run(tmp_path, output="out.jsonl", *, source="in.csv", extractor=None, on_progress=lambda tally: None, **options):
    request = RunRequest(source=str(tmp_path / source), output=tmp_path / output, **options)
    return run_file(
        request, partial(answer_here, lambda resumed: (extractor or extractor_for())._pipeline), on_progress
    )


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_tickets(tmp_path, count=70):
    write_csv(tmp_path / "in.csv", [["id", "text", "note"], *([f"{i:03}", f"Ticket {i}", "n"] for i in range(count))])


def read_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def write_rows(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        write_csv(path, [rows[0], *(row.values() for row in rows)])
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def interrupt(tmp_path, **options):
    def stop(tally):
        if tally.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, on_progress=stop, **options)


def test_each_row_gets_what_predict_gives_or_its_own_error(tmp_path):
    texts = ["Charged twice", "", "far too long " * 900, "No sound\u2028at all", "half \ud800"]
    lines = [json.dumps({"id": f"0{i}", "text": text}) for i, text in enumerate(texts)]
    (tmp_path / "in.jsonl").write_text("\n".join([*lines, '{"id": "05", "te']))
    extractor = extractor_for(threshold=1.0)
    tally = run(tmp_path, source="in.jsonl", extractor=extractor)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [row["id"] for row in rows] == ["00", "01", "02", "03", "04", None]
    for index in (0, 3):
        expected = extractor.predict(texts[index]).to_dict() | {"usage": rows[index]["usage"]}
        assert (
            rows[index]
            == {"id": f"0{index}", "text": texts[index], "error": None, "audit": False, "reviewed": None} | expected
        )
    for index, cause in {1: "empty", 2: "tokens", 4: "surrogate", 5: "not valid JSON"}.items():
        assert rows[index]["error"].startswith(f"row {index + 1}: ")
        assert cause in rows[index]["error"]
        assert (rows[index]["value"], rows[index]["needs_review"]) == (None, True)
    assert (tally.rows, tally.errors, tally.flagged) == (6, 4, 2)
    for output in ("out.csv", "out.parquet"):
        run(tmp_path, output, source="in.jsonl")
        assert [row["error"] or None for row in read_rows(tmp_path / output)] == [row["error"] for row in rows]


def test_csv_keeps_the_inputs_columns_and_runs_no_formula(tmp_path):
    cells = ["=1+1", "+1 555", "-x", "@a", "\tb", "'=c"]
    write_csv(tmp_path / "in.csv", [["=n", "Queue", "text"], *(["-5", "gold", cell] for cell in cells)])
    run(tmp_path, "out.csv")
    rows = read_rows(tmp_path / "out.csv")
    assert list(rows[0]) == [
        *("'=n", "Queue", "text", "fieldwise_queue", "queue_probability", "urgent", "urgent_probability"),
        *("confidence", "needs_review", "review_reasons", "error", "audit", "reviewed"),
    ]
    assert [(row["'=n"], row["Queue"], row["text"]) for row in rows] == [("-5", "gold", "'" + cell) for cell in cells]
    expected = extractor_for().predict("=1+1")
    assert (rows[0]["fieldwise_queue"], float(rows[0]["confidence"])) == (expected.value["queue"], expected.confidence)


def test_parquet_keeps_the_inputs_types(tmp_path):
    given = pa.table({"id": [7], "at": [datetime.datetime(2024, 3, 1)], "seen": [[1.5]], "text": ["Charged twice"]})
    pq.write_table(given, tmp_path / "in.parquet")
    run(tmp_path, "out.parquet", source="in.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.select(given.column_names).equals(given)
    assert [written[name].type for name in ("queue", "urgent", "confidence")] == [pa.string(), pa.bool_(), pa.float64()]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_reviewed_output_reads_back_as_the_values_that_were_written(tmp_path, suffix):
    texts = [f"{'=' * (i % 2)}Ticket {i}" for i in range(16)]
    write_csv(tmp_path / "in.csv", [["text", "queue", "audit"], *([text, "gold", "yes"] for text in texts)])
    extractor, output = extractor_for(AWKWARD), tmp_path / f"out{suffix}"
    run(tmp_path, output.name, extractor=extractor, audit=5)
    with pytest.raises(InputError, match=r"no row .* is marked"):
        read_labels(output, extractor._pipeline.task.plan)
    rows, prefix = read_rows(output), "fieldwise_" * (suffix != ".jsonl")
    write_rows(output, [row | {prefix + "reviewed": "Yes" if i else None} for i, row in enumerate(rows)])
    labelled = read_labels(output, extractor._pipeline.task.plan)
    assert labelled.texts == texts[1:]
    assert json.dumps(labelled.labels) == json.dumps([result.value for result in extractor.predict_many(texts[1:])])
    audited = [row[prefix + "audit"] in (True, "true") for row in rows]
    assert (sum(audited), labelled.representative) == (5, audited[1:])


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_review_confirms_a_field_left_out_and_not_a_failed_row(tmp_path, suffix):
    texts = [f"Ticket {i}" for i in range(10)]
    write_csv(tmp_path / "in.csv", [["text"], *([text] for text in texts), ["far too long " * 900]])
    extractor, output = extractor_for(SIMPLE | {"required": ["urgent"]}), tmp_path / f"out{suffix}"
    run(tmp_path, output.name, extractor=extractor)
    write_rows(output, [row | {"reviewed": "x"} for row in read_rows(output)])
    expected = [{"queue": None} | result.value for result in extractor.predict_many(texts)]
    assert any(label["queue"] is None for label in expected)
    assert read_labels(output, extractor._pipeline.task.plan).labels == expected


def test_the_audit_sample_ignores_the_answers_and_skips_errors(tmp_path):
    write_csv(tmp_path / "in.csv", [["id", "text"], *([i, f"Ticket {i}" * (i % 2)] for i in range(60))])
    samples = []
    for threshold in (None, 0.6):
        run(tmp_path, extractor=extractor_for(threshold=threshold), audit=12, overwrite=True)
        samples.append([row["id"] for row in read_rows(tmp_path / "out.jsonl") if row["audit"] and row["needs_review"]])
    assert samples[0] == samples[1]
    assert [int(row_id) % 2 for row_id in samples[0]] == [1] * 12


@pytest.mark.parametrize("changed", ["input", "schema", "model", "prompt", "threshold", "choice of text columns"])
def test_a_changed_run_is_refused_and_loses_nothing(tmp_path, changed):
    write_tickets(tmp_path)
    interrupt(tmp_path)
    write_tickets(tmp_path, 71 if changed == "input" else 70)
    other_model = extractor_for()
    runtime = other_model._pipeline.engine().runtime
    runtime.info = other_model._pipeline.engine().info = replace(runtime.info, model="other")
    options = {
        "schema": {"extractor": extractor_for(record(queue={"enum": ["a", "b"]}))},
        "model": {"extractor": other_model},
        "prompt": {"extractor": extractor_for(instructions="Be careful.")},
        "threshold": {"extractor": extractor_for(threshold=0.5)},
        "choice of text columns": {"text": ["note"]},
    }.get(changed, {})
    with pytest.raises(InputError, match=f"the {changed} is not the one .* --restart"):
        run(tmp_path, **options)
    write_tickets(tmp_path)
    assert run(tmp_path).resumed > 0


@pytest.mark.parametrize(("harm", "message"), [("none", None), ("garbage", "damaged"), ("newer", "format 3")])
def test_restart_discards_an_unfinished_run(tmp_path, harm, message):
    write_tickets(tmp_path)
    interrupt(tmp_path)
    if harm == "garbage":
        (tmp_path / "out.jsonl.unfinished").write_text("not a database " * 50)
    if harm == "newer":
        with closing(sqlite3.connect(tmp_path / "out.jsonl.unfinished")) as database:
            database.execute("PRAGMA user_version = 3")
    if message:
        with pytest.raises(InputError, match=message):
            run(tmp_path)
    assert run(tmp_path, restart=True).resumed == 0


def test_an_unfinished_run_of_format_1_still_resumes(tmp_path):
    """The file was left by a run that stopped after one batch. Never make it again: add one for a new format."""
    write_csv(tmp_path / "in.csv", [["id", "text"], *([f"{i:03}", f"Ticket {i}" * (i != 1)] for i in range(40))])
    shutil.copy(Path(__file__).with_name("format-1.unfinished"), tmp_path / "out.csv.unfinished")
    extractor = extractor_for()
    tally = run(tmp_path, "out.csv", extractor=extractor)
    rows = read_rows(tmp_path / "out.csv")
    assert (tally.resumed, tally.errors, [row["id"] for row in rows]) == (32, 1, [f"{i:03}" for i in range(40)])
    assert [rows[0][name] for name in ("queue", "urgent", "confidence")] == ["tech", "true", "0.871889480022057"]
    assert "the reading changed at row 33." in tally.notes[-1]
    assert rows[1]["error"].startswith("row 3: the text is empty")
    assert float(rows[39]["confidence"]) == pytest.approx(extractor.predict("Ticket 39").confidence)


def test_a_text_past_the_limit_costs_only_its_row_and_is_never_tokenised(tmp_path):
    write_csv(tmp_path / "in.csv", [["id", "text"], [1, "word " * 2_000_000], [2, "No sound"]])
    tracemalloc.start()
    tally = run(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tally.errors, "the limit is 4,000,000" in tally.first_error, peak < 400e6) == (1, True, True)
    assert read_rows(tmp_path / "out.jsonl")[1]["value"]


def test_nothing_is_overwritten_unasked(tmp_path):
    write_tickets(tmp_path, 3)
    output = tmp_path / "out.jsonl"
    with pytest.raises(InputError, match="--overwrite"):
        run(tmp_path, on_progress=lambda tally: output.write_text("mine"))
    with pytest.raises(InputError, match="is the input"):
        run(tmp_path, "in.csv", overwrite=True)
    assert output.read_text() == "mine"
    assert run(tmp_path, overwrite=True).resumed == 3
    with pytest.raises(InputError, match="--overwrite"):
        run(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.jsonl"]


def test_a_run_that_dies_just_after_publishing_ends_cleanly(tmp_path, monkeypatch):
    write_tickets(tmp_path, 3)
    with monkeypatch.context() as patch:
        rename = Path.replace
        patch.setattr(Path, "replace", lambda draft, target: (rename(draft, target), 1 / 0))
        with pytest.raises(ZeroDivisionError):
            run(tmp_path)
    assert run(tmp_path).resumed == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.jsonl"]


FIELD = ["--field", "late: bool"]  # the tests put their own pipeline in its place


def test_the_command_reads_standard_input_and_sums_up(tmp_path, monkeypatch):
    opened = extractor_for(threshold=1.0)
    monkeypatch.setattr(Flags, "open_pipeline", lambda *given, **options: opened._pipeline)
    arguments = ["run", *FIELD, "-", "-o", str(tmp_path / "new" / "out.jsonl")]
    finished = CliRunner().invoke(app, arguments, input="Charged twice\nNo sound\n")
    assert finished.exit_code == 0
    assert "Wrote 2 rows" in finished.stderr
    assert "0 errors, 2 flagged for review (100.0%)" in finished.stderr
    assert [row["id"] for row in read_rows(tmp_path / "new" / "out.jsonl")] == [1, 2]
    for extra in (["more.csv"], ["--workers", "2"], ["--ray", "more.csv"]):
        assert CliRunner().invoke(app, arguments + extra).exit_code == 2


def test_the_command_says_at_the_start_which_column_it_chose(tmp_path, monkeypatch):
    monkeypatch.setattr(Flags, "open_pipeline", lambda *given, **options: extractor_for()._pipeline)
    arguments = ["run", *FIELD, "-", "-o", str(tmp_path / "out.jsonl"), "--overwrite"]
    for extra, is_said in (([], True), (["--text", "note"], False)):
        message = CliRunner().invoke(app, arguments + extra, input="id,note\n1,The lid is loose\n").stderr
        assert message.startswith("Reading the column 'note'") == is_said


def test_the_command_streams_and_counts_what_a_fallback_answered(tmp_path, monkeypatch):
    own = extractor_for()._pipeline.with_fallback(extractor_for()._pipeline)
    alone, strange = own._predict, (ReviewReason("unfamiliar_text"),)

    def judged(texts, **options):
        for text, result in zip(texts, alone(texts, **options), strict=True):
            yield replace(result, review_reasons=strange * ("ł" in text))

    monkeypatch.setattr(own, "_predict", judged)
    monkeypatch.setattr(Flags, "open_pipeline", lambda *given, **options: own)
    content = "Late\nNo sound\nNie działa\nBroken\n".encode("cp1250")
    finished = CliRunner().invoke(
        app, ["run", *FIELD, "-", "-o", "-", "--encoding", "cp1250", "--no-header"], input=content
    )
    rows = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [(row["text"], row.get("source")) for row in rows[1:3]] == [("No sound", None), ("Nie działa", "fallback")]
    assert rows[2].keys() - rows[1].keys() == {"source"}
    assert "The fallback answered 1 row (25.0%)" in finished.stderr
    assert "1 row (25.0%) had unfamiliar_text" in finished.stderr
