"""Trains an adapter for a model, or fits the readout. Stop it at any time: the same command goes on from there."""

import argparse
import json
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path

import torch

from fieldwise.core.adapter import Adapter, LowRank
from fieldwise.core.atomic import replacing
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.engine.chat import ChatFormat
from fieldwise.read.task import EFFORTS
from fieldwise.runtimes.checkpoint import Checkpoint, find_checkpoint
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.fingerprint import fingerprint
from fieldwise.runtimes.tokenizer import load_tokenizer
from fieldwise.schema.fields import QUESTION_KINDS, OpenField
from training import readout
from training.corpus import CORPUS, Chunk, folders_under, for_deciding, in_training_order, read_folder
from training.decoder import Decoder
from training.drawing import for_training
from training.levels import with_other_levels
from training.products import Matrix, Product, dense_product, int8_product
from training.trainer import Example, Trainer, Weights

WINDOW = 19  # schemas whose prompts are held together, and whose rows are shuffled together
BATCH, PART = 8, 2  # rows in a step, and in one thread's share of it
SHARPNESS_RATE, WARM_UP = 0.005, 5
AVERAGED = 0.2  # of the steps so far: the adapter is a moving average, so that the rate need not be planned to an end
_PARTS = ("deciding", "writing")
_FIXED = ("exits", "writing_exit", "rank", "seed", "data", "rate", "start", "shrink", "echoes", "deciding_only")


def open_decoder(checkpoint: Checkpoint, work: Path, precision: str, device: torch.device, pool: Executor) -> Decoder:
    folder = work / "products"
    folder.mkdir(parents=True, exist_ok=True)

    def product(matrix: Matrix, name: str) -> Product:
        is_int8 = device.type == "cpu" and precision == "int8"
        return int8_product(matrix, folder / name) if is_int8 else dense_product(matrix, device)

    return Decoder(checkpoint, product, device, pool)


def batches(trainer: Trainer, options: argparse.Namespace, done: int) -> Iterator[list[Example]]:
    """After the first `done` of them, whose prompts are not computed."""
    folders = {folder: read_folder(folder, options.seed) for folder in folders_under(*options.data)}
    if options.deciding_only:
        folders = {folder: for_deciding(chunk) for folder, chunk in folders.items()}
    chunks = in_training_order(folders, options.seed)
    for window in count():
        generator = random.Random(f"{options.seed} {window}")
        held = [with_other_levels(chunk, generator) for chunk in islice(chunks, WINDOW)]
        rows = [
            (n, row, generator.choice(_exits(chunk, options))) for n, chunk in enumerate(held) for row in chunk.rows
        ]
        steps, in_a_pass = [], max(round(len(rows) / BATCH), 1)
        for _ in range(options.echoes):
            shuffled = generator.sample(rows, len(rows))
            drawn = [(n, row, for_training(row, generator), layer) for n, row, layer in shuffled]
            steps += [drawn[step::in_a_pass] for step in range(in_a_pass)]
        prompts = list(trainer.prompts(held)) if done < len(steps) else []
        for step in steps[done:]:
            yield [Example(prompts[n], *rest) for n, *rest in step]
        done = max(done - len(steps), 0)
        prompts.clear()  # before the next window's are computed


def _exits(chunk: Chunk, options: argparse.Namespace) -> list[int]:
    is_open = any(isinstance(field, OpenField) for field in chunk.plan.fields)
    return [options.writing_exit] if is_open else list(options.exits)


def take_step(trainer: Trainer, weights: Weights, batch: Sequence[Example], pool: Executor, parts: int) -> list[float]:
    """Sets the gradients, and gives the losses of deciding and of writing for each row."""
    parameters, shares = list(weights.parameters()), [list[Example]() for _ in range(min(parts, len(batch)))]
    for example in sorted(batch, key=_cost, reverse=True):  # so that the threads end together
        min(shares, key=lambda share: sum(map(_cost, share))).append(example)

    def gradients(share: Sequence[Example]) -> tuple[torch.Tensor, ...]:
        losses = trainer.losses(share) / len(batch)
        return losses.detach(), *torch.autograd.grad(losses.sum(), parameters, materialize_grads=True)

    losses, *summed = map(sum, zip(*pool.map(gradients, shares), strict=True))
    for parameter, gradient in zip(parameters, summed, strict=True):
        parameter.grad = gradient if gradient.any() else None
    for part in (weights.deciding, weights.writing):
        torch.nn.utils.clip_grad_norm_(part.parameters(), 1.0)
    return list(losses.tolist())


def _cost(example: Example) -> float:
    """About in tokens times layers. A branch token also goes backwards."""
    written = sum(len(example.row.values[asked]) for asked in example.weights if isinstance(asked, OpenField))
    text = 0 if example.key in example.prompt.texts else len(example.row.text) / 3
    return example.exit_layer * (text + 2 * (9 + 4 * len(example.weights) + written / 2.5))


