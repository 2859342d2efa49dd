"""Scores the answers that accuracy.py kept, with no help from fieldwise's own metrics, as Markdown and a plot."""

import json

import numpy as np

COLUMNS = {
    "majority": "Majority",
    "embedder": "Embedder alone",
    "zero_shot": "Zero-shot entailment",
    "json": "JSON, token by token",
    "fast": "`fast`",
    "unfitted": "**No labels**",
    "careful": "`careful`",
    "tfidf": "TF-IDF, fitted",
    "fitted": "**Fitted**",
}
_MISSING = object()


def pairs(task, rows, names=None):
    """[rows, fields] of (label, answer)."""
    names = names or list(task.schema["properties"])
    return [
        [(truth["labels"][name], (row["value"] or {}).get(name, _MISSING)) for name in names]
        for truth, row in zip(task.dev, rows, strict=False)
    ]


def accuracy(row):
    return [sum(a == b for a, b in row), len(row)]


def f1(row):
    def claims(value):
        return value is not None and value is not False and value is not _MISSING

    return [2 * sum(a == b and claims(a) for a, b in row), sum(claims(a) + claims(b) for a, b in row)]


def measures(task):
    """By title: the fields, and a function from a row's pairs to two numbers whose sums' quotient is the score."""
    names = list(task.schema["properties"])
    if task.name == "clothing_reviews":
        levels = task.schema["properties"]["rating"]["enum"]

        def error(row):
            return [sum(abs(levels.index(a) - levels.index(b)) if b in levels else len(levels) for a, b in row), 1]

        return {"rating": (names[:1], accuracy), "mean error": (names[:1], error), "recommends": (names[1:], accuracy)}
    if task.name == "xsid_de":
        return {"intent": (names[:1], accuracy), "F1 of strings": (names[1:], f1)}
    return (
        {"F1": (names, f1)}
        if task.name in ("nlupp_banking", "snips_restaurant", "goemotions")
        else {"": (names, accuracy)}
    )


def counts(task, rows, measure):
    names, count = measure
    return np.array([count(row) for row in pairs(task, rows, names)])


def score(own):
    return own[..., 0].sum(axis=-1) / np.maximum(own[..., 1].sum(axis=-1), 1)


def lead(task, ours, theirs, measure):
    """The difference on the rows that both answered, and its standard error by a paired bootstrap."""
    size = min(len(ours), len(theirs))
    ours, theirs = counts(task, ours[:size], measure), counts(task, theirs[:size], measure)
    draws = np.random.default_rng(0).integers(size, size=(2000, size))
    return f"{score(ours) - score(theirs):+.3f} ± {np.std(score(ours[draws]) - score(theirs[draws])):.3f}"


def gated_right(task, found):
    names = [pointer[1:] for pointer in found["report"]["gate"]]
    return np.array([all(a == b for a, b in row) for row in pairs(task, found["rows"], names)])


def calibration_error(probabilities, right):
    probabilities, right = np.asarray(probabilities), np.asarray(right)
    bins = [part for part in np.array_split(np.argsort(probabilities, kind="stable"), 5) if len(part)]
    return sum(abs(right[part].sum() - probabilities[part].sum()) for part in bins) / len(right)


def by_field_type(task, rows):
    """(type, probability, right) for each answer."""
    for field in task.plan.fields[1:]:
        name, kind = field.path[0], "string" if hasattr(field, "is_span") else "scale" if field.ordered else "enum"
        kind = "boolean" if isinstance(field.options[0], bool) else kind
        for truth, row in zip(task.dev, rows, strict=False):
            if "probabilities" in row:
                yield kind, row["probabilities"][name], row["value"][name] == truth["labels"][name]


def doubted(task, rows):
    """(whether it was flagged `uncertain`, whether it is wrong) for each answer."""
    for truth, row in zip(task.dev, rows, strict=False):
        for name, value in (row["value"] or {}).items():
            yield ["uncertain", f"/{name}"] in row["reasons"], value != truth["labels"][name]


def kept_stages(task):
    paths = {name: task.out / f"{name}.json" for name in [*COLUMNS, "bounded", "timed"]}
    return {name: json.loads(path.read_text("utf-8")) for name, path in paths.items() if path.exists()}


def seconds_a_row(stages):
    timed = stages.get("timed", {}).get("seconds_a_row", {})
    seconds = {"unfitted" if effort == "auto" else effort: own for effort, own in timed.items()}
    for peer in (name for name in ("json", "zero_shot") if name in stages):
        seconds[peer] = np.mean([row["seconds"] for row in stages[peer]["rows"]])
    return seconds | ({"fitted": own} if (own := stages.get("fitted", {}).get("seconds_a_row")) else {})


