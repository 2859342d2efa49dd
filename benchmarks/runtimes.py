"""`agree` compares the runtimes' probabilities. `speed` races parallel against token by token on torch.

Each writes benchmarks/results/runtimes_<command>.json. The figures are in docs/measurements.md.
"""

import argparse
import json
import platform
import shutil
import sys
import tempfile
from importlib import metadata
from itertools import combinations
from pathlib import Path

from fieldwise import Extractor, Model, Result
from fieldwise.api.race import Race
from fieldwise.core.examples import EXAMPLES, load_example
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.runtimes.checkpoint import find_checkpoint
from fieldwise.runtimes.loading import RUNTIMES

sys.path.append(str(Path(__file__).parents[1] / "tests"))

RESULTS = Path(__file__).parent / "results"
TARGET = 0.02


def probabilities(result: Result) -> dict[str, float]:
    """Every probability in a result, named by what it is the probability of."""
    found = {"confidence": result.confidence}
    for pointer, answer in result.fields.items():
        if answer.options is None:
            found[f"{pointer} = {answer.value!r}"] = answer.probability
        found |= {f"{pointer} = {option.value!r}": option.probability for option in answer.options or ()}
    return found


def agree(arguments: argparse.Namespace) -> dict:
    answers: dict[str, dict[str, Result]] = {name: {} for name in arguments.examples}
    for runtime in arguments.runtimes:
        with tempfile.TemporaryDirectory() as folder:
            place = arguments.model
            if runtime == "llamacpp":
                from support.gguf_writer import write_gguf

                checkpoint = find_checkpoint(place)
                checkpoint.weight_files()
                place = write_gguf(checkpoint.folder, Path(folder, "model.gguf"))
            model = Model(place, runtime=runtime, precision="float32", threads=arguments.threads)
            for name, results in answers.items():
                example = load_example(name)
                results[runtime] = Extractor(example.schema, model=model).predict(example.text)
                print(f"{runtime} has read {name}", file=sys.stderr)
    rows = []
    for name, results in answers.items():
        found = [probabilities(result) for result in results.values()]
        # What one runtime lists and another does not counts as 0 there.
        gap = max(abs(a.get(key, 0) - b.get(key, 0)) for a, b in combinations(found, 2) for key in a | b)
        same = all(a.value == b.value for a, b in combinations(results.values(), 2))
        rows.append({"example": name, "probabilities": len(found[0]), "largest_gap": gap, "same_value": same})
        print(f"{name}: {len(found[0])} probabilities, largest gap {gap:.1e} (target {TARGET}), same value: {same}")
    return {"model": arguments.model, "runtimes": arguments.runtimes, "examples": rows}


def with_random_weights(name: str, folder: Path) -> Path:
    """The time of a pass does not depend on the weights' values, so a machine without the weights can be timed."""
    import torch
    import transformers

    source = find_checkpoint(name).folder
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(source)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    for file in source.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    return folder


def speed(arguments: argparse.Namespace) -> dict:
    import torch

    with tempfile.TemporaryDirectory() as folder:
        place = with_random_weights(arguments.model, Path(folder)) if arguments.random_weights else arguments.model
        model = Model(place, runtime="torch", threads=arguments.threads)
        model.generate("Warm the kernels up.", max_tokens=8)
        rows = []
        for name in arguments.examples:
            example = load_example(name)
            race = Race(Extractor(example.schema, model=model, embedder=None)._pipeline)
            row = race.measure(example.text, example.texts[: arguments.texts], lambda: None)
            rows.append({"example": name, **row})
            ours, theirs = row["parallel"], row["token_by_token"]
            print(
                f"{name}: {ours['warm_seconds']:.3f} s in {ours['passes']} passes against "
                f"{theirs['warm_seconds']:.3f} s in {theirs['passes']}: {row['speedup']:.1f}x"
            )
    return {
        "model": arguments.model,
        "random_weights": arguments.random_weights,
        "recipe": model._engine.info.recipe,
        "hardware": torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine(),
        "versions": {name: metadata.version(name) for name in ("torch", "transformers")},
        "texts": arguments.texts,
        "examples": rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    agreeing, racing = commands.add_parser("agree"), commands.add_parser("speed")
    agreeing.add_argument("--runtimes", nargs="+", choices=RUNTIMES[1:], default=RUNTIMES[1:])
    racing.add_argument("--random-weights", action="store_true", help="use only the model's shape and tokenizer")
    racing.add_argument("--texts", type=int, default=7, help="warm texts for each example")
    for command, model, examples in (
        (agreeing, "HuggingFaceTB/SmolLM2-135M-Instruct", EXAMPLES),
        (racing, DEFAULT_MODEL, ("fraud_routing", "code_security", "support_triage")),
    ):
        command.add_argument("--model", default=model)
        command.add_argument("--examples", nargs="+", choices=EXAMPLES, default=examples)
        command.add_argument("--threads", type=int)
        command.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    report = (agree if arguments.command == "agree" else speed)(arguments)
    output = arguments.output or RESULTS / f"runtimes_{arguments.command}.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
