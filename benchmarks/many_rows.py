"""Rows a second in `run`, against llama.cpp writing the JSON of many rows at once.

    python benchmarks/many_rows.py DATA/snips_intent [--rows 32] [--rounds 3]

In a round both read the same new rows of dev.jsonl, with their prompts cached. llama.cpp takes the faster of its
attention kernels. The time of `run` includes reading, journalling and writing its files.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from accuracy import read_lines
from peers.case import case_for
from peers.llama_batched import write_together
from peers.llama_context import Context, LlamaModel, q4_0_file
from speed import default_threads, positive, spread

from fieldwise import Extractor, Model
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.worker import answer_here
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.runtimes.checkpoint import find_checkpoint

ANSWER_TOKENS, TRIAL_ROWS = 40, 8


def run_rows(extractor, texts):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), "utf-8")
        request = RunRequest(source=str(source), output=output)
        run_file(request, partial(answer_here, lambda resumed: extractor._pipeline))
        return [row["value"] for row in read_lines(output)]


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=positive, default=32, help="in a round")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--threads", type=positive, default=default_threads())
    options = parser.parse_args()
    texts, count = [row["text"] for row in read_lines(options.task / "dev.jsonl")], options.rows
    model = Model(options.model, runtime="onnx", threads=options.threads)
    extractor = Extractor(json.loads((options.task / "schema.json").read_text("utf-8")), model=model)
    run_rows(extractor, trial := texts[-min(TRIAL_ROWS, count) :])
    case, weights = case_for(extractor), q4_0_file(find_checkpoint(options.model), options.threads)
    room = count * (max(len(case.frame.text_tokens(text)) for text in texts) + ANSWER_TOKENS)
    with ExitStack() as stack:
        llama = stack.enter_context(closing(LlamaModel(weights, options.threads)))
        contexts = [
            stack.enter_context(closing(Context(llama, case.frame.prefix, room, sequences=count, flash=flash)))
            for flash in (False, True)
        ]
        context = min(contexts, key=lambda each: timed(write_together, each, case, trial)[1])
        ours, theirs, same = [], [], 0
        for start in range(0, options.rounds * count, count):
            rows = texts[start : start + count]
            our_values, our_seconds = timed(run_rows, extractor, rows)
            their_values, their_seconds = timed(write_together, context, case, rows)
            ours.append(len(rows) / our_seconds)
            theirs.append(len(rows) / their_seconds)
            same += sum(a == b for a, b in zip(our_values, their_values, strict=True))
    print(f"rows a second: fieldwise {spread(ours)}, llama.cpp {spread(theirs)}; {same} answers are the same")
    print(spread([a / b for a, b in zip(ours, theirs, strict=True)], "x as fast"))


if __name__ == "__main__":
    main()
