"""Float32 logits from 16-bit weights, and memory on the runtimes that may be on a GPU."""

import numpy as np
import pytest
import torch
from runtimes.harness import open_runtime, read_small_tree, require
from support.tiny import write_checkpoint

from fieldwise import ModelError
from fieldwise.runtimes.memory import SPARE_BYTES
from fieldwise.runtimes.torch.runtime import trim_mps_cache

EXHAUSTED = [
    RuntimeError("MPS backend out of memory (MPS allocated: 8.93 GB, other allocations: 1 GB, max allowed: 9.07 GB)"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("[metal::malloc] Attempting to allocate 9000000000 bytes which is greater than the maximum"),
    torch.OutOfMemoryError("CUDA out of memory."),
    MemoryError(),
]


@pytest.mark.parametrize("runtime", ["torch", "mlx"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_the_likeliest_logits_are_not_rounded_to_16_bits(runtime, is_tied, tmp_path):
    folder = write_checkpoint(tmp_path, dtype="bfloat16", tie_word_embeddings=is_tied)
    rows = [segment.logprobs for segment in read_small_tree(open_runtime(runtime, folder, "bfloat16"))]
    exact = [segment.logprobs for segment in read_small_tree(open_runtime(runtime, folder))]
    np.testing.assert_allclose(np.exp(rows), np.exp(exact), atol=0.02)
    # Logits above 1 are multiples of 1/128 in bfloat16, and so are their differences.
    steps = 128 * np.diff(np.sort(rows)[:, -20:])
    assert np.abs(steps - steps.round()).mean() > 0.15


@pytest.mark.parametrize("runtime", ["torch", "mlx"])
def test_running_out_of_memory_names_a_remedy_and_other_faults_stay_themselves(runtime, folder_of, monkeypatch):
    opened = open_runtime(runtime, folder_of("attention"))

    def fail(*_, **__):
        raise errors.pop()

    monkeypatch.setattr(opened._tree, "_run", fail)
    errors = [RuntimeError("a bug"), *EXHAUSTED]
    for _ in EXHAUSTED:
        with pytest.raises(ModelError, match="ran out of memory; shorten the text"):
            read_small_tree(opened)
    with pytest.raises(RuntimeError, match="a bug"):
        read_small_tree(opened)
    loaders = {"torch": "transformers.AutoModelForCausalLM.from_pretrained", "mlx": "mlx_lm.utils.load_model"}
    monkeypatch.setattr(loaders[runtime], fail)
    errors = EXHAUSTED[:1]
    with pytest.raises(ModelError, match=r"ran out of memory while loading .* precision='int8'"):
        open_runtime(runtime, folder_of("attention"))


def test_mlx_keeps_few_freed_buffers(folder_of):
    require("mlx")
    import mlx.core as mx

    for before, after in ((8 * SPARE_BYTES, SPARE_BYTES), (1 << 20, 1 << 20)):
        mx.set_cache_limit(before)
        open_runtime("mlx", folder_of("attention"))
        assert mx.set_cache_limit(SPARE_BYTES) == after


@pytest.mark.parametrize(("spare", "emptied"), [(SPARE_BYTES, 0), (SPARE_BYTES + 1, 1)])
def test_mps_keeps_few_freed_buffers(spare, emptied, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 6 << 30)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: (6 << 30) + spare)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: calls.append(1))
    trim_mps_cache()
    assert len(calls) == emptied
