import re
from functools import lru_cache

import numpy as np
import pytest

from support import tickets
from support.stub import wants
from support.tickets import OPEN_EMBEDDER, WordEmbedder

QUESTION = re.compile(r".*Text:\n(.*)\n\n(?:Does the text show this\? )?(\w+)[.?].*assistant\n[^\n]*", re.DOTALL)


@pytest.fixture(autouse=True)
def word_embedder(monkeypatch):
    embedder = WordEmbedder()
    monkeypatch.setattr(OPEN_EMBEDDER, lambda name, **options: embedder)
    return embedder


@pytest.fixture(autouse=True)
def full_questions(monkeypatch):
    """The tickets' model knows the same when it is asked in full as it does by a key."""
    by_keys = tickets.model

    def model(*, knows=("odd", "code"), lean=0.0, **options):
        stub = by_keys(knows=knows, lean=lean, **options)
        runtime, keyed = stub._engine.runtime, stub._engine.runtime._logits

        @lru_cache
        def toward(reply, so_far):
            return wants(reply)(runtime, b"assistant\n" + so_far) > 0

        def logits(_, written):
            asked = b"Answer the question about the text with" in written and QUESTION.fullmatch(
                written.decode(errors="replace")
            )
            if not asked:
                return keyed(runtime, written)
            (text, name), so_far = asked.groups(), written.rpartition(b"assistant\n")[2]
            values = tickets.FIELDS.get(name, {}).get("enum", [True, False])
            right, replies = tickets.answer(text)[name] if name in knows else None, {True: "Yes", False: "No"}
            sure = 12 if isinstance(right, bool) else 3  # enough to outweigh the readout's own offsets
            weights = {replies.get(v, f"Answer: {v}"): 9 + sure * (v == right) + lean * (v == "even") for v in values}
            return np.max([weight * toward(reply, so_far) for reply, weight in weights.items()], axis=0)

        runtime._logits = logits
        return stub

    monkeypatch.setattr(tickets, "model", model)
