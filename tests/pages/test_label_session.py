"""What stands behind the labelling page, with a stub model."""

import os
import random

import numpy as np
import pytest
from support import tickets
from support.fitting import full_questions, word_embedder  # noqa: F401
from support.labelling import answer, right_values, saved, session_for, settled

from fieldwise import Extractor, InputError
from fieldwise.labels.label_file import read_labels
from fieldwise.learn.tokens import unit
from fieldwise.pages.label.form import Form, FormError
from fieldwise.pages.label.session import ConflictError
from fieldwise.schema.plan import compile_plan

QUEUE = tickets.schema("queue")


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def test_checked_rows_improve_the_answers_and_go_straight_into_a_certificate(tmp_path, word_embedder):  # noqa: F811
    """Rows that the embedder cannot tell apart are not suggested, so this one has a dimension for each word."""
    words = [*(word for topic in tickets.TOPICS.values() for word in topic), "now"]
    word_embedder.embed = lambda texts: unit(np.array([[(w in text) + 0.01 for w in words] for text in texts], "f"))
    schema, path, texts, right = tickets.schema("queue", "urgent"), tmp_path / "l.csv", tickets.rows(300)[0], []
    with session_for(schema, texts, path, model := tickets.model(knows=["queue"])) as session:
        assert "at least" in settled(session)["outlook"]
        for _ in range(120):
            row = answer(session, session.row("a"))
            shown = [control["value"] for control in row["controls"]]
            if row["is_audit"]:
                assert shown == [None, None]
            else:
                right.append(shown == right_values(row))
            progress = settled(session)
        assert (progress["checked"], progress["random"], progress["left"]) == (120, 60, 180)
        assert progress["accuracy"] > 0.9
        assert "Run fit" in progress["outlook"]
    assert sum(right[:5]) < 5 == sum(right[-5:])
    assert len({row["text"] for row in saved(path)}) == 120
    bound = Extractor(schema, model=model).fit(path, max_error=0.1).fit_report.bound
    assert (bound["rows"], bound["threshold"] is not None) == (42, True)


def test_an_audit_row_hints_at_nothing(tmp_path):
    with session_for(QUEUE, tickets.rows(12)[0], tmp_path / "l.csv") as session:
        rows = [answer(session, session.row("a")) for _ in range(12)]
    audits = [row for row in rows if row["is_audit"]]
    assert len({right_values(row)[0] for row in audits}) > 1
    assert all(row["controls"] == audits[0]["controls"] for row in audits)


def test_an_audit_row_of_a_runs_output_is_shown_without_its_answer(tmp_path):
    (path := tmp_path / "l.csv").write_text("text,queue,audit,reviewed\nrefund now,billing,true,\ncrash,tech,false,\n")
    with session_for(QUEUE, ["refund now", "crash"], path) as session:
        rows = [session.row("a", listed["key"]) for listed in session.listing()["rows"]]
    assert {row["text"]: row["controls"][0]["value"] for row in rows} == {"refund now": None, "crash": "tech"}


@pytest.mark.parametrize("seed", range(3))
def test_someone_who_accepts_whatever_is_filled_in_certifies_no_wrong_model(tmp_path, seed):
    """The model leans to one answer, and is right on half of the rows."""
    schema, path, model = tickets.schema("odd"), tmp_path / "l.csv", tickets.model(knows=[], lean=6.0)
    with session_for(schema, tickets.rows(200, seed=seed)[0], path, model) as session:
        session._learner.close()
        for _ in range(90):
            row = session.row("a")
            filled_in = [control["value"] for control in row["controls"]]
            answer(session, row, ... if None in filled_in else filled_in)
    bound = Extractor(schema, model=model).fit(path, max_error=0.1).fit_report.bound
    assert (bound["rows"] >= 22, bound["threshold"]) == (True, None)


def test_skipped_rows_come_back_and_the_page_agrees_with_fit_about_them(tmp_path):
    path, model, hard, seen = tmp_path / "l.csv", tickets.model(knows=["queue"]), set(), []
    with session_for(QUEUE, tickets.rows(300)[0], path, model) as session:
        settled(session)
        for turn in range(150):
            row = session.row("a")
            seen.append(row["key"])
            if turn % 11 == 0 or (turn % 11 == 5 and row["is_audit"]):
                hard.add(row["key"])
            answer(session, row, None if row["key"] in hard else ...)
            settled(session)  # or the next row would depend on how far the background fit has got
        assert seen.count(seen[0]) == 3
        assert "skipped" in settled(session)["outlook"]
        assert Extractor(QUEUE, model=model).fit(path, max_error=0.1).fit_report.bound["threshold"] is None
        for listed in session.listing("skipped")["rows"]:
            answer(session, session.row("a", listed["key"]))
            settled(session)
        progress = settled(session)
    assert (progress["skipped"], "Run fit" in progress["outlook"]) == (0, True)
    assert Extractor(QUEUE, model=model).fit(path, max_error=0.1).fit_report.bound["threshold"] is not None


