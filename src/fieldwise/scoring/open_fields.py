"""Reads an open field: first whether it is stated, then its value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldwise.core.errors import GenerationError, SchemaError
from fieldwise.engine import grammar
from fieldwise.engine.branches import Read
from fieldwise.engine.grammar import Constraint, Vocabulary
from fieldwise.engine.rounds import Logprobs, PromptLookup, Routine, write_step
from fieldwise.engine.spans import locate, span_grammars
from fieldwise.engine.trie import Scores, Tokens, normalised
from fieldwise.engine.writer import FieldWriter, SpanWriter
from fieldwise.schema.fields import Field, OpenField
from fieldwise.schema.keywords import allowed_types
from fieldwise.schema.narrowed import without_repeats

_SCALAR_TOKENS = 256  # the budget for one value
_CONTAINER_TOKENS = 1024


@dataclass(frozen=True, slots=True)
class Written:
    """`probability` is that of the value, given that the field is stated."""

    value: Any
    probability: float
    cut_short: bool = False
    span: tuple[int, int] | None = None


def check_grammars(fields: tuple[Field, ...]) -> None:
    """Raises for every open field that no grammar can enforce. Needs no model."""
    problems = []
    for field in fields:
        if isinstance(field, OpenField) and (found := grammar.schema_problem(field.schema)):
            problems.append((field.source + found[0], f"this cannot be enforced: {found[1]}"))
    if problems:
        raise SchemaError(problems)


def token_budget(field: OpenField) -> int:
    cases = field.schema.get("anyOf", [field.schema])
    if any("enum" not in case and not allowed_types(case).isdisjoint(("array", "object")) for case in cases):
        return _CONTAINER_TOKENS
    return min(max(_SCALAR_TOKENS, *(case.get("maxLength", 0) // 2 for case in cases)), _CONTAINER_TOKENS)


class OpenReading:
    """One field of one text. `path` leads to its colon, and `null` is how null would go on from there."""

    def __init__(
        self,
        field: OpenField,
        vocabulary: Vocabulary,
        constraint: Constraint | None,
        text: str,
        path: Tokens,
        null: Tokens,
        lane: int,
    ) -> None:
        """`constraint` is the field's grammar, fresh; spans, whose grammar depends on the text, have none."""
        self._field, self._text, self._path, self._lane = field, text, path, lane
        self._first: Logprobs | None = None
        self._writer: FieldWriter | None = None
        if constraint is not None:
            fallback = grammar.from_schema(grammar.anchored(field.schema), as_member=True)
            self._writer = FieldWriter(vocabulary, constraint, fallback=fallback)
        elif span := _span_constraint(vocabulary, field, text):
            self._writer = (FieldWriter if "items" in field.schema else SpanWriter)(vocabulary, span)
        # Where the tokenizer splits the space from `null`, the two answers part only after it.
        self._null = null[0]
        if (
            self._writer
            and len(null) > 1
            and not vocabulary.token_bytes[null[0]].strip()
            and self._writer.admits([null[0]])
        ):
            self._writer.feed([null[0]])
            self._null = null[1]

    def presence(self) -> Routine[Scores]:
        """Scores stated against null. It also serves as the first read of a field that must be stated."""
        exact = np.ones(2, np.bool_)
        if self._writer is None:
            return Scores(np.array([-np.inf, 0.0]), exact)
        (self._first,) = yield [Read((*self._path, *self._writer.tokens), None, self._lane)]
        stated = float(np.exp(self._first[self._writer.allowed()]).sum(dtype=np.float64))
        both = np.array([math.log(max(stated, 1e-300)), self._first[self._null]], np.float64)
        mass = stated + math.exp(both[1]) * (len(self._field.options) > 1)
        return Scores(normalised(both), exact, mass)

    def write(self, room: int, lookup: PromptLookup) -> Routine[Written]:
        """`room` is the longest path that the context holds."""
        writer, pointer = self._writer, self._field.pointer or "the value"
        if writer is None:
            raise GenerationError(f"{pointer}: no piece of the text fits this span; make the field nullable")
        budget = min(token_budget(self._field), room - len(self._path))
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
        value = without_repeats(writer.value(), self._field.schema)
        span = locate(value, self._text) if isinstance(writer, SpanWriter) else None
        return Written(value, math.exp(writer.logprob), writer.cut_short, span)

    @property
    def tokens_written(self) -> int:
        return len(self._writer.tokens) if self._writer else 0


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
