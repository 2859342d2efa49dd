"""A result as a table with probability bars."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fieldwise.core.results import FieldResult, Result
from fieldwise.core.values import to_json

_BAR_WIDTH = 10
_RUNNER_UP_FLOOR = 0.05


def printable(text: str) -> Text:
    """Users' text with no markup, and no character that a terminal would act on."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def print_result(result: Result[Any]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in ("field", "value", "probability", "runner-up"):
        table.add_column(title, overflow="fold", no_wrap=title == "probability")
    for pointer, answer in result.fields.items():
        value = printable(to_json(answer.value)) if answer.present else Text("(left out)", style="dim")
        table.add_row(printable(pointer[1:] or "(root)"), value, _bar(answer.probability), _runner_up(answer))
    console, usage = Console(highlight=False), result.usage
    console.print(table)
    calibrated = all(answer.calibrated for answer in result.fields.values())
    console.print(
        f"confidence {result.confidence:.2g}{'' if calibrated else ' (uncalibrated)'}, {usage.seconds:.1f} s, "
        f"{usage.input_tokens:,} tokens ({usage.cached_tokens:,} cached)"
    )
    if result.needs_review:
        reasons = ", ".join(f"{reason.code} {reason.field or ''}".strip() for reason in result.review_reasons)
        console.print(printable(f"needs review: {reasons}"), style="yellow")


def _bar(probability: float) -> Text:
    filled = round(probability * _BAR_WIDTH)
    colour = "green" if probability >= 0.8 else "yellow" if probability >= 0.5 else "red"
    return Text.assemble(("█" * filled, colour), ("░" * (_BAR_WIDTH - filled), "dim"), f" {probability:.2f}")


def _runner_up(answer: FieldResult) -> Text:
    chosen = set(map(to_json, answer.value if isinstance(answer.value, list) else [answer.value]))
    rival = next((option for option in answer.options or () if to_json(option.value) not in chosen), None)
    if rival is None or rival.probability < _RUNNER_UP_FLOOR or isinstance(answer.value, bool):
        return Text()
    text = printable(f"{to_json(rival.value) if rival.present else '(left out)'} {rival.probability:.2f}")
    text.stylize("dim")
    return text