def plot(tasks, path):
    from matplotlib.figure import Figure

    timed = [(task, stages) for task in tasks if "timed" in (stages := kept_stages(task))]
    figure = Figure(figsize=(3.2 * len(timed), 3.6), layout="constrained")
    markers = {}
    for panel, (task, stages) in zip(figure.subplots(1, len(timed), squeeze=False)[0], timed, strict=True):
        title, measure = next(iter(measures(task).items()))
        for name, seconds in seconds_a_row(stages).items():
            own = counts(task, stages[name]["rows"], measure)
            error = np.std(score(own[np.random.default_rng(0).integers(len(own), size=(2000, len(own)))]))
            style = {"fmt": "s" if name in ("json", "zero_shot") else "o", "color": f"C{list(COLUMNS).index(name)}"}
            label = "auto" if name == "unfitted" else COLUMNS[name].strip("*`")
            markers[label] = panel.errorbar(seconds, score(own), error, **style)
        panel.set(xscale="log", xlabel="Seconds a row", ylabel=title or "Accuracy", title=task.name)
        panel.grid(alpha=0.3)
    figure.legend(markers.values(), markers, loc="outside lower center", ncols=len(markers), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def details(task, stages):
    """(figure, value) pairs beyond the main table."""
    unfitted, fitted, bounded = (stages.get(name) for name in ("unfitted", "fitted", "bounded"))
    both = {title: found for title, found in (("no labels", unfitted), ("fitted", fitted)) if found}
    for name in ("majority", "embedder", "zero_shot", "json", "fast", "careful", "fitted"):
        for title, measure in measures(task).items() if unfitted and name in stages else ():
            yield (
                f"{title} no labels, lead over {COLUMNS[name]}",
                lead(task, unfitted["rows"], stages[name]["rows"], measure),
            )
    if unfitted:
        flagged = [any(code == "not_stated" for code, _ in row.get("reasons", ())) for row in unfitted["rows"]]
        yield "no labels, rows with `not_stated`", f"{np.mean(flagged):.1%}"
    if seconds := seconds_a_row(stages):
        yield "seconds a row", ", ".join(f"{name} {own:.3g}" for name, own in seconds.items())
    if fitted:
        methods = sorted({"+".join(field["method"]) for field in fitted["report"]["fields"].values()})
        yield "fitted, methods", ", ".join(methods)
        error = calibration_error([row["confidence"] for row in fitted["rows"]], gated_right(task, fitted))
        yield "fitted, calibration error of `confidence`", f"{error:.3f}"
        yield "seconds to fit", f"{fitted['fit_seconds']:.0f}"
    if bounded:
        accepted = np.array([row["accepted"] for row in bounded["rows"]])
        wrong = (~gated_right(task, bounded))[accepted].sum()
        yield "`max_error=0.05`: accepted, and wrong among them", f"{accepted.mean():.0%}, {wrong} of {accepted.sum()}"
    fields = task.schema["properties"]
    strings = [name for name, field in fields.items() if "string" in field.get("type", ()) and "enum" not in field]
    seen = {name: [row["labels"][name] for row in task.train] for name, field in fields.items() if "enum" in field}
    for title, found in both.items():
        if strings and task.name == "e2e":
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
    main, more, pooled, doubts = [], [], {}, []
    for task in tasks:
        stages = kept_stages(task)
        for title, measure in measures(task).items():
            cells = dict.fromkeys(COLUMNS, "-")
            for name, rows in ((name, stages[name]["rows"]) for name in COLUMNS if name in stages):
                cells[name] = f"{score(counts(task, rows, measure)):.3f}" + f" ({len(rows)})" * (
                    len(rows) < len(task.dev)
                )
            main.append([f"{task.name} {title}".strip(), *cells.values()])
        more += [[task.name, *detail] for detail in details(task, stages)]
        for kind, *answer in by_field_type(task, stages.get("unfitted", {}).get("rows", ())):
            pooled.setdefault(kind, []).append(answer)
        doubts += doubted(task, stages.get("unfitted", {}).get("rows", ()))
    if doubts:
        flagged, wrong = np.array(doubts).T
        shares = f"{flagged.mean():.1%}, {flagged[wrong].mean():.1%}"
        more.append(["All", "no labels, `uncertain` among all fields and among wrong ones", shares])
    errors = [
        [kind, str(len(own)), f"{calibration_error(*zip(*own, strict=True)):.3f}"] for kind, own in pooled.items()
    ]
    for header, rows in (
        (["Task", *COLUMNS.values()], main),
        (["Field type", "Answers with no labels", "Calibration error"], errors),
        (["Task", "Figure", "Value"], more),
    ):
        for row in (header, ["---"] * len(header), *rows):
            print(f"| {' | '.join(row)} |")
        print()
