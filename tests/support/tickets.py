"""A made-up task with known answers, and a stub model, hidden states and embedder that each know part of it.

`queue` and `urgent` follow from the words. `odd` and `code` are known only to the model's branches, and
`tone` only to its hidden states. The task file in tests/learn was fitted on these stubs, so they must not change.
"""

import json
import random
from dataclasses import replace
from functools import lru_cache
from zlib import crc32

import numpy as np

from support.stub import stub_model

TOPICS = {
    "billing": ["invoice", "refund", "charge", "billing"],
    "shipping": ["parcel", "courier", "delivery", "shipping"],
    "tech": ["crash", "login", "error", "tech"],
}
FIELDS = {
    "queue": {"enum": list(TOPICS)},
    "urgent": {"type": "boolean"},
    "odd": {"enum": ["even", "odd"]},
    "tone": {"enum": ["calm", "cross"]},
    "code": {"type": "string", "pattern": "^[AB]$"},
}
_VALUES = {name: own.get("enum") for name, own in FIELDS.items()} | {"urgent": [True, False], "code": ["A", "B"]}


def schema(*names):
    return {"type": "object", "properties": {name: FIELDS[name] for name in names}, "required": list(names)}


def _bit(text, place):
    return crc32(text.encode()) * 2654435761 >> (20 + place) & 1


def answer(text):
    words = text.split()
    return {
        "queue": next((topic for topic, own in TOPICS.items() if set(own) & set(words)), "tech"),
        "urgent": "now" in words,
        "odd": ["even", "odd"][_bit(text, 0)],
        "tone": ["calm", "cross"][_bit(text, 3)],
        "code": "AB"[_bit(text, 6)],
    }


def rows(count, *names, seed=0):
    generator = random.Random(seed)
    texts = [
        f"{generator.choice(generator.choice(list(TOPICS.values())))} {generator.choice(['now', 'soon', 'later'])} "
        f"{generator.randrange(10**6)}"
        for _ in range(count)
    ]
    return texts, [{name: answer(text)[name] for name in names} for text in texts]


def model(*, hidden=False, knows=("odd", "code"), lean=0.0, **info):
    """Its branches prefer the right answer by 3 nats for the fields that it `knows`, and "even" by `lean`."""

    @lru_cache
    def continuing(rest):
        return np.array([bool(piece) and rest.startswith(piece) for piece in runtime.pieces], float)

    def logits(_, written):
        before, _, so_far = written.rpartition(b"assistant\n")
        text = before.rpartition(b"user\n")[2].partition(b"<|im_end|>")[0].decode().strip().split("\n")[-1]
        total = np.zeros(runtime.size)
        allowed = [(name, value, 9.0) for name, values in _VALUES.items() for value in values]
        preferred = [(name, answer(text)[name], 3.0) for name in knows]
        for name, value, weight in [*allowed, *preferred, ("odd", "even", lean)]:
            wanted = json.dumps({name: value}).encode()
            total += weight * continuing(wanted[len(so_far) :] if wanted.startswith(so_far) else b"")
        return total

    def features(texts, layer):
        runtime.feature_calls.append(len(texts))
        words = [runtime.spell(tokens).decode().strip() for tokens in texts]
        return np.array([[_bit(text, 3), len(text) % 3, 1.0] for text in words], np.float32)

    stub = stub_model(logits)
    runtime = stub._engine.runtime
    runtime.features, runtime.feature_calls = features, []
    stub._engine.info = runtime.info = replace(runtime.info, feature_layers=5 * hidden, **info)
    return stub


class WordEmbedder:
    name, revision = "words", "1"

    def embed(self, texts):
        vectors = np.full((len(texts), 16), 0.01, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in filter(str.isalpha, text.split()):
                vector[crc32(word.encode()) % 16] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_tokens(self, texts, most):
        return self.embed(texts), [self.embed((text.split() or [""])[:most]) for text in texts]


OPEN_EMBEDDER = "fieldwise.backends.models.open_embedder"  # what to patch to put that one in
