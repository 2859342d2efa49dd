"""Sends the files that a command names to Ray actors, on machines that do not have them."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fieldwise.cli.flags import Flags
from fieldwise.predict.pipeline import Pipeline
from fieldwise.store.task_file import is_task_file


def travelling(flags: Flags, schema: str) -> Callable[..., Pipeline]:
    """Stands for `flags.open_pipeline(schema)`. The schema must have been read, so that its imports are known."""
    place, colon, class_name = schema.rpartition(":") if ".py:" in schema else (schema, "", "")
    fallback = flags.fallback if flags.fallback and is_task_file(flags.fallback) else None
    given = {"schema": None if flags.field else place, "examples": flags.examples, "fallback": fallback}
    paths = {role: Path(name) for role, name in given.items() if name and Path(name).is_file()}
    copies = {role: f"{role}/{path.name}" for role, path in paths.items()}
    files = {copies[role]: path.read_bytes() for role, path in paths.items()}
    if colon:
        files |= {f"schema/{name}": content for name, content in _siblings(Path(place).resolve().parent).items()}
    return partial(_open_copies, flags, schema, colon + class_name, copies, files)


def _siblings(folder: Path) -> dict[str, bytes]:
    """The modules that were imported from the folder itself, and not from an environment inside it."""
    found = {}
    for name, module in list(sys.modules.items()):
        path, top = (
            Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path(),
            name.split(".")[0],
        )
        if path.suffix == ".py" and top != "fieldwise" and (path := path.resolve()).is_relative_to(folder):
            relative = path.relative_to(folder)
            if relative.parts[0].removesuffix(".py") == top:
                found[relative.as_posix()] = path.read_bytes()
    return found


def _open_copies(
    flags: Flags, schema: str, class_suffix: str, copies: dict[str, str], files: dict[str, bytes], **options: Any
) -> Pipeline:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        places: dict[str, Any] = {role: str(Path(folder, name)) for role, name in copies.items()}
        schema = places.pop("schema") + class_suffix if "schema" in places else schema
        return replace(flags, **places).open_pipeline(schema, **options)
