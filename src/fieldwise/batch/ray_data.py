"""Answers batches on Ray Data. Only the driver touches the input, the journal and the output."""

import logging
import pickle
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from fieldwise.batch.ray_session import LOCAL, ray_session
from fieldwise.batch.worker import Answers, Item, Resumed, Worker
from fieldwise.core.errors import FieldwiseError, InputError, ModelError
from fieldwise.predict.pipeline import Pipeline

_THREADS = 4  # for each actor: more actors would each hold another copy of the model
_MOST_ATTEMPTS = 4  # Ray Data retries without end, so a batch that kills every actor would hold the run for ever


class _Actor:
    """Takes and returns blocks of one row, which holds a whole batch."""

    def __init__(self, open_pipeline: Callable[..., Pipeline], threads: int, attempts: Any) -> None:
        self._attempts = attempts
        self._open = partial(open_pipeline, threads=threads)
        self._worker: Worker | None = None

    def __call__(self, block: Any) -> dict[str, list[bytes]]:
        batch: list[Item] = pickle.loads(block["batch"][0].as_py())
        reply: Answers | FieldwiseError
        try:
            if batch and import_module("ray").get(self._attempts.count.remote(batch[0].row)) > _MOST_ATTEMPTS:
                raise ModelError(
                    f"{_MOST_ATTEMPTS} Ray workers died on the batch that starts at {batch[0].place}, most likely "
                    "for lack of memory; lower --workers, then run this again to go on"
                )
            self._worker = self._worker or Worker(self._open())
            reply = self._worker.answers(list(self._worker.outcomes(batch)))
        except FieldwiseError as error:  # as data, so that it arrives as itself and not in Ray's traceback
            reply = error
        return {"reply": [pickle.dumps(reply)]}


def _attempt_counter(ray: Any) -> Any:
    class Attempts:  # local, so that it travels by value and its process imports nothing of ours
        def __init__(self) -> None:
            self._counts: Counter[int] = Counter()

        def count(self, first_row: int) -> int:
            self._counts[first_row] += 1
            return self._counts[first_row]

    return ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Attempts).remote()


def answer_on_ray(
    open_pipeline: Callable[..., Pipeline],
    batches: Iterator[list[Item]],
    resumed: Resumed,
    *,
    address: str,
    workers: int | None = None,
    threads: int | None = None,
    use_gpus: bool = False,
) -> Generator[Answers, None, None]:
    """`open_pipeline(threads=...)` runs once in each actor. Batches come back in any order."""
    with ray_session(address) as ray:
        import pyarrow as pa

        import_module("ray.data")

        def stored(batch: list[Item]) -> Any:
            return ray.put(pa.table({"batch": [pickle.dumps(batch)]}))

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = -1  # one batch of long texts may take an hour
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        # The blocks wait in the object store, which spills to disk. No reader competes with the actors for CPUs.
        blocks = [stored(batch) for batch in batches] or [stored([])]
        size, threads, gpus = pool_shape(
            [n["Resources"] for n in ray.nodes() if n["Alive"]], workers, threads, use_gpus
        )
        most = min(size if address == LOCAL else workers or len(blocks), len(blocks))
        replies = ray.data.from_arrow_refs(blocks).map_batches(
            _Actor,
            fn_constructor_args=(partial(open_pipeline, resumed=resumed), threads, _attempt_counter(ray)),
            # A cluster that is busy or still growing starts with whatever is free, and the pool grows with it.
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                max_size=most,
                initial_size=min(size, len(blocks)),
                max_tasks_in_flight_per_actor=2,
            ),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=threads,
            num_gpus=gpus,
        )
        try:
            for block in replies.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for reply in map(pickle.loads, block["reply"].to_pylist()):
                    if isinstance(reply, FieldwiseError):
                        raise reply
                    yield reply
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ModelError(
                f"a Ray worker failed ({cause}); check that each node has fieldwise and memory for the model, "
                "then run this again to go on"
            ) from error


def pool_shape(
    nodes: list[dict[str, float]], workers: int | None, threads: int | None, use_gpus: bool
) -> tuple[int, int, int]:
    """How many actors the nodes hold now, and the CPUs and GPUs of each."""
    gpus = int(use_gpus and any(node.get("GPU") for node in nodes))
    nodes = [node for node in nodes if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpus]
    if not nodes:  # only a head node so far: the autoscaler adds what is asked for
        return workers or 1, threads or _THREADS, gpus

    def room(each: int) -> int:
        return int(sum(min(node["CPU"] // each, node["GPU"] if gpus else node["CPU"]) for node in nodes))

    if threads is None:
        enough = workers or (room(1) if gpus else 1)
        most = int(max(node["CPU"] for node in nodes)) if workers else _THREADS
        threads = next((each for each in range(most, 0, -1) if room(each) >= enough), 1)
    if not room(threads):
        raise InputError(f"no node of the Ray cluster has {threads} CPUs; lower --threads")
    return min(workers or room(threads), room(threads)), threads, gpus
