"""Finds a checkpoint's files, by Hugging Face name or in a folder, and says which revision they are."""

import hashlib
import json
import os
import re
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
_ESSENTIAL = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WEIGHT_SUFFIXES = (".safetensors", ".onnx")
_GGUF_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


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
        shards = sorted(set(self.read_json("model.safetensors.index.json").get("weight_map", {}).values()))
        # transformers would unpickle any other file that the index or the config names.
        for name in [*shards, self.read_json("config.json").get("transformers_weights") or "model.safetensors"]:
            if Path(name).name != name or not name.endswith((".safetensors", ".safetensors.index.json")):
                raise ModelError(f"{self.name} keeps weights in {name!r}; only safetensors in its own folder are read")
        # Some converted checkpoints hold one file and still carry the index of their source.
        single = "model.safetensors"
        if not self.is_local and shards and not any((self.folder / name).is_file() for name in (single, shards[0])):
            _download(self.name, self.revision, [single, *shards])
        return self.fetch(shards if shards and not (self.folder / single).is_file() else [single])


@dataclass(frozen=True, slots=True)
class GgufFile:
    """`path` is the first part of a file that was split."""

    name: str
    revision: str
    path: Path


def names_gguf(name: str) -> bool:
    """A file need not have the suffix: Ollama's do not."""
    path = Path(name).expanduser()
    if not os.path.isfile(path):
        return name.lower().endswith(".gguf") and not os.path.isdir(path)
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF" or name.lower().endswith(".gguf")
    except OSError as error:
        raise ModelError(f"{name} cannot be read ({error.strerror}); check its permissions") from error


def find_gguf(name: str, revision: str | None = None, *, refresh: bool = False) -> GgufFile:
    """`name` is a path or `repo:file`."""
    path = Path(name).expanduser()
    repository, _, file_name = name.partition(":")
    is_local = path.is_file() or not file_name or path.is_absolute() or name.startswith((".", "~"))
    if is_local:
        folder, parts = path.parent, _gguf_parts(path.name)
    else:
        parts = _gguf_parts(file_name)
        folder = (None if refresh else _downloaded(repository, revision, parts)) or _download(
            repository, revision, parts
        )
    files = [folder / part for part in parts]
    if missing := [part for part, file in zip(parts, files, strict=True) if not file.is_file()]:
        place = folder if is_local else repository
        raise ModelError(f"{place} has no {missing[0]}; name a GGUF file by its path, or as owner/repository:file.gguf")
    return GgufFile(name, content_digest(files) if is_local else folder.name, files[0])


def _gguf_parts(file_name: str) -> list[str]:
    if not (split := _GGUF_PART.search(file_name)):
        return [file_name]
    return [f"{file_name[: split.start()]}-{part + 1:05}-of-{split[1]}.gguf" for part in range(max(int(split[1]), 1))]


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
    snapshot = None if refresh else _downloaded(name, revision, _ESSENTIAL)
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


def _downloaded(name: str, revision: str | None, file_names: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(name, file_name, revision=revision) for file_name in file_names]
    except ValueError:
        return None
    if not all(isinstance(path, str) for path in found):
        return None
    return Path(str(found[0])).parents[file_names[0].count("/")]


def _download(name: str, revision: str | None, file_names: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(file_names)))
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"cannot download {name} ({reason}); check the name and the connection, or name a local folder"
        ) from error
