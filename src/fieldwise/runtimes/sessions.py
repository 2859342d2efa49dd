"""ONNX Runtime sessions that take turns on the same cores."""

import os
from functools import cache
from pathlib import Path

import onnxruntime

from fieldwise.runtimes.cores import usable_cores

_MOST_THREADS = 16  # each session owns a pool, and a model of this size gains little from more


def open_session(graph: Path | bytes, threads: int | None, *, packed: bool = True) -> onnxruntime.InferenceSession:
    """Weights that are not `packed` for the kernel stay mapped from their file, and are laid out again in each run."""
    _share_one_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or _default_threads()
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it plans for each new shape, and shapes rarely repeat
    options.add_session_config_entry("session.use_env_allocators", "1")
    # A pool that spun on after its run would take the cores from the next stage's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_prepacking", str(int(not packed)))
    source = graph if isinstance(graph, bytes) else str(graph)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _default_threads() -> int:
    """0 leaves it to ONNX Runtime, which takes the physical cores but ignores affinity and quotas."""
    total, usable = os.cpu_count() or 1, usable_cores()
    if usable < total or total <= 2:
        return min(usable, _MOST_THREADS)
    return _MOST_THREADS if total > 2 * _MOST_THREADS else 0


@cache
def _share_one_arena() -> None:
    """Otherwise each session would keep its own scratch memory. Only sessions that opt in use this one."""
    onnxruntime.disable_telemetry_events()
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
