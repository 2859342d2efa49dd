"""Finds the bundled examples: inside the package in a wheel, at the top of the repository in a checkout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldwise.core.errors import InputError

# Every field of these is bounded, so all of them are read in parallel.
BOUNDED_EXAMPLES = ("fraud_routing", "code_security", "support_triage", "tariff_routing")
EXAMPLES = (*BOUNDED_EXAMPLES, "invoice")

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True, slots=True)
class Example:
    """`text` is the showcase, and `texts` are others of its kind."""

    name: str
    schema_source: str
    text: str
    texts: tuple[str, ...]

    @property
    def schema(self) -> dict[str, Any]:
        return dict(json.loads(self.schema_source))


def examples_folder() -> Path:
    for folder in (_PACKAGE / "examples", _PACKAGE.parent.parent / "examples"):
        if (folder / EXAMPLES[0]).is_dir():
            return folder
    raise InputError("the examples are missing from this installation; install fieldwise again")


def load_example(name: str) -> Example:
    if name not in EXAMPLES:
        raise InputError(f"there is no example {name!r}; choose from {', '.join(EXAMPLES)}")
    folder = examples_folder() / name
    schema, text, rows = ((folder / file).read_text("utf-8") for file in ("schema.json", "text.txt", "texts.jsonl"))
    return Example(name, schema, text.strip(), tuple(json.loads(row)["text"] for row in rows.splitlines()))
