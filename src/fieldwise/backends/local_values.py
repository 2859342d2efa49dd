"""Reads an open field: first whether it is stated, then its value."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fieldwise.core.errors import GenerationError
from fieldwise.engine import grammar
from fieldwise.engine.branches import Logprobs, Read, Routine
from fieldwise.engine.grammar import Constraint, Vocabulary
from fieldwise.engine.lookup import PromptLookup, write_step
from fieldwise.engine.spans import locate, span_grammars
from fieldwise.engine.trie import Scores, Tokens, normalised
from fieldwise.engine.writer import FieldWriter, SpanWriter
from fieldwise.schema.fields import OpenField
from fieldwise.schema.keywords import allowed_types
from fieldwise.schema.narrow.narrowed import without_repeats
from fieldwise.schema.validation import validator_for
from fieldwise.values.aligning import Aligner, Unreadable, loosened
from fieldwise.values.rows import repeats
from fieldwise.values.written import Written

_SCALAR_TOKENS = 256  # the budget for one value
_CONTAINER_TOKENS = 1024


def token_budget(field: OpenField) -> int:
    cases = field.schema.get("anyOf", [field.schema])
    if any("enum" not in case and not allowed_types(case).isdisjoint(("array", "object")) for case in cases):
        return _CONTAINER_TOKENS
    return min(max(_SCALAR_TOKENS, *(case.get("maxLength", 0) // 2 for case in cases)), _CONTAINER_TOKENS)


class Grammars:
    """An open field's grammars, compiled when they are first needed and copied for each text."""

    def __init__(self, field: OpenField, vocabulary: Vocabulary) -> None:
        self.field, self.vocabulary = field, vocabulary
        self.validator = validator_for(field.schema)
        self._loose = loosened(field)  # values are first written as the text prints them
        self._compiled: dict[bool, Constraint] = {}

    def writer(self, text: str, *, is_final: bool) -> tuple[FieldWriter | None, bool]:
        """A writer, or None where no piece of the text fits a span; and whether what it writes is valid as it is."""
        field, vocabulary = self.field, self.vocabulary
        schema = field.schema if is_final or self._loose is None else self._loose
        if field.is_span and schema is field.schema:
            span = _span_constraint(vocabulary, field, text)
            return (FieldWriter if "items" in schema else SpanWriter)(vocabulary, span) if span else None, True
        if is_final not in self._compiled:
            self._compiled[is_final] = Constraint(vocabulary, grammar.from_schema(schema, as_member=True))
        fallback = grammar.from_schema(grammar.anchored(schema), as_member=True)
        writer = FieldWriter(vocabulary, self._compiled[is_final].copy(), fallback=fallback)
        if schema.get("type") == ["array"]:
            writer.is_looping = lambda items: len(repeats(field, items, text)) > 1
        return writer, schema is field.schema


class ValueWriter:
    """One field of one text. `path` leads to its colon, and `null` is how null would go on from there."""

    def __init__(
        self, grammars: Grammars, text: str, locale: str | None, path: Tokens, null: Tokens, lane: int
    ) -> None:
        self._grammars, self._field, self._text, self._locale = grammars, grammars.field, text, locale
        self._path, self._lane, self.tokens_written = path, lane, 0
        self._first: Logprobs | None = None
        self._writer, self._is_final = grammars.writer(text, is_final=False)
        # Where the tokenizer splits the space from `null`, the two answers part only after it.
        self._null = null[0]
        if (
            self._writer
            and len(null) > 1
            and not grammars.vocabulary.token_bytes[null[0]].strip()
            and self._writer.admits([null[0]])
        ):
            self._writer.feed([null[0]])
            self._null = null[1]

    def presence(self, sharpness: float) -> Routine[Scores]:
        """Scores stated against null. It also serves as the first read of a field that must be stated."""
        exact = np.ones(2, np.bool_)
        if self._writer is None:
            return Scores(np.array([-np.inf, 0.0]), exact)
        (self._first,) = yield [Read((*self._path, *self._writer.tokens), None, self._lane)]
        stated = float(np.exp(self._first[self._writer.allowed()]).sum(dtype=np.float64))
        both = np.array([math.log(max(stated, 1e-300)), self._first[self._null]], np.float64)
        mass = stated + math.exp(both[1]) if len(self._field.options) > 1 else stated
        return Scores(normalised(sharpness * both), exact, mass)

    def write(self, room: int, lookup: PromptLookup) -> Routine[Written]:
        """`room` is the longest path that the context holds."""
        if not self._is_final:
            with suppress(GenerationError, Unreadable):
                written = self._aligned((yield from self._run(self._writer, room, lookup)), is_final=False)
                if self._grammars.validator.is_valid(written.value):
                    return written
            self._writer = self._grammars.writer(self._text, is_final=True)[0]
            self._first = None
        writer = yield from self._run(self._writer, room, lookup)
        value = without_repeats(writer.value(), self._field.schema)
        try:
            written = self._aligned(writer, is_final=True)
        except Unreadable:
            message = "a span in it is no piece of the text; make it a plain string"
            raise GenerationError(f"{self._field.pointer}: {message}") from None
        if self._grammars.validator.is_valid(written.value):
            return written
        span = locate(value, self._text) if isinstance(writer, SpanWriter) else None
        return Written(value, math.exp(writer.logprob), writer.cut_short, span)

    def _aligned(self, writer: FieldWriter, *, is_final: bool) -> Written:
        value = without_repeats(writer.value(), self._field.schema)
        logprobs = writer.scalar_logprobs() if value == writer.value() else [writer.logprob]
        written = Aligner(self._field, self._text, self._locale).align(value, logprobs, is_final=is_final)
        probability = written.probability if written.cells or written.review else math.exp(writer.logprob)
        return replace(written, probability=probability, cut_short=writer.cut_short)

    def _run(self, writer: FieldWriter | None, room: int, lookup: PromptLookup) -> Routine[FieldWriter]:
        pointer, budget = self._field.pointer or "the value", min(token_budget(self._field), room - len(self._path))
        if writer is None:
            raise GenerationError(f"{pointer}: no piece of the text fits this span; make the field nullable")
        try:
            if self._first is not None:
                writer.choose(self._first)
            writer.feed_forced(budget)
            while not writer.done and len(writer.tokens) < budget:
                yield from write_step(writer, self._path, budget, self._lane, lookup)
            if not writer.done and not writer.close():
                raise GenerationError(f"no valid value was written within {budget} tokens; bound or loosen its schema")
        except GenerationError as error:
            raise GenerationError(f"{pointer}: {error}") from error
        self.tokens_written += len(writer.tokens)
        return writer


def _span_constraint(vocabulary: Vocabulary, field: OpenField, text: str) -> Constraint | None:
    """None where no piece of the text fits."""
    for written in span_grammars(field.schema, text):
        try:
            constraint = Constraint(vocabulary, written)
            probe = constraint.copy()
            if "items" in field.schema:  # the brackets can always be written
                if probe.admits(opening := vocabulary(' ["')) < len(opening):
                    continue
                probe.consume(opening)
            if probe.allowed().any():
                return constraint
        except GenerationError as error:
            if "NoExtension" not in str(error):
                raise GenerationError(f"{field.pointer}: {error}") from error
    if "items" in field.schema and not field.schema.get("minItems"):
        return Constraint(vocabulary, grammar.from_schema({"enum": [[]]}, as_member=True))
    return None
