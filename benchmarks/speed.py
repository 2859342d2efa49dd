"""Races fieldwise against other engines on the same weights, cores and texts. See README.md in this folder."""

import argparse
import gc
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from importlib import metadata
from pathlib import Path
from statistics import mean, median
from typing import Any

import psutil
from peers.case import Case, Contestant, case_for, example_schema, example_texts
from rich.console import Console
from rich.table import Table

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.core.tree import token_count
from fieldwise.runtimes.checkpoint import find_checkpoint

PEERS = {
    "uncached": "llama.cpp, token by token, prompt not cached",
    "cached": "llama.cpp, token by token, prompt cached",
    "llguidance": "llama.cpp, forced tokens skipped",
    "parallel": "llama.cpp, fields in parallel",
    "original": "pcd-rlcd, PyTorch float32",
    "products": "bare int8 matrix products",
}
LLAMA_PEERS = ("uncached", "cached", "llguidance", "parallel")
SLOW_PEERS = ("uncached", "original")
EFFORTS = ("auto", "fast")
LINEUPS = {
    "support_triage": ("cached", "llguidance", "parallel", "products"),
    "tariff_routing": ("cached", "llguidance"),
    "fraud_routing": ("cached", "llguidance"),
    "code_security": ("cached", "llguidance"),
    "invoice": ("llguidance",),
}
# How many times as fast as a peer an effort aims to be; for the products, how many times as slow at most.
TARGETS = {
    ("support_triage", "auto", "cached"): 7,
    ("support_triage", "fast", "cached"): 9,
    ("support_triage", "auto", "llguidance"): 5.5,
    ("support_triage", "auto", "parallel"): 3.8,
    ("fraud_routing", "auto", "cached"): 4.5,
    ("code_security", "auto", "cached"): 4.5,
    ("tariff_routing", "auto", "cached"): 4.5,
    ("support_triage", "auto", "products"): 1.3,
    ("invoice", "auto", "llguidance"): 3,
}
SETTLE_SECONDS = 0.2  # for the last contestant's threads to stop spinning


class Fieldwise:
    """Counts the tokens that reach the runtime, for the bare products to match."""

    def __init__(self, model: Model, extractor: Extractor[Any]) -> None:
        self._runtime, self._extractor = model._engine.runtime, extractor
        self.counts: dict[str, int] = {}

    def __call__(self, text: str) -> dict[str, Any]:
        self.counts = counts = {"tokens": 0, "live": 0, "reads": 0, "passes": 0}
        extend = self._runtime.extend

        def counted(groups: Any) -> None:
            segments = [segment for group in groups for segment in group]
            counts["tokens"] += token_count(segments)
            counts["live"] += sum(s.read is not None if s.shallow or s.exit_layer else len(s.tokens) for s in segments)
            counts["reads"] += sum(segment.read is not None for segment in segments)
            counts["passes"] += 1
            extend(groups)

        self._runtime.extend = counted
        try:
            return {"value": self._extractor.predict(text).value, **counts}
        finally:
            del self._runtime.extend


