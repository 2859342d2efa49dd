"""Measures `fieldwise run`.

python benchmarks/batch.py packing [--model M] [--rows 48]
    A run against `predict` in a loop, on short texts with one field.
python benchmarks/batch.py scaling [--model M] [--rows 10000]
    Time and peak memory for ROWS and ten times ROWS, in each format. With no model, each row gets a copy of one
    result, so that no model's time and memory can hide the growth of reading, journalling and writing.
"""

import argparse
import csv
import json
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise import Extractor, Model
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.worker import Answers, answer_here
from fieldwise.core.runtime import DEFAULT_MODEL

QUEUES = ["account", "billing", "delivery", "technical"]
SCHEMA = {"type": "object", "properties": {"queue": {"enum": QUEUES}}, "required": ["queue"]}
TEMPLATES = [
    "I was charged twice for order {}.",
    "Parcel {} has still not arrived.",
    "The app shows error {} on start.",
    "Please close account {} today.",
]


def write_input(path, count, sentences=1):
    rng = random.Random(0)
    texts = [
        " ".join(rng.choice(TEMPLATES).format(rng.randrange(1000)) for _ in range(sentences)) for _ in range(count)
    ]
    rows = [{"id": f"{index:07}", "text": text} for index, text in enumerate(texts)]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([["id", "text"], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    outcome = work()
    return outcome, time.perf_counter() - wall, time.process_time() - cpu


def packing(folder, options):
    """Both sides share one loaded model and its cached prompt. The loop's halves stand on either side of the run."""
    source, output = folder / "in.jsonl", folder / "out.jsonl"
    write_input(source, options.rows or 48)
    texts = [json.loads(line)["text"] for line in source.read_text().splitlines()]
    extractor = Extractor(SCHEMA, model=Model(options.model or DEFAULT_MODEL, threads=options.threads))
    extractor.predict("Where is my refund?")
    half = len(texts) // 2
    before = timed(lambda: [extractor.predict(text).value for text in texts[:half]])
    request = RunRequest(source=str(source), output=output)
    _, wall, cpu = timed(lambda: run_file(request, partial(answer_here, lambda resumed: extractor._pipeline)))
    after = timed(lambda: [extractor.predict(text).value for text in texts[half:]])
    values, loop_wall, loop_cpu = (first + second for first, second in zip(before, after, strict=True))
    written = [json.loads(line)["value"] for line in output.read_text().splitlines()]
    same = sum(ours == theirs for ours, theirs in zip(written, values, strict=True))
    print(f"{extractor._pipeline.engine().info.model}, {len(texts)} texts, {same} with the same value on both sides")
    print(f"predict in a loop: {loop_wall:.1f} s; run: {wall:.1f} s")
    print(f"run is {loop_wall / wall:.2f} times as fast ({loop_cpu / cpu:.2f} in CPU time)")


def answer_at_once(batches, resumed):
    options = [{"value": queue, "probability": 0.25} for queue in QUEUES]
    fields = {"/queue": {"probability": 0.25, "calibrated": False, "options": options}}
    result = {"value": {"queue": QUEUES[0]}, "fields": fields, "confidence": 0.25, "review_reasons": []}
    for batch in batches:
        yield Answers({"schema": SCHEMA}, [(item.row, result) for item in batch])


def measure_run(source, options):
    answer = answer_at_once
    if options.model:
        extractor = Extractor(SCHEMA, model=Model(options.model, threads=options.threads))
        extractor.predict("Where is my refund?")
        answer = partial(answer_here, lambda resumed: extractor._pipeline)
    request = RunRequest(source=str(source), output=source.with_stem("out"), overwrite=True)
    _, wall, cpu = timed(lambda: run_file(request, answer))
    return wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(work, *arguments):
    """A child's peak memory starts from its parent's size, so the parent does no work of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def scaling(folder, options):
    rows = options.rows or (100 if options.model else 10_000)
    print(f"{10 * rows:,} rows against {rows:,}, {options.model or 'no model'}")
    print("| In and out | Time | CPU time | Peak memory |\n|---|---|---|---|")
    for suffix in ("csv", "jsonl", "parquet"):
        source, measured = folder / f"in.{suffix}", []
        for count in (rows, 10 * rows):
            in_new_process(write_input, source, count, 1 if options.model else 12)
            measured.append(in_new_process(measure_run, source, options))
        ratios = (f"{large / small:.2f}" for small, large in zip(*measured, strict=True))
        print(f"| {suffix} | {' | '.join(ratios)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["packing", "scaling"])
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"packing": packing, "scaling": scaling}[options.measure](Path(folder), options)


if __name__ == "__main__":
    main()
