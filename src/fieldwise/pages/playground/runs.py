"""Does the playground's work, one run at a time, while the page watches."""

import logging
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from fieldwise.api.race import Comparison, Lap, Race
from fieldwise.backends.remote.engine import RemoteEngine
from fieldwise.core.arguments import as_text
from fieldwise.core.document import Document
from fieldwise.core.errors import CancelledError, FieldwiseError, InputError, SchemaError
from fieldwise.core.results import Result
from fieldwise.engine.loaded import Engine
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.task import Effort, EmbedderStamp, make_task
from fieldwise.schema.sources.reading import parse_schema

Stage = Literal["waiting", "preparing", "parallel", "token_by_token", "finished"]

_KEPT_SCHEMAS = 16
_PYTHON_CLASS = re.compile(r"^[ \t]*class (\w+)\(.*\):", re.MULTILINE)


class Asking(NamedTuple):
    """All but the text that decides a result."""

    schema_source: str
    effort: Effort
    evidence: bool


@dataclass(slots=True)
class Run:
    """The worker writes it and the page reads it, so a stage's outcome is set before the next stage begins."""

    asking: Asking
    text: str | Document
    threshold: float  # the page's own, which may move once the result is there
    is_race: bool
    stop: threading.Event = field(default_factory=threading.Event)
    turn: Future[None] | None = None
    stage: Stage = "waiting"
    stage_began: float = field(default_factory=time.perf_counter)
    gate: frozenset[str] = frozenset()  # the pointers of the fields that count toward confidence
    result: Result[Any] | None = None
    parallel: Lap | None = None
    written: str = ""
    token_by_token: Lap | None = None
    compared: list[Comparison] = field(default_factory=list)
    error: FieldwiseError | None = None

    @property
    def stage_seconds(self) -> float:
        return time.perf_counter() - self.stage_began

    def enter(self, stage: Stage) -> None:
        self.stage_began, self.stage = time.perf_counter(), stage

    def write(self, piece: str) -> None:
        self.written += piece


@dataclass(slots=True)
class _Compiled:
    pipeline: Pipeline
    is_warm: bool = False


class Worker:
    """It has one thread, so nothing that it times ever shares the processor with another tab's run."""

    def __init__(self, engine: Engine, embedder: str | None, locale: str | None) -> None:
        self._engine, self._embedder, self._locale = engine, EmbedderStamp(embedder) if embedder else None, locale
        self._thread = ThreadPoolExecutor(1, "playground")
        self._compiled = lru_cache(_KEPT_SCHEMAS)(self._compile)
        self._latest: dict[str, Run] = {}  # by browser tab

    def check(self, asking: Asking) -> SchemaError | tuple[str, ...]:
        """Why the schema cannot be used, or else its warnings."""
        try:
            return self._compiled(asking).pipeline.task.plan.schema.warnings
        except SchemaError as error:
            return error

    def start(self, tab: str, run: Run) -> None:
        self.forget(tab)
        self._latest[tab] = run
        run.turn = self._thread.submit(self._finish, run)

    def latest(self, tab: str) -> Run | None:
        return self._latest.get(tab)

    def stop(self, tab: str) -> None:
        if run := self._latest.get(tab):
            run.stop.set()
            if run.turn and run.turn.cancel():  # it was waiting behind another tab's
                self._finish(run)

    def forget(self, tab: str) -> None:
        self.stop(tab)
        self._latest.pop(tab, None)

    def close(self) -> None:
        for tab in list(self._latest):
            self.forget(tab)
        self._thread.shutdown(cancel_futures=True)

    def _compile(self, asking: Asking) -> _Compiled:
        source = asking.schema_source
        if names := _PYTHON_CLASS.findall(source):
            raise SchemaError(
                "this is Python, which the playground does not run; paste what "
                f"print(json.dumps({names[-1]}.model_json_schema())) prints"
            )
        # Parsed as a document and nothing else: what a browser sends must never name a file.
        schema = parse_schema(source, is_json=source.lstrip().startswith("{"))
        if not isinstance(schema, dict):
            raise SchemaError("this is not a schema; write a JSON Schema object, in JSON or YAML")
        task = make_task(
            schema, effort=asking.effort, locale=self._locale, evidence=asking.evidence, embedder=self._embedder
        )
        return _Compiled(Pipeline(task, self._engine))

    def _finish(self, run: Run) -> None:
        try:
            if run.stop.is_set():
                raise CancelledError("the run was stopped")
            self._work(run)
        except FieldwiseError as error:
            run.error = error
        except Exception as error:
            logging.getLogger(__name__).exception("a run failed")
            run.error = FieldwiseError(f"the run failed with {type(error).__name__}; the terminal has the details")
        finally:
            run.enter("finished")

    def _work(self, run: Run) -> None:
        compiled, text, stopped = self._compiled(run.asking), as_text(run.text), run.stop.is_set
        pipeline = compiled.pipeline
        run.gate = frozenset(target.pointer for target in pipeline.task.gate)
        if not run.is_race:
            run.enter("parallel" if compiled.is_warm else "preparing")
            run.result, compiled.is_warm = pipeline.predict(run.text, stopped), True
            return
        if isinstance(self._engine, RemoteEngine):
            raise InputError("a race needs a model on this machine; press Extract, or start demo without --base-url")
        race = Race(pipeline)
        race.check_length(text)
        run.enter("preparing")
        race.cache_prompts(stopped)  # other schemas may have pushed them out
        if not compiled.is_warm:
            # Untimed, for what is loaded on first use, such as a parser of dates. Nothing of the text stays cached.
            pipeline.predict(run.text, stopped)
            compiled.is_warm = True
        run.enter("parallel")
        run.parallel, run.result = race.parallel(run.text, stopped)
        run.enter("token_by_token")
        lap = race.token_by_token(text, stopped, run.write)
        run.compared, run.token_by_token = race.compare(run.parallel, lap), lap
