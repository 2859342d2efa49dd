import os

import pytest
from support import tickets
from support.fake import fake_model

from fieldwise import Extractor, InputError, SchemaError
from fieldwise.fit import teaching
from fieldwise.read.features import HiddenStates

NAMES = ("queue", "urgent")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FIELDWISE_CACHE", str(tmp_path))


def accuracy(extractor, *names):
    return extractor.evaluate(*tickets.rows(60, *names, seed=1)).record["accuracy"]


def texts_read(model, texts):
    runtime = model._engine.runtime
    seen = {
        runtime.spell(path).decode().rpartition("Text:\n")[2].split("<|")[0].split("\n")[0] for path in runtime.paths
    }
    runtime.paths.clear()
    return len(seen & set(texts))


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: Extractor(tickets.schema(*NAMES), model=model)])
def test_another_model_teaches_what_the_tasks_own_does_not_know(wrap):
    own = tickets.model(knows=[])
    extractor = Extractor(tickets.schema(*NAMES), model=own).fit(
        tickets.rows(80)[0], teacher=wrap(tickets.model(knows=NAMES))
    )
    assert (extractor.fit_report.kind, extractor.fit_report.rows) == ("distillation", 80)
    assert accuracy(extractor, *NAMES) == 1
    assert own._engine.runtime.computed == 0


def test_a_teacher_that_says_nothing_is_named_by_field():
    answers = {"/queue": "tech", "/odd": ...}
    teacher = fake_model(lambda field, text: answers.get(field.pointer, "now" in text))
    extractor = Extractor(tickets.schema("queue", "urgent", "odd"), model=tickets.model())
    alike, unsure = (n for n in extractor.fit(tickets.rows(40)[0], teacher=teacher).fit_report.notes if "Warning" in n)
    assert "one answer for /queue (40 of 40 rows)" in alike
    assert "unsure of most answers for /odd." in unsure
    assert "/urgent" not in alike


def test_the_teachers_answers_are_private_and_bounded(monkeypatch, tmp_path):
    monkeypatch.setattr(teaching, "_MOST_KEPT_BYTES", 1000)
    (folder := tmp_path / "teachers").mkdir(0o755)
    for name, size, days in (("recent", 600, 1), ("excess", 600, 2), ("ancient", 1, 100)):
        (path := folder / f"{name}.jsonl").write_bytes(b"x" * size)
        os.utime(path, (0, path.stat().st_mtime - days * 86400))
    Extractor(tickets.schema("queue"), model=tickets.model()).fit(tickets.rows(12)[0])
    (written,) = set(folder.iterdir()) - {folder / "recent.jsonl"}
    assert (folder / "recent.jsonl").exists()
    assert os.name != "posix" or (folder.stat().st_mode & 0o777, written.stat().st_mode & 0o777) == (0o700, 0o600)


def test_a_teacher_of_another_schema_or_kind_is_refused():
    extractor = Extractor(tickets.schema("queue"), model="/no/model")
    with pytest.raises(SchemaError, match="teacher has other fields"):
        extractor.fit(["a"] * 20, teacher=Extractor(tickets.schema("odd")))
    with pytest.raises(InputError, match="teacher is an Extractor"):
        extractor.fit(["a"] * 20, teacher=len)


def test_a_stopped_fit_goes_on_where_its_teacher_stopped(monkeypatch, tmp_path):
    model, texts, whole = tickets.model(knows=["queue"]), tickets.rows(90)[0], teaching.read_soft_labels

    def stopping(pipeline, texts):
        for row, soft_labels in enumerate(whole(pipeline, texts)):
            if row == 64:
                raise KeyboardInterrupt
            yield soft_labels

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(teaching, "read_soft_labels", stopping)
        Extractor(tickets.schema("queue"), model=model).fit(texts)
    (kept,) = (tmp_path / "teachers").iterdir()
    assert texts[0].split()[-1] not in kept.read_text()
    kept.write_bytes(kept.read_bytes()[:-9])  # as a kill would leave it
    texts_read(model, texts)
    assert accuracy(Extractor(tickets.schema("queue"), model=model).fit(texts), "queue") == 1
    assert texts_read(model, texts) == 90 - 63 + 2
    # Another model under the same name is found out by the two that are asked again.
    other = tickets.model(knows=[])
    Extractor(tickets.schema("queue"), model=other).fit(texts)
    assert texts_read(other, texts) == 90


