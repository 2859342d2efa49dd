"""Where a text gives no value, a model may write words of its prompt instead. They are never passed on."""

import copy
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from fieldwise.core.words import plain_words
from fieldwise.read import demonstrations as shown
from fieldwise.read.wording import field_note
from fieldwise.schema.fields import OpenField
from fieldwise.schema.keywords import MEANING, Schema
from fieldwise.schema.validation import validator_for
from fieldwise.values.conversion import cases_of, fits, item_schema
from fieldwise.values.copies import spaced_words
from fieldwise.values.printed import printed_kind
from fieldwise.values.rows import scalars, without_items
from fieldwise.values.written import Path, Written

_SAMPLES = re.compile(r"(?i)(?:\be\.?g\b|\bexample|\bexemple|\bejemplo|\bz\. ?b\b|\bsuch as|\blike\b)(.*)")
_FEWEST_DIGITS = 3  # "P1" or "2XL" may be worked out, but a number this long can only be copied


def samples_in(description: str | None) -> list[str]:
    """What it gives as an example of a value."""
    return _SAMPLES.findall(description or "")


def without_echoes(field: OpenField, written: Written, samples: Sequence[str]) -> Written:
    """An echo leaves its list, or becomes null. Where a string is needed it is empty, and flagged.

    `samples` are the texts of the caller's worked examples, and the examples in the instructions.
    """
    if not written.cells:
        return _blanked(field, written, ()) if _is_echo(field, written, (), samples) else written
    echoes = [path for path, cell in written.cells.items() if _is_echo(field, cell, path, samples)]
    if not echoes:
        return written
    if isinstance(written.value, list) and all(len(path) == 1 for path in echoes):
        rest = without_items(written.value, written.cells, [int(path[0]) for path in echoes])
        if "prefixItems" not in field.schema and validator_for(field.schema).is_valid(rest.value):
            return replace(written, value=rest.value, probability=rest.probability, cells=rest.cells)
    for path in echoes:
        written = _blanked(field, written, path)
    return written


def is_blanked(written: Written) -> bool:
    return written.review == "not_stated" and written.probability == 0


def _is_echo(field: OpenField, cell: Written, path: Path, samples: Sequence[str]) -> bool:
    if cell.span or not isinstance(cell.value, str) or not (words := spaced_words(cell.value)).strip():
        return False
    cases = [case for case in _cases_at(field.schema, path) if fits(case, cell.value)]
    if any("enum" in case or printed_kind(case) for case in cases):
        return False
    name = next((step for step in reversed((*field.path, *path)) if isinstance(step, str)), "")
    descriptions = [field.description, *(case.get(MEANING, "") for case in cases)]
    if words in map(spaced_words, (name, plain_words(name), *descriptions)):
        return True
    samples = [*samples, *(sample for each in descriptions for sample in samples_in(each))]
    if sum(map(str.isdecimal, words)) >= _FEWEST_DIGITS and _holds(samples, words):
        return True
    if _holds(descriptions, words):  # it is offered, as in 'The coupon, or "none"'
        return False
    texts, answers = _demonstrated()
    return _holds([field_note(field, ())], words) or words in answers or (" " in words.strip() and _holds(texts, words))


def _holds(texts: Iterable[str], words: str) -> bool:
    return any(words in spaced_words(text) for text in texts)


@cache
def _demonstrated() -> tuple[list[str], set[str]]:
    """The texts of the prompt's own examples, and the strings that their answers copy from them."""
    turns = [(asked.rpartition("Text:")[2], answer) for asked, answer in (*shown.COPIED_WORDS, *shown.COPIED_AMOUNTS)]
    values = (value for _, answer in turns for _, value in scalars(json.loads(answer)) if isinstance(value, str))
    return [shown.UNRELATED_TEXT, *(text for text, _ in turns)], set(map(spaced_words, values))


def _cases_at(schema: Schema, path: Path) -> list[Schema]:
    cases = cases_of(schema)
    for step in path:
        inner = (item_schema(c, step) if isinstance(step, int) else c.get("properties", {}).get(step) for c in cases)
        cases = [case for each in inner for case in cases_of(each)]
    return cases


def _blanked(field: OpenField, written: Written, path: Path) -> Written:
    """Only a schema that allows no blank, as with a pattern, keeps what was written."""
    cell, is_valid = written.cells.get(path, written), validator_for(field.schema).is_valid
    shortest = max((case.get("minLength", 1) for case in _cases_at(field.schema, path)), default=1)
    blanks = (blank for blank in (None, "", "?" * shortest) if is_valid(_with(written.value, path, blank)))
    blank = next(blanks, cell.value)
    cell = (
        replace(cell, value=None) if blank is None else replace(cell, value=blank, probability=0.0, review="not_stated")
    )
    if not path:
        return cell
    cells = {**written.cells, path: cell}
    probability = math.prod(each.probability for each in cells.values())
    return replace(written, value=_with(written.value, path, blank), probability=probability, cells=cells)


def _with(value: Any, path: Path, cell: Any) -> Any:
    if not path:
        return cell
    value = copy.copy(value)
    value[path[0]] = _with(value[path[0]], path[1:], cell)
    return value
