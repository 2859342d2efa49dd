"""One example schema as every contestant gets it: the same fields, prompt and texts."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jsonschema

from fieldwise import Extractor
from fieldwise.backends.local import LocalBackend
from fieldwise.engine.chat import Frame
from fieldwise.engine.trie import Fork
from fieldwise.read import wording as prompt
from fieldwise.schema.fields import ChoiceField
from fieldwise.schema.sources.reading import read_schema

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
_FULL_TICKET_CHARACTERS = 900

# Reads one text. Its record holds the `value` that it found, and the `tokens` and `passes` that it computed.
Contestant = Callable[[str], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Choice:
    name: str
    description: str
    options: tuple[Any, ...]
    trie: Fork  # the options' tokens, from the end of the text


@dataclass(frozen=True, slots=True)
class Case:
    frame: Frame
    properties: dict[str, Any]  # each field's JSON Schema
    choices: tuple[Choice, ...]  # empty where some field is no choice, which only the llguidance peer can write

    @property
    def schema(self) -> dict[str, Any]:
        names = list(self.properties)
        return {"type": "object", "properties": self.properties, "required": names, "additionalProperties": False}

    def first(self, count: int) -> "Case":
        """The same prompt, with only the first fields to answer."""
        return replace(self, properties=dict(list(self.properties.items())[:count]), choices=self.choices[:count])

    def check(self, value: dict[str, Any]) -> None:
        if not jsonschema.Draft202012Validator(self.schema).is_valid(value):
            raise RuntimeError(f"an answer breaks the schema, which voids the race: {value}")


def schema_path(example: str) -> Path:
    return EXAMPLES / example / "schema.json"


def example_schema(example: str) -> Any:
    return read_schema(str(schema_path(example)))


def example_texts(example: str) -> list[str]:
    """For triage, only the full-length tickets, of about 280 tokens."""
    lines = (EXAMPLES / example / "texts.jsonl").read_text(encoding="utf-8").splitlines()
    texts = dict.fromkeys(json.loads(line)["text"] for line in lines if line.strip())
    return [text for text in texts if example != "support_triage" or len(text) >= _FULL_TICKET_CHARACTERS]


def case_for(extractor: Extractor[Any]) -> Case:
    """The extractor's own prompt, except that a list which it would shortlist is written out in full."""
    backend = extractor._pipeline.reader().backend
    plan = backend.task.plan
    fields = plan.fields[1:]
    if not all(isinstance(field, ChoiceField) and field.parent is plan.root for field in fields):
        return Case(backend.frame, plan.schema.document["properties"], ())
    if extractor._pipeline.wording().shortlisted:
        wording = prompt.compose(plan.root, instructions=None, examples=(), shortlisted=(), independent=False)
        backend = LocalBackend(backend.task, wording, backend.engine)
    choices = [Choice(q.field.path[-1], q.field.description, q.options, backend.trie(q, {})) for q in plan.questions]
    return Case(backend.frame, {choice.name: {"enum": list(choice.options)} for choice in choices}, tuple(choices))
