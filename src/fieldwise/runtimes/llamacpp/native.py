"""Owns llama.cpp's model and context. Every limit that would abort the process is kept here."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import ModelError

# More tokens in a call, or more sequences or outputs than this, fail an assertion. Outputs never outnumber tokens.
BATCH_TOKENS = 512
_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=16)


class CacheFullError(Exception):
    """The batch found no room."""


class Run(NamedTuple):
    """Consecutive tokens that belong to the same sequences."""

    tokens: Sequence[int]
    start: int
    sequences: Sequence[int]
    is_read: bool


@cache
def _start_library() -> Any:
    """Keeps llama.cpp's log off the terminal, and its errors for our messages. The cache keeps the callback alive."""

    def keep(level: int, text: bytes, _data: Any) -> None:
        if level == _ERROR_LEVEL:
            _errors.append(text.decode(errors="replace").strip())

    callback = llama_cpp.llama_log_callback(keep)
    llama_cpp.llama_log_set(callback, None)
    llama_cpp.llama_backend_init()
    return callback


def _reason() -> str:
    return _errors[0] if _errors else "no reason given"


class NativeModel:
    def __init__(self, name: str, path: Path, device: str) -> None:
        _start_library()
        if device not in ("auto", "cpu") and not llama_cpp.llama_supports_gpu_offload():
            raise ModelError("this build of llama-cpp-python finds no GPU; build it for yours, or use device='cpu'")
        self.name = name
        self.offloads = device != "cpu"
        settings = llama_cpp.llama_model_default_params()
        settings.n_gpu_layers = 2**31 - 1 if self.offloads else 0
        _errors.clear()
        self.pointer = llama_cpp.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.pointer:
            raise ModelError(f"llama.cpp cannot load {name} ({_reason()}); download it again, or use another model")
        weakref.finalize(self, llama_cpp.llama_model_free, self.pointer)
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.pointer)
        self.vocabulary_size = int(llama_cpp.llama_vocab_n_tokens(self.vocabulary))
        self.family = self.setting("general.architecture")
        if (
            llama_cpp.llama_model_has_encoder(self.pointer)
            or llama_cpp.llama_model_is_diffusion(self.pointer)
            or self.setting(f"{self.family}.attention.causal") == "false"
            or self.setting(f"{self.family}.pooling_type") not in (None, "0")
        ):
            raise self.not_causal()
        self.context_length = int(llama_cpp.llama_model_n_ctx_train(self.pointer))
        self.has_window = llama_cpp.llama_model_n_swa(self.pointer) > 0
        self.is_recurrent = bool(
            llama_cpp.llama_model_is_recurrent(self.pointer) or llama_cpp.llama_model_is_hybrid(self.pointer)
        )

    def setting(self, key: str) -> str | None:
        text = ctypes.create_string_buffer(256)
        found = llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), text, len(text)) >= 0
        return text.value.decode(errors="replace") if found else None

    def not_causal(self) -> ModelError:
        return ModelError(f"{self.name} is a {self.family} model that does not write text; name a causal model")


class Context:
    """`cells` tokens of keys and values, which `sequences` sequences share."""

    def __init__(self, model: NativeModel, *, cells: int, sequences: int, float32: bool, threads: int) -> None:
        assert sequences <= min(llama_cpp.llama_max_parallel_sequences(), BATCH_TOKENS) <= BATCH_TOKENS <= cells
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = cells, sequences
        settings.n_batch = settings.n_ubatch = BATCH_TOKENS
        settings.n_threads = settings.n_threads_batch = threads
        settings.kv_unified = settings.swa_full = True
        settings.offload_kqv = settings.op_offload = model.offloads
        if float32:
            settings.type_k = settings.type_v = llama_cpp.GGML_TYPE_F32
            settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED  # it rounds the keys to 16 bits
        _errors.clear()
        self._pointer = llama_cpp.llama_init_from_model(model.pointer, settings)
        if not self._pointer:
            raise ModelError(
                f"llama.cpp cannot make room for {cells:,} tokens of {model.name} ({_reason()}); "
                "shorten the text, lower cache_bytes or use a smaller model"
            )
        self.close = weakref.finalize(self, _free_context, self._pointer, model)
        self.cells = cells
        self._model = model
        self._memory = llama_cpp.llama_get_memory(self._pointer)
        if not self._memory:
            raise model.not_causal()

    def copy(self, source: int, target: int, length: int) -> None:
        """Shares the source's first `length` tokens. No keys or values move."""
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, 0, length)

    def remove(self, sequence: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, True)

    def sequence_bytes(self, sequence: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size(self._pointer, sequence))

    def decode(self, runs: Sequence[Run]) -> list[NDArray[np.float32]]:
        """The logits after each run that is read. Ancestors come before their descendants."""
        lengths = [len(run.tokens) for run in runs]
        members = [np.array(run.sequences, np.int32) for run in runs]
        flags = np.zeros(sum(lengths), np.int8)
        flags[np.cumsum(lengths) - 1] = [run.is_read for run in runs]
        columns: dict[str, NDArray[Any]] = {
            "token": np.concatenate([np.asarray(run.tokens, np.int32) for run in runs]),
            "pos": np.concatenate([np.arange(len(run.tokens), dtype=np.int32) + run.start for run in runs]),
            "n_seq_id": np.repeat(np.array([len(ids) for ids in members], np.int32), lengths),
            "seq_id": np.repeat(np.array([ids.ctypes.data for ids in members], np.uintp), lengths),
            "logits": flags,
        }
        types, logits = dict(llama_cpp.llama_batch._fields_), []
        for start in range(0, len(flags), BATCH_TOKENS):
            pointers = {name: column[start:].ctypes.data_as(types[name]) for name, column in columns.items()}
            batch = llama_cpp.llama_batch(n_tokens=min(BATCH_TOKENS, len(flags) - start), **pointers)
            _errors.clear()
            if (status := llama_cpp.llama_decode(self._pointer, batch)) == 1:
                raise CacheFullError
            if status:
                raise ModelError(f"llama.cpp failed on {self._model.name} ({_reason()}); use another runtime or model")
            for index in np.flatnonzero(flags[start : start + BATCH_TOKENS]).tolist():
                row = llama_cpp.llama_get_logits_ith(self._pointer, index)
                logits.append(np.ctypeslib.as_array(row, (self._model.vocabulary_size,)).copy())
        return logits


def _free_context(pointer: Any, _model: NativeModel) -> None:
    """Takes the model so that it outlives the context."""
    llama_cpp.llama_free(pointer)
