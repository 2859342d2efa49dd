"""What format 1 stored still opens, and gives the results that it gave. The files may never be made again."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import released, tickets

from fieldwise import Extractor

FOLDER = Path(__file__).with_name("format-1")
# Options that no label showed. Format 1 releases could call their unfitted probability calibrated, which was wrong.
UNSEEN = {"long-list-fitted": {"/goods": ["blue bike", *released.GOODS[30:]]}}


def stored(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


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
        field["options"] = {json.dumps(own["value"]): own for own in field.get("options", ())}
    return result | {"usage": None}


@pytest.fixture
def word_embedder(monkeypatch):
    monkeypatch.setattr(tickets.OPEN_EMBEDDER, lambda name, **options: tickets.WordEmbedder())


@pytest.mark.parametrize("name", released.CASES)
def test_a_task_gives_its_stored_results(name, word_embedder):
    extractor = Extractor.load(FOLDER / f"{name}.task", model=released.model())
    for text, expected in stored(name).items():
        for pointer, unseen in UNSEEN.get(name, {}).items():
            expected["fields"][pointer]["calibrated"] &= expected["value"][pointer[1:]] not in unseen
        assert answers(extractor.predict(text).to_dict()) == close_to(answers(expected))


def test_a_task_opens_its_own_trained_model_and_embedder():
    extractor = Extractor.load(FOLDER / "trained-weights.task")
    for text, expected in stored("trained-weights").items():
        assert answers(extractor.predict(text).to_dict()) == close_to(answers(expected), 1e-3)


@pytest.mark.parametrize("name", released.CASES)
def test_saving_a_task_again_loses_nothing(name, tmp_path):
    Extractor.load(FOLDER / f"{name}.task").save(tmp_path / "again.task")
    with zipfile.ZipFile(FOLDER / f"{name}.task") as old, zipfile.ZipFile(tmp_path / "again.task") as new:
        before, after = (json.loads(archive.read("task.json")) for archive in (old, new))
        assert old.read("arrays.safetensors") == new.read("arrays.safetensors")
    del before["format"]
    assert {key: after[key] for key in before} == before


@pytest.mark.parametrize(("name", "schema"), [("schema-run", "schema.yaml"), ("task-run", "words.task")])
def test_an_unfinished_run_goes_on_with_the_model_that_it_names(name, schema, tmp_path):
    shutil.copy(FOLDER / f"{name}.unfinished", tmp_path / "out.jsonl.unfinished")
    command = [sys.executable, "-m", "fieldwise", "run", schema, "texts.csv", "-o", tmp_path / "out.jsonl"]
    finished = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert "Resuming after" in finished.stderr, finished.stderr
    found, expected = (path.read_text().splitlines() for path in (tmp_path / "out.jsonl", FOLDER / f"{name}.jsonl"))
    assert [answers(json.loads(row)) for row in found] == [close_to(answers(json.loads(row)), 1e-3) for row in expected]