@pytest.mark.parametrize("seed", range(3))
def test_whatever_three_people_do_no_checked_row_is_lost_or_shared(tmp_path, seed):
    generator, path, texts = random.Random(seed), tmp_path / "l.csv", tickets.rows(25)[0]
    expected, shown, given = {}, {}, {}
    with session_for(QUEUE, texts, path) as session:
        for _ in range(200):
            person, rows = generator.choice("abc"), session.listing()["rows"]
            if rows and generator.random() < 0.2:
                shown[person], given[person] = session.row(person, generator.choice(rows)["key"]), None
            elif (row := shown.pop(person, None)) and row["key"]:
                values, given[person] = generator.choice([None, ["billing"], ["tech"]]), None
                try:
                    answer(session, row, values, person)
                    expected |= {row["text"]: values[0]} if values else {}
                except ConflictError:
                    assert row["text"] in expected
            else:
                shown[person] = session.row(person)
                key = given[person] = shown[person]["key"]
                assert key is None or list(given.values()).count(key) == 1
            lines = saved(path) if path.exists() else []
            assert {line["text"]: line["queue"] for line in lines if line["reviewed"] == "yes"} == expected
            assert len(lines) == len({line["text"] for line in lines})
    assert len(expected) > 15


def test_the_file_keeps_what_a_person_adds_and_another_file_is_left_alone(tmp_path):
    schema, path = record(**{name: {"type": "boolean"} for name in ("text", "error", "audit")}), tmp_path / "l.csv"
    with session_for(schema, ["a b", "c\r\nd", "-e"], path) as session:
        answer(session, session.row("a"), ["true", "false", "true"])
        header, line = path.read_bytes().decode("utf-8-sig").split("\n", 1)
        path.write_bytes(f"note,{header}\nmine,{line}".encode())
        with pytest.raises(InputError, match="error: This needs a value"):
            answer(session, session.row("a"), ["true", "", "true"])
        for _ in range(2):
            answer(session, session.row("a"), ["true", "false", "true"])
        assert (session.row("a")["key"], session.progress("a")["notices"]) == (None, [])
    assert [row["note"] for row in saved(path)] == ["mine", "", ""]
    assert read_labels(path, compile_plan(schema)).labels == [{"text": True, "error": False, "audit": True}] * 3
    with pytest.raises(InputError, match="exists and has no column"):
        session_for(QUEUE, ["a"], path)


def test_an_older_copy_takes_back_no_row_and_no_mending_but_its_edits_stay(tmp_path):
    with session_for(QUEUE, tickets.rows(9)[0], path := tmp_path / "l.csv") as session:
        first = answer(session, session.row("a"), ["tech"])
        answer(session, session.row("a"), ["shipping"])
        older = path.read_bytes()
        answer(session, session.row("a", first["key"]), ["billing"])
        answer(session, session.row("a"), ["tech"])
        path.write_bytes(older.replace(b'"shipping"', b"BILLING"))
        os.utime(path, (1, 1))
        assert "without 2 checked rows" in session.progress("a")["notices"][0]
        assert [row["queue"] for row in saved(path)] == ["billing", "BILLING", "tech"]
        assert session.row("a", session.listing()["rows"][1]["key"])["controls"][0]["value"] == "billing"
        path.unlink()
    assert len(saved(path)) == 3


def test_a_new_field_is_asked_for_alone_and_is_unknown_until_then(tmp_path):
    path, texts = tmp_path / "l.csv", tickets.rows(9)[0]
    with session_for(QUEUE, texts, path) as session:
        old = [answer(session, session.row("a")) for _ in range(3)]
    schema = record(queue=tickets.FIELDS["queue"], late={"enum": ["very", None]})
    with session_for(schema, texts, path) as session:
        row = session.row("a")
        assert (row["key"], [control["is_hidden"] for control in row["controls"]]) == (old[0]["key"], [True, False])
        answer(session, row, [row["controls"][0]["value"], ""])
        answer(session, session.row("a"), None)
        assert (session.row("a")["key"], settled(session)["checked"]) == (old[2]["key"], 3)
    first, *others = ({"queue": right_values(row)[0]} for row in old)
    assert read_labels(path, compile_plan(schema)).labels == [first | {"late": None}, *others]


@pytest.mark.parametrize(
    ("field", "entry", "message"),
    [
        ({"type": "string", "format": "time"}, "9 am", "Write a time with its zone, as in 09:30:00+01:00."),
        ({"type": "string", "format": "email"}, "ada@", "Write an email address, as in name@example.com."),
        ({"type": "string", "format": "date"}, "soon", "Write a date, as in 2025-03-14."),
        ({"type": "string", "pattern": "^A[0-9]+$"}, "B", "This does not have the form that the schema asks for."),
        ({"type": "integer", "maximum": 5}, "6", "Give 5 or less."),
        ({"type": "integer"}, "1.5", "Give a whole number."),
        ({"type": "array", "items": {"type": "string", "format": "email"}}, '["x"]', "In item 1: Write an email"),
        ({"type": ["string", "null"]}, None, "Give a value, or none."),
    ],
)
def test_a_wrong_entry_gets_a_plain_message(field, entry, message):
    with pytest.raises(FormError) as caught:
        Form(compile_plan(record(entry=field))).checked([entry])
    assert caught.value.problems["entry"].startswith(message)


def test_only_the_chosen_variants_fields_need_a_value():
    variants = [
        record(kind={"const": "refund"}, amount={"type": "number"}),
        record(kind={"const": "other"}, why={"enum": ["a", "b"]}),
    ]
    form = Form(compile_plan(record(action={"oneOf": variants})))
    assert list(form.checked(["other", None, "b"]).values()) == ["other", "", "b"]
    with pytest.raises(FormError, match=r"^action\.amount: Give a value\.$"):
        form.checked(["refund", None, None])
