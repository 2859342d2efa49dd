"""Lets the model copy values as they are printed, and then ties each to its place in the text and converts it.

A grammar for the final value would make the model convert as it writes, digit by digit and in an order that the text
does not have. So the value is written under a looser schema, and checked against the real one afterwards.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from fieldwise.core.values import identity
from fieldwise.core.words import plain_words, stems
from fieldwise.schema.decimals import json_number
from fieldwise.schema.fields import OpenField, query_for
from fieldwise.schema.keywords import MEANING, Schema
from fieldwise.schema.narrow.narrowed import patterns_of
from fieldwise.schema.validation import validator_for
from fieldwise.values.amounts import without_count
from fieldwise.values.places import Mention, PrintedValues, nearest_piece, places_of, without_zone
from fieldwise.values.printed import printed_kind
from fieldwise.values.written import Path, Written

_PRINTED: Schema = {"type": "string", "minLength": 1, "maxLength": 48}
_CUE = 48  # characters before a mention that may name its field


class Unreadable(Exception):
    """What was written is not in the text, or is no value of its kind."""


def loosened(field: OpenField) -> Schema | None:
    """The schema to write under. None for a span that only a grammar over the text can hold to its pattern."""
    if field.is_span and patterns_of(field.schema.get("items", field.schema)):
        return None

    def loosen(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        if kind := printed_kind(schema):
            return {"anyOf": [schema, _PRINTED]} if kind == "number" else _PRINTED
        inner: Schema = {key: loosen(schema[key]) for key in ("items",) if key in schema}
        inner |= {key: list(map(loosen, schema[key])) for key in ("anyOf", "prefixItems") if key in schema}
        if "properties" in schema:
            inner["properties"] = {name: loosen(own) for name, own in schema["properties"].items()}
        return schema | inner

    definitions = {key: field.schema[key] for key in ("$defs",) if key in field.schema}
    return dict(loosen(field.schema)) | definitions


def scalars(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """In the order in which JSON writes them."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars(item, (*path, step))
    else:
        yield path, value


def repeats(field: OpenField, items: list[Any], text: str) -> list[int]:
    """The items that a list has more often than the text does, beyond those that `minItems` needs."""
    seen: Counter[str] = Counter()
    found = []
    for index, item in enumerate(items):
        seen[key := identity(item)] += 1
        if seen[key] > 1 and (words := [own for _, own in scalars(item) if isinstance(own, str)]):
            may_recur = field.is_span or not isinstance(item, str)
            found += [index] * (not may_recur or seen[key] > len(places_of(max(words, key=len), text)))
    return found[: max(len(items) - field.schema.get("minItems", 0), 0)] if "prefixItems" not in field.schema else []


