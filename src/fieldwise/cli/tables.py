"""Results and reports on a terminal."""

import json
import sys
import textwrap
from collections.abc import Collection
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fieldwise.core.results import FieldResult, Result, runner_up
from fieldwise.core.values import to_json
from fieldwise.reports.sections import sections

_BAR_WIDTH = 10
_PASSAGE_WIDTH = 160


def printable(text: str) -> Text:
    """Users' text with no markup, and no character that a terminal would act on."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))


def plain_table(*titles: str, **style: Any) -> Table:
    columns = (Column(title, overflow="fold", no_wrap=title == "probability") for title in titles)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, **style)


def print_result(result: Result[Any], gated: Collection[str], text: str) -> None:
    has_evidence = any(answer.evidence is not None for answer in result.fields.values())
    table = plain_table("field", "value", "probability", "runner-up", *["evidence"] * has_evidence)
    for pointer, answer in result.fields.items():
        value = printable(to_json(answer.value)) if answer.present else Text("(left out)", style="dim")
        table.add_row(
            printable(pointer[1:] or "(root)"),
            value,
            _bar(answer.probability),
            _runner_up(answer),
            *[_evidence(answer, text)] * has_evidence,
        )
    console, usage = Console(highlight=False), result.usage
    console.print(table)
    calibrated = all(answer.calibrated for answer in result.fields.values())
    confidence = f"confidence {result.confidence:.2g}{'' if calibrated else ' (uncalibrated)'}"
    if result.fields.keys().isdisjoint(gated):
        confidence = "no field counts toward confidence"
    console.print(
        f"{confidence}, {usage.seconds:.1f} s, {usage.input_tokens:,} tokens ({usage.cached_tokens:,} cached)"
    )
    if result.needs_review:
        reasons = ", ".join(map(str, result.review_reasons))
        console.print(printable(f"needs review: {reasons}"), style="yellow")


def _evidence(answer: FieldResult, text: str) -> Text:
    """The best passage; the JSON has them all."""
    passage = (
        textwrap.shorten(text[slice(*answer.evidence[0])], _PASSAGE_WIDTH, placeholder="…") if answer.evidence else ""
    )
    return Text.assemble((f"p. {answer.page} " if answer.page else "", "dim"), printable(passage))


def _bar(probability: float) -> Text:
    filled = round(probability * _BAR_WIDTH)
    colour = "green" if probability >= 0.8 else "yellow" if probability >= 0.5 else "red"
    return Text.assemble(("█" * filled, colour), ("░" * (_BAR_WIDTH - filled), "dim"), f" {probability:.2f}")


def _runner_up(answer: FieldResult) -> Text:
    text = printable(runner_up(answer))
    text.stylize("dim")
    return text


def print_report(report: dict[str, Any], *, as_json: bool) -> None:
    """In a pipe the JSON goes to standard output, and the notes to standard error."""
    if as_json or not sys.stdout.isatty():
        print(json.dumps(report, ensure_ascii=False))
        for note in report["notes"]:
            print(printable(note).plain, file=sys.stderr)
        return
    console = Console(highlight=False)
    for section in sections(report):
        table = plain_table(*section.header)
        for row in section.rows:
            table.add_row(*map(printable, row))
        console.print(printable(section.title), style="bold")
        console.print(table, "")
    for note in report["notes"]:
        console.print(printable(note))
