"""Finds a checkpoint's files, by Hugging Face name or in a folder, and says which revision they are."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldwise.core.cache import cache_folder
from fieldwise.core.errors import ModelError

# Never Python files or pickles: a checkpoint's own code is not run.
_METADATA = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
    "1_Pooling/config.json",
)
_WEIGHT_SUFFIXES = (".safetensors", ".onnx")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The small files are in `folder`. Weights are fetched only when asked for."""

    name: str
    revision: str
    folder: Path
    is_local: bool

    def read_json(self, file_name: str) -> dict[str, Any]:
        """An empty dict where the checkpoint has no such file."""
        path = self.folder / file_name
        if not path.is_file():
            return {}
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise ModelError(f"{path} is not valid JSON ({error}); download the model again") from error
        if not isinstance(content, dict):
            raise ModelError(f"{path} does not hold a JSON object; download the model again")
        return content

    def fetch(self, file_names: Sequence[str]) -> list[Path]:
        paths = [self.folder / file_name for file_name in file_names]
        if not self.is_local and not all(path.is_file() for path in paths):
            _download(self.name, self.revision, file_names)
        missing = [name for name, path in zip(file_names, paths, strict=True) if not path.is_file()]
        if missing:
            raise ModelError(f"{self.name} has no {', '.join(missing)}; name a checkpoint that does")
        return paths

    def weight_files(self) -> list[Path]:
        """The safetensors files, sharded or not."""
        shards = self.read_json("model.safetensors.index.json").get("weight_map", {})
        return self.fetch(sorted(set(shards.values())) or ["model.safetensors"])


def find_checkpoint(name: str, revision: str | None = None, *, refresh: bool = False) -> Checkpoint:
    """Prefers what is on disk, so that a pulled model needs no network. `refresh` asks the hub first."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise ModelError(f"{name} has no config.json; name the folder that holds the checkpoint")
        files = [
            path
            for path in sorted([*folder.glob("*"), *folder.glob("onnx/*")])
            if path.name in _METADATA or path.suffix in _WEIGHT_SUFFIXES
        ]
        return Checkpoint(name, content_digest(files), folder, is_local=True)
    if folder.is_absolute() or name.startswith((".", "~")) or folder.exists():
        raise ModelError(f"{name} is not a folder; name a checkpoint's folder or a Hugging Face model")
    snapshot = None if refresh else _downloaded(name, revision)
    if snapshot is None:
        snapshot = _download(name, revision, _METADATA)
    return Checkpoint(name, snapshot.name, snapshot, is_local=False)


def content_digest(files: Sequence[Path]) -> str:
    """A digest of the files' names and bytes, remembered while their sizes and times stay the same."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in files]
    memo = cache_folder() / "digests" / hashlib.sha256(repr(stamps).encode()).hexdigest()
    if memo.is_file() and len(remembered := memo.read_text()) == 40:
        return remembered
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    revision = digest.hexdigest()[:40]
    try:
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(revision)
    except OSError:
        pass  # a read-only cache costs only the time to read the files again
    return revision


def _downloaded(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = [
            try_to_load_from_cache(name, file_name, revision=revision)
            for file_name in ("config.json", "tokenizer.json", "tokenizer_config.json")
        ]
    except ValueError:
        return None
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def _download(name: str, revision: str | None, file_names: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(file_names)))
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"cannot download {name} ({reason}); check the name and the connection, or name a local folder"
        ) from error
