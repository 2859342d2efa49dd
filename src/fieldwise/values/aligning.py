"""Lets the model copy values as they are printed, and then ties each to its place in the text and converts it.

A grammar for the final value would make the model convert as it writes, digit by digit and in an order that the text
does not have. So the value is written under a looser schema, and checked against the real one afterwards.
"""

import math
import re
from dataclasses import replace
from typing import Any

from fieldwise.core.words import plain_words, stems
from fieldwise.schema.fields import OpenField, query_for
from fieldwise.schema.keywords import MEANING, Schema
from fieldwise.schema.narrow.narrowed import patterns_of
from fieldwise.values.amounts import is_money
from fieldwise.values.conversion import cases_of, converted, fits, item_schema
from fieldwise.values.copies import is_cut, is_respelling, respelt_places, says_no_value
from fieldwise.values.mention import folded
from fieldwise.values.places import Mention, PrintedValues, nearest_piece, places_of
from fieldwise.values.printed import printed_kind
from fieldwise.values.relative import relative_mentions
from fieldwise.values.rows import only_items, repeats, scalars, without_count
from fieldwise.values.struck import Span, Struck
from fieldwise.values.written import DOUBT, Path, Written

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
            inner["properties"] = {name: loosen(member) for name, member in schema["properties"].items()}
        return schema | inner

    definitions = {key: field.schema[key] for key in ("$defs",) if key in field.schema}
    return dict(loosen(field.schema)) | definitions