class Aligner:
    """For one value of one field."""

    def __init__(self, field: OpenField, text: str, locale: str | None) -> None:
        self._field, self._text = field, text
        self._printed = PrintedValues(text, locale, query_for(field))
        self._taken: set[tuple[int, int]] = set()
        self._row: tuple[int, int] | None = None  # the first place that was found for the present list item
        self._cursor = 0  # where the item before it stands

    def align(self, value: Any, logprobs: list[float], *, is_final: bool) -> Written:
        """`logprobs` has one for each scalar. A value that `is_final` is valid already, and may stay as it is."""
        chances = {path: math.exp(own) for (path, _), own in zip(scalars(value), logprobs, strict=False)}
        dropped = repeats(self._field, value, self._text) if isinstance(value, list) else []
        cells: dict[Path, Written] = {}

        def walk(item: Any, schemas: list[Any], was: Path, path: Path) -> Any:
            cases = [case for schema in schemas for case in _cases(schema)]
            if isinstance(item, dict):
                allowed = {name: [case.get("properties", {}).get(name) for case in cases] for name in item}
                row = {name: _trimmed(cell, list(item.values()), allowed[name]) for name, cell in item.items()}
                order = sorted(row, key=lambda name: _distinctness(row[name]), reverse=True)
                inner = {name: walk(row[name], allowed[name], (*was, name), (*path, name)) for name in order}
                return {name: inner[name] for name in item}
            if isinstance(item, list):
                kept: list[Any] = []
                for index, own in enumerate(item):
                    if was or index not in dropped:
                        self._cursor, self._row = self._row[1] if self._row else self._cursor, None
                        kept.append(
                            walk(own, [_item_schema(c, index) for c in cases], (*was, index), (*path, len(kept)))
                        )
                return kept
            mention = self._scalar(item, cases, path, is_final)
            chance = chances.get(was, 1.0) / (2 if mention.review else 1)
            cells[path] = Written(mention.value, chance, span=mention.span, review=mention.review)
            return mention.value

        aligned = walk(value, [self._field.schema], (), ())
        if () in cells:
            is_plain = (
                isinstance(aligned, str)
                and not self._field.is_span
                and not any(map(printed_kind, _cases(self._field.schema)))
            )
            return replace(cells[()], shows_span=not is_plain)
        ordered = {path: cells[path] for path, _ in scalars(aligned)}
        return Written(aligned, math.prod(cell.probability for cell in ordered.values()), cells=ordered)

    def _scalar(self, written: Any, cases: list[Schema], path: Path, is_final: bool) -> Mention:
        if written is None or isinstance(written, bool):
            return Mention(written, None)
        printable = [(case, kind) for case in cases if (kind := printed_kind(case))]
        others = [case for case in cases if not printed_kind(case) and _fits(case, written)]
        if isinstance(written, str) and (others or not printable):
            return self._string(written, others, path, is_final)
        for case, kind in printable:
            found = self._printed.mentions(written, kind) if isinstance(written, str) or kind == "number" else []
            if fitting := [own for mention in found if (own := _converted(mention, case, kind))]:
                chosen = self._choose(fitting, path)
                return self._as_amount(chosen, cases, case, path) if kind == "number" else chosen
        if isinstance(written, str) and not is_final:
            raise Unreadable
        return Mention(written, None)

    def _as_amount(self, chosen: Mention, cases: list[Schema], case: Schema, path: Path) -> Mention:
        meanings = [own.get(MEANING, "") for own in cases]
        words = " ".join([plain_words(str(path[-1])), *meanings]) if path else query_for(self._field)
        better = self._printed.as_amount(chosen, words, in_row=any(isinstance(step, int) for step in path))
        return better if better.span == chosen.span else _converted(better, case, "number") or chosen

    def _string(self, written: str, cases: list[Schema], path: Path, is_final: bool) -> Mention:
        is_span = self._field.is_span or any(case.get("x-span") for case in cases)
        places = places_of(written, self._text)
        if self._field.is_span and is_final:  # it is verbatim, but a pattern may match inside a word
            places = [place for place in places if self._text[slice(*place)] == written]
            places = places or [(start := self._text.index(written), start + len(written))]
        elif not places and is_span and not self._field.is_span:
            places = nearest_piece(written, self._text)
        pieces = (Mention(self._text[slice(*place)], place) for place in places)
        if is_span:
            if fitting := [own for own in pieces if not cases or any(_fits(case, own.value) for case in cases)]:
                return self._choose(fitting, path)
            raise Unreadable
        # A plain string takes only the text's letter case.
        mentions = [
            own
            if own.value.casefold() == written.casefold() and any(_fits(c, own.value) for c in cases)
            else own._replace(value=written)
            for own in pieces
        ]
        return self._choose(mentions, path) if mentions else Mention(written, None)

    def _choose(self, mentions: list[Mention], path: Path) -> Mention:
        """In a list, the next one that is free, on its row's line. Elsewhere, the one after the field's own words."""
        cue = stems(" ".join([query_for(self._field), *map(str, (*self._field.path, *path))]).replace("_", " "))

        def rank(mention: Mention) -> tuple[int, ...]:
            start = mention.span[0] if mention.span else 0
            if not any(isinstance(step, int) for step in path):
                before = self._text[max(start - _CUE, 0) : start].rstrip().rpartition("\n")[2]
                return -len(cue & stems(before)), -len(cue & stems(before[-_CUE // 3 :])), start
            if self._row is None:
                return mention.span in self._taken, start < self._cursor, start
            low, high = sorted((start, self._row[0]))
            return mention.span in self._taken, self._text.count("\n", low, high), start < self._row[0], high - low

        best = min(mentions, key=rank)
        if best.span:
            self._taken.add(best.span)
            self._row = self._row or best.span
        return best


def _trimmed(cell: Any, row: list[Any], schemas: list[Any]) -> Any:
    if not isinstance(cell, str) or (bare := without_count(cell, row)) == cell:
        return cell
    return bare if any(_fits(case, bare) for schema in schemas for case in _cases(schema)) else cell


def _distinctness(value: Any) -> tuple[int, int]:
    """Words place a row better than numbers do, and long numbers better than short ones."""
    return (sum(map(str.isalpha, value)) if isinstance(value, str) else 0), len(str(value)) * (
        not isinstance(value, dict | list)
    )


def _cases(schema: Any) -> list[Schema]:
    if not isinstance(schema, dict):
        return []
    return [case for own in schema["anyOf"] for case in _cases(own)] if "anyOf" in schema else [schema]


def _item_schema(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def _fits(schema: Schema, value: Any) -> bool:
    return "$ref" in schema or bool(validator_for(schema).is_valid(value))


def _converted(mention: Mention, schema: Schema, kind: str) -> Mention | None:
    """As the schema takes it: a credit in a field with no negatives, a time with or without its zone."""
    value = mention.value
    if isinstance(value, Decimal):
        whole = "number" not in schema["type"]
        tries = [mention._replace(value=json_number(own, whole=whole)) for own in (value, abs(value))]
    else:
        tries = [mention, mention._replace(value=without_zone(value))]
        tries += [mention._replace(value=value + "Z", review="not_stated")] * (kind != "date")
    return next((own for own in tries if _fits(schema, own.value)), None)
