"""Finds a checkpoint's files, by Hugging Face name or in a folder, and says which revision they are."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldwise.core.cache import cache_folder
from fieldwise.core.errors import ModelError
from fieldwise.runtimes import hub
from fieldwise.runtimes.checksums import combined, file_digest

# Never Python files or pickles: a checkpoint's own code is not run.
METADATA = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
    "1_Pooling/config.json",
    "tokenizer_config.json",
    "tokenizer.json",  # last, so that a download that stopped early lacks an essential file
)
_ESSENTIAL = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SINGLE = "model.safetensors"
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
        return dict(self._read(file_name, dict))

    def read_json_list(self, file_name: str) -> list[Any]:
        return list(self._read(file_name, list))

    def _read(self, file_name: str, kind: type) -> Any:
        path = self.folder / file_name
        if not path.is_file():
            return kind()
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise ModelError(f"{path} is not valid JSON ({error}); download the model again") from error
        if not isinstance(content, kind):
            raise ModelError(
                f"{path} does not hold a JSON {'object' if kind is dict else 'array'}; download the model again"
            )
        return content

    def fetch_any(self, file_names: Sequence[str]) -> None:
        """Downloads those of the files that the checkpoint has."""
        if not self.is_local:
            hub.download_more(self.name, self.folder, file_names)

    def fetch(self, file_names: Sequence[str]) -> list[Path]:
        self.fetch_any(file_names)
        paths = [self.folder / file_name for file_name in file_names]
        missing = [name for name, path in zip(file_names, paths, strict=True) if not path.is_file()]
        if missing:
            raise ModelError(f"{self.name} has no {', '.join(missing)}; name a checkpoint that does")
        return paths

    def weight_names(self) -> list[str]:
        """The safetensors files, sharded or not."""
        shards = sorted(set(self.read_json("model.safetensors.index.json").get("weight_map", {}).values()))
        # transformers would unpickle any other file that the index or the config names.
        for name in [*shards, self.read_json("config.json").get("transformers_weights") or _SINGLE]:
            if Path(name).name != name or not name.endswith((".safetensors", ".safetensors.index.json")):
                raise ModelError(f"{self.name} keeps weights in {name!r}; only safetensors in its own folder are read")
        # Some converted checkpoints hold one file and still carry the index of their source.
        return shards if shards and not (self.folder / _SINGLE).is_file() else [_SINGLE]

    def weight_files(self) -> list[Path]:
        if not all((self.folder / name).is_file() for name in self.weight_names()):
            self.fetch_any([_SINGLE])  # where there is one, it changes the names
        return self.fetch(self.weight_names())


@dataclass(frozen=True, slots=True)
class GgufFile:
    """`path` is the first part of a file that was split."""

    name: str
    revision: str
    path: Path


def conversions_folder() -> Path:
    """It holds a folder named LABEL--REVISION--RECIPE for each converted checkpoint."""
    return cache_folder() / "onnx"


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
        folder, parts = path.parent, gguf_parts(path.name)
    else:
        parts = gguf_parts(file_name)
        folder = (None if refresh else hub.downloaded(repository, revision, parts)) or hub.download(
            repository, revision, parts
        )
    files = [folder / part for part in parts]
    if missing := [part for part, file in zip(parts, files, strict=True) if not file.is_file()]:
        place = folder if is_local else repository
        raise ModelError(f"{place} has no {missing[0]}; name a GGUF file by its path, or as owner/repository:file.gguf")
    return GgufFile(name, content_digest(files) if is_local else folder.name, files[0])


def gguf_parts(file_name: str) -> list[str]:
    if not (split := _GGUF_PART.search(file_name)):
        return [file_name]
    return [f"{file_name[: split.start()]}-{part + 1:05}-of-{split[1]}.gguf" for part in range(max(int(split[1]), 1))]


def find_checkpoint(name: str, revision: str | None = None, *, refresh: bool = False) -> Checkpoint:
    """Prefers what is on disk, so that a pulled model needs no network. `refresh` asks the hub first."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise ModelError(f"{name} has no config.json; name the folder that holds the checkpoint")
        return Checkpoint(name, folder_revision(folder), folder, is_local=True)
    if folder.is_absolute() or name.startswith((".", "~")) or folder.exists():
        raise ModelError(f"{name} is not a folder; name a checkpoint's folder or a Hugging Face model")
    snapshot = None if refresh else hub.downloaded(name, revision, _ESSENTIAL)
    snapshot = snapshot or hub.download(name, revision, METADATA)
    if not _is_whole(name, snapshot):
        with suppress(ModelError):
            hub.download_more(name, snapshot, METADATA)
        if not _is_whole(name, snapshot):
            raise ModelError(
                f"the download of {name} seems to have stopped early, and cannot be finished now; "
                "connect to the hub and try again, or name a local folder"
            )
    return Checkpoint(name, snapshot.name, snapshot, is_local=False)


def _is_whole(name: str, snapshot: Path) -> bool:
    """Whether no small file is missing. Without its template, a model would run and answer worse."""
    if all((snapshot / file_name).is_file() or hub.lacks(snapshot, name, file_name) for file_name in METADATA):
        return True
    # Another tool's download, which took only what it wanted.
    settings = Checkpoint(name, snapshot.name, snapshot, is_local=False).read_json("tokenizer_config.json")
    signs = ("chat_template.jinja", "onnx/model.onnx", "model.onnx", "1_Pooling/config.json")
    return "chat_template" in settings or any((snapshot / sign).is_file() for sign in signs)


def folder_revision(folder: Path) -> str:
    paths = sorted([*folder.glob("*"), *folder.glob("onnx/*")])
    return content_digest([path for path in paths if path.name in METADATA or path.suffix in _WEIGHT_SUFFIXES])


def content_digest(files: Sequence[Path]) -> str:
    return combined([(path.name, file_digest(path)) for path in files])
