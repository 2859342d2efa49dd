"""The task file: a zip archive of one JSON document and one safetensors file. docs/fitting.md has the format."""

import hashlib
import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fieldwise.core.errors import InputError
from fieldwise.core.values import identity
from fieldwise.decode.prompt import Wording
from fieldwise.engine.fitted import Fitted
from fieldwise.engine.script import PromptSettings
from fieldwise.learn.heads import Head, Heads, Space
from fieldwise.learn.softmax import Blend
from fieldwise.learn.terms import Terms
from fieldwise.schema.fields import Marker, SetField
from fieldwise.schema.plan import Plan

FORMAT = 1
_DOCUMENT, _ARRAYS = "task.json", "arrays.safetensors"
_MOST_BYTES = 2 << 30  # unpacked


@dataclass(frozen=True, slots=True)
class ModelStamp:
    name: str
    revision: str
    runtime: str
    recipe: str


@dataclass(frozen=True, slots=True)
class EmbedderStamp:
    name: str
    revision: str | None  # None where nothing has used it


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """The names of these fields, and of those of the records inside, are the stored format."""

    schema: Any
    outline: str
    prompt: PromptSettings
    wording: Wording
    model: ModelStamp
    embedder: EmbedderStamp | None
    truncate: bool
    gate: list[str]  # field keys
    threshold: float | None  # the caller's own
    certified_threshold: float | None  # set by `max_error`, and used before the caller's
    fitted: Fitted | None
    report: dict[str, Any] | None


def outline(plan: Plan) -> str:
    """A digest of the fields and the order of their options, to which all fitted arrays are tied."""
    shape = [
        [field.key, [[o.value] if isinstance(o, Marker) else {"": o} for o in field.options], members]
        for field in sorted(plan.fields, key=lambda field: field.key)
        for members in [list(field.members) if isinstance(field, SetField) else None]
    ]
    return hashlib.sha256(identity(shape).encode()).hexdigest()


def digest(value: Any) -> str:
    arrays: dict[str, Any] = {}
    found = hashlib.sha256(json.dumps(_plain(value, arrays)).encode())
    for array in arrays.values():
        found.update(array.tobytes())
    return found.hexdigest()


def is_task_file(path: str | os.PathLike[str]) -> bool:
    """A damaged one counts too, so that its error is about a task file."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return os.fspath(path).endswith(".task") or file.read(4) == b"PK\x03\x04"


def write_task(path: str | os.PathLike[str], task: Task) -> None:
    """Either the whole new file is there afterwards, or the old one is."""
    arrays: dict[str, Any] = {}
    document = {"format": FORMAT, **_plain(task, arrays)}
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(
                file, "w"
            ) as archive:  # a bare ZipInfo has a fixed date, so equal tasks are equal files
                text = json.dumps(document, indent=1, allow_nan=False)
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
                archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(arrays), zipfile.ZIP_DEFLATED)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)} ({error.strerror}); choose another place") from error
    finally:
        if draft.exists():
            draft.unlink()


def read_task(path: str | os.PathLike[str]) -> Task:
    name = os.fspath(path)
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {name} ({error.strerror}); check the path") from error
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                raise ValueError("it is too large")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] > FORMAT:
                raise InputError(
                    f"{name} has task format {document['format']} and this fieldwise reads up to {FORMAT}; "
                    "upgrade fieldwise"
                )
            return _task(document, safetensors.numpy.load(archive.read(_ARRAYS)))
    except _DAMAGE as error:
        raise damaged(name) from error


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError, EOFError, OSError, RuntimeError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)


def damaged(name: str) -> InputError:
    return InputError(f"{name} is damaged or is not a task file; copy it again, or make it again with fit")


def _plain(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON, with each array moved into `arrays` and its name there in its place."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return name
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name), arrays) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item, arrays) for key, item in value.items()}
    return [_plain(item, arrays) for item in value] if isinstance(value, list | tuple) else value


def _task(stored: dict[str, Any], arrays: dict[str, Any]) -> Task:
    prompt, wording = stored["prompt"], stored["wording"]
    return Task(
        schema=stored["schema"],
        outline=stored["outline"],
        prompt=PromptSettings(prompt["instructions"], tuple(map(tuple, prompt["examples"])), prompt["independent"]),
        wording=Wording(
            **wording | {"examples": tuple(map(tuple, wording["examples"])), "shortlisted": (*wording["shortlisted"],)}
        ),
        model=ModelStamp(**stored["model"]),
        embedder=stored["embedder"] and EmbedderStamp(**stored["embedder"]),
        truncate=stored["truncate"],
        gate=list(stored["gate"]),
        threshold=stored["threshold"],
        certified_threshold=stored["certified_threshold"],
        fitted=stored["fitted"] and _fitted(stored["fitted"], arrays),
        report=stored["report"],
    )


def _fitted(stored: dict[str, Any], arrays: dict[str, Any]) -> Fitted:
    def resolved(record: dict[str, Any]) -> dict[str, Any]:
        return {key: arrays[value] if isinstance(value, str) else value for key, value in record.items()}

    def blend(record: dict[str, Any]) -> Blend:
        return Blend(**resolved(record))

    heads = stored["heads"]
    return Fitted(
        heads=Heads(
            Terms(**resolved(heads["terms"])),
            {name: Space(**resolved(space)) for name, space in heads["spaces"].items()},
            {
                key: replace(Head(**resolved(head)), sources=tuple(head["sources"]), blend=blend(head["blend"]))
                for key, head in heads["by_question"].items()
            },
        ),
        layer=stored["layer"],
        branches={key: blend(record) for key, record in stored["branches"].items()},
        margins=resolved(stored["margins"]),
        values={key: blend(record) for key, record in stored["values"].items()},
        record=stored["record"] and blend(stored["record"]),
        calibrated=stored["calibrated"],
    )
