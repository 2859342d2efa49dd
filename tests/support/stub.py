"""A runtime whose preferences a test dictates, behind the real tokenizer, prompts and engine."""

import json

import numpy as np

from fieldwise import Model
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.runtimes.tokenizer import PlainTextTokenizer
from support.tiny import CHATML, byte_level_tokenizer


class StubRuntime:
    """`logits(runtime, written)` gives the next token's logits, where `written` is the whole path as text."""

    def __init__(self, logits, *, tokenizer=None, template=CHATML, spare_rows=0, context_length=8192):
        self.tokenizer = PlainTextTokenizer(
            json.loads((tokenizer or byte_level_tokenizer()).to_str()),
            chat_template=template,
            template_tokens={"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"},
        )
        pieces = self.tokenizer.token_bytes()
        self.size = len(pieces) + spare_rows
        self.pieces = (pieces + [b""] * max(spare_rows, 0))[: self.size]
        self.info = RuntimeInfo(
            runtime="stub",
            model="stub",
            revision="0",
            recipe="exact",
            context_length=context_length,
            vocabulary_size=self.size,
            pass_tokens=512,
            feature_layers=0,
        )
        self.paths = []  # the tokens of every path that was read
        self.held = set()
        self.computed = 0
        self._logits = logits
        self._names = {token: name.encode() for name, token in self.tokenizer.control_tokens.items()}

    def extend(self, groups):
        for segment in (segment for group in groups for segment in group):
            assert segment.parent is None or segment.parent in self.held
            assert segment.end <= self.info.context_length
            self.held.add(segment)
            self.computed += len(segment.tokens)
            if segment.read is not None:
                self.paths.append([token for step in segment.path() for token in step.tokens])
                logits = np.asarray(self._logits(self, self.spell(self.paths[-1])), np.float32)
                segment.logprobs = (logits - np.logaddexp.reduce(logits))[segment.read]

    def release(self, segments):
        self.held.difference_update(segments)

    def held_bytes(self, prefix):
        return len(prefix.tokens)

    def features(self, texts, layer):
        raise AssertionError("feature_layers is 0")

    def spell(self, tokens):
        return b"".join(self._names.get(token) or self.pieces[token] for token in tokens)


def stub_model(logits=lambda runtime, written: np.zeros(runtime.size), *, cache_bytes=1 << 30, **options):
    return Model(runtime=StubRuntime(logits, **options), cache_bytes=cache_bytes)


def wants(*answers):
    """Logits for a model that means to write any of `answers` as its turn, each as far as it is let."""
    encoded = [answer.encode() for answer in answers]

    def logits(runtime, written):
        so_far = written.rpartition(b"assistant\n")[2]
        rests = [answer[len(so_far) :] for answer in encoded if answer.startswith(so_far)]
        scores = np.array([20.0 + len(p) if p and any(r.startswith(p) for r in rests) else 0.0 for p in runtime.pieces])
        scores[runtime.tokenizer.stop_tokens] = 20.0 * (b"" in rests)
        return scores

    return logits


def answers(keys=(), **asked):
    """As `wants(*keys)`. After a full question that holds a key of `asked`, it means to give that answer instead."""

    def logits(runtime, written):
        turn = written.rpartition(b"<|im_start|>user\n")[2].decode(errors="replace")
        question = turn.rpartition("\n\n")[2] if b"Answer the question about the text with" in written else ""
        own = [answer for words, answer in asked.items() if words in question]
        return wants(*own or keys)(runtime, written)

    return logits


def favours(pattern):
    """Logits for a model that always prefers the tokens that match the bytes regex `pattern`."""
    import re

    return lambda runtime, written: [20.0 * bool(re.fullmatch(pattern, piece)) for piece in runtime.pieces]
