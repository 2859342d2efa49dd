"""Measures what a start costs, over a warm call, and its peak memory. See README.md in this folder."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peers.case import example_texts, schema_path
from scaling import unseen_instructions
from speed import default_threads, positive, spread

from fieldwise.core.runtime import DEFAULT_MODEL

HERE = Path(__file__).resolve().parent
# Public names only, so that it also runs in an older checkout. It prints the seconds for each text.
CALLS = """
import json, sys, time
from fieldwise import Extractor, Model
name, threads, schema, instructions, *texts = sys.argv[1:]
model, seconds = Model(name, runtime="onnx", threads=int(threads)), []
Extractor({"properties": {"ok": {"enum": ["a", "b"]}}}, model=model).predict("Load the weights.")
extractor = Extractor(json.load(open(schema)), model=model, instructions=instructions)
for text in texts:
    started = time.perf_counter()
    extractor.predict(text)
    seconds.append(time.perf_counter() - started)
print(json.dumps(seconds))
"""


def time_process(arguments: Sequence[str], checkout: Path) -> tuple[Any, float, int]:
    """What a fresh Python prints first, the seconds until then, and its peak resident bytes."""
    started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as process:
        answer = process.stdout.readline()
        seconds = time.perf_counter() - started
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"fieldwise failed in {checkout} with status {process.returncode}")
    return json.loads(answer), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_round(checkout: Path, arguments: argparse.Namespace) -> dict[str, float]:
    """A first call and a warm one read different texts. The commands read the same two."""
    schema, texts = str(schema_path(arguments.example)), example_texts(arguments.example)[:2]
    predict = ["-m", "fieldwise", "predict", "--json", "--runtime", "onnx", "--model", arguments.model]
    predict += ["--threads", str(arguments.threads), "--instructions", unseen_instructions(), "--", schema]
    (_, first, first_peak), (_, second, second_peak) = (time_process([*predict, text], checkout) for text in texts)
    calls = ["-c", CALLS, arguments.model, str(arguments.threads), schema, unseen_instructions(), *texts]
    (first_call, warm), _, _ = time_process(calls, checkout)
    return {
        "first command, seconds": first,
        "second command, seconds": second,
        "first call in a loaded model, seconds": first_call,
        "warm call, seconds": warm,
        "second command less a warm call, seconds": second - warm,
        "first call over a warm one": first_call / warm,
        "peak memory, GB": max(first_peak, second_peak) / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--example", default="support_triage")
    parser.add_argument("--against", type=Path, help="another checkout, which takes turns with this one")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--threads", type=positive, default=default_threads())
    arguments = parser.parse_args()
    rounds: dict[Path, list[dict[str, float]]] = {own: [] for own in (HERE.parent, arguments.against) if own}
    for checkout in rounds:  # downloading and converting happen once, and are no part of starting up
        time_process(["-c", CALLS, arguments.model, "1", str(schema_path(arguments.example)), ""], checkout)
    for _ in range(arguments.rounds):
        for checkout, own in rounds.items():
            own.append(time_round(checkout, arguments))
    for checkout, own in rounds.items():
        print(f"{checkout}: {arguments.model}, {arguments.example}, {arguments.threads} threads; medians (ranges)")
        for figure in own[0]:
            print(f"  {figure}: {spread([found[figure] for found in own])}")


if __name__ == "__main__":
    main()
