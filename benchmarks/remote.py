"""A model on a server: how near its probabilities are to the same GGUF's in this process, and how fast it reads.

python benchmarks/remote.py agreement MODEL.gguf TASK_FOLDER URL... [--rows 60]
python benchmarks/remote.py speed URL [--rounds 3] [--pid SERVER]

Each server must have that GGUF as its only model. TASK_FOLDER holds schema.json and dev.jsonl.
"""

import argparse
import json
import random
import time
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import mean, median

import psutil

from fieldwise import Extractor, Model
from fieldwise.core.examples import load_example


def agreement(arguments):
    schema = json.loads((arguments.task / "schema.json").read_text())
    rows = [json.loads(line) for line in (arguments.task / "dev.jsonl").read_text().splitlines()]
    rows = random.Random(0).sample(rows, min(arguments.rows, len(rows)))
    reference = None
    for model in [Model(arguments.gguf, threads=1), *(Model(base_url=url) for url in arguments.urls)]:
        results = list(Extractor(schema, model=model, embedder=None).predict_many(row["text"] for row in rows))
        reference = reference or results
        gaps, unlisted = [], []
        for result, expected in zip(results, reference, strict=True):
            for pointer, field in result.fields.items():
                known = {option.value: option.probability for option in expected.fields[pointer].options}
                gaps += [abs(own.probability - known[own.value]) for own in field.options if own.value in known]
                unlisted.append(field.other_probability or 0.0)
        right = mean(result.value == row["labels"] for result, row in zip(results, rows, strict=True))
        same = sum(result.value == other.value for result, other in zip(results, reference, strict=True))
        print(
            f"{model}: accuracy {right:.3f}, the same answer on {same} of {len(rows)}; {len(gaps)} options are "
            f"{mean(gaps):.4f} apart on average and {max(gaps):.4f} at most; "
            f"other_probability {mean(unlisted):.4f} on average",
            flush=True,
        )


def speed(arguments):
    """The JSON is asked for with the same prompt. Each side reads its texts in a row, as it would in use, so that it
    finds its own prompts cached and no other's. Each starts its texts otherwise, so that none finds those cached."""
    example, model = load_example(arguments.example), Model(base_url=arguments.url)
    auto, fast = (Extractor(example.schema, model=model, embedder=None, effort=own) for own in ("auto", "fast"))
    messages, now = fast._pipeline.reader().backend.messages, partial(clock, arguments.pid)

    def timed(name, read, lead):
        seconds = []
        for text in example.texts[: arguments.rounds]:
            began, usage = now(), read(lead + text).usage
            seconds.append(now() - began)
            print(f"{name}: {seconds[-1]:.2f} s, {usage}", flush=True)
        return seconds

    auto.predict("Hello.")
    sides = {"auto": timed("auto", auto.predict, "")}
    fast.predict("Hello.")
    sides["fast"] = timed("fast", fast.predict, "Fw: ")
    written = timed("JSON", lambda text: model.generate(messages(text), schema=example.schema), "Re: ")
    for effort, seconds in sides.items():
        ratios = list(map(truediv, written, seconds))
        print(f"{model}, {effort}: {median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")


def clock(pid):
    if pid is None:
        return time.perf_counter()
    server = psutil.Process(pid)
    return time.process_time() + sum(sum(own.cpu_times()[:2]) for own in [server, *server.children(recursive=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    near, fast = commands.add_parser("agreement"), commands.add_parser("speed")
    near.add_argument("gguf")
    near.add_argument("task", type=Path)
    near.add_argument("--rows", type=int, default=60)
    fast.add_argument("--rounds", type=int, default=3)
    fast.add_argument("--example", default="support_triage")
    fast.add_argument("--pid", type=int, help="count the CPU time of this server and the client, on a busy machine")
    near.add_argument("urls", nargs="+", metavar="URL")
    fast.add_argument("url")
    near.set_defaults(run=agreement)
    fast.set_defaults(run=speed)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