class Entry:
    """One example: fieldwise made warm for it, and texts that are handed out once each."""

    def __init__(self, model: Model, example: str, needed_texts: int, save: Callable[[], None]) -> None:
        extractors = {effort: Extractor(example_schema(example), model=model, effort=effort) for effort in EFFORTS}
        self.case: Case = case_for(extractors["auto"])
        self.ours = {effort: Fieldwise(model, extractor) for effort, extractor in extractors.items()}
        texts = example_texts(example)
        if len(texts) <= needed_texts:
            raise SystemExit(
                f"{example} has {len(texts)} texts and this race needs {needed_texts + 1}; use fewer rounds"
            )
        self.texts = [texts[needed_texts], *texts[:needed_texts]]  # the first is for warming up
        self._unseen: Iterator[str] = iter(self.texts[1:])
        self._example, self._save = example, save
        self.record: dict[str, Any] = {
            "prompt_tokens": {
                "fieldwise": len(extractors["auto"]._pipeline.reader().backend.frame.prefix),
                "llama.cpp": len(self.case.frame.prefix),
            },
            "settings": {},
            "rounds": [],
        }
        self.warm_up()

    def warm_up(self) -> None:
        for ours in self.ours.values():
            ours(self.texts[0])

    def race(self, peers: Mapping[str, Contestant], rounds: Mapping[str, int]) -> None:
        """In a round everyone reads the same new text: fieldwise first, then the peers, in reverse every other time."""
        for number in range(max((rounds[name] for name in peers), default=0)):
            text = next(self._unseen)
            calls: dict[str, Any] = {}
            self.record["rounds"].append({"text": text, "text_tokens": self._length(text), "calls": calls})
            order = [(name, peer) for name, peer in peers.items() if number < rounds[name]][:: -1 if number % 2 else 1]
            for name, contestant in [*self.ours.items(), *order]:
                time.sleep(SETTLE_SECONDS)
                started, cpu_started = time.perf_counter(), time.process_time()
                call = contestant(text)
                call |= {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu_started}
                if "value" in call:
                    self.case.check(call["value"])
                calls[name] = call
                self._save()
                print(f"{self._example}, round {number + 1}: {name} {call['seconds']:.2f} s", flush=True)

    def _length(self, text: str) -> int:
        return len(self.case.frame.text_tokens(text))


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    started, threads = time.perf_counter(), arguments.threads
    checkpoint = find_checkpoint(arguments.model)
    model = Model(arguments.model, runtime="onnx", threads=threads)
    results: dict[str, Any] = {"conditions": conditions(model, threads), "examples": {}}
    rounds = {name: arguments.slow_rounds if name in SLOW_PEERS else arguments.rounds for name in PEERS}
    lineups = {example: arguments.peers or list(LINEUPS[example]) for example in arguments.examples}
    entries: dict[str, Entry] = {}

    def save() -> None:
        results["total_seconds"] = time.perf_counter() - started
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")

    with ExitStack() as loaded:
        if any(name in LLAMA_PEERS for names in lineups.values() for name in names):
            from peers.llama_context import LlamaModel, q4_0_file
            from peers.llama_lineup import llama_peers

            llama_model = loaded.enter_context(closing(LlamaModel(q4_0_file(checkpoint, threads), threads)))
            results["conditions"]["llama.cpp"] = llama_model.system_info
        flash_settings = {"trial": (False, True), "off": (False,), "on": (True,)}[arguments.flash_attention]
        for example, names in lineups.items():
            needed = max((rounds[name] for name in names if name != "original"), default=0)
            entry = entries[example] = Entry(model, example, needed + ("original" in names) * rounds["original"], save)
            results["examples"][example] = entry.record
            with ExitStack() as contexts:
                peers: dict[str, Contestant] = {}
                if wanted := [name for name in names if name in LLAMA_PEERS]:
                    lineup = llama_peers(llama_model, entry.case, wanted, entry.texts, flash_settings)
                    peers, entry.record["settings"] = contexts.enter_context(lineup)
                if "products" in names:
                    config = checkpoint.read_json("config.json")
                    peers["products"] = products_peer(config, model, entry.ours["auto"], threads)
                entry.race(peers, rounds)
                peers.clear()

    # The original copies its whole cache for each field. It takes its turns once the other peers' memory is free.
    gc.collect()
    for example, entry in entries.items():
        if "original" in lineups[example]:
            from peers.original import Original

            entry.warm_up()  # in case its prompt has left the cache
            entry.race({"original": Original(checkpoint, entry.case, threads)}, rounds)
    return results


def products_peer(config: dict[str, Any], model: Model, ours: Fieldwise, threads: int) -> Contestant:
    from peers.products import BareProducts

    engine = model._engine
    products = BareProducts(
        config, threads, engine.info.pass_tokens, engine.adapter and engine.adapter.exit_layers["auto"]
    )
    return lambda _: products(ours.counts["tokens"], ours.counts["live"], ours.counts["reads"])