def train(options: argparse.Namespace) -> None:
    checkpoint, device, path = find_checkpoint(options.model), torch.device(options.device), options.work / "state.pt"
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # each thread takes its own rows, which keeps both busy on a shared machine
    workers = options.threads if device.type == "cpu" else 1
    with ThreadPoolExecutor(workers) as pool:
        decoder = open_decoder(checkpoint, options.work, options.precision, device, pool)
        layers = decoder.shape.layers
        options.exits, options.writing_exit = options.exits or [layers] * len(EFFORTS), options.writing_exit or layers
        weights = Weights(layers, decoder.shape.hidden, layers * 2 // 9, options.rank).to(device)
        matrices = [*weights.deciding.parameters(), *weights.writing.parameters()]
        groups = [{"params": matrices}, {"params": [weights.log_sharpness]}]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0)
        settings = [checkpoint.revision, *(str(getattr(options, name)) for name in _FIXED)]
        if options.start and not path.exists():
            weights.start_from(Adapter.load(options.start))
            weights.shrink(options.shrink)
        average = {name: value.clone() for name, value in weights.state_dict().items()}
        state = {"settings": settings, "steps": [], "average": average}
        if path.exists():
            state = torch.load(path, map_location=device)
            if state["settings"] != settings:
                raise SystemExit(f"{options.work} holds a run with other settings; name another folder")
            weights.load_state_dict(state["weights"])
            optimiser.load_state_dict(state["optimiser"])

        trainer, steps = Trainer(decoder, ChatFormat(load_tokenizer(checkpoint)), weights, pool), state["steps"]
        export, started = partial(_export, state["average"], checkpoint, options, layers), time.monotonic()
        for batch in islice(batches(trainer, options, len(steps)), max(options.steps - len(steps), 0)):
            deciding, writing = take_step(trainer, weights, batch, pool, min(workers, BATCH // PART))
            for group, rate in zip(optimiser.param_groups, (options.rate, SHARPNESS_RATE), strict=True):
                group["lr"] = rate * min(1.0, (len(steps) + 1) / WARM_UP)
            optimiser.step()
            steps.append({"rows": len(batch), "deciding": deciding, "writing": writing})
            for name, value in weights.state_dict().items():
                state["average"][name].lerp_(value, min(1.0, 1 / (AVERAGED * len(steps))))
            with replacing(path) as draft:
                torch.save(state | {"weights": weights.state_dict(), "optimiser": optimiser.state_dict()}, draft)
            if len(steps) % 10 == 0:
                rows, seconds = sum(step["rows"] for step in steps), time.monotonic() - started
                recent = (f"{name} {sum(step[name] for step in steps[-10:]) / 10:.3f}" for name in _PARTS)
                print(f"step {len(steps)}, {rows:,} rows: {', '.join(recent)}; {seconds:.0f} s", flush=True)
                export(options.work / f"step-{len(steps)}.safetensors")
    export(options.output or options.work / "adapter.safetensors")
    (options.work / "losses.json").write_text(json.dumps(steps))


def _export(
    average: dict[str, torch.Tensor], checkpoint: Checkpoint, options: argparse.Namespace, layers: int, path: Path
) -> None:
    deciding, writing = (LowRank(*(average[f"{p}.{m}"].cpu().numpy() for m in ("down", "up"))) for p in _PARTS)
    Adapter(
        deciding=deciding,
        writing=writing,
        sharpness=dict(zip(QUESTION_KINDS, average["log_sharpness"].exp().tolist(), strict=True)),
        exit_layers=dict(zip(EFFORTS, options.exits, strict=True)),
        writing_exit=options.writing_exit if options.writing_exit < layers else None,
        model=checkpoint.name,
        revision=checkpoint.revision,
        fingerprint=fingerprint(checkpoint.name, checkpoint.revision) or "",
    ).save(path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the run's state, and 5 GB of int8 matrices")
    parser.add_argument("--data", type=Path, nargs="+", default=[CORPUS], help="folders of labelled folders")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--steps", type=int, required=True, help=f"of about {BATCH} rows each")
    parser.add_argument(
        "--readout",
        action="store_true",
        help=f"fit the weights for reading with no adapter instead; a step is then {readout.ROWS} rows, "
        "and of the options below only --start, --seed, --threads and --output count",
    )
    parser.add_argument("--exits", type=int, nargs=3, metavar=EFFORTS, help="the layers at which unread tokens stop")
    parser.add_argument("--writing-exit", type=int, help="the same, in a schema with an open field")
    parser.add_argument("--echoes", type=int, default=1, help="steps that each row is in; its text is computed once")
    parser.add_argument("--deciding-only", action="store_true", help="leave the part that writes as it is")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--rate", type=float, default=2e-4)
    parser.add_argument("--start", type=Path, help="an adapter of this model and rank, or a readout, to go on from")
    parser.add_argument("--shrink", type=float, default=1.0, help="the share of its deciding part that is kept")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", choices=("int8", "float32"), default="int8", help="of a CPU's products")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--output", type=Path, help="default: WORK/adapter.safetensors, or WORK/readout.json")
    options = parser.parse_args(arguments)
    (readout.train if options.readout else train)(options)


if __name__ == "__main__":
    main()