def test_the_teacher_reads_a_limited_number_and_finds_the_rare_kind(monkeypatch):
    monkeypatch.setattr(teaching, "TEACHER_ROWS", 30)
    model, rows = tickets.model(knows=["queue"]), list(zip(*tickets.rows(600, "queue"), strict=True))
    texts = [text for text, label in rows if label["queue"] != "tech"] + [f"crash login error {n}" for n in range(6)]
    extractor = Extractor(tickets.schema("queue"), model=model).fit(texts)
    paths = list(model._engine.runtime.paths)
    assert texts_read(model, texts) == 30
    model._engine.runtime.paths = paths
    assert texts_read(model, texts[-6:]) > 0
    assert "branch" not in extractor.fit_report.fields["/queue"]["method"]


def test_labels_outrank_the_teacher_and_alone_are_calibrated():
    """The labels say that `urgent` is the opposite of what the teacher says, and nothing about `queue`."""
    texts, labels = tickets.rows(280, "urgent")
    labels = [{"urgent": not label["urgent"]} for label in labels[:60]] + [{}] * 220
    extractor = Extractor(tickets.schema(*NAMES), model=tickets.model(knows=NAMES)).fit(texts, labels)
    result, report = extractor.predict("parcel now 3"), extractor.fit_report
    assert result.value == {"queue": "shipping", "urgent": False}
    assert [answer.calibrated for answer in result.fields.values()] == [False, True]
    assert (report.kind, report.rows, list(report.fields), result.usage.passes) == ("fit", 60, ["/urgent"], 0)


def test_the_first_label_helps_on_texts_like_it_and_spares_the_others():
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(knows=["queue"]))
    assert extractor.predict("refund now 2").value == {"queue": "billing"}
    extractor.fit(["refund now 1"], [{"queue": "tech"}])
    answer = extractor.predict("refund now 2").fields["/queue"]
    assert (answer.value, answer.calibrated) == ("tech", False)
    assert extractor.predict("courier later 2").value == {"queue": "shipping"}


def test_a_scale_is_learnt_in_its_order():
    """Where labels show 2 and 4 for one word, 3 is likelier than 1 or 5 only to a head that knows the order."""
    words = {"awful": [1, 2], "meh": [2, 4], "super": [4, 5], "bad": [1, 1], "great": [5, 5], "fine": [3, 3]}
    rows = [(f"{word} {n}", levels[n % 2]) for word, levels in words.items() for n in range(10)]

    def chances(field, spell):
        extractor = Extractor(
            {"type": "object", "properties": {"stars": field}, "required": ["stars"]}, model=tickets.model()
        )
        extractor.fit([text for text, _ in rows], [spell(level) for _, level in rows])
        return {own.value: own.probability for own in extractor.predict("awful 77").fields["/stars"].options}

    ordered, plain = chances({"enum": [1, 2, 3, 4, 5]}, int), chances({"enum": list("12345")}, str)
    assert ordered[3] > ordered[4] > ordered[5]
    assert ordered[3] / ordered[5] > 2 * plain["3"] / plain["5"]


def test_hidden_states_are_those_of_the_whole_text():
    model = tickets.model(hidden=True)
    model._engine.runtime.features = lambda windows, layer: [
        [float(b"cross" in model._engine.runtime.spell(own)), 1.0] for own in windows
    ]
    text = "word " * 1500 + "cross"
    assert HiddenStates(model._engine, 1, whole=False).of_many([text])[0][0] == 0
    assert 0 < HiddenStates(model._engine, 1, whole=True).of_many([text])[0][0] < 0.5
    assert (
        Extractor(tickets.schema("tone"), model=tickets.model(hidden=True))
        .fit(*tickets.rows(40, "tone"))
        ._pipeline.task.fitted.whole_texts
    )