def conditions(model: Model, threads: int) -> dict[str, Any]:
    info = model._engine.info
    wanted = ("fieldwise", "onnxruntime", "llama-cpp-python", "llguidance", "pcd-rlcd", "torch", "transformers")
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.is_file() else []
    processors = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "model": info.model,
        "revision": info.revision,
        "recipe": info.recipe,
        "threads": threads,
        "processor": processors[0] if processors else platform.processor(),
        "versions": {name: found.version for name in wanted for found in metadata.distributions(name=name)},
    }


def default_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return usable if usable <= 2 else min(usable, psutil.cpu_count(logical=False) or usable)


def spread(values: Sequence[float], unit: str = "") -> str:
    return f"{median(values):.2f}{unit}" + (f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else "")


def comparison(example: str, turns: Sequence[Mapping[str, Any]], effort: str, name: str) -> str:
    """A ratio compares the two calls of one round, so it is always on the same text."""
    is_limit, target = name == "products", TARGETS.get((example, effort, name))
    if is_limit and effort != "auto":
        return ""
    ratios = [(turn[name]["seconds"] / turn[effort]["seconds"]) ** (-1 if is_limit else 1) for turn in turns]
    figure = spread(ratios, "x as slow" if is_limit else "x as fast")
    if not target:
        return figure
    is_met = median(ratios) <= target if is_limit else median(ratios) >= target
    return f"{figure}; target {target}x {'met' if is_met else 'MISSED'}"


def table_row(example: str, record: Mapping[str, Any], name: str) -> list[str]:
    turns = [turn["calls"] for turn in record["rounds"] if name in turn["calls"]]
    calls = [turn[name] for turn in turns]
    row = [PEERS.get(name, f"fieldwise, {name}"), str(len(calls)), spread([call["seconds"] for call in calls])]
    row += [f"{median(call[count] for call in calls):.0f}" for count in ("tokens", "passes")]
    if name in EFFORTS:
        return row
    same = [turn["auto"]["value"][key] == own for turn in turns for key, own in turn[name].get("value", {}).items()]
    in_model = [call["model_seconds"] / call["seconds"] for call in calls if "model_seconds" in call]
    return [
        *row,
        *(comparison(example, turns, effort, name) for effort in EFFORTS),
        f"{mean(same):.0%}" if same else "",
        record["settings"].get(name, {}).get("flash_attention", ""),
        f"{median(in_model):.0%}" if in_model else "",
    ]


def report(results: Mapping[str, Any]) -> None:
    console, about = Console(width=240, highlight=False), results["conditions"]
    console.print(f"\n{about['model']}, {about['threads']} threads of {about['processor']}: medians (least to most)")
    columns = (
        "Engine",
        "Calls",
        "Seconds",
        "Tokens",
        "Passes",
        *(f"{effort} is" for effort in EFFORTS),
        "Agrees",
        "Flash",
        "In model",
    )
    for example, record in results["examples"].items():
        names = [name for name in (*EFFORTS, *PEERS) if any(name in turn["calls"] for turn in record["rounds"])]
        if not names:
            continue
        lengths = [turn["text_tokens"] for turn in record["rounds"]]
        prompts = ", ".join(f"{count} for {engine}" for engine, count in record["prompt_tokens"].items())
        console.print(f"\n{example}: texts of {min(lengths)} to {max(lengths)} tokens; prompt of {prompts}")
        table = Table(*columns, box=None)
        for name in names:
            table.add_row(*table_row(example, record, name))
        console.print(table)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a checkpoint, by name or folder")
    parser.add_argument("--examples", nargs="+", choices=LINEUPS, default=list(LINEUPS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: each example's own")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--slow-rounds", type=positive, default=2, help=f"rounds for {' and '.join(SLOW_PEERS)}")
    parser.add_argument("--threads", type=positive, default=default_threads(), help="for every contestant")
    parser.add_argument("--flash-attention", choices=("trial", "on", "off"), default="trial", help="for llama.cpp")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "speed.json")
    parser.add_argument("--report", action="store_true", help="print the tables from --output and run nothing")
    arguments = parser.parse_args()
    report(json.loads(arguments.output.read_text(encoding="utf-8")) if arguments.report else run(arguments))


if __name__ == "__main__":
    main()
