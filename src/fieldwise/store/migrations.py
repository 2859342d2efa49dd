"""Opens what earlier releases stored. No other file knows an old format."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.core.text import decode_text
from fieldwise.files.table import Table
from fieldwise.read.task import Task
from fieldwise.read.weights import read_weights
from fieldwise.schema.fields import OpenField
from fieldwise.schema.sources.reading import Stored, as_given, python_type_of

Json = dict[str, Any]

# Tasks of format 2 and runs of format 1 were read with these, and did not store them.
_WEIGHTS_2 = read_weights((files(__package__) / "readout_2.json").read_text())
_PLAIN_SUFFIXES = (".txt", ".text", ".md", ".rst", ".eml", ".log", ".htm", ".html", ".xml", ".json", "")


def upgrade_task(document: Json, arrays: Mapping[str, Any]) -> Json:
    if document["format"] == 1:
        document = _task_2(document)
    if document["format"] == 2:
        document = _task_3(document, arrays)
    return document


def _task_2(document: Json) -> Json:
    added = {"profile": 1, "effort": "auto", "locale": None, "evidence": False, "fingerprint": None}
    return document | added | {"format": 2}


def _task_3(document: Json, arrays: Mapping[str, Any]) -> Json:
    """Prompt profile 1 no longer exists, so its wording is written anew, and what rested on it is stale."""
    kept = ("schema", "outline", "gate", "effort", "locale", "evidence", "truncate", "threshold", "certified_threshold")
    is_stale = document["profile"] == 1
    return {
        "format": 3,
        **{name: document[name] for name in (*kept, "embedder", "report")},
        **document["prompt"],
        "wording": None if is_stale else document["wording"],
        "weights": asdict(_WEIGHTS_2),
        "model": document["model"] | {"fingerprint": document["fingerprint"]},
        "fitted": document["fitted"] and _fitted_3(document["fitted"], document["gate"], arrays),
        "stale": is_stale,
        "today": None,
        "columns": [],  # it was given no column that a description names
        "uncertain_below": 0.0,
    }


def _fitted_3(fitted: Json, gate: list[str], arrays: Mapping[str, Any]) -> Json:
    names = {"uses_nearness": "uses_retrieval", "blend": "stacking", "copier": "tagging"}

    def renamed(node: Any) -> Any:
        """Outside lists, every string named an array. The keys of questions are pointers, so none is renamed."""
        if isinstance(node, dict):
            return {names.get(key, key): renamed(value) for key, value in node.items()}
        return {"array": node} if isinstance(node, str) else node

    content = hashlib.sha256(json.dumps([fitted, sorted(gate)]).encode())  # as unfinished runs of format 1 know it
    for name in sorted(arrays, key=int):
        content.update(arrays[name].tobytes())
    return {"whole_texts": False, **renamed(fitted), "id": content.hexdigest()}


def upgrade_journal(database: sqlite3.Connection, version: int) -> None:
    """In one transaction. A folder's rows keep their numbers until `name_rows` has seen the folder."""
    if version == 1:
        facts = _run_2({name: json.loads(value) for name, value in database.execute("SELECT name, value FROM facts")})
        with database:
            database.execute("DELETE FROM facts")
            database.executemany("INSERT INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in facts.items()])
            database.execute("ALTER TABLE outcomes RENAME TO numbered")
            database.execute("CREATE TABLE outcomes (row PRIMARY KEY, failed INTEGER NOT NULL, outcome TEXT NOT NULL)")
            database.execute("INSERT INTO outcomes SELECT * FROM numbered")
            database.execute("DROP TABLE numbered")
            database.execute("PRAGMA user_version = 2")


def name_rows(database: sqlite3.Connection, facts: Json, folder: Path, table: Table) -> None:
    """Format 1 numbered a folder's files, and at first counted only those of plain text. A changed folder is left."""
    if not facts.get("numbered"):
        return
    rows: Mapping[str, str | None] | None = dict.fromkeys(file.place for file in table.files)
    if not facts["documents"]:
        rows = _plain_folder(folder, facts["input"])
    elif facts["input"] != table.digest():
        rows = None
    if rows is None:
        return
    changes = {"numbered": False, "documents": True, "input": table.digest(), "rows": len(table.files)}
    with database:
        for number, (path, text) in enumerate(rows.items(), 1):
            # The spans of an answer are offsets into the text as it was read.
            outcome = "outcome" if text is None else "json_set(outcome, '$.text', :text)"
            update = f"UPDATE outcomes SET row = :path, outcome = {outcome} WHERE row = :number"
            database.execute(update, {"path": path, "text": text, "number": number})
        database.executemany("REPLACE INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in changes.items()])


def _run_2(facts: Json) -> Json:
    """Format 1 kept only digests of the prompt and the fallback, so their parts stay unknown."""
    unset = {"effort": None, "locale": None, "evidence": None, "fallback": None, "no_header": None, "documents": None}
    old = unset | facts
    new = {name: value for name, value in old.items() if name not in ("wording", "profile")}
    new |= {name: bool(old[name]) for name in ("evidence", "fallback", "no_header", "documents")}
    reading = {"prompt_digest": old.get("wording") if old.get("profile") == 2 else None}
    if new.get("encoding") is None:
        new.pop("encoding", None)
    return new | {"effort": old["effort"] or "auto", "reading": reading, "numbered": True}


def is_same_reading(stored: Json, facts: Json) -> bool:
    """Whether a run's `reading` is the one of these facts."""
    if "prompt_digest" not in stored:
        return bool(stored == facts["reading"])
    prompt = [
        _wording_2(facts["reading"]["wording"]),
        {name: facts[name] for name in ("instructions", "examples", "independent")},
    ]
    return prompt[0] is None or stored["prompt_digest"] == hashlib.sha256(json.dumps(prompt).encode()).hexdigest()


def _wording_2(wording: Json | None) -> Json | None:
    return wording and {name: value for name, value in wording.items() if name != "adapter" or value}


def _plain_folder(folder: Path, stored_digest: str) -> dict[str, str | None] | None:
    """The rows of a run that began before there were documents: each file's path and its text as it was read.

    None where the folder has changed since.
    """
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    texts: dict[str, str | None] = {}
    total = hashlib.sha256()
    for name in sorted(path.as_posix() for path in visible if path.suffix.lower() in _PLAIN_SUFFIXES):
        texts[name], content = None, (folder / name).read_bytes()
        is_wide = b"\0" in content or content.startswith((b"\xff\xfe", b"\xfe\xff"))
        for encoding in [None] if is_wide else ["cp1252", "utf-8"]:  # the last that fits
            with suppress(InputError):
                texts[name] = decode_text(content, name, encoding).replace("\r\n", "\n")
        total.update(ascii({"id": name, "text": texts[name]}).encode())
    return texts if total.hexdigest() == stored_digest else None


def as_resumed(source: Any, stored: Any) -> Any:
    """The schema that a run stored, where `source` is what it was made from. Any other source is left as it is.

    Earlier releases read the same source otherwise: no short form, no `nullable`, and a zone on a class's every time.
    """

    def plain(document: Any) -> str:
        return re.sub(r'"format": "(?:iso-)?(date-time|time)(?:-local)?"', r"\1", json.dumps(document, sort_keys=True))

    python_type, given = python_type_of(source), as_given(source)
    return Stored(stored, python_type) if given == stored or (python_type and plain(given) == plain(stored)) else source


def resumed_defaults(task: Task, facts: Json) -> Task:
    """A run from a schema goes on as it began. Earlier releases gated no plain string and flagged no doubt."""
    if "uncertain_below" in facts:
        return replace(task, uncertain_below=facts["uncertain_below"])
    gate = frozenset(field for field in task.plan.fields if not (isinstance(field, OpenField) and field.is_prose))
    return replace(task, gate=gate, uncertain_below=0.0, weights=_WEIGHTS_2)
