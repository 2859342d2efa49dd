"""A report as one HTML page that loads nothing and runs no script."""

from collections.abc import Sequence
from html import escape
from typing import Any

from fieldwise.reports.sections import mistake_sections, sections

_SIDE, _MARGIN = 280, 52  # a plot's square, and the room around it for its labels
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; } h2 { font-size: 1.1rem; margin-top: 2rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #8884; }
td { overflow-wrap: anywhere; min-width: 4rem; }
figure { display: inline-block; vertical-align: top; margin: 0 1rem 0 0; max-width: 384px; }
svg { max-width: 100%; } text { fill: currentColor; font-size: 12px; }
.grid { stroke: #8884; } .ideal { stroke: #888; stroke-dasharray: 4 4; } .range { stroke: #3b82f688; stroke-width: 2; }
polyline { fill: none; stroke: #3b82f6; stroke-width: 2; } circle { fill: #3b82f6; }
"""

Point = tuple[float, float, list[float]]  # x, y and y's interval


def _plot(caption: str, x_name: str, y_name: str, points: list[Point], top: float, *, diagonal: bool) -> str:
    def place(x: float, y: float) -> tuple[str, str]:
        return f"{_MARGIN + x * _SIDE:.1f}", f"{12 + (1 - y / top) * _SIDE:.1f}"

    def line(kind: str, start: tuple[str, str], end: tuple[str, str]) -> str:
        return f'<line class="{kind}" x1="{start[0]}" y1="{start[1]}" x2="{end[0]}" y2="{end[1]}"/>'

    marks = [line("ideal", place(0, 0), place(1, 1))] * diagonal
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
    bins = [(own["probability"], own["accuracy"], own["interval"]) for own in record["reliability"]]
    curve = [(own["accepted"], own["error"], own["interval"]) for own in record["coverage"]]
    top = next(top for top in (0.05, 0.1, 0.25, 0.5, 1.0) if all(interval[1] <= top for _, _, interval in curve))
    reliability = "Reliability of the record's confidence. On the diagonal it means what it says."
    coverage = "Error against coverage, accepting the most confident records first."
    return (
        "<h2>Whole records, with 95% intervals</h2>"
        + _plot(reliability, "confidence", "share right", bins, 1.0, diagonal=True)
        + _plot(coverage, "share accepted", "error among the accepted", curve, top, diagonal=False)
    )


def report_page(report: dict[str, Any], title: str, mistakes: Sequence[dict[str, Any]]) -> str:
    tables = []
    for section in [*sections(report), *mistake_sections(mistakes)]:
        rows = ["".join(f"<th>{escape(name)}</th>" for name in section.header)]
        rows += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in section.rows]
        tables.append(f"<h2>{escape(section.title)}</h2><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
            *(f"<p>{escape(note)}</p>" for note in report["notes"]),
            _plots(report["record"]) if report["record"] else "",
            *tables,
            "</html>\n",
        ]
    )
