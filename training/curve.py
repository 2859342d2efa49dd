"""Scores adapters on rows that none was trained on, and plots their loss against the rows that each has seen."""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fieldwise.core.adapter import Adapter
from fieldwise.core.runtime import DEFAULT_MODEL
from fieldwise.engine.chat import ChatFormat
from fieldwise.runtimes.checkpoint import find_checkpoint
from fieldwise.runtimes.cores import usable_cores
from fieldwise.runtimes.tokenizer import load_tokenizer
from fieldwise.schema.fields import OpenField
from training.__main__ import open_decoder
from training.corpus import CORPUS, Chunk, folders_under, for_deciding, read_folder
from training.drawing import draw
from training.trainer import Example, Trainer, Weights

_ROWS_AT_ONCE = 12


class Answer(NamedTuple):
    weight: float  # undoes the drawing of fields
    loss: float
    is_wrong: bool


def answers_to(trainer: Trainer, examples: Sequence[Example]) -> list[Answer]:
    losses, wrong = defaultdict[tuple[int, object], float](float), set()
    weights = {(n, asked): weight for n, example in enumerate(examples) for asked, weight in example.weights.items()}
    with torch.no_grad():
        for read in trainer.read(examples):
            losses[read.example, read.asked] -= float(read.logprob)
            if not read.is_right:
                wrong.add((read.example, read.asked))
    return [Answer(weight, losses[key], key in wrong) for key, weight in weights.items()]


def _parts(trainer: Trainer, chunks: Sequence[Chunk], adapter: Adapter, threads: int) -> Iterator[list[list[Example]]]:
    """Lists of examples, one for each thread. Every adapter reads the same fields, under this one's exits."""
    generator = random.Random(0)
    for start in range(0, len(chunks), threads):
        held, examples = chunks[start : start + threads], []
        for chunk, prompt in zip(held, trainer.prompts(held), strict=True):
            is_open = any(isinstance(field, OpenField) for field in chunk.plan.fields)
            layer = (adapter.writing_exit or len(prompt.past[0])) if is_open else adapter.exit_layers["auto"]
            examples += [Example(prompt, row, draw(row, generator), layer) for row in chunk.rows]
        while part := examples[: _ROWS_AT_ONCE * threads]:
            del examples[: len(part)]
            yield [part[thread::threads] for thread in range(min(threads, len(part)))]
            for example in part:
                example.prompt.texts.pop(example.key, None)


def score(chunks: Sequence[Chunk], options: argparse.Namespace, pool: Executor) -> list[list[Answer]]:
    """For each adapter. A text is computed once for them all, so a further adapter costs little."""
    adapters, checkpoint = list(map(Adapter.load, options.adapters)), find_checkpoint(options.model)
    decoder = open_decoder(checkpoint, options.work, options.precision, torch.device("cpu"), pool)
    adapted, hidden, rank = adapters[-1].deciding.down.shape
    weights = Weights(decoder.shape.layers, hidden, decoder.shape.layers - adapted, rank)
    trainer = Trainer(decoder, ChatFormat(load_tokenizer(checkpoint)), weights, pool)
    found: list[list[Answer]] = [[] for _ in adapters]
    for shares in _parts(trainer, chunks, adapters[-1], options.threads):
        for adapter, answers in zip(adapters, found, strict=True):
            weights.start_from(adapter)
            answers += (answer for part in pool.map(answers_to, [trainer] * len(shares), shares) for answer in part)
    return found


def summary(answers: Sequence[Answer]) -> dict[str, float]:
    weights, losses, wrong = np.array(answers, float).T
    return {"Cross-entropy": np.average(losses, weights=weights), "Share wrong": np.average(wrong, weights=weights)}


def plot(rows: Sequence[int], summaries: Sequence[Mapping[str, float]], picture: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(summaries[0])), summaries[0], strict=True):
        values = [each[name] for each in summaries]
        axes.plot(rows, values, marker="o")
        axes.set(xlabel="Rows trained on", ylabel=name, xlim=(0, None), ylim=(0, 1.1 * max(values)))
    figure.savefig(picture, dpi=110)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.curve", description=__doc__)
    parser.add_argument("work", type=Path, help="a run's folder, for its int8 matrices")
    parser.add_argument("adapters", type=Path, nargs="+", help="all are read under the exits of the last")
    parser.add_argument("--data", type=Path, nargs="+", help="labelled folders (default: the held-out subjects)")
    parser.add_argument("--rows", type=int, help="of each schema (default: all)")
    parser.add_argument("--every", type=int, default=1, help="take every so many schemas")
    parser.add_argument("--seen", type=int, nargs="+", help="the rows that each adapter was trained on, for --plot")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", choices=("int8", "float32"), default="int8")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args(arguments)
    if options.plot and len(options.seen or ()) != len(options.adapters):
        parser.error("--plot needs --seen, with one number for each adapter")
    folders = folders_under(*options.data) if options.data else folders_under(CORPUS, held_out=True)
    whole = [chunk for chunk in map(for_deciding, map(read_folder, folders)) if chunk.rows]
    chunks = [chunk._replace(rows=chunk.rows[: options.rows]) for chunk in whole[:: options.every]]
    torch.set_num_threads(1)
    with ThreadPoolExecutor(options.threads) as pool:
        found = score(chunks, options, pool)
    print(f"{len(chunks)} schemas, {sum(len(chunk.rows) for chunk in chunks)} rows, {len(found[0])} closed fields")
    for path, answers in zip(options.adapters, found, strict=True):
        print(f"{path}:", ", ".join(f"{name.lower()} {value:.4f}" for name, value in summary(answers).items()))
    if options.plot:
        plot(options.seen, list(map(summary, found)), options.plot)


if __name__ == "__main__":
    main()
