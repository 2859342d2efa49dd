import json
import os
import random
import zipfile
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel
from support import tickets

from fieldwise import Extractor, InputError, ModelError, SchemaError
from fieldwise.store.identity import identity

FORMAT_1 = Path(__file__).with_name("format-1.task")
TEXT = "refund now 41"


class Ticket(BaseModel):
    queue: Literal["tech", "billing", "shipping"]
    urgent: bool


@pytest.fixture
def saved(tmp_path):
    extractor = Extractor(Ticket, model=tickets.model(), instructions="Be brief.")
    extractor.fit(*tickets.rows(120, "queue", "urgent"), max_error=0.1).save(tmp_path / "ticket.task")
    return extractor, tmp_path / "ticket.task"


def test_format_1_keeps_what_its_heads_learnt():
    """Neither file may ever be made again: users hold task files like this one."""
    extractor = Extractor.load(FORMAT_1, model=tickets.model(hidden=True))
    for text, expected in json.loads(FORMAT_1.with_suffix(".json").read_text()).items():
        result = extractor.predict(text)
        for pointer, field in extractor.fit_report.fields.items():
            if "branch" not in field["method"]:
                assert result.fields[pointer].probability == pytest.approx(expected["probabilities"][pointer], abs=1e-4)
                assert result.value[pointer[1:]] == expected["value"][pointer[1:]]
        assert "stale_calibration" in [reason.code for reason in result.review_reasons]


def test_a_task_of_heads_answers_the_same_with_no_model(saved):
    extractor, path = saved
    loaded = Extractor.load(path, schema=Ticket)
    before, after = extractor.predict(TEXT), loaded.predict(TEXT)
    assert (after.value, after.fields, after.confidence) == (before.value, before.fields, before.confidence)
    assert [result.fields for result in loaded.predict_many([TEXT] * 2)] == [before.fields] * 2
    assert loaded.fit_report == extractor.fit_report
    assert identity(loaded._pipeline) == identity(extractor._pipeline)
    loaded.save(path.with_name("again.task"))
    assert path.with_name("again.task").read_bytes() == path.read_bytes()
    assert Extractor.load(path).predict(TEXT).value == {"queue": "billing", "urgent": True}


def test_the_prompt_is_the_files_own(tmp_path, monkeypatch):
    extractor = Extractor(tickets.schema("odd"), model=tickets.model(), examples=[("one", {"odd": "odd"})])
    extractor.save(tmp_path / "plain.task")
    extractor.predict(TEXT)
    monkeypatch.setattr("fieldwise.read.retrieval.compose", None)
    loaded = Extractor.load(tmp_path / "plain.task", model=tickets.model())
    assert loaded._pipeline.reader().backend.frame.prefix == extractor._pipeline.reader().backend.frame.prefix
    assert loaded.predict(TEXT).fields == extractor.predict(TEXT).fields


@pytest.mark.parametrize("other", [{"recipe": "int8", "hidden": True}, {"runtime": "llamacpp", "revision": "gguf"}])
def test_other_arithmetic_works_and_is_marked_stale(other):
    result = Extractor.load(FORMAT_1, model=tickets.model(**other)).predict(TEXT)
    assert "stale_calibration" in [reason.code for reason in result.review_reasons]
    assert not any(answer.calibrated for answer in result.fields.values())
    assert result.value["odd"] == tickets.answer(TEXT)["odd"]


def test_another_model_schema_or_embedder_is_refused(saved, word_embedder):
    path = saved[1]
    with pytest.raises(ModelError, match=r"made with the model stub .* not other"):
        Extractor.load(path, model=tickets.model(model="other", revision="7"))
    with pytest.raises(SchemaError, match="other fields or options"):
        Extractor.load(path, schema=tickets.schema("queue"))
    word_embedder.revision = "2"
    with pytest.raises(ModelError, match=r"embedder .* has changed"):
        Extractor.load(path).predict(TEXT)


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.task", "w") as archive:
        archive.writestr("task.json", '{"format": 4}')
    with pytest.raises(InputError, match=r"format 4 .* upgrade"):
        Extractor.load(tmp_path / "new.task")


def test_damage_anywhere_is_an_error_or_harmless(tmp_path):
    content, generator, path = FORMAT_1.read_bytes(), random.Random(0), tmp_path / "bad.task"
    model = tickets.model(hidden=True)
    original, refused = identity(Extractor.load(FORMAT_1, model=model)._pipeline), 0
    places = [*range(40), *range(len(content) - 150, len(content)), *generator.sample(range(len(content)), 50)]
    flipped = [content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :] for place in places]
    for damaged in [b"", b"{}", content[:-30], *flipped]:
        path.write_bytes(damaged)
        try:
            assert identity(Extractor.load(path, model=model)._pipeline) == original
        except InputError as error:
            refused += "is damaged" in str(error)
    assert refused > 100


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    extractor, path = saved
    path.write_bytes(b"old")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        extractor.save(path)
    assert [(file.name, file.read_bytes()) for file in path.parent.iterdir()] == [(path.name, b"old")]
