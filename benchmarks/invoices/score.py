"""Runs fieldwise on the invoices and scores it: python benchmarks/invoices/score.py FOLDER [flags of fieldwise run]

FOLDER keeps the documents and the raw answers. A stopped run goes on, and a finished one is only scored again.
"""

import argparse
import json
import subprocess
import sys
import unicodedata
from pathlib import Path

from make import make
from scipy.optimize import linear_sum_assignment

CELLS = ("description", "quantity", "amount")
FIELDS = ("total", "date", "tax", "currency", "supplier")


def is_same(found, truth):
    """Exactly, but for the case, width and spacing of a string."""
    if isinstance(found, str) and isinstance(truth, str):
        found, truth = (unicodedata.normalize("NFKC", text).casefold().split() for text in (found, truth))
    return found == truth


def is_far_off(found, truth):
    if found is None or truth is None:
        return False
    low, high = sorted((abs(found), abs(truth)))
    return high > 0 and high >= 10 * low - 1e-6


def paired(found, truths):
    """Each item that was found, by its index, with the true one that it is most like. None is used twice."""
    if not found:
        return []
    alike = [[sum(is_same(item[cell], truth[cell]) for cell in CELLS) for truth in truths] for item in found]
    return [(int(i), found[i], truths[j]) for i, j in zip(*linear_sum_assignment(alike, maximize=True), strict=True)]


def amounts(invoice):
    return invoice["total"], invoice["tax"], sorted(item["amount"] for item in invoice["items"])


def unflagged(rows, truths):
    """How many records pass with a wrong amount: as they are, and with either kind of flag left out.

    An item that is missing or made up is a wrong amount. A row with an error does not pass.
    """
    figures = {}
    for name, ignored in {"": None, " but uncertain": "uncertain", " but failed_check": "failed_check"}.items():
        passed = [r for r in rows if r["value"] and all(reason["code"] == ignored for reason in r["review_reasons"])]
        wrong = sum(amounts(row["value"]) != amounts(truths[row["id"]]) for row in passed)
        figures[f"records with no review reason{name}, with a wrong amount"] = f"{wrong} of {len(passed)}"
    return figures


def score(rows, truths):
    """A row with an error is wrong in every field. Returns the figures, and a line for each mistake."""
    right, cells, far_off, mistakes = dict.fromkeys(FIELDS, 0), {"right": 0, "found": 0, "true": 0}, [], []
    for row in rows:
        value, truth = row["value"] or {}, truths[row["id"]]
        items = value.get("items", [])
        pairs = paired(items, truth["items"])
        checks = [(f"/{name}", value[name], truth[name]) for name in FIELDS if name in value]
        checks += [(f"/items/{i}/{cell}", item[cell], own[cell]) for i, item, own in pairs for cell in CELLS]
        cells["found"] += len(CELLS) * len(items)
        cells["true"] += len(CELLS) * len(truth["items"])
        reasons = ", ".join(f"{reason['code']} {reason['field'] or ''}".strip() for reason in row["review_reasons"])
        if len(items) != len(truth["items"]):
            mistakes.append(row["error"] or f"{row['id']}: {len(items)} items for {len(truth['items'])}")
        for pointer, found, own in checks:
            if not is_same(found, own):
                mistakes.append(f"{row['id']} {pointer}: {found!r} for {own!r} ({reasons or 'no review reason'})")
                far_off += [bool(reasons)] * (pointer.endswith(("total", "tax", "amount")) and is_far_off(found, own))
            elif pointer.startswith("/items"):
                cells["right"] += 1
            else:
                right[pointer[1:]] += 1
    figures = {f"{name} exact": count / len(rows) for name, count in right.items()} | {
        "line-item cells, F1": 2 * cells["right"] / (cells["found"] + cells["true"]),
        "amounts wrong by a factor of ten or more": len(far_off),
        "of those, in a record with no review reason": far_off.count(False),
        "records with a review reason": sum(bool(row["review_reasons"]) for row in rows),
    }
    return figures | unflagged(rows, truths), mistakes


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, help="only this many documents, in a FOLDER of their own")
    options, flags = parser.parse_known_args()
    truths, answers = make(options.folder, options.first), options.folder / "answers.jsonl"
    if not answers.exists():
        command = ["run", Path(__file__).with_name("schema.json"), options.folder / "documents", "-o", answers, *flags]
        if (status := subprocess.run([sys.executable, "-m", "fieldwise", *command]).returncode) not in (0, 3):
            sys.exit(status)
    rows = [json.loads(line) for line in answers.read_text(encoding="utf-8").split("\n") if line]
    if [row["id"] for row in rows] != list(truths):
        sys.exit(f"{answers} has the answers for other documents; name a new FOLDER")
    figures, mistakes = score(rows, truths)
    print(*mistakes, f"\n{len(rows)} documents, model-labelled", sep="\n")
    for name, figure in figures.items():
        print(f"{name}: {figure:.3f}" if isinstance(figure, float) else f"{name}: {figure}")


if __name__ == "__main__":
    main()
