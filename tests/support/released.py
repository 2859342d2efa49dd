"""The tasks that tests/released holds for each stored format, and the model that they were made with.

Stored files were made with these very stubs, so nothing here may change what they answer. Add, and never edit.
"""

import random
from zlib import crc32

import numpy as np

from support import tickets

_THINGS = ("van", "boat", "bike", "lamp", "desk", "sofa", "coat", "kite")
GOODS = [f"{colour} {thing}" for colour in ("red", "blue", "green", "black", "white") for thing in _THINGS]
TEXTS = ["refund now 41", "parcel later 7", "login soon 905113", "a red boat for shelf 12, now", "crash now 5", "kite"]


def model(**info):
    """Knows what `tickets.model` does, and moves a little with every byte of its prompt."""
    stub = tickets.model(hidden=True, **info)
    runtime = stub._engine.runtime
    knowing = runtime._logits

    def logits(_, written):
        closing = 3.0 * np.array([piece in (b'"', b'",', b",", b"]") for piece in runtime.pieces])
        return knowing(runtime, written) + closing + np.random.default_rng(crc32(written)).random(runtime.size)

    runtime._logits = logits
    return stub


def record(**fields):
    return {"type": "object", "description": "A ticket.", "properties": fields, "required": list(fields)}


SHAPES = record(
    queue=tickets.FIELDS["queue"] | {"description": "The team"},
    tags={"type": "array", "items": {"enum": ["now", "soon", "later"]}},
    size={"enum": ["small", "large", None], "x-ordered": True},
    code={"type": ["string", "null"], "pattern": "^[AB]$"},
    word={"type": ["string", "null"], "x-span": True},
    urgent={"type": "boolean", "x-depends-on": ["queue"]},
    parcel=record(late={"type": "boolean"}) | {"type": ["object", "null"]},
) | {"if": {"properties": {"urgent": {"const": True}}}, "then": {"properties": {"size": {"enum": ["large", None]}}}}


def shapes_rows():
    texts, labels = tickets.rows(60, "queue", "urgent", "code")
    for text, label in zip(texts, labels, strict=True):
        first, when, _ = text.split()
        label |= {"tags": [when], "size": "large" if when == "now" else None, "word": first, "parcel": None}
        label["code"] = None if when == "later" else label["code"]
    return texts, labels


def goods_rows():
    picks = random.Random(0).choices(GOODS[:30], k=120)
    return [f"a {pick} number {row}" for row, pick in enumerate(picks)], [{"goods": pick} for pick in picks]


def without_tech():
    pairs = zip(*tickets.rows(90, "queue", "urgent"), strict=True)
    return tuple(map(list, zip(*((text, label) for text, label in pairs if label["queue"] != "tech"), strict=True)))


def doubtful_rows():
    """Half of the labels are wrong where the text says "later", so only a real threshold can be certified."""
    texts, labels = tickets.rows(300, "urgent")
    return texts, [
        {"urgent": own["urgent"] or ("later" in text and text[-1] < "5")}
        for text, own in zip(texts, labels, strict=True)
    ]


def _fitted(*names, **options):
    return tickets.schema(*names), {}, tickets.rows(120, *names), options


# By name: the schema, the extractor's options, the arguments of `fit` (None for no fit), and its options.
CASES = {
    "words": (tickets.schema("queue", "urgent"), {"embedder": None}, tickets.rows(60, "queue", "urgent"), {}),
    "embedding-gated": _fitted("queue", "urgent", max_error=0.1, gate=["queue"]),
    "certified": (tickets.schema("urgent"), {}, doubtful_rows(), {"max_error": 0.1}),
    "hidden": _fitted("tone"),
    "branch": _fitted("odd", "code"),
    "unseen-option": (tickets.schema("queue", "urgent"), {}, without_tech(), {}),
    "distilled": (tickets.schema("queue", "odd"), {}, (tickets.rows(60)[0],), {}),
    "long-list": (record(goods={"enum": [*GOODS, None]}), {}, None, {}),
    "long-list-fitted": (record(goods={"enum": GOODS}), {}, goods_rows(), {}),
    "numbered-list": (record(shelf={"enum": [f"shelf {number}" for number in range(60)]}), {}, None, {}),
    "list-by-words": (
        record(goods={"enum": [f"{g} of {h}" for g in GOODS for h in GOODS[:9]]}),
        {"embedder": None},
        None,
        {},
    ),
    "shapes": (SHAPES, {"threshold": 0.5, "truncate": True}, None, {}),
    "shapes-fitted": (SHAPES, {}, shapes_rows(), {}),
    "examples": (
        tickets.schema("queue", "urgent"),
        {"instructions": "Be brief.", "examples": [("refund please", {"queue": "billing", "urgent": False})]},
        None,
        {},
    ),
    "independent": (
        tickets.schema("queue", "urgent", "code"),
        {"independent": True, "examples": [("crash now", {"queue": "tech", "urgent": True, "code": "A"})]},
        None,
        {},
    ),
    "one-boolean": (tickets.schema("urgent"), {}, None, {}),
    "one-enum": (tickets.schema("queue"), {}, None, {}),
}

_FILLER = "The committee met again and noted the minutes of its last meeting. "
LONG_TEXTS = [f"{_FILLER * 60}\n\nrefund now 41\n\n{_FILLER * 60}", f"{_FILLER * 45}\n\nA parcel may come later."]
_VERDICT = {"description": "A parcel may come later.", "enum": ["entailed", "contradicted", "not mentioned"]}


def tagged_rows():
    texts, labels = tickets.rows(140, "queue")
    for text, label in zip(texts, labels, strict=True):
        label["number"] = None if "later" in text else text.split()[-1]
    return texts, labels


def half_labelled_rows():
    texts, labels = tickets.rows(260, "queue", "urgent")
    return texts, labels[:40] + [{}] * 220


# What format 2 added. Each is asked about the long texts too.
CASES_2 = {
    "tagger": (record(queue=tickets.FIELDS["queue"], number={"type": ["string", "null"]}), {}, tagged_rows(), {}),
    "taught": (tickets.schema("queue", "urgent"), {}, half_labelled_rows(), {}),
    "few-labels": (tickets.schema("queue", "odd"), {"effort": "fast"}, tickets.rows(6, "queue", "odd"), {}),
    "windows": (SHAPES, {"evidence": True, "locale": "de_DE", "effort": "careful"}, None, {}),
    "windows-fitted": _fitted("queue", "odd"),
    "verdict": (record(late=_VERDICT, urgent=tickets.FIELDS["urgent"]), {}, None, {}),
}
