"""A small sentence embedder on ONNX Runtime."""

from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray

from fieldwise.core.errors import ModelError
from fieldwise.runtimes.checkpoint import Checkpoint, find_checkpoint
from fieldwise.runtimes.onnx.convert import converted_embedder, has_converted_embedder
from fieldwise.runtimes.sessions import open_session

_WINDOW = 256  # tokens; a longer text is the mean of its windows
_RUN_TOKENS = 512
_GRAPHS = ("model.onnx", "onnx/model.onnx")


class OnnxEmbedder:
    """Implements `Embedder` for a checkpoint with a graph of its own, or with BERT's weights, which are converted."""

    def __init__(
        self,
        name: str,
        *,
        revision: str | None = None,
        threads: int | None = None,
        refresh: bool = False,
        precision: str = "int8",
    ) -> None:
        checkpoint = find_checkpoint(name, revision, refresh=refresh)
        self.name, self.revision = name, checkpoint.revision
        (vocabulary,) = checkpoint.fetch(["tokenizer.json"])
        if graph := _own_graph(checkpoint, precision):
            self._tables = []
            settings = {
                "window": checkpoint.read_json("config.json").get("max_position_embeddings", _WINDOW),
                "pools_first": checkpoint.read_json("1_Pooling/config.json").get("pooling_mode_cls_token", False),
            }
        else:
            from fieldwise.runtimes.onnx.bert import embedder_settings  # onnx is slow to import

            settings, folder = embedder_settings(checkpoint), converted_embedder(checkpoint, precision)
            graph = folder / "model.onnx"
            # Mapped: a multilingual table is most of the model, and a language uses little of it.
            self._tables = [np.load(folder / f"{table}.npy", mmap_mode="r") for table in ("embedding", "positions")]
        try:
            self._session = open_session(graph, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"{graph} cannot be loaded; download the embedder again") from error
        self._input_names = [given.name for given in self._session.get_inputs()]
        self._tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(min(_WINDOW, settings["window"]))
        self._pools_first, self._lower_case = settings["pools_first"], settings.get("lower_case", False)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self.embed_tokens(texts, 0)[0]

    def embed_tokens(self, texts: Sequence[str], most: int) -> tuple[NDArray[np.float32], list[NDArray[np.float32]]]:
        encodings = [self._tokenizer.encode(text.lower() if self._lower_case else text) for text in texts]
        windows = [[tuple(window.ids) for window in (first, *first.overflowing)] for first in encodings]
        # Only windows of equal length share a run: padding could move the last bits.
        pooled: dict[tuple[int, ...], NDArray[np.float32]] = {}
        tokens: dict[tuple[int, ...], NDArray[np.float32]] = {}
        for length, alike in groupby(sorted({window for own in windows for window in own}, key=len), key=len):
            while batch := list(islice(alike, max(1, _RUN_TOKENS // length))):
                for window, states in zip(batch, self._states(batch), strict=True):
                    pooled[window] = states[0].copy() if self._pools_first else states.mean(axis=0)
                    tokens[window] = (states[1:-1] if length > 2 else states)[:most].copy()
        totals = [sum(pooled[window] * len(window) for window in own) for own in windows]
        vectors = np.array([total / np.sqrt(np.sum(total * total) + 1e-24) for total in totals], dtype=np.float32)
        return vectors, [tokens[own[0]] for own in windows]

    def _states(self, windows: list[tuple[int, ...]]) -> NDArray[np.float32]:
        ids = np.array(windows, dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        if self._tables:
            embedding, positions = self._tables
            known["tokens"] = embedding[ids] + positions[: ids.shape[1]]
        states: NDArray[np.float32] = self._session.run(None, {name: known[name] for name in self._input_names})[0]
        return states


def _own_graph(checkpoint: Checkpoint, precision: str) -> Path | None:
    """A checkpoint's own graph comes first, so that its vectors do not depend on what else is on disk."""
    if not any((checkpoint.folder / name).is_file() for name in _GRAPHS) and not has_converted_embedder(
        checkpoint, precision
    ):
        checkpoint.fetch_any(_GRAPHS[1:])
    return next((checkpoint.folder / name for name in _GRAPHS if (checkpoint.folder / name).is_file()), None)