class Aligner:
    """For one value of one field."""

    def __init__(self, field: OpenField, text: str, locale: str | None) -> None:
        self._field, self._text, self._locale, self._struck = field, text, locale, Struck(text)
        self._printed = PrintedValues(text, locale, query_for(field), self._struck)
        self._taken: set[tuple[int, int]] = set()
        self._row: tuple[int, int] | None = None  # the first place that was found for the present list item
        self._cursor = 0  # where the item before it stands

    def align(self, value: Any, logprobs: list[float], *, is_final: bool) -> Written:
        """`logprobs` has one for each scalar. A value that `is_final` is valid already, and may stay as it is."""
        chances = {path: math.exp(logprob) for (path, _), logprob in zip(scalars(value), logprobs, strict=False)}
        dropped = repeats(self._field, value, self._text) if isinstance(value, list) else []
        cells: dict[Path, Written] = {}

        def walk(item: Any, schemas: list[Any], was: Path, path: Path) -> Any:
            cases = [case for schema in schemas for case in cases_of(schema)]
            if isinstance(item, dict):
                allowed = {name: [case.get("properties", {}).get(name) for case in cases] for name in item}
                row = {name: _trimmed(cell, list(item.values()), allowed[name]) for name, cell in item.items()}
                order = sorted(row, key=lambda name: _distinctness(row[name]), reverse=True)
                inner = {name: walk(row[name], allowed[name], (*was, name), (*path, name)) for name in order}
                return {name: inner[name] for name in item}
            if isinstance(item, list):
                kept: list[Any] = []
                for index, entry in enumerate(item):
                    if was or index not in dropped:
                        self._cursor, self._row = self._row[1] if self._row else self._cursor, None
                        kept.append(
                            walk(entry, [item_schema(c, index) for c in cases], (*was, index), (*path, len(kept)))
                        )
                return kept
            mention = self._scalar(item, cases, path, is_final)
            chance = chances.get(was, 1.0) * (DOUBT if mention.review else 1)
            value, span, review, relative, is_imposed = mention
            cells[path] = Written(
                value, chance, span=span, review=review, relative=relative, is_imposed=is_imposed and not review
            )
            return mention.value

        aligned = walk(value, [self._field.schema], (), ())
        if () in cells:
            is_plain = (
                isinstance(aligned, str)
                and not self._field.is_span
                and not any(map(printed_kind, cases_of(self._field.schema)))
            )
            return replace(cells[()], shows_span=not is_plain)
        ordered = {path: cells[path] for path, _ in scalars(aligned)}
        written = Written(aligned, math.prod(cell.probability for cell in ordered.values()), cells=ordered)
        return only_items(self._field, written, self._struck) if isinstance(aligned, list) else written

    def _scalar(self, written: Any, cases: list[Schema], path: Path, is_final: bool) -> Mention:
        if written is None or isinstance(written, bool):
            return Mention(written, None)
        printable = [(case, kind) for case in cases if (kind := printed_kind(case))]
        others = [case for case in cases if not printed_kind(case) and fits(case, written)]
        if isinstance(written, str) and (others or not printable):
            return self._string(written, others, path, is_final)
        meanings = [case.get(MEANING, "") for case in cases]
        words = " ".join([f"{plain_words(str(path[-1]))}:", *meanings]) if path else query_for(self._field)
        for case, kind in printable:
            found = []
            if isinstance(written, str) and kind in ("date", "date-time"):
                found = relative_mentions(written, case, self._text, self._locale, self._struck)
            if not found and (isinstance(written, str) or kind == "number"):
                found = self._printed.mentions(written, kind, words)
            if fitting := [taken for mention in found if (taken := converted(mention, case))]:
                chosen = self._choose(fitting, path)
                return chosen.doubted() if kind == "number" and self._is_doubtful(chosen, words, path) else chosen
        if isinstance(written, str) and not is_final:
            raise Unreadable
        return Mention(written, None)

    def _is_doubtful(self, number: Mention, words: str, path: Path) -> bool:
        """Whether the model seems to have read the wrong number, or to have stopped after the first digits of one."""
        in_row = _is_in_list(path)
        if self._printed.is_slip(number, words, in_row=in_row):
            return True
        longer = self._printed.longer(number, in_row=in_row)
        if not longer or number.span is None:
            return False
        if in_row:
            return is_money(words) and any(rival.span not in self._taken for rival in longer)
        ours, theirs = self._cues(number, path), max(self._cues(rival, path) for rival in longer)
        is_in_code = self._text[max(number.span[0] - 1, 0) : number.span[0]].isupper()
        return theirs > ours or (theirs == ours and (is_money(words) or is_in_code))

    def _string(self, written: str, cases: list[Schema], path: Path, is_final: bool) -> Mention:
        def is_allowed(value: str) -> bool:
            return not cases or any(fits(case, value) for case in cases)

        is_span = self._field.is_span or any(case.get("x-span") for case in cases)
        places = places_of(written, self._text)
        is_imposed = any(is_cut(written, self._text, case) for case in cases)
        if self._field.is_span and is_final:  # it is verbatim, but a pattern may match inside a word
            places = [place for place in places if self._text[slice(*place)] == written]
            places = places or [(start := self._text.index(written), start + len(written))]
            is_imposed |= loosened(self._field) is not None  # what the model wrote at first was not in the text
        elif not places and not any("enum" in case for case in cases):
            places = respelt_places(written, self._text)
        if not places and is_span and not self._field.is_span:
            places = nearest_piece(written, self._text)
        places = [place for place in places if not self._struck.overlaps(place)] or places
        if is_span:
            pieces = [Mention(self._text[slice(*place)], place) for place in places]
            if not (mentions := [piece for piece in pieces if is_allowed(piece.value)]):
                raise Unreadable
        else:
            copies = (self._copy(written, place) for place in places)
            mentions = [copy if is_allowed(copy.value) else copy._replace(value=written) for copy in copies]
        if not mentions:
            description = " ".join(case.get(MEANING, "") for case in cases) if path else self._field.description
            is_none = says_no_value(written, description) and not any("enum" in case for case in cases)
            return Mention(written, None, "not_stated" if is_none else None, is_imposed=is_imposed)
        chosen = self._choose(mentions, path)
        chosen = chosen._replace(is_imposed=is_imposed or (is_span and not is_respelling(written, chosen.value)))
        if self._struck.around(chosen.span):
            return chosen._replace(review="not_stated")
        return chosen.doubted() if is_span and chosen.span and self._struck.overlaps(chosen.span) else chosen

    def _copy(self, written: str, place: Span) -> Mention:
        """A plain string in the text's own characters, on one line unless the model kept the line breaks."""
        piece = self._text[slice(*place)]
        if re.sub(r"\D", "", folded(piece)) != re.sub(r"\D", "", folded(written)):
            return Mention(written, place).doubted()
        if not is_respelling(written, piece) or ("|" in piece and "|" not in written):  # it runs across cells
            return Mention(written, place)
        if self._struck.overlaps(place) and not self._struck.around(place):
            return Mention(self._struck.standing(place), place)
        return Mention(piece if "\n" in written else re.sub(r"\s*\n\s*", " ", piece), place)

    def _cues(self, mention: Mention, path: Path) -> tuple[int, int]:
        """How many of the field's words stand before the mention on its line, and how many just before it."""
        cue = stems(" ".join([query_for(self._field), *map(str, (*self._field.path, *path))]).replace("_", " "))
        start = mention.span[0] if mention.span else 0
        before = self._text[max(start - _CUE, 0) : start].rstrip().rpartition("\n")[2]
        return len(cue & stems(before)), len(cue & stems(before[-_CUE // 3 :]))

    def _choose(self, mentions: list[Mention], path: Path) -> Mention:
        """In a list, the next one that is free, on its row's line. Elsewhere, the one after the field's own words."""

        def rank(mention: Mention) -> tuple[int, ...]:
            start = mention.span[0] if mention.span else 0
            if not _is_in_list(path):
                return *(-count for count in self._cues(mention, path)), start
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
    return bare if any(fits(case, bare) for schema in schemas for case in cases_of(schema)) else cell


def _distinctness(value: Any) -> tuple[int, int]:
    """Words place a row better than numbers do, and long numbers better than short ones."""
    letters = sum(map(str.isalpha, value)) if isinstance(value, str) else 0
    return letters, 0 if isinstance(value, dict | list) else len(str(value))


def _is_in_list(path: Path) -> bool:
    return any(isinstance(step, int) for step in path)
