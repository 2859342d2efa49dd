"""llama.cpp writing the whole JSON object greedily, in the layout that the prompt shows.

Neither peer computes a token once the answer is settled, and neither spends a pass on the end-of-turn token.
"""

import ctypes
import json
from typing import Any

import llama_cpp as llama
import numpy as np
from llguidance import LLMatcher

from fieldwise.core.values import to_json
from peers.case import Case
from peers.llama_context import Context

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class TokenByToken:
    """One pass for each token, under llama.cpp's own grammar sampler."""

    def __init__(self, context: Context, case: Case, *, cache_prompt: bool = True) -> None:
        self._context, self._frame, self._cache_prompt = context, case.frame, cache_prompt
        self._opening = case.frame.branch_tokens("", "")
        self._grammar = _gbnf(case).encode()
        last = case.choices[-1]
        self._endings = tuple(f"{to_json(last.name)}: {to_json(option)}}}".encode() for option in last.options)

    def __call__(self, text: str) -> dict[str, Any]:
        context = self._context
        context.rewind(keep_prompt=self._cache_prompt)
        pending = [*(() if self._cache_prompt else context.prompt), *self._frame.text_tokens(text), *self._opening]
        sampler = llama.llama_sampler_init_grammar(context.model.vocabulary, self._grammar, b"root")
        written = b""
        while not written.endswith(self._endings):
            context.append(pending, read=True)
            token = _likeliest_allowed(sampler, context.logits(-1))
            llama.llama_sampler_accept(sampler, token)
            written += context.model.piece(token)
            pending = [token]
        llama.llama_sampler_free(sampler)
        return {"value": json.loads(written), **context.counts()}


class SkippingForced:
    """One pass for each decision: the tokens that llguidance finds forced ride along with the one chosen."""

    def __init__(self, context: Context, case: Case) -> None:
        self._context, self._frame = context, case.frame
        self._opening = case.frame.branch_tokens("", "")
        grammar = LLMatcher.grammar_from_json_schema(case.schema, overrides=LAYOUT)
        self._matcher = LLMatcher(context.model.guidance_tokenizer, grammar)

    def __call__(self, text: str) -> dict[str, Any]:
        context, matcher = self._context, self._matcher
        context.rewind()
        matcher.reset()
        written = take_forced(matcher)
        pending = [*self._frame.text_tokens(text), *self._opening, *written]
        while not matcher.is_accepting():
            context.append(pending, read=True)
            allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8))
            token = int(allowed[context.logits(-1)[allowed].argmax()])
            matcher.consume_token(token)
            pending = [token, *take_forced(matcher)]
            written += pending
        return {"value": json.loads(b"".join(map(context.model.piece, written))), **context.counts()}


def take_forced(matcher: LLMatcher) -> list[int]:
    forced = matcher.compute_ff_tokens()
    matcher.consume_tokens(forced)
    if matcher.is_error():
        raise RuntimeError(f"llguidance failed: {matcher.get_error()}")
    return forced


def _gbnf(case: Case) -> str:
    def literal(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    members = [
        f"{literal(to_json(choice.name) + ': ')} ({' | '.join(literal(to_json(option)) for option in choice.options)})"
        for choice in case.choices
    ]
    return 'root ::= "{" ' + ' ", " '.join(members) + ' "}"\n'


def _likeliest_allowed(sampler: Any, logits: np.ndarray) -> int:
    """Checks the likeliest tokens first, since masking the whole vocabulary would rival the cost of a pass."""
    for count in (1, 256, len(logits)):
        tokens = [logits.argmax()] if count == 1 else np.argpartition(logits, -min(count, len(logits)))[-count:]
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"], candidates["logit"] = tokens, logits[tokens]
        array = llama.llama_token_data_array(
            data=candidates.ctypes.data_as(llama.llama_token_data_p), size=len(tokens), selected=-1, sorted=False
        )
        llama.llama_sampler_apply(sampler, ctypes.byref(array))
        best = candidates[candidates["logit"].argmax()]
        if best["logit"] > -np.inf:
            return int(best["id"])
    raise RuntimeError("the grammar allows no token")
