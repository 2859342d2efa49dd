"""A report as tables, for the terminal and for the page."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from fieldwise.core.values import to_json

_CONFUSIONS = 10
_COVERAGE_STEP = 4


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]


def _number(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" + (f" ({interval[0]:.2f}-{interval[1]:.2f})" if interval else "")


def field_name(pointer: str) -> str:
    return pointer[1:] or "(root)"


def _scores(report: dict[str, Any]) -> Section:
    measure = "agreement" if report["kind"] == "distillation" else "accuracy"
    columns = ["f1", "calibration_error"] if measure == "accuracy" else []
    has_method = report["kind"] != "evaluation"
    parts = sorted(
        ((field_name(pointer), part) for pointer, part in report["fields"].items()), key=lambda pair: pair[1][measure]
    )
    parts += [("whole record", report["record"])] if report["record"] else []
    return Section(
        f"{report['rows']:,} rows" + (", cross-validated" if has_method else ""),
        ["field", "rows", f"{measure} (95%)", *["F1", "calibration error"][: len(columns)], *["method"] * has_method],
        [
            [
                name,
                f"{part['rows']:,}",
                _number(part[measure], part["interval"]),
                *(_number(part.get(column)) for column in columns),
                *[", ".join(part.get("method", ()))] * has_method,
            ]
            for name, part in parts
        ],
    )


def _new_groups(report: dict[str, Any]) -> Section:
    rows = [
        [f"{group['rows']:,}" if not index else "", example["row"], example["text"]]
        for group in report["groups"]
        for index, example in enumerate(group["examples"])
    ]
    return Section(f"Groups of new texts among {report['rows']:,} rows", ["rows", "for example", "text"], rows)


def sections(report: dict[str, Any]) -> list[Section]:
    found, record = [_new_groups(report) if report["kind"] == "drift" else _scores(report)], report["record"] or {}
    if "coverage" in record:
        points = [(f"{p['threshold']:.3f}", p) for p in record["coverage"][::-_COVERAGE_STEP][::-1]]
        points += [("as it is set", record["review"])]
        if fallback := record.get("fallback"):
            points.append((f"the fallback's {fallback['rows']:,} rows", fallback))
        rows = [
            [name, f"{point['accepted']:.0%}", _number(point["error"], point["interval"])] for name, point in points
        ]
        found.append(Section("Error against the share accepted", ["threshold", "accepted", "error (95%)"], rows))
    confusions = [(pointer, own) for pointer, part in report["fields"].items() for own in part.get("confusions", ())]
    rows = [
        [field_name(pointer), to_json(own["expected"]), to_json(own["found"]), f"{own['rows']:,}"]
        for pointer, own in sorted(confusions, key=lambda pair: -pair[1]["rows"])[:_CONFUSIONS]
    ]
    found.append(Section("Commonest confusions", ["field", "label", "answer", "rows"], rows))
    if "baseline" in report:
        found.append(replace(_scores(report["baseline"]["report"]), title="The baseline"))
        changes = report["baseline"]["changes"]
        counts = Counter(change["change"] for change in changes)
        title = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("fixed", "broken", "still wrong"))
        rows = [
            [
                c["row"],
                field_name(c["field"]),
                c["change"],
                *(to_json(c[key]) for key in ("expected", "before", "after")),
            ]
            for c in changes
        ]
        header = ["row", "field", "change", "label", "baseline", "now"]
        found.append(Section(f"Changes from the baseline: {title}", header, rows or [["none"]]))
    found.append(
        Section("Failed rows", ["row", "error"], [[failure["row"], failure["error"]] for failure in report["failures"]])
    )
    return [section for section in found if section.rows]
