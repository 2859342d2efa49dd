"""A pipeline as plain values, for another process."""

import os
import secrets
from dataclasses import replace
from typing import Any, NamedTuple

from fieldwise.backends.models import ModelOptions, options_of
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.store.task_document import Arrays, Json, from_document, to_document

_TOKENS: dict[str, str] = {}  # a random one for each secret that this process has kept out of a pickle


class Withheld(NamedTuple):
    """Says where a secret is found again: in this process or a fork of it, or else in the environment."""

    token: str
    variable: str | None

    @classmethod
    def of(cls, secret: str) -> "Withheld":
        variable = next((name for name, value in os.environ.items() if value == secret), None)
        return cls(_TOKENS.setdefault(secret, secrets.token_hex(16)), variable)

    def found(self) -> str | None:
        known = next((secret for secret, token in list(_TOKENS.items()) if token == self.token), None)
        return known or (os.environ.get(self.variable) if self.variable else None)


class Packed(NamedTuple):
    document: Json
    arrays: Arrays
    python_type: Any
    model: ModelOptions
    withheld: dict[str, Withheld]  # by the name of the model's option
    fallback: "Packed | None"


def pack(pipeline: Pipeline) -> Packed:
    arrays: Arrays = {}
    document, python_type = to_document(pipeline.task, arrays), pipeline.task.plan.schema.python_type
    model = options_of(pipeline.model) if isinstance(pipeline.model, Engine) else pipeline.model
    fallback = pack(pipeline.fallback) if pipeline.fallback else None
    return Packed(document, arrays, python_type, *_without_secrets(model), fallback)


def unpack(packed: Packed) -> Pipeline:
    found: dict[str, Any] = {name: secret for name, place in packed.withheld.items() if (secret := place.found())}
    task = from_document(packed.document, packed.arrays).typed_as(packed.python_type)
    pipeline = Pipeline(task, replace(packed.model, **found))
    return pipeline.with_fallback(unpack(packed.fallback)) if packed.fallback else pipeline


def _without_secrets(model: ModelOptions) -> tuple[ModelOptions, dict[str, Withheld]]:
    """Those are the key, and a password in the address."""
    withheld = {"api_key": Withheld.of(model.api_key)} if model.api_key else {}
    if model.base_url and "@" in model.base_url:
        from fieldwise.backends.remote.addresses import checked_url

        withheld["base_url"] = Withheld.of(model.base_url)
        model = replace(model, base_url=str(checked_url(model.base_url).copy_with(userinfo=b"")))
    return replace(model, api_key=None), withheld
