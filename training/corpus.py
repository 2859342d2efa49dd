"""Labelled folders to the order in which their rows are trained on."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from fieldwise.core.values import to_json
from fieldwise.fit.head_fitting import question_labels
from fieldwise.labels.truth import LabelChecker
from fieldwise.learn.training import UNKNOWN
from fieldwise.read.wording import may_be_unstated
from fieldwise.schema.fields import OpenField, Question
from fieldwise.schema.plan import Plan, compile_plan
from training.catch_alls import with_catch_alls
from training.printing import as_written
from training.shortlists import as_candidates

CORPUS = Path(__file__).with_name("corpus")
HELD_OUT = ("auctions", "aviation", "charities", "gardening", "museums", "pets", "weddings")  # whole subjects

# A schema's prompt costs about as much as four of its rows, and variety of schemas teaches more than rows do.
_CHUNK_ROWS, _CHUNK_CHARACTERS = 10, 5000
_WIDE = 16  # booleans and members of sets
_ROUNDS = 5  # in which a large folder is used up


class Mix(NamedTuple):
    """How many chunks of each kind a turn has."""

    named: Mapping[tuple[str, ...], int]  # the first pattern that a folder matches counts
    wide: int
    other: int


_NAMED = {
    ("tills/*", "bills/*", "papers/*"): 2,
    ("slips/*", "letterheads/*", "clauses/*", "forms/*", "labels/*", "bookings/*", "errands/*"): 1,
    ("tables/*", "ticks/*"): 1,
    ("threads/*", "replies/*"): 2,
    ("verdicts/*",): 1,
    ("inferences/*",): 2,
    ("ratings/*",): 1,
    ("routing/*",): 2,
    ("tags/*",): 2,
    ("lists/*",): 3,
    ("calls/*",): 2,
    ("cebab",): 5,  # people's own ratings, which show how unsure a scale is
    ("restaurant8k", "cuad/*", "crossner/*", "pubmedqa"): 2,
}
ADAPTER_MIX = Mix(_NAMED, wide=3, other=5)


class Row(NamedTuple):
    text: str
    answers: dict[Question, int]  # an index into the question's options; one past them where none fits
    values: dict[OpenField, str]  # the JSON to write; empty where only its being stated is known
    trap: str | None


class Chunk(NamedTuple):
    name: str
    plan: Plan
    rows: list[Row]


def folders_under(*roots: Path, held_out: bool = False) -> list[Path]:
    found = (path.parent for root in roots for path in sorted(root.rglob("schema.json")))
    return [folder for folder in found if (folder.parent.name in HELD_OUT) == held_out]


def read_folder(folder: Path, seed: int | None = None, *, shortlists: bool = True) -> Chunk:
    """With a `seed`, its schema is varied. With `shortlists`, a long list is a yes or no for each candidate."""
    schema = json.loads((folder / "schema.json").read_text("utf-8"))
    lines = [json.loads(line) for line in (folder / "train.jsonl").read_text("utf-8").split("\n")[:-1]]
    if seed is not None:
        schema, lines = with_catch_alls(schema, lines, random.Random(f"{seed} {folder.name}"))
    plan, rows = compile_plan(schema), []
    checker, opened = LabelChecker(plan), [field for field in plan.fields if isinstance(field, OpenField)]
    closed = [question for question in plan.questions if not isinstance(question.field, OpenField)]
    for number, row in enumerate(lines):
        truth = checker.truth(row["labels"], f"{folder}, row {number}")
        answers = {question: int(question_labels(question, [truth])[0]) for question in closed}
        for question in closed:
            if question.field.path[0] in row.get("no_option_fits", ()) and may_be_unstated(question.field):
                answers[question] = len(question.options)
        answers = {question: answer for question, answer in answers.items() if answer != UNKNOWN}
        answers = as_candidates(row["text"], answers) if shortlists else answers
        values = {
            field: as_written(field, truth.values[field], row["text"]) for field in opened if field in truth.values
        }
        printed = row.get("printed", {})
        values |= {field: to_json(printed[field.path[0]]) for field in opened if field.path[0] in printed}
        if answers or values:
            rows.append(Row(row["text"], answers, values, row.get("trap")))
    return Chunk(folder.name, plan, rows)


def for_deciding(folder: Chunk) -> Chunk:
    """With no values to write. A row that is mostly such values is dropped: it costs much and decides little."""
    rows = (row for row in folder.rows if len(row.answers) >= max(len(row.values), 1))
    return folder._replace(rows=[row._replace(values={}) for row in rows])


def in_training_order(folders: Mapping[Path, Chunk], seed: int, mix: Mix = ADAPTER_MIX) -> Iterator[Chunk]:
    """Without end. The kinds take turns, since those that teach most have the fewest rows."""
    left, kinds = {folder: chunk for folder, chunk in folders.items() if chunk.rows}, []
    for patterns, share in mix.named.items():
        kinds.append(([left.pop(folder) for folder in list(left) if any(map(folder.match, patterns))], share))
    kinds.append(([chunk for chunk in left.values() if _is_wide(chunk)], mix.wide))
    kinds.append(([chunk for chunk in left.values() if not _is_wide(chunk)], mix.other))
    streams = [(_in_rounds(whole, seed), share) for whole, share in kinds if whole]
    while True:
        for stream, share in streams:
            yield from islice(stream, share)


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
    if 2 * len(rows) >= min(len(folder.rows), _CHUNK_ROWS):  # fewer are not worth their prompt
        yield folder._replace(rows=rows)
