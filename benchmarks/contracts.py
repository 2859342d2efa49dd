"""Whole contracts with no labels: accuracy, macro-F1, evidence and seconds. And how time and memory follow length.

    python benchmarks/contracts.py DATA/contractnli --out answers.jsonl [--rows 30]
    python benchmarks/contracts.py --lengths

A row of dev.jsonl has `text`, `labels`, and `evidence`: for each stated field, the annotators' passages as offsets.
Answers are kept as they finish, so a stopped run goes on.
"""

import argparse
import json
import random
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from accuracy import read_lines, resumed
from sklearn.metrics import f1_score

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_MODEL

FACT, CODE = "The access code for the loading bay is QX-4471.", "QX-4471"
FACT_SCHEMA = {
    "properties": {
        "code": {"type": ["string", "null"], "x-span": True, "description": "The loading bay's access code"}
    },
    "required": ["code"],
}


def score_contracts(model, arguments):
    schema = json.loads((arguments.data / "schema.json").read_text("utf-8"))
    rows = read_lines(arguments.data / f"{arguments.split}.jsonl")[: arguments.rows]

    def answer(rows):
        extractor = Extractor(schema, model=model, evidence=True, effort=arguments.effort)
        for row in rows:
            started = time.perf_counter()
            yield extractor.predict(row["text"]).to_dict() | {"seconds": time.perf_counter() - started}

    pairs = list(zip(rows, resumed(arguments.out, rows, answer)["rows"], strict=False))
    labels, found = np.array(
        [(row["labels"][name], own["value"][name]) for row, own in pairs for name in row["labels"]]
    ).T
    overlaps = [
        any(
            start < last and first < end
            for start, end in own["fields"][f"/{name}"]["evidence"][:1]
            for first, last in places
        )
        for row, own in pairs
        for name, places in row["evidence"].items()
        if places
    ]
    seconds = [own["seconds"] for _, own in pairs]
    macro = f1_score(labels, found, average="macro")
    print(f"{len(pairs)} contracts: accuracy {np.mean(labels == found):.3f}, macro-F1 {macro:.3f}")
    print(f"the best passage overlaps the evidence in {np.mean(overlaps):.1%} of {len(overlaps)} stated fields")
    print(f"seconds for each: median {np.median(seconds):.0f}, from {min(seconds):.0f} to {max(seconds):.0f}")


def filler(length, chance):
    who, did = (
        ["The supplier", "A driver", "The site manager", "Our auditor"],
        ["checked", "moved", "signed for", "counted"],
    )
    what = ["the pallets", "a fire door", "the spare parts", "two invoices", "the visitors' book"]
    lines = (
        f"{chance.choice(who)} {chance.choice(did)} {chance.choice(what)} on day {day}." for day in range(length // 30)
    )
    return " ".join(lines)[:length].rpartition(". ")[0] + ". " * bool(length)


def measure_lengths(model):
    extractor, chance, process = Extractor(FACT_SCHEMA, model=model), random.Random(0), psutil.Process()
    extractor.predict(filler(7_000, chance))
    for length, share in ((200_000, 0), (200_000, 0.5), (200_000, 1), (2_000_000, 0.5)):
        text = f"{filler(int(length * share), chance)}{FACT} {filler(int(length * (1 - share)), chance)}"
        peaks, done, started = [0], threading.Event(), time.perf_counter()

        def watch(peaks=peaks, done=done):
            while not done.wait(0.05):
                peaks.append(process.memory_info().rss)

        threading.Thread(target=watch).start()
        span = extractor.predict(text).fields["/code"].span
        done.set()
        is_found = span == (text.index(CODE), text.index(CODE) + len(CODE))
        seconds = time.perf_counter() - started
        print(
            f"{length:,} characters, fact at {share:.0%}: found {is_found}, {seconds:.0f} s, {max(peaks) / 1e9:.2f} GB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("contracts.jsonl"))
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--split", default="dev")
    parser.add_argument("--effort", default="auto")
    parser.add_argument("--lengths", action="store_true")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    if not arguments.lengths and arguments.data is None:
        parser.error("give the data folder, or --lengths")
    model = Model(arguments.model, threads=arguments.threads)
    measure_lengths(model) if arguments.lengths else score_contracts(model, arguments)


if __name__ == "__main__":
    main()
