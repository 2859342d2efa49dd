"""A task to the JSON and arrays of its file, and back. Every stored name is spelt out here and nowhere else.

Unfinished runs hold digests of this JSON, so the order of its keys is part of their format.
"""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np

from fieldwise.core.results import Report
from fieldwise.core.values import identity
from fieldwise.learn.heads import Head, Heads, Space
from fieldwise.learn.novelty import Familiar
from fieldwise.learn.softmax import Stacking
from fieldwise.learn.tagging import Tagger
from fieldwise.learn.terms import Terms
from fieldwise.prompts.profiles import PROFILES
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import Marker, SetField
from fieldwise.schema.plan import Plan, compile_plan
from fieldwise.schema.sources import Stored
from fieldwise.scoring.copying import Copier
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.spec import TaskSpec
from fieldwise.task.task import EmbedderStamp, ModelStamp, Task

FORMAT = 2

Arrays = dict[str, Any]
Json = dict[str, Any]

# For each record, its stored keys in order. `key=attribute` where the two differ. A key with `?` is not in format 1,
# and is left out where it is empty or false.
_KEYS: dict[type, str] = {
    Wording: "system examples before_text shortlisted",
    ModelStamp: "name revision runtime recipe",
    EmbedderStamp: "name revision by_language?",
    Fitted: "heads layer branches margins values record calibrated uncalibrated? whole_texts? familiar? copier? "
    "option_vectors?",
    Copier: "tagger fields presence",
    Tagger: "codes weights moves",
    Familiar: "points labelled least by_words",
    Heads: "terms spaces by_question anchors?",
    Terms: "codes rarity",
    Space: "centre scale points",
    Head: "sources seen offsets by_text by_term centroids uses_nearness=uses_retrieval blend=stacking cue?",
    Stacking: "weights bias",
    Report: "kind rows fields record gate bound failures notes",
}


def to_document(task: Task, arrays: Arrays) -> Json:
    spec = task.spec
    document = {
        "format": FORMAT,
        "schema": spec.plan.schema.document,
        "outline": outline(spec.plan),
        "profile": spec.profile.version,
        "effort": spec.effort,
        "locale": spec.locale,
        "evidence": spec.evidence,
        "prompt": prompt_settings(spec),
        "wording": task.wording,
        "model": task.model,
        "fingerprint": task.model and task.model.fingerprint,
        "embedder": task.embedder,
        "truncate": spec.truncate,
        "gate": [field.key for field in spec.plan.fields if field in spec.gate],
        "threshold": spec.threshold,
        "certified_threshold": spec.certified_threshold,
        "fitted": task.fitted,
        "report": task.report,
    }
    return dict(_plain(document, arrays))


def from_document(stored: Json, arrays: Arrays) -> Task:
    if stored["format"] == 1:
        stored = stored | {"profile": 1, "effort": "auto", "locale": None, "evidence": False}
    plan, prompt, wording = compile_plan(Stored(stored["schema"])), stored["prompt"], stored["wording"]
    if outline(plan) != stored["outline"]:
        raise ValueError("the schema is not the one that was fitted")
    spec = TaskSpec(
        plan=plan,
        gate=frozenset(field for field in plan.fields if field.key in stored["gate"]),
        profile=PROFILES[stored["profile"]],
        effort=stored["effort"],
        locale=stored["locale"],
        evidence=stored["evidence"],
        instructions=prompt["instructions"],
        examples=tuple(map(tuple, prompt["examples"])),
        independent=prompt["independent"],
        truncate=stored["truncate"],
        threshold=stored["threshold"],
        certified_threshold=stored["certified_threshold"],
    )
    if wording:
        wording |= {"examples": tuple(map(tuple, wording["examples"])), "shortlisted": tuple(wording["shortlisted"])}
    return Task(
        spec,
        _record(EmbedderStamp, stored["embedder"]),
        stored["model"] and replace(_record(ModelStamp, stored["model"]), fingerprint=stored.get("fingerprint")),
        _record(Wording, wording),
        stored["fitted"] and _fitted(stored["fitted"], arrays),
        _record(Report, stored["report"]),
    )


def prompt_settings(spec: TaskSpec) -> Json:
    return {"instructions": spec.instructions, "examples": spec.examples, "independent": spec.independent}


def outline(plan: Plan) -> str:
    """A digest of the fields and the order of their options, to which all fitted arrays are tied."""
    shape = [
        [field.key, [[o.value] if isinstance(o, Marker) else {"": o} for o in field.options], members]
        for field in sorted(plan.fields, key=lambda field: field.key)
        for members in [list(field.members) if isinstance(field, SetField) else None]
    ]
    return hashlib.sha256(identity(shape).encode()).hexdigest()


def digest(value: Any) -> str:
    arrays: Arrays = {}
    found = hashlib.sha256(json.dumps(_plain(value, arrays)).encode())
    for array in arrays.values():
        found.update(array.tobytes())
    return found.hexdigest()


def _names(kind: type) -> list[tuple[str, str, bool]]:
    """Each key, its attribute, and whether it is always stored."""
    entries = [(entry.rstrip("?"), entry[-1] != "?") for entry in _KEYS[kind].split()]
    return [(entry.partition("=")[0], entry.rpartition("=")[2], always) for entry, always in entries]


def _plain(value: Any, arrays: Arrays) -> Any:
    """JSON, with each array moved into `arrays` and its name there in its place."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return name
    if type(value) in _KEYS:
        value = {
            key: getattr(value, name)
            for key, name, always in _names(type(value))
            if always or _is_set(getattr(value, name))
        }
    if isinstance(value, dict):
        return {key: _plain(item, arrays) for key, item in value.items()}
    return [_plain(item, arrays) for item in value] if isinstance(value, list | tuple) else value


def _is_set(value: Any) -> bool:
    return isinstance(value, np.ndarray) or bool(value)


def _record(kind: type, stored: Json | None) -> Any:
    return stored and kind(**{name: stored[key] for key, name, always in _names(kind) if always or key in stored})


def _fitted(stored: Json, arrays: Arrays) -> Any:
    def read(kind: type, own: Json | None, **parts: Any) -> Any:
        """In these records every string names an array."""
        return own and _record(kind, {k: arrays[v] if isinstance(v, str) else v for k, v in own.items()} | parts)

    heads, copier = stored["heads"], stored.get("copier")
    if copier:
        presence = {key: read(Stacking, own) for key, own in copier["presence"].items()}
        copier = Copier(read(Tagger, copier["tagger"]), tuple(copier["fields"]), presence)
    spaces = {name: read(Space, space) for name, space in heads["spaces"].items()}
    by_question = {
        key: read(Head, head, sources=tuple(head["sources"]), blend=read(Stacking, head["blend"]))
        for key, head in heads["by_question"].items()
    }
    return read(
        Fitted,
        stored,
        heads=read(Heads, heads, terms=read(Terms, heads["terms"]), spaces=spaces, by_question=by_question),
        branches={key: read(Stacking, own) for key, own in stored["branches"].items()},
        margins={key: arrays[name] for key, name in stored["margins"].items()},
        values={key: read(Stacking, own) for key, own in stored["values"].items()},
        record=read(Stacking, stored["record"]),
        uncalibrated=tuple(stored.get("uncalibrated", ())),
        familiar=read(Familiar, stored.get("familiar")),
        copier=copier,
        option_vectors={key: arrays[name] for key, name in stored.get("option_vectors", {}).items()},
    )
