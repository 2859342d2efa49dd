"""llama.cpp through its low-level API: the Q4_0 file, the loaded model, and a context that holds one prompt."""

import ctypes
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import llama_cpp as llama
import numpy as np
from llama_cpp._logger import set_verbose
from llguidance.llamacpp import lltokenizer_from_vocab

from fieldwise.core.cache import cache_folder
from fieldwise.runtimes.checkpoint import Checkpoint

MOST_SEQUENCES = 256  # llama.cpp's own limit

set_verbose(False)


def q4_0_file(checkpoint: Checkpoint, threads: int) -> Path:
    """Written once from the checkpoint's own weights, with llama.cpp's standard Q4_0 recipe."""
    label = "local" if checkpoint.is_local else re.sub(r"[^\w.-]+", "--", checkpoint.name)
    path = cache_folder() / "gguf" / f"{label}--{checkpoint.revision}--Q4_0.gguf"
    if path.is_file():
        return path
    sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
    from support.gguf_writer import write_gguf

    print(f"Writing {path} (once)", file=sys.stderr)
    checkpoint.weight_files()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole, quantised = Path(folder, "f16.gguf"), Path(folder, "q4_0.gguf")
        write_gguf(checkpoint.folder, whole, dtype="f16")
        settings = llama.llama_model_quantize_default_params()
        settings.ftype, settings.nthread = llama.LLAMA_FTYPE_MOSTLY_Q4_0, threads
        if llama.llama_model_quantize(os.fsencode(whole), os.fsencode(quantised), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not quantise {checkpoint.name}")
        quantised.rename(path)
    return path


class LlamaModel:
    def __init__(self, path: Path, threads: int) -> None:
        llama.llama_backend_init()
        settings = llama.llama_model_default_params()
        settings.n_gpu_layers = 0
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise RuntimeError(f"llama.cpp could not load {path}; delete it to have it written again")
        self.threads = threads
        self.system_info = llama.llama_print_system_info().decode()
        self.vocabulary = llama.llama_model_get_vocab(self.handle)
        self.vocabulary_size = llama.llama_vocab_n_tokens(self.vocabulary)
        self._buffer = ctypes.create_string_buffer(1024)

    @cached_property
    def guidance_tokenizer(self):
        return lltokenizer_from_vocab(self.vocabulary)

    def piece(self, token: int) -> bytes:
        return self._buffer[: llama.llama_token_to_piece(self.vocabulary, token, self._buffer, 1024, 0, False)]

    def close(self) -> None:
        llama.llama_model_free(self.handle)


class Context:
    """Holds `prompt` under sequence 0, with `room` for more tokens. It counts what it computes after `rewind`."""

    def __init__(self, model: LlamaModel, prompt: Sequence[int], room: int, *, sequences: int, flash: bool) -> None:
        self.model, self.prompt = model, prompt
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = capacity = len(prompt) + room
        settings.n_seq_max, settings.kv_unified = sequences, True
        settings.n_threads = settings.n_threads_batch = model.threads
        settings.flash_attn_type = (
            llama.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self._handle = llama.llama_init_from_model(model.handle, settings)
        if not self._handle:
            raise RuntimeError("llama.cpp could not create a context")
        self._memory = llama.llama_get_memory(self._handle)
        self._batch = llama.llama_batch_init(capacity, 0, sequences)
        self._capacity = capacity
        self.rewind(keep_prompt=False)
        self.append(prompt)
        self.prompt_seconds = self.model_seconds

    def rewind(self, *, keep_prompt: bool = True) -> None:
        self.position = len(self.prompt) if keep_prompt else 0
        llama.llama_memory_seq_rm(self._memory, -1, self.position, -1)
        self.tokens, self.passes, self.model_seconds = 0, 0, 0.0

    def counts(self) -> dict[str, float]:
        return {"tokens": self.tokens, "passes": self.passes, "model_seconds": self.model_seconds}

    def append(self, tokens: Sequence[int], *, read: bool = False) -> None:
        """Continues sequence 0. With `read`, `logits(-1)` then scores the next token."""
        last = len(tokens) - 1
        self.decode([(token, self.position + i, (0,), read and i == last) for i, token in enumerate(tokens)])
        self.position += len(tokens)

    def share(self, sequences: int) -> None:
        """Tags the cells of sequence 0 with the other ids. No keys or values are copied."""
        for sequence in range(1, sequences):
            llama.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)

    def decode(self, rows: Sequence[tuple[int, int, Sequence[int], bool]]) -> None:
        """Each row is a token, its position, its sequence ids and whether its logits are read."""
        if len(rows) > self._capacity:  # llama.cpp would abort the process
            raise RuntimeError(f"{len(rows)} tokens do not fit a batch of {self._capacity}")
        batch = self._batch
        batch.n_tokens = len(rows)
        for row, (token, position, sequences, read) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.logits[row] = token, position, read
            batch.n_seq_id[row] = len(sequences)
            for slot, sequence in enumerate(sequences):
                batch.seq_id[row][slot] = sequence
        started = time.perf_counter()
        if status := llama.llama_decode(self._handle, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        llama.llama_synchronize(self._handle)
        self.model_seconds += time.perf_counter() - started
        self.tokens += len(rows)
        self.passes += 1

    def logits(self, row: int) -> np.ndarray:
        """A view, valid until the next call to `decode`."""
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(self._handle, row), (self.model.vocabulary_size,))

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._handle)
