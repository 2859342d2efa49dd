"""Trains an adapter for a model. Stop it at any time: the same command goes on from its last step."""

import argparse
import json
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import torch

from fieldwise.core.adapter import Adapter
from fieldwise.core.atomic import replacing
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.engine.chat import ChatFormat
from fieldwise.runtimes.checkpoint import Checkpoint, find_checkpoint
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.fingerprint import fingerprint
from fieldwise.runtimes.tokenizer import load_tokenizer
from training.corpus import CORPUS, Chunk, folders_under, in_training_order
from training.decoder import Decoder
from training.drawing import draw_questions
from training.products import Matrix, Product, dense_product, int8_product
from training.trainer import Example, LowRank, Trainer

WINDOW = 20  # schemas whose prompts are held together, and whose rows are shuffled together
BATCH, PART = 8, 2  # rows in a step, and in one thread's share of it
SHARPNESS_RATE, WARM_UP = 0.02, 5
AVERAGED = 0.2  # of the steps so far: the adapter is a moving average, so that the rate need not be planned to an end


def open_decoder(checkpoint: Checkpoint, work: Path, precision: str, device: torch.device, pool: Executor) -> Decoder:
    folder = work / "products"
    folder.mkdir(parents=True, exist_ok=True)

    def product(matrix: Matrix, name: str) -> Product:
        is_int8 = device.type == "cpu" and precision == "int8"
        return int8_product(matrix, folder / name) if is_int8 else dense_product(matrix, device)

    return Decoder(checkpoint, product, device, pool)


def batches(trainer: Trainer, chunks: Iterator[Chunk], seed: int, done: int) -> Iterator[list[Example]]:
    """After the first `done` of them, whose prompts are not computed."""
    for window in count():
        generator, held = random.Random(f"{seed} {window}"), list(islice(chunks, WINDOW))
        rows = [(index, row, draw_questions(row, generator)) for index, chunk in enumerate(held) for row in chunk.rows]
        generator.shuffle(rows)
        steps = max(round(len(rows) / BATCH), 1)
        prompts = list(trainer.prompts(held)) if done < steps else []
        for step in range(done, steps):
            yield [Example(prompts[index], row, weights) for index, row, weights in rows[step::steps]]
        done = max(done - steps, 0)


def take_step(trainer: Trainer, adapter: LowRank, batch: Sequence[Example], pool: Executor, parts: int) -> float:
    """Sets the gradients, and gives the mean loss. The longest texts go first, so that the threads end together."""
    total, parameters = sum(sum(example.weights.values()) for example in batch), list(adapter.parameters())
    ordered = sorted(batch, key=lambda example: -len(example.row.text))

    def gradients(part: int) -> tuple[torch.Tensor, ...]:
        loss = trainer.loss(ordered[part::parts]) / total
        return loss.detach(), *torch.autograd.grad(loss, parameters)

    loss, *summed = map(sum, zip(*pool.map(gradients, range(min(parts, len(batch)))), strict=True))
    for parameter, gradient in zip(parameters, summed, strict=True):
        parameter.grad = gradient
    torch.nn.utils.clip_grad_norm_([adapter.down, adapter.up], 1.0)
    return float(loss)


def train(options: argparse.Namespace) -> None:
    checkpoint, device, path = find_checkpoint(options.model), torch.device(options.device), options.work / "state.pt"
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # each thread takes its own rows, which keeps both busy on a shared machine
    workers = options.threads if device.type == "cpu" else 1
    with ThreadPoolExecutor(workers) as pool:
        decoder = open_decoder(checkpoint, options.work, options.precision, device, pool)
        layers = decoder.shape.layers
        exit_layer = options.exit or layers
        adapter = LowRank(layers, decoder.shape.hidden, layers * 2 // 9, options.rank).to(device)
        groups = [{"params": [adapter.down, adapter.up]}, {"params": [adapter.log_sharpness]}]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0)
        settings = [checkpoint.revision, exit_layer, options.rank, options.seed, list(map(str, options.data))]
        settings += [options.rate, str(options.start)]
        if options.start and not path.exists():
            adapter.start_from(Adapter.load(options.start))
        average = {name: value.clone() for name, value in adapter.state_dict().items()}
        state = {"settings": settings, "steps": [], "average": average}
        if path.exists():
            state = torch.load(path, map_location=device)
            if state["settings"] != settings:
                raise SystemExit(f"{options.work} holds a run with other settings; name another folder")
            adapter.load_state_dict(state["adapter"])
            optimiser.load_state_dict(state["optimiser"])

        trainer = Trainer(decoder, ChatFormat(load_tokenizer(checkpoint)), adapter, exit_layer, pool)
        chunks, steps = in_training_order(folders_under(*options.data), options.seed), state["steps"]
        started = time.monotonic()
        for batch in islice(batches(trainer, chunks, options.seed, len(steps)), max(options.steps - len(steps), 0)):
            loss = take_step(trainer, adapter, batch, pool, min(workers, BATCH // PART))
            for group, rate in zip(optimiser.param_groups, (options.rate, SHARPNESS_RATE), strict=True):
                group["lr"] = rate * min(1.0, (len(steps) + 1) / WARM_UP)
            optimiser.step()
            steps.append({"rows": len(batch), "loss": loss})
            for name, value in adapter.state_dict().items():
                state["average"][name].lerp_(value, min(1.0, 1 / (AVERAGED * len(steps))))
            with replacing(path) as draft:
                torch.save(state | {"adapter": adapter.state_dict(), "optimiser": optimiser.state_dict()}, draft)
            if len(steps) % 10 == 0:
                rows, recent = sum(step["rows"] for step in steps), sum(step["loss"] for step in steps[-10:]) / 10
                print(
                    f"step {len(steps)}, {rows:,} rows: loss {recent:.3f}, {time.monotonic() - started:.0f} s",
                    flush=True,
                )
                export(state, checkpoint, options.work / f"step-{len(steps)}.safetensors")
    export(state, checkpoint, options.output or options.work / "adapter.safetensors")
    (options.work / "losses.json").write_text(json.dumps(steps))


def export(state: dict, checkpoint: Checkpoint, path: Path) -> None:  # type: ignore[type-arg]
    average = {name: value.cpu() for name, value in state["average"].items()}
    Adapter(
        down=average["down"].numpy(),
        up=average["up"].numpy(),
        sharpness=float(average["log_sharpness"].exp()),
        exit_layer=state["settings"][1],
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
    parser.add_argument("--exit", type=int, help="the layer at which unread tokens stop (default: none)")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--rate", type=float, default=2e-4)
    parser.add_argument("--start", type=Path, help="an adapter of this model and rank to go on from")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", choices=("int8", "float32"), default="int8", help="of a CPU's products")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--output", type=Path, help="default: WORK/adapter.safetensors")
    train(parser.parse_args(arguments))


if __name__ == "__main__":
    main()
