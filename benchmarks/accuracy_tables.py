"""Scores the answers that accuracy.py kept, with no help from fieldwise's own metrics, and prints Markdown."""

import json

import numpy as np

COLUMNS = {
    "majority": "Majority",
    "embedder": "Embedder alone",
    "json": "JSON, token by token",
    "unfitted": "**No labels**",
    "tfidf": "TF-IDF, fitted",
    "fitted": "**Fitted**",
}
F1_TASKS = ("nlupp_banking", "snips_restaurant")
_MISSING = object()


def pairs(task, rows, names=None):
    """[rows, fields] of (label, answer)."""
    names = names or list(task.schema["properties"])
    return [
        [(truth["labels"][name], (row["value"] or {}).get(name, _MISSING)) for name in names]
        for truth, row in zip(task.dev, rows, strict=False)
    ]


def counts(task, rows):
    """[rows, 2], where the score is the first column's sum over the second's."""
    if task.name not in F1_TASKS:
        return np.array([[sum(a == b for a, b in row), len(row)] for row in pairs(task, rows)])

    def claims(value):
        return value is not None and value is not False and value is not _MISSING

    return np.array(
        [
            [2 * sum(a == b and claims(a) for a, b in row), sum(claims(a) + claims(b) for a, b in row)]
            for row in pairs(task, rows)
        ]
    )


def score(own):
    return own[..., 0].sum(axis=-1) / np.maximum(own[..., 1].sum(axis=-1), 1)


def lead(task, ours, theirs):
    """The difference on the rows that both answered, and its standard error by a paired bootstrap."""
    size = min(len(ours), len(theirs))
    ours, theirs = counts(task, ours[:size]), counts(task, theirs[:size])
    draws = np.random.default_rng(0).integers(size, size=(2000, size))
    return f"{score(ours) - score(theirs):+.3f} ± {np.std(score(ours[draws]) - score(theirs[draws])):.3f}"


def gated_right(task, found):
    names = [pointer[1:] for pointer in found["report"]["gate"]]
    return np.array([all(a == b for a, b in row) for row in pairs(task, found["rows"], names)])


def calibration_error(task, found):
    right, confidence = gated_right(task, found), np.array([row["confidence"] for row in found["rows"]])
    bins = [part for part in np.array_split(np.argsort(confidence, kind="stable"), 5) if len(part)]
    return sum(abs(right[part].sum() - confidence[part].sum()) for part in bins) / len(right)


def details(task, stages):
    """(figure, value) pairs beyond the main table."""
    unfitted, fitted, bounded = (stages.get(name) for name in ("unfitted", "fitted", "bounded"))
    both = {title: found for title, found in (("no labels", unfitted), ("fitted", fitted)) if found}
    for name in ("majority", "embedder", "json"):
        if unfitted and name in stages:
            yield f"no labels, lead over {COLUMNS[name]}", lead(task, unfitted["rows"], stages[name]["rows"])
    if unfitted and fitted:
        yield "fitted, lead over no labels", lead(task, fitted["rows"], unfitted["rows"])
    if fitted:
        methods = sorted({"+".join(field["method"]) for field in fitted["report"]["fields"].values()})
        yield "fitted, methods", ", ".join(methods)
        yield "fitted, calibration error of `confidence`", f"{calibration_error(task, fitted):.3f}"
        yield "seconds to fit", f"{fitted['fit_seconds']:.0f}"
    if fitted and unfitted and unfitted["seconds_a_row"]:
        ratio = fitted["fit_seconds"] / (unfitted["seconds_a_row"] * len(task.train))
        yield "time to fit, over predicting its rows unfitted (from the dev rows' rate)", f"{ratio:.3f}"
        if quick := fitted.get("seconds_a_row"):
            slow = unfitted["seconds_a_row"]
            yield "seconds a row, unfitted and fitted", f"{slow:.3f}, {quick:.4f} ({slow / quick:.0f}x)"
    if bounded:
        accepted = np.array([row["accepted"] for row in bounded["rows"]])
        wrong = (~gated_right(task, bounded))[accepted].sum()
        yield "`max_error=0.05`: accepted, and wrong among them", f"{accepted.mean():.0%}, {wrong} of {accepted.sum()}"
    fields = task.schema["properties"]
    strings = [name for name, field in fields.items() if "string" in field["type"] and "enum" not in field]
    seen = {name: [row["labels"][name] for row in task.train] for name, field in fields.items() if "enum" in field}
    for title, found in both.items():
        if strings and task.name not in F1_TASKS:
            matches = [a == b for row in pairs(task, found["rows"], strings) for a, b in row]
            yield f"{title}, exact match over the strings", f"{np.mean(matches):.3f}"
        rows = pairs(task, found["rows"], list(seen)) if seen else []
        unseen = [a == b for row in rows for name, (a, b) in zip(seen, row, strict=True) if a not in seen[name]]
        if unseen:
            yield f"{title}, accuracy on options missing from training", f"{np.mean(unseen):.3f} of {len(unseen)}"
    for name, found in stages.items():
        if failed := sum("error" in row for row in found["rows"]):
            yield f"{name}, failed rows", str(failed)


def print_tables(tasks):
    main, more = [], []
    for task in tasks:
        paths = {name: task.out / f"{name}.json" for name in [*COLUMNS, "bounded"]}
        stages = {name: json.loads(path.read_text("utf-8")) for name, path in paths.items() if path.exists()}
        cells = [f"{score(counts(task, stages[name]['rows'])):.3f}" if name in stages else "-" for name in COLUMNS]
        if "json" in stages:
            cells[list(COLUMNS).index("json")] += f" ({len(stages['json']['rows'])} rows)"
        main.append([task.name + " (micro-F1)" * (task.name in F1_TASKS), *cells])
        more += [[task.name, *detail] for detail in details(task, stages)]
    for header, rows in ((["Task", *COLUMNS.values()], main), (["Task", "Figure", "Value"], more)):
        for row in (header, ["---"] * len(header), *rows):
            print(f"| {' | '.join(row)} |")
        print()
