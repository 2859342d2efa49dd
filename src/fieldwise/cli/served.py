"""The tasks that `serve` and `mcp` are started with, and their models."""

import glob
import os
import sys
import threading
import warnings
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fieldwise.cli.flags import MODEL, Flags
from fieldwise.core.errors import FieldwiseError, ModelError

if TYPE_CHECKING:
    from fieldwise.backends.models import ModelOptions
    from fieldwise.engine.loaded import Engine
    from fieldwise.predict.pipeline import Pipeline
    from fieldwise.serve.service import Service

_DEFAULTS = ("effort", "locale", "today", "evidence", "threshold", "truncate")  # for requests that bring a schema
SERVING = (*_DEFAULTS, "examples", "fallback", *MODEL, "embedder")
_MODULES = ("fastapi", "prometheus_client", "uvicorn", "zstandard")
_EXTRAS = {"serve": _MODULES, "mcp": (*_MODULES, "mcp")}

TasksArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TASK]...",
        help="Task files or schemas. Each is named by its file, without the suffix, or by its class. "
        "A schema.json is named by its folder.",
    ),
]


class Served:
    """The files are read at once. Each set of weights is loaded once, when it is first needed. Thread-safe."""

    def __init__(self, flags: Flags, places: list[str], extra: str) -> None:
        named = _by_name(places)
        if flags.examples and len(named) != 1:
            raise typer.BadParameter("they are for one schema; name exactly one", param_hint="--examples")
        if not all(map(find_spec, _EXTRAS[extra])):
            raise FieldwiseError(f'{extra} needs more packages; run pip install ".[{extra}]" in a clone of fieldwise')
        from fieldwise.read.facts import check_today
        from fieldwise.values.printed import check_locale

        check_locale(flags.locale)
        check_today(flags.today)
        self.tasks = {name: flags.read_task(place) for name, place in named.items()}
        self._flags, self._lock = flags, threading.RLock()
        self._other: Pipeline | Engine | ModelOptions | None = flags.other(flags.fallback) if flags.fallback else None
        # The tasks' warnings have been shown. Python would keep every one from a client's schema, and log it.
        warnings.filterwarnings("ignore", message="#/", category=UserWarning)
        self._engines: list[Engine] = []
        self._pipelines: dict[str, Pipeline] = {}

    def pipeline(self, name: str) -> "Pipeline":
        with self._lock:
            if name not in self._pipelines:
                self._pipelines[name] = self._open(name)
                for caveat in self._pipelines[name].caveats():
                    print(f"note: {name}: {caveat}", file=sys.stderr)
            return self._pipelines[name]

    def service(self, **limits: Any) -> "Service":
        """With everything loaded, so that no request can cause a download."""
        from fieldwise.engine.loaded import Engine
        from fieldwise.serve.service import Service

        flags = self._flags
        given = {name: getattr(flags, name) for name in _DEFAULTS}
        with self._lock:
            service = Service(
                engine=self._main_engine(),
                tasks={name: self.pipeline(name) for name in self.tasks},
                embedder_name=flags.embedder_name,
                defaults={name: value for name, value in given.items() if value is not None},
                fallback=other if isinstance(other := self._fallback(), Engine) else None,
                **limits,
            )
        try:
            service.embedder()
        except ModelError as error:
            if flags.embedder is not None:
                raise
            print(f"warning: long option lists are read without an embedder, since {error}", file=sys.stderr)
            service.embedder_name = None
        return service

    def _main_engine(self) -> "Engine":
        """Schemas, questions and chat go to --model, or else to the first task file's model."""
        if not self._engines:
            self._engines.append(self._flags.open_model(next((t.model for t in self.tasks.values() if t.model), None)))
        return self._engines[0]

    def _open(self, name: str) -> "Pipeline":
        from fieldwise.backends.models import has_weights_of, is_served

        task = self.tasks[name]
        if task.needs_model:
            self._main_engine()
        alike = self._loaded(is_served(task.model)) if task.model else self._engines
        shared = next((own for own in alike if not task.model or has_weights_of(task.model, own.info)), None)
        flags = replace(self._flags, model=None, revision=None, runtime="auto", precision="auto", fallback=None)
        pipeline = flags.attach(task, shared)
        if shared is None and task.needs_model:
            self._engines.append(pipeline.engine())
        return pipeline.with_fallback(other) if (other := self._fallback()) else pipeline

    def _fallback(self) -> "Pipeline | Engine | None":
        from fieldwise.backends.models import ModelOptions, open_engine

        if isinstance(options := self._other, ModelOptions):
            loaded = (own for own in self._loaded(options.base_url is not None) if own.info.model == options.name)
            self._other = next(loaded, None) or open_engine(options)
        assert not isinstance(self._other, ModelOptions)
        return self._other

    def _loaded(self, on_a_server: bool) -> "list[Engine]":
        from fieldwise.backends.remote.engine import RemoteEngine

        return [own for own in self._engines if isinstance(own, RemoteEngine) == on_a_server]


def _by_name(places: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    # Windows' shells leave a wildcard to the program.
    matches = ([given] if os.path.exists(given) else sorted(glob.glob(given)) or [given] for given in places)
    for place in chain.from_iterable(matches):
        file_name, _, class_name = place.rpartition(":")
        name = class_name if file_name.endswith(".py") else Path(place).stem
        if name == "schema":  # as in the examples, where the folder tells them apart
            name = Path(os.path.abspath(place)).parent.name or name
        if name in named:
            raise typer.BadParameter(f"{named[name]} and {place} are both named {name}; rename one", param_hint="TASK")
        named[name] = place
    return named
