"""A run as HTML. The templates escape everything, so a text, a field name or an option is only ever shown."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from itertools import pairwise
from typing import Any, NamedTuple

import jinja2

from fieldwise.api.race import BASELINE
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.arguments import as_text
from fieldwise.core.errors import CancelledError, FieldwiseError, SchemaError
from fieldwise.core.results import REVIEW_CODES, FieldResult, Option, ReviewReason
from fieldwise.core.values import identity, to_json
from fieldwise.engine.loaded import Engine
from fieldwise.pages.playground.runs import Run
from fieldwise.schema.fields import ABSENT

_RUNNERS_UP = 2
_RUNNER_UP_FLOOR = 0.01
_STAGES = {
    "waiting": "Waiting for the model",
    "preparing": "Reading the schema. This happens once; later texts are faster",
}
_CONTEXT = 240  # characters kept on each side of a mark, in a long text


class Piece(NamedTuple):
    text: str
    kind: str  # "span", "evidence" or ""
    spans: list[str]  # the fields whose span ends here
    passages: list[str]  # those with a supporting passage that ends here


def header(engine: Engine) -> str:
    place = f"at {engine.server.connection.root}" if isinstance(engine, RemoteEngine) else "on this machine"
    return _render("header", engine.info, place)


def schema_problems(found: SchemaError | tuple[str, ...]) -> str:
    """An error, or warnings."""
    if isinstance(found, SchemaError):
        return _render("schema_problems", found.problems)
    return "".join(_render("notice", warning, "warning") for warning in found)


def stale() -> str:
    return _render("notice", "The input has changed since this run. Run it again.")


def failure(error: FieldwiseError) -> str:
    return _render("notice", _sentence(str(error)), "bad")


def reading(name: str, seconds: float) -> str:
    return _render("timed", f"Reading {name}", seconds)


def document_kept() -> str:
    return _render("notice", "Your document stays, with this example's schema. Pick it again for its text too.")


def threshold_problem(is_wrong: bool) -> str:
    return _render("notice", "The threshold goes from 0 to 1. For 50%, write 0.5.", "bad") if is_wrong else ""


def welcome() -> str:
    return _render("welcome")


def progress(run: Run) -> str:
    """What is under way or has gone wrong, and the race."""
    if isinstance(run.error, CancelledError):
        notice = _render("notice", "Stopped.")
    elif isinstance(run.error, SchemaError):
        notice = _render("notice", f"The schema needs a change: {run.error}", "bad")
    elif run.error is not None:
        notice = failure(run.error)
    elif run.stage != "finished" and run.stop.is_set():
        notice = _render("notice", "Stopping after this pass…")
    elif run.stage == "finished" or (run.is_race and run.stage in ("parallel", "token_by_token")):
        notice = ""
    else:
        notice = _render("timed", _STAGES.get(run.stage, "Reading the text"), run.stage_seconds)
    has_begun = run.parallel is not None or (run.is_race and run.stage == "parallel")
    return notice + (_render("race", run, BASELINE) if has_begun else "")


def answer(run: Run) -> str:
    if run.result is None:
        return ""
    # The task has no threshold, so that the slider needs no new run. A threshold replaces a plain `uncertain`.
    found = [reason for reason in run.result.review_reasons if reason.code != "uncertain" or reason.detail]
    if run.result.confidence < run.threshold:
        found.insert(0, ReviewReason("below_threshold"))
    result, named = replace(run.result, review_reasons=tuple(found)), dict[str, list[str]]()
    for reason in found:
        about = ": ".join(filter(None, [reason.field and _name(reason.field), reason.detail]))
        named.setdefault(reason.code, []).extend([about] if about else [])
    reasons = [REVIEW_CODES[code] + (f" ({', '.join(names)})" if names else "") for code, names in named.items()]
    has_confidence = not run.gate.isdisjoint(result.fields)
    pieces = marked_pieces(as_text(run.text), result.fields)
    return _render("answer", result, has_confidence, run.threshold, reasons, pieces)


def marked_pieces(text: str, fields: Mapping[str, FieldResult]) -> list[Piece]:
    """The text cut at the ends of every span and passage, which may overlap. Long plain stretches lose their middle."""
    spans = [(pointer, *field.span) for pointer, field in fields.items() if field.span]
    passages = [(pointer, *passage) for pointer, field in fields.items() for passage in field.evidence or ()]
    cuts = {cut for _, start, end in spans + passages for cut in (start, end)}
    pieces = []
    for start, end in pairwise(sorted({0, len(text), *cuts}) if cuts else ()):
        is_span, is_evidence = (any(first <= start < last for _, first, last in marks) for marks in (spans, passages))
        kind, shown = "span" if is_span else "evidence" if is_evidence else "", text[start:end]
        if not kind and len(shown) > 4 * _CONTEXT:
            shown = f"{shown[:_CONTEXT]}\n[… {len(shown) - 2 * _CONTEXT:,} characters …]\n{shown[-_CONTEXT:]}"
        ending = ([pointer for pointer, _, last in marks if last == end] for marks in (spans, passages))
        pieces.append(Piece(shown, kind, *ending))
    return pieces


def _runners_up(field: FieldResult) -> list[Option]:
    if isinstance(field.value, bool) and len(field.options or ()) == 2:
        return []  # its probability says it all
    chosen = {identity(value) for value in [field.value, *(field.value if isinstance(field.value, list) else ())]}
    others = (o for o in field.options or () if identity(o.value) not in chosen or o.present != field.present)
    return [option for option in others if option.probability >= _RUNNER_UP_FLOOR][:_RUNNERS_UP]


def _name(pointer: str) -> str:
    return pointer[1:].replace("~1", "/").replace("~0", "~") or "value"


def _shown(value: Any, present: bool = True) -> str:
    if value is ABSENT or not present:
        return "(left out)"
    is_plain = isinstance(value, str) and value.strip() not in ("", "true", "false", "null")
    return value if is_plain else to_json(value)


def _percent(probability: float) -> str:
    """Rounding never shows a certainty that is not there."""
    if 0 < probability < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= probability < 1 else f"{probability:.0%}"


def _sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:]}."


def _render(macro: str, *arguments: Any) -> str:
    # An error may quote a lone surrogate, which could not be sent.
    return str(getattr(_MACROS, macro)(*arguments)).encode(errors="replace").decode()


_ENVIRONMENT = jinja2.Environment(
    autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.filters |= {"name": _name, "shown": _shown, "percent": _percent, "runners_up": _runners_up}
_ENVIRONMENT.filters["json"] = to_json
_MACROS = _ENVIRONMENT.from_string((files(__package__) / "views.html").read_text("utf-8")).module
