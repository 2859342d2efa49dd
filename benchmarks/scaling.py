"""Measures how time grows with fields, options and text. See README.md in this folder."""

import argparse
import json
import random
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from peers.case import example_schema, example_texts
from speed import conditions, default_threads, positive, spread

from fieldwise import Extractor, Model
from fieldwise.core.runtime import DEFAULT_MODEL

EXAMPLE = "support_triage"
SHORT_TEXT_TOKENS = 64
SWEEPS = {
    "fields": f"Yes-or-no fields ({SHORT_TEXT_TOKENS}-token text)",
    "options": f"Options of one field ({SHORT_TEXT_TOKENS}-token text)",
    "text": "Tokens of text (4 fields)",
}
COLOURS = """
    red blue green black white grey brown yellow orange purple
    pink silver golden dark pale striped plain bright dull clear
"""
MATERIALS = """
    steel wood glass paper cotton wool leather rubber plastic copper
    brass stone clay silk linen bamboo tin iron marble cork
"""
GOODS = """
    chair table lamp box bag cup plate door shelf basket bottle frame
    tray bowl mat hook pipe wheel brush clock fan jar pot rack sign
"""
TOPICS = """
    billing refund login outage delivery password invoice contract
    security pricing account export backup upgrade email network
"""
ASPECTS = """
    mentioned urgent resolved disputed blocked delayed requested changed
    failing missing praised repeated escalated cancelled confirmed unclear
"""


def unseen_instructions() -> str:
    """Makes a prompt new to every cache, one on disk included."""
    return f"Batch {secrets.randbelow(9_000_000) + 1_000_000}."


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def combinations(count: int, separator: str, *word_lists: str) -> list[str]:
    names = [separator.join(words) for words in product(*map(str.split, word_lists))]
    if count > len(names):
        raise SystemExit(f"this sweep goes up to {len(names):,}; choose a smaller point than {count:,}")
    return random.Random(0).sample(names, count)


def sweep_schema(sweep: str, size: int) -> dict[str, Any]:
    if sweep == "fields":
        return object_schema({name: {"type": "boolean"} for name in combinations(size, "_", TOPICS, ASPECTS)})
    if sweep == "options":
        return object_schema({"product": {"enum": combinations(size, " ", COLOURS, MATERIALS, GOODS)}})
    return example_schema("fraud_routing")


