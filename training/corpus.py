"""Labelled folders to the order in which their rows are trained on."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from fieldwise.fit.head_fitting import question_labels
from fieldwise.labels.truth import LabelChecker
from fieldwise.learn.training import UNKNOWN
from fieldwise.read.wording import may_be_unstated
from fieldwise.schema.fields import OpenField, Question
from fieldwise.schema.plan import Plan, compile_plan

CORPUS = Path(__file__).with_name("corpus")
HELD_OUT = ("auctions", "aviation", "charities", "gardening", "museums", "pets", "weddings")  # whole subjects

# A schema's prompt costs about as much as four of its rows, and variety of schemas teaches more than rows do.
_CHUNK_ROWS, _CHUNK_CHARACTERS = 10, 4000
_WIDE = 16  # booleans and members of sets
_ROUNDS = 5  # in which a large folder is used up


class Row(NamedTuple):
    text: str
    answers: dict[Question, int]  # an index into the question's options; one past them where none fits
    trap: str | None


class Chunk(NamedTuple):
    name: str
    plan: Plan
    rows: list[Row]


def folders_under(*roots: Path, held_out: bool = False) -> list[Path]:
    found = (path.parent for root in roots for path in sorted(root.rglob("schema.json")))
    return [folder for folder in found if (folder.parent.name in HELD_OUT) == held_out]


def closed_part(schema: dict[str, Any]) -> dict[str, Any]:
    """Without the fields that hold a written value, which the adapter does not read."""
    opened = {field.path[0] for field in compile_plan(schema).fields if isinstance(field, OpenField)}
    kept = {name: field for name, field in schema["properties"].items() if name not in opened}
    return schema | {"properties": kept, "required": [name for name in schema.get("required", ()) if name in kept]}


def read_folder(folder: Path) -> Chunk:
    schema = closed_part(json.loads((folder / "schema.json").read_text("utf-8")))
    plan, rows = compile_plan(schema), []
    checker = LabelChecker(plan)
    for number, line in enumerate((folder / "train.jsonl").read_text("utf-8").split("\n")[:-1]):
        row = json.loads(line)
        labels = {name: value for name, value in row["labels"].items() if name in schema["properties"]}
        truth = checker.truth(labels, f"{folder}, row {number}")
        answers = {question: int(question_labels(question, [truth])[0]) for question in plan.questions}
        for question in plan.questions:
            if question.field.path[0] in row.get("no_option_fits", ()) and may_be_unstated(question.field):
                answers[question] = len(question.options)
        if answers := {question: answer for question, answer in answers.items() if answer != UNKNOWN}:
            rows.append(Row(row["text"], answers, row.get("trap")))
    return Chunk(folder.name, plan, rows)


def in_training_order(folders: Sequence[Path], seed: int) -> Iterator[Chunk]:
    """Without end. Every third schema is a wide one, whole: those are few, and the hardest."""
    generator, whole = random.Random(seed), list(map(read_folder, folders))
    wide = [chunk for chunk in whole if _is_wide(chunk)]
    others = _in_rounds([chunk for chunk in whole if not _is_wide(chunk)] or wide, seed)
    while wide:
        for chunk in generator.sample(wide, len(wide)):
            yield from (chunk, next(others), next(others))
    yield from others


def _is_wide(chunk: Chunk) -> bool:
    return sum(question.is_boolean for question in chunk.plan.questions) >= _WIDE


def _in_rounds(whole: Sequence[Chunk], seed: int) -> Iterator[Chunk]:
    """Without end. Every schema comes once before any comes again, so a run may stop anywhere."""
    generator = random.Random(seed)
    for _ in count():
        rounds: dict[int, list[Chunk]] = {}
        for folder in whole:
            chunks = list(_chunks(folder._replace(rows=generator.sample(folder.rows, len(folder.rows)))))
            at_once = max(1, len(chunks) // _ROUNDS)
            for index, chunk in enumerate(chunks):
                rounds.setdefault(index // at_once, []).append(chunk)
        for chunks in rounds.values():
            yield from generator.sample(chunks, len(chunks))


def _chunks(folder: Chunk) -> Iterator[Chunk]:
    rows: list[Row] = []
    for row in folder.rows:
        rows.append(row)
        if len(rows) == _CHUNK_ROWS or sum(len(each.text) for each in rows) > _CHUNK_CHARACTERS:
            yield folder._replace(rows=rows)
            rows = []
    if rows:
        yield folder._replace(rows=rows)
