"""llama.cpp writing the JSON of many texts at once, from one cached prompt, with forced tokens skipped."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher

from peers.case import Case
from peers.llama_context import Context
from peers.llama_generating import LAYOUT, take_forced


def write_together(context: Context, case: Case, texts: Sequence[str]) -> list[Any]:
    """The context needs a sequence for each text. A pass holds the next decision of every text that has one left."""
    context.rewind()
    context.share(len(texts))
    grammar = LLMatcher.grammar_from_json_schema(case.schema, overrides=LAYOUT)
    matchers = [LLMatcher(context.model.guidance_tokenizer, grammar) for _ in texts]
    written, opening = [take_forced(matcher) for matcher in matchers], case.frame.branch_tokens("", "")
    pending = {row: [*case.frame.text_tokens(text), *opening, *written[row]] for row, text in enumerate(texts)}
    positions = [context.position] * len(texts)
    while pending:
        batch, read_at = [], {}
        for row, tokens in pending.items():
            batch += [(token, positions[row] + i, (row,), i == len(tokens) - 1) for i, token in enumerate(tokens)]
            positions[row], read_at[row] = positions[row] + len(tokens), len(batch) - 1
        context.decode(batch)
        for row, place in read_at.items():
            allowed = np.flatnonzero(np.frombuffer(matchers[row].compute_logit_bias(), np.uint8))
            token = int(allowed[context.logits(place)[allowed].argmax()])
            matchers[row].consume_token(token)
            pending[row] = [token, *take_forced(matchers[row])]
            written[row] += pending[row]
            if matchers[row].is_accepting():
                del pending[row]
    return [json.loads(b"".join(map(context.model.piece, tokens))) for tokens in written]
