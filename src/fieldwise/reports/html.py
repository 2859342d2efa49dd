"""A report as one HTML page that loads nothing and runs no script."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.reports.sections import Section, field_name, sections

_SUSPECTS, _SURE = 20, 0.8
_MOST_MISTAKES, _TEXT_LENGTH = 500, 500  # of a field, and characters of each
_MISTAKES_SHOWN, _ROWS_SHOWN = 3, 12  # the rest are folded away
_SIDE, _MARGIN = 280, 52  # a plot's square, and the room around it for its labels
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h1, h3, p, li { overflow-wrap: anywhere; }
h1 { font-size: 1.4rem; } h2 { font-size: 1.1rem; margin-top: 2rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #8884; }
td { overflow-wrap: break-word; max-width: 28rem; } .wide { overflow-x: auto; }
h3 { font-size: 1rem; margin: 1.5rem 0 0; } h3 a { float: right; font-weight: normal; } a { white-space: nowrap; }
ul { list-style: none; margin: 0; padding: 0; } li { padding: .5rem 0; border-bottom: 1px solid #8884; }
blockquote { margin: .2rem 0 0; padding-left: .6rem; border-left: 3px solid #8884; } small { opacity: .7; }
summary { cursor: pointer; padding: .6rem 0; }
@media (max-width: 600px) {
  table { font-size: 13px; } th, td { padding-right: .5rem; } td { max-width: 9rem; } td a { display: block; }
}
figure { display: inline-block; vertical-align: top; margin: 0 1rem 0 0; max-width: 384px; }
svg { max-width: 100%; } text { fill: currentColor; font-size: 12px; }
.grid { stroke: #8884; } .ideal { stroke: #888; stroke-dasharray: 4 4; } .range { stroke: #3b82f688; stroke-width: 2; }
polyline { fill: none; stroke: #3b82f6; stroke-width: 2; } circle { fill: #3b82f6; }
"""

Mistake = dict[str, Any]
Point = tuple[float, float, list[float]]  # x, y and y's interval


def _plot(caption: str, x_name: str, y_name: str, points: list[Point], top: float, *, diagonal: bool) -> str:
    def place(x: float, y: float) -> tuple[str, str]:
        return f"{_MARGIN + x * _SIDE:.1f}", f"{12 + (1 - y / top) * _SIDE:.1f}"

    def line(kind: str, start: tuple[str, str], end: tuple[str, str]) -> str:
        return f'<line class="{kind}" x1="{start[0]}" y1="{start[1]}" x2="{end[0]}" y2="{end[1]}"/>'

    marks = [line("ideal", place(0, 0), place(1, 1))] if diagonal else []
    for step in (index / 5 for index in range(6)):
        (x, _), (_, y) = place(step, 0), place(0, step * top)
        marks += [
            line("grid", place(step, 0), place(step, top)),
            line("grid", place(0, step * top), place(1, step * top)),
            f'<text x="{x}" y="{_SIDE + 28}" text-anchor="middle">{step:g}</text>',
            f'<text x="{_MARGIN - 6}" y="{y}" dy="4" text-anchor="end">{step * top:.2g}</text>',
        ]
    for at, value, (low, high) in points:
        x, y = place(at, value)
        marks.append(line("range", place(at, low), place(at, high)))
        marks.append(f'<circle cx="{x}" cy="{y}" r="3.5"><title>{at:.3f}, {value:.3f}</title></circle>')
    marks += [
        f'<polyline points="{" ".join(",".join(place(at, value)) for at, value, _ in points)}"/>',
        f'<text x="{_MARGIN + _SIDE // 2}" y="{_SIDE + 46}" text-anchor="middle">{x_name}</text>',
        f'<text transform="translate(12 {12 + _SIDE // 2}) rotate(-90)" text-anchor="middle">{y_name}</text>',
    ]
    size = f'viewBox="0 0 {_SIDE + _MARGIN + 12} {_SIDE + _MARGIN}" width="{_SIDE + _MARGIN + 12}"'
    drawing = f'<svg {size} role="img" aria-label="{y_name} against {x_name}">{"".join(marks)}</svg>'
    return f"<figure>{drawing}<figcaption>{caption}</figcaption></figure>"


