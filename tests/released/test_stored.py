"""What each release stored still opens, whole. The files may never be made again."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.numpy
from support import released, tickets

from fieldwise import Extractor
from fieldwise.labels.label_file import read_labels
from fieldwise.pages.label.store import Store
from fieldwise.schema.plan import compile_plan

FIRST, SECOND = (Path(__file__).with_name(f"format-{number}") for number in (1, 2))
TASKS = [*(FIRST / name for name in released.CASES), *(SECOND / name for name in released.CASES | released.CASES_2)]
each_task = pytest.mark.parametrize("path", TASKS, ids=lambda path: f"{path.parent.name}/{path.name}")
STALE = {"code": "stale_calibration", "field": None}
# Options that no label showed. Format 1 releases could call their unfitted probability calibrated, which was wrong.
UNSEEN = {FIRST / "long-list-fitted": {"/goods": ["blue bike", *released.GOODS[30:]]}}


def stored(path):
    return json.loads(path.with_suffix(".json").read_text())


def close_to(value, tolerance=1e-4):
    """Equal, but for what differs between CPUs."""
    if isinstance(value, dict):
        return {key: close_to(item, tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [close_to(item, tolerance) for item in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


def answers(result):
    """Without the usage, which is no answer, and with options by value, since near ties may swap."""
    for field in result["fields"].values():
        field["options"] = {json.dumps(option["value"]): option for option in field.get("options", ())}
    return result | {"usage": None}


def is_of_heads(path):
    """By the report that was stored with it."""
    with zipfile.ZipFile(path.with_suffix(".task")) as archive:
        document = json.loads(archive.read("task.json"))
    fields = document["report"]["fields"].values() if document["report"] else ()
    return len(fields) == len(document["schema"]["properties"]) and all("branch" not in f["method"] for f in fields)


@pytest.fixture
def word_embedder(monkeypatch):
    monkeypatch.setattr(tickets.OPEN_EMBEDDER, lambda name, **options: tickets.WordEmbedder())


@each_task
def test_a_task_gives_its_stored_results_or_says_that_it_is_stale(path, word_embedder, tmp_path):
    Extractor.load(path.with_suffix(".task"), model=released.model()).save(tmp_path / "again.task")
    extractor = Extractor.load(tmp_path / "again.task", model=released.model())
    for text, expected in stored(path).items():
        found = extractor.predict(text).to_dict()
        for pointer, unseen in UNSEEN.get(path, {}).items():
            expected["fields"][pointer]["calibrated"] &= expected["value"][pointer[1:]] not in unseen
        if path.parent == SECOND or is_of_heads(path):
            assert answers(found) == close_to(answers(expected))
        else:
            assert STALE in found["review_reasons"]
            assert not any(field["calibrated"] for field in found["fields"].values())


def test_a_fit_clears_what_is_stale(word_embedder):
    extractor = Extractor.load(FIRST / "branch.task", model=released.model())
    assert not extractor.fit(*tickets.rows(40, "odd", "code")).predict("refund now 41").needs_review


@pytest.mark.slow
@pytest.mark.parametrize("folder", [FIRST, SECOND])
def test_a_task_opens_its_own_trained_model_and_embedder(folder):
    extractor = Extractor.load(folder / "trained-weights.task")
    for text, expected in stored(folder / "trained-weights").items():
        found = extractor.predict(text).to_dict()
        if folder == FIRST:
            assert STALE in found["review_reasons"]
        else:
            assert answers(found) == close_to(answers(expected), 1e-3)


@each_task
def test_saving_a_task_again_loses_nothing(path, word_embedder, tmp_path):
    Extractor.load(path.with_suffix(".task"), model=released.model()).save(tmp_path / "again.task")
    contents = []
    for file in (path.with_suffix(".task"), tmp_path / "again.task"):
        with zipfile.ZipFile(file) as archive:
            arrays = safetensors.numpy.load(archive.read("arrays.safetensors")).values()
            contents.append((json.loads(archive.read("task.json")), {(a.shape, a.tobytes()) for a in arrays}))
    (before, old_arrays), (after, new_arrays) = contents
    assert old_arrays == new_arrays
    for name in ("schema", "gate", "threshold", "certified_threshold", "truncate"):
        assert after[name] == before[name]
    assert {name: after[name] for name in before["prompt"]} == before["prompt"]
    for name in ("model", "embedder", "report"):
        assert (after[name] or {}).items() >= (before[name] or {}).items()


def test_drift_compares_with_the_stored_points(word_embedder):
    report = Extractor.load(SECOND / "embedding-gated.task").drift(released.goods_rows()[0])
    found, expected = report.to_dict(), stored(SECOND / "drift")
    assert [group["rows"] for group in found["groups"]] == [found["rows"]]  # all of them are of the new topic
    assert found | {"groups": None} == close_to(expected | {"groups": None})


def test_the_label_file_opens_for_a_fit_and_for_the_page(tmp_path):
    plan, path = compile_plan(released.SHAPES), Path(shutil.copy(SECOND / "labels.csv", tmp_path))
    read = read_labels(path, plan)
    assert [read.texts, read.labels, read.representative] == stored(SECOND / "labels")
    assert Store(path, plan).counts() == {"checked": 4, "skipped": 1, "random": 2}


def resume(folder, name, schema, source, tmp_path, *options):
    shutil.copy(folder / f"{name}.unfinished", tmp_path / "out.jsonl.unfinished")
    command = [sys.executable, "-m", "fieldwise", "run", schema, source, "-o", tmp_path / "out.jsonl", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("folder", "name", "schema", "source"),
    [
        pytest.param(FIRST, "schema-run", "schema.yaml", "texts.csv", marks=pytest.mark.slow),
        pytest.param(SECOND, "schema-run", "schema.yaml", "texts.csv", marks=pytest.mark.slow),
        (FIRST, "task-run", "words.task", "texts.csv"),
        (SECOND, "task-run", "words.task", "texts.csv"),
        (SECOND, "folder-run", "words.task", "documents"),
    ],
)
def test_an_unfinished_run_keeps_its_rows_and_its_model(folder, name, schema, source, tmp_path):
    said = resume(folder, name, schema, source, tmp_path)
    assert "Resuming after" in said, said
    found, expected = (path.read_text().splitlines() for path in (tmp_path / "out.jsonl", folder / f"{name}.jsonl"))
    assert len(found) == len(expected)
    is_read_anew = (folder, name) == (FIRST, "schema-run")
    assert ("the reading changed at row 2." in said) == is_read_anew
    for row, stored_row in zip(found[:1] if is_read_anew else found, expected, strict=False):
        assert answers(json.loads(row)) == close_to(answers(json.loads(stored_row)), 1e-3)


@pytest.mark.parametrize("folder", [FIRST, SECOND])
def test_an_unfinished_run_refuses_another_task_and_stays(folder, tmp_path):
    other = Extractor.load(folder / "words.task", model=released.model()).fit(*tickets.rows(70, "queue", "urgent"))
    other.save(tmp_path / "other.task")
    assert "fitted task is not the one" in resume(folder, "task-run", tmp_path / "other.task", "texts.csv", tmp_path)
    assert (tmp_path / "out.jsonl.unfinished").exists()
