"""What callers get back. `to_dict` gives the JSON that the command line and the server also write."""

from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any, Generic, Literal, TypeVar

from fieldwise.core.values import to_json

T_co = TypeVar("T_co", covariant=True)

_RUNNER_UP_FLOOR = 0.05

# Every code that a result may carry, and what it means.
REVIEW_CODES = {
    "ambiguous_value": "the text can be read as more than one value",
    "below_threshold": "confidence is below the threshold",
    "conflicting_values": "parts of the text disagree",
    "cut_short": "the value was cut short",
    "failed_check": "a check of the schema does not hold",
    "low_allowed_mass": "the model meant to write something that the schema does not allow",
    "not_stated": "the text does not seem to say",
    "partly_read": "part of the document was not read",
    "stale_calibration": "the task was fitted on another runtime or reading",
    "text_truncated": "only the beginning of the text was read",
    "uncertain": "the answer is in doubt",
    "unfamiliar_text": "the text is unlike those that the task was fitted on",
}


@dataclass(frozen=True, slots=True)
class Option:
    """One allowed answer. `present` is false for the answer that leaves an optional field out."""

    value: Any
    probability: float
    present: bool = True

    def to_dict(self) -> dict[str, Any]:
        if not self.present:
            return {"value": None, "present": False, "probability": self.probability}
        return {"value": self.value, "probability": self.probability}


@dataclass(frozen=True, slots=True, kw_only=True)
class FieldResult:
    """One field's answer. `options` is sorted likeliest first; `span` is half-open, in code points."""

    value: Any
    probability: float
    calibrated: bool = False
    options: tuple[Option, ...] | None = None
    other_probability: float | None = None
    present: bool = True
    span: tuple[int, int] | None = None
    evidence: tuple[tuple[int, int], ...] | None = None  # the passages that support the value, best first
    page: int | None = None  # of the span, or else of the first passage

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"probability": self.probability, "calibrated": self.calibrated}
        if self.options is not None:
            entry["options"] = [option.to_dict() for option in self.options]
        if self.other_probability is not None:
            entry["other_probability"] = self.other_probability
        if not self.present:
            entry["present"] = False
        if self.span is not None:
            entry["span"] = list(self.span)
        if self.evidence is not None:
            entry["evidence"] = [list(passage) for passage in self.evidence]
        if self.page is not None:
            entry["page"] = self.page
        return entry


def runner_up(answer: FieldResult) -> str:
    """The likeliest option that was not chosen, with its probability, where a table should show one."""
    chosen = set(map(to_json, answer.value if isinstance(answer.value, list) else [answer.value]))
    rival = next((option for option in answer.options or () if to_json(option.value) not in chosen), None)
    if rival is None or rival.probability < _RUNNER_UP_FLOOR or isinstance(answer.value, bool):
        return ""
    return f"{to_json(rival.value) if rival.present else '(left out)'} {rival.probability:.2f}"


@dataclass(frozen=True, slots=True)
class ReviewReason:
    """Why a person should look. `field` is a JSON Pointer, or None for the whole record.

    `detail` is a sentence for a person, where there is more to say than the code.
    """

    code: str
    field: str | None = None
    detail: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"code": self.code, "field": self.field, **({"detail": self.detail} if self.detail else {})}

    def __str__(self) -> str:
        return " ".join(filter(None, [self.code, self.field, self.detail and f"({self.detail})"]))


@dataclass(slots=True)
class Usage:
    """`input_tokens` counts the prompt and the text; `cached_tokens` of them were not computed again."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    passes: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Generic[T_co]):
    """A valid value, each field's probability by JSON Pointer, and the confidence in the whole record."""

    value: T_co
    fields: dict[str, FieldResult]
    confidence: float
    review_reasons: tuple[ReviewReason, ...]
    usage: Usage
    source: Literal["fallback"] | None = None
    _json_value: Any = field(repr=False)

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def to_dict(self) -> dict[str, Any]:
        return {
            "value": self._json_value,
            "fields": {pointer: answer.to_dict() for pointer, answer in self.fields.items()},
            "confidence": self.confidence,
            "needs_review": self.needs_review,
            "review_reasons": [reason.to_dict() for reason in self.review_reasons],
            "usage": asdict(self.usage),
            **({"source": self.source} if self.source else {}),
        }

    def _repr_html_(self) -> str:
        """For notebooks. Without the two classes, Jupyter sets what stands between two dollar signs as a formula."""
        rows = [_html_row("th", "field", "value", "probability", "runner-up")]
        for pointer, answer in self.fields.items():
            value = to_json(answer.value) if answer.present else "(left out)"
            rows.append(_html_row("td", pointer[1:] or "(root)", value, f"{answer.probability:.2f}", runner_up(answer)))
        notes = [f"confidence {self.confidence:.2g}"]
        if self.confidence == 1 and all(answer.probability < 1 for answer in self.fields.values()):  # an empty product
            notes = ["no field counts toward confidence"]
        elif not all(answer.calibrated for answer in self.fields.values()):
            notes[0] += " (uncalibrated)"
        if self.source == "fallback":
            notes.append("answered by the fallback")
        reasons = ", ".join(map(str, self.review_reasons))
        if reasons:
            notes.append(f"needs review: {reasons}")
        table = f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{escape("; ".join(notes))}</p></div>'


def _html_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"


@dataclass(frozen=True, slots=True)
class Generation:
    """`finish_reason` is "stop" for a finished output and "length" for one that the budget cut short."""

    text: str
    finish_reason: Literal["stop", "length"]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """How an extractor did on labelled rows. `to_dict` is the stable form, which docs/reference/fitting.md describes.

    `kind` is "evaluation", "fit" (the figures are cross-validated) or "distillation" (they are agreement with
    the model's own answers). `fields` is keyed by JSON Pointer. `record` is None where no row has every gated label.
    """

    kind: Literal["evaluation", "fit", "distillation", "drift"]
    rows: int
    fields: dict[str, dict[str, Any]]
    record: dict[str, Any] | None
    gate: list[str]
    bound: dict[str, Any] | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    drift: dict[str, Any] | None = None  # `drifted` and its evidence

    def to_dict(self) -> dict[str, Any]:
        content = asdict(self)
        drift = content.pop("drift") or {}
        return {"version": 1, **content, **drift}

    def __str__(self) -> str:
        measure = "agreement" if self.kind == "distillation" else "accuracy"
        parts = {**self.fields, **({"whole record": self.record} if self.record else {})}
        lines = [f"{name}: {measure} {part[measure]:.3f} on {part['rows']:,} rows" for name, part in parts.items()]
        return "\n".join([*lines, *self.notes])