def _plots(record: dict[str, Any]) -> str:
    bins = [(part["probability"], part["accuracy"], part["interval"]) for part in record["reliability"]]
    curve = [(point["accepted"], point["error"], point["interval"]) for point in record["coverage"]]
    top = next(top for top in (0.05, 0.1, 0.25, 0.5, 1.0) if all(interval[1] <= top for _, _, interval in curve))
    reliability = "Reliability of the record's confidence. On the diagonal it means what it says."
    coverage = "Error against coverage, accepting the most confident records first."
    return (
        "<h2>Whole records, with 95% intervals</h2>"
        + _plot(reliability, "confidence", "share right", bins, 1.0, diagonal=True)
        + _plot(coverage, "share accepted", "error among the accepted", curve, top, diagonal=False)
    )


def _folded(items: list[str], shown: int, wrap: Callable[[str], str]) -> str:
    """The first few, and the rest behind a line that opens them."""
    first, rest = items[:shown], items[shown:]
    if len(rest) < 2:
        return wrap("".join(items))
    more = f"<details><summary>Show {len(rest):,} more</summary>{wrap(''.join(rest))}</details>"
    return wrap("".join(first)) + more


def _table(section: Section, links: Mapping[str, str], shown: int) -> str:
    """`links` has markup to put after a row's first cell, by that cell."""
    header = "".join(f"<th>{escape(name)}</th>" for name in section.header)
    rows = [
        f"<tr><td>{escape(first)}{links.get(first, '')}</td>{''.join(f'<td>{escape(cell)}</td>' for cell in rest)}</tr>"
        for first, *rest in section.rows
    ]
    table = _folded(rows, shown, lambda body: f'<div class="wide"><table><tr>{header}</tr>{body}</table></div>')
    return f"<h2>{escape(section.title)}</h2>{table}"


def _mistake(entry: Mistake, *, names_field: bool) -> str:
    place = f"{entry['row']}, {field_name(entry['field'])}" if names_field else entry["row"]
    label, answer = (escape(_cut(to_json(entry[key]))) for key in ("expected", "found"))
    return (
        f"<li><small>{escape(place)}</small> label <b>{label}</b>, answer <b>{answer}</b> at {entry['probability']:.3f}"
        f'<blockquote dir="auto">{escape(_cut(entry["text"]))}</blockquote></li>'
    )


def _cut(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else f"{text[:_TEXT_LENGTH]}…"


def _mistakes(entries: Sequence[Mistake], *, names_field: bool = False) -> str:
    items = [_mistake(entry, names_field=names_field) for entry in entries[:_MOST_MISTAKES]]
    left_out = f"<p>Only the first {len(items):,} are listed.</p>" if len(entries) > len(items) else ""
    return _folded(items, _MISTAKES_SHOWN, "<ul>{}</ul>".format) + left_out


def _wrong_rows(report: dict[str, Any], mistakes: Sequence[Mistake]) -> tuple[list[str], dict[str, str]]:
    """A part for each field that has any, the weakest first, and the link to it by the field's name."""
    by_field: dict[str, list[Mistake]] = {}
    for entry in mistakes:
        by_field.setdefault(entry["field"], []).append(entry)
    parts, links = [], {}
    if suspects := [entry for entry in mistakes[:_SUSPECTS] if entry["probability"] >= _SURE]:
        title = "Likeliest label errors: the answer is sure, and the label differs"
        parts.append(f"<h2>{title}</h2>{_mistakes(suspects, names_field=True)}")
    if by_field:
        parts.append(f"<h2>{len(mistakes):,} wrong answers by field, surest first</h2>")
    for index, pointer in enumerate(sorted(by_field, key=lambda pointer: report["fields"][pointer]["accuracy"])):
        name, count = field_name(pointer), f"{len(by_field[pointer]):,} wrong"
        links[name] = f' <a href="#wrong-{index}">{count}</a>'
        heading = f'<h3>{escape(name)}: {count} <a href="#fields">All fields</a></h3>'
        parts.append(f'<section id="wrong-{index}">{heading}{_mistakes(by_field[pointer])}</section>')
    return parts, links


def report_page(report: dict[str, Any], title: str, mistakes: Sequence[Mistake]) -> str:
    """`mistakes` come surest first."""
    wrong_rows, links = _wrong_rows(report, mistakes)
    tables = sections(report)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
            *(f"<p>{escape(note)}</p>" for note in report["notes"]),
            *(f'<section id="fields">{_table(scores, links, len(scores.rows))}</section>' for scores in tables[:1]),
            _plots(report["record"]) if report["record"] else "",
            *(_table(section, {}, _ROWS_SHOWN) for section in tables[1:]),
            *wrong_rows,
            "</html>\n",
        ]
    )