def made_up_texts(model: Model, tokens: int, products: Sequence[str] = ()) -> Iterator[str]:
    """Endless texts of `tokens` tokens, from the examples' sentences in a new order. Each names one of `products`."""
    tokenizer, shuffler = model._engine.runtime.tokenizer, random.Random(tokens)
    sentences = [sentence for text in example_texts(EXAMPLE) for sentence in text.split(". ")]
    token_bytes = tokenizer.token_bytes()
    while True:
        chosen = shuffler.choices(sentences, k=tokens // 4 + 4)
        if products:
            chosen.insert(0, f"This is about my order of one {shuffler.choice(products)}")
        kept = tokenizer.encode([". ".join(chosen)])[:tokens]
        yield b"".join(token_bytes[token] for token in kept).decode(errors="ignore")


def time_calls(model: Model, schema: Any, texts: Iterator[str], arguments: argparse.Namespace) -> dict[str, Any]:
    """The first call, which compiles the schema and reads its prompt, and then warm ones."""
    text, started = next(texts), time.perf_counter()
    extractor = Extractor(schema, model=model, instructions=unseen_instructions(), truncate=True)
    extractor.predict(text)
    return {"first_seconds": time.perf_counter() - started, **time_warm_calls(extractor, texts, arguments)}


def time_warm_calls(extractor: Extractor[Any], texts: Iterator[str], arguments: argparse.Namespace) -> dict[str, Any]:
    seconds: list[float] = []
    while not seconds or (len(seconds) < arguments.repeats and sum(seconds) < arguments.point_seconds):
        text, started = next(texts), time.perf_counter()
        usage = extractor.predict(text).usage
        seconds.append(time.perf_counter() - started)
    return {
        "warm_seconds": seconds,
        "prompt_tokens": usage.cached_tokens,
        "text_tokens": usage.input_tokens - usage.cached_tokens,
        "passes": usage.passes,
    }


def sweep_points(model: Model, sweep: str, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if sweep != "text":
        for size in getattr(arguments, sweep):
            schema = sweep_schema(sweep, size)
            texts = made_up_texts(model, SHORT_TEXT_TOKENS, schema["properties"].get("product", {}).get("enum", ()))
            yield {"size": size, **time_calls(model, schema, texts, arguments)}
        return
    schema = sweep_schema(sweep, 0)
    extractor = Extractor(schema, model=model, truncate=arguments.whole)
    extractor.predict(next(made_up_texts(model, SHORT_TEXT_TOKENS)))
    for size in arguments.text:
        yield {"size": size, **time_warm_calls(extractor, made_up_texts(model, size), arguments)}


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    started, results = time.perf_counter(), {}

    def save(step: str) -> None:
        results["total_seconds"] = time.perf_counter() - started
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        arguments.output.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        print(f"{results['total_seconds']:.0f} s: measured {step}", flush=True)

    model = Model(arguments.model, runtime="onnx", threads=arguments.threads)
    results["conditions"] = conditions(model, arguments.threads)
    # Weights load on first use, and so does the embedder.
    Extractor(sweep_schema("options", 64), model=model).predict("Warm up.")
    for sweep in (part for part in SWEEPS if part in arguments.parts):
        for point in sweep_points(model, sweep, arguments):
            results.setdefault(sweep, []).append(point)
            save(f"{sweep} at {point['size']:,}")
    return results


def report(results: Mapping[str, Any]) -> None:
    print(f"\n{describe(results)}; seconds, as medians (least to most)")
    for sweep in (sweep for sweep in SWEEPS if sweep in results):
        print(f"\n{SWEEPS[sweep]}\n{'size':>8}{'prompt':>8}{'passes':>8}{'first':>8}  warm")
        for point in results[sweep]:
            first = f"{point['first_seconds']:.2f}" if "first_seconds" in point else ""
            counts = "".join(f"{point[name]:>8,}" for name in ("size", "prompt_tokens", "passes"))
            print(f"{counts}{first:>8}  {spread(point['warm_seconds'])}")


def describe(results: Mapping[str, Any]) -> str:
    about = results["conditions"]
    return f"{about['model']} ({about['recipe']}), {about['threads']} threads of {about['processor']}"


def plot(results: Mapping[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator, StrMethodFormatter

    figure = Figure(figsize=(9, 3.1), layout="constrained")
    panels = figure.subplots(1, len(SWEEPS), sharey=True)
    for panel, (sweep, label) in zip(panels, SWEEPS.items(), strict=True):
        points = results[sweep]
        sizes, warm = [point["size"] for point in points], [point["warm_seconds"] for point in points]
        if sweep != "text":
            first = [point["first_seconds"] for point in points]
            panel.plot(sizes, first, "o--", color="0.55", markersize=4, label="first call with the schema")
        panel.plot(sizes, list(map(median, warm)), "o-", color="C0", markersize=4, label="warm, median and range")
        panel.vlines(sizes, list(map(min, warm)), list(map(max, warm)), color="C0")
        panel.set(xscale="log", yscale="log", xlabel=label)
        panel.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
        panel.xaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Seconds for one text")
    panels[0].legend(frameon=False, fontsize=8, loc="upper left")
    figure.suptitle(describe(results), fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    here, parts = Path(__file__).resolve().parent, list(SWEEPS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="the plot needs all three sweeps")
    parser.add_argument("--fields", nargs="+", type=positive, default=[1, 4, 16, 64, 256])
    parser.add_argument("--options", nargs="+", type=positive, default=[2, 8, 32, 255, 1000, 10_000])
    parser.add_argument("--text", nargs="+", type=positive, default=[32, 128, 500, 2000, 8000], help="in tokens")
    parser.add_argument("--whole", action="store_true", help="read a long text in one piece, and not in windows")
    parser.add_argument("--repeats", type=positive, default=3, help="warm calls for each point")
    parser.add_argument("--point-seconds", type=float, default=6, help="stop repeating a point after this long")
    parser.add_argument("--threads", type=positive, default=default_threads())
    parser.add_argument("--output", type=Path, default=here / "results" / "scaling.json")
    parser.add_argument("--plot", type=Path, default=here / "results" / "scaling.png")
    parser.add_argument("--report", action="store_true", help="print and plot from --output and run nothing")
    arguments = parser.parse_args()
    results = json.loads(arguments.output.read_text(encoding="utf-8")) if arguments.report else run(arguments)
    report(results)
    if all(sweep in results for sweep in SWEEPS):
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
