"""What a fit learnt under one adapter says nothing of another."""

from dataclasses import replace

import pytest
from support import tickets
from support.adapters import make_adapter

from fieldwise import Extractor
from fieldwise.store.identity import identity

TEXTS, LABELS = tickets.rows(40, "odd")
SCHEMA = tickets.schema("odd")


def model_with(sharpness):
    """Adapters differ by their sharpness, and None is no adapter."""
    model = tickets.model()
    model._engine.adapter = sharpness and make_adapter(sharpness=sharpness)
    return model


def texts_read(model):
    runtime = model._engine.runtime
    written = b"\n".join(map(runtime.spell, runtime.paths)).decode(errors="replace")
    return {text for text in TEXTS if text in written}


def is_stale(extractor):
    result = extractor.predict(TEXTS[0])
    found = "stale_calibration" in [reason.code for reason in result.review_reasons]
    assert result.fields["/odd"].calibrated != found
    return found


@pytest.fixture
def path(tmp_path):
    Extractor(SCHEMA, model=model_with(1.0)).fit(TEXTS, LABELS).save(tmp_path / "a.task")
    return tmp_path / "a.task"


@pytest.mark.parametrize("sharpness", [1.0, 2.0, None])
def test_under_another_a_task_is_stale_until_its_rows_are_read_again(sharpness, path):
    is_other = sharpness != 1.0
    assert is_stale(Extractor.load(path, model=model_with(sharpness))) == is_other
    again = Extractor.load(path, model=(model := model_with(sharpness))).fit(TEXTS, LABELS)
    assert texts_read(model) == (set(TEXTS) if is_other else set())
    assert not is_stale(again)


@pytest.mark.parametrize(("sharpness", "scored"), [(1.0, 60), (2.0, 20), (None, 20)])
def test_a_warm_start_leaves_anothers_scores_behind(sharpness, scored, path):
    warm = Extractor(SCHEMA, model=model_with(sharpness)).fit(*tickets.rows(20, "odd", seed=1), warm_start=path)
    assert len(warm._pipeline.task.fitted.training_set.read["/odd"].rows) == scored
    assert ("scores are left behind" in " ".join(warm.fit_report.notes)) == (scored == 20)


@pytest.mark.parametrize("count", [3, 20])
def test_what_only_the_model_knows_is_still_asked_of_it_after_a_small_warm_start(count, path):
    warm = Extractor(SCHEMA, model=model_with(2.0)).fit(*tickets.rows(count, "odd", seed=1), warm_start=path)
    assert warm.evaluate(*tickets.rows(20, "odd", seed=2)).record["accuracy"] == 1
    assert warm.predict(TEXTS[0]).fields["/odd"].calibrated == (count == 20)


def test_a_task_from_before_the_adapter_is_read_without_it(tmp_path):
    plain = Extractor(SCHEMA, model=model_with(None)).fit(TEXTS, LABELS)
    plain.save(tmp_path / "a.task")
    loaded = Extractor.load(tmp_path / "a.task", model=model_with(2.0))
    assert replace(loaded.predict(TEXTS[0]), usage=None) == replace(plain.predict(TEXTS[0]), usage=None)


def test_a_lone_boolean_keeps_the_adapter_through_a_refit(tmp_path):
    model, rows = model_with(1.0), tickets.rows(20, "urgent")
    Extractor(tickets.schema("urgent"), model=model).fit(*rows).save(tmp_path / "a.task")
    again = Extractor.load(tmp_path / "a.task", model=model).fit(*rows)
    assert again._pipeline.task.wording.adapter == model._engine.adapter.id


def test_runs_and_teachers_know_which_one_reads(path):
    first, same, other = (identity(Extractor.load(path, model=model_with(each))._pipeline) for each in (1.0, 1.0, 2.0))
    assert first["reading"] == same["reading"] != other["reading"]
