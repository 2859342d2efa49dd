"""A run as HTML. The templates escape everything, so a text, a field name or an option is only ever shown."""

from collections.abc import Mapping
from importlib.resources import files
from itertools import pairwise
from typing import Any

import jinja2

from fieldwise.api.race import BASELINE
from fieldwise.core.errors import CancelledError, FieldwiseError, SchemaError
from fieldwise.core.results import FieldResult, Option
from fieldwise.core.runtime import RuntimeInfo
from fieldwise.core.values import identity, to_json
from fieldwise.pages.playground.runs import Run
from fieldwise.schema.fields import ABSENT

_RUNNERS_UP = 2
_RUNNER_UP_FLOOR = 0.01
_REASONS = {
    "below_threshold": "confidence is below the threshold",
    "cut_short": "a value was cut short",
    "low_allowed_mass": "the model meant to write something else",
}


def header(info: RuntimeInfo) -> str:
    return _render("header", info)


def schema_problems(error: FieldwiseError | None) -> str:
    return _render("schema_problems", error.problems) if isinstance(error, SchemaError) else ""


def welcome() -> str:
    return _render("welcome")


def progress(run: Run) -> str:
    """What is under way or has gone wrong, and the race."""
    if isinstance(run.error, CancelledError):
        notice = _render("notice", "Stopped.")
    elif isinstance(run.error, SchemaError):
        notice = _render("notice", "The schema needs a change. The details are under its editor.", "bad")
    elif run.error is not None:
        notice = _render("notice", _sentence(str(run.error)), "bad")
    elif run.stage != "finished" and run.stop.is_set():
        notice = _render("notice", "Stopping after this pass…")
    elif run.stage == "finished" or (run.is_race and run.stage in ("parallel", "token_by_token")):
        notice = ""
    else:
        notice = _render("busy", run.stage, run.stage_seconds)
    has_begun = run.parallel is not None or (run.is_race and run.stage == "parallel")
    return notice + (_render("race", run, BASELINE) if has_begun else "")


def answer(run: Run) -> str:
    if run.result is None:
        return ""
    named: dict[str, list[str]] = {}
    for reason in run.result.review_reasons:
        named.setdefault(reason.code, []).extend([_name(reason.field)] if reason.field else [])
    reasons = [_REASONS.get(code, code) + (f" ({', '.join(names)})" if names else "") for code, names in named.items()]
    return _render("answer", run.result, reasons, span_pieces(run.text, run.result.fields))


def span_pieces(text: str, fields: Mapping[str, FieldResult]) -> list[tuple[str, bool, list[str]]]:
    """The text cut at every span's ends, as (piece, is inside a span, the fields that end there). Spans may overlap."""
    spans = {pointer: field.span for pointer, field in fields.items() if field.span}
    cuts = sorted({0, len(text), *(end for span in spans.values() for end in span)}) if spans else []
    return [
        (
            text[start:end],
            any(first <= start < last for first, last in spans.values()),
            [pointer for pointer, (_, last) in spans.items() if last == end],
        )
        for start, end in pairwise(cuts)
    ]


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
