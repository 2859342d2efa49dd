"""A task with its model: puts the scorers together, loading only what they need."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fieldwise.core.arguments import Text, as_text
from fieldwise.core.errors import SchemaError
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.fit import learning
from fieldwise.fit.evaluation import Judged
from fieldwise.fit.labelled import Labelled
from fieldwise.learn.heads import EMBEDDING
from fieldwise.prompts.profiles import LATEST
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import Field
from fieldwise.scoring.calibrated import CalibratedScorer
from fieldwise.scoring.fallback import Outcome, cascade
from fieldwise.scoring.fitted import FittedScorer
from fieldwise.scoring.predict import predict, unwrapped
from fieldwise.scoring.scorer import Scorer
from fieldwise.scoring.script import write_wording
from fieldwise.scoring.tree import TreeScorer
from fieldwise.task import models
from fieldwise.task.format import digest, outline, prompt_settings
from fieldwise.task.models import ModelOptions
from fieldwise.task.task import EmbedderStamp, Task

UNCOVERED = (
    "The error bound covers the records that the task accepts by itself, and not those that the fallback accepts."
)


class Pipeline:
    """Its answers never change: `fit` returns another. Thread-safe."""

    def __init__(self, task: Task, model: Engine | ModelOptions) -> None:
        if task.model and isinstance(model, Engine):
            models.check_weights(task.model, model.info)
        self.task, self.spec, self._model = task, task.spec, model
        self.fallback: Pipeline | None = None
        self._lock = threading.RLock()
        self._tree: TreeScorer | None = None
        self._scorer: Scorer | None = None

    def predict(self, text: Text, cancelled: Callable[[], bool] | None = None) -> Result[Any]:
        as_text(text)  # a bad text should not have to wait for a model to load
        return unwrapped(*self.predict_many([text], cancelled))

    def predict_many(
        self,
        texts: Iterable[Text],
        cancelled: Callable[[], bool] | None = None,
        passed_on: Callable[[Outcome], None] | None = None,
    ) -> Iterator[Outcome]:
        """`passed_on` is shown the task's own outcome for each text that the fallback answers."""
        if self.fallback is None:
            return self._predict_alone(texts, cancelled)
        first, second = (partial(own, cancelled=cancelled) for own in (self._predict_alone, self.fallback.predict_many))
        return cascade(self.spec.plan, first, second, texts, passed_on)

    def _predict_alone(self, texts: Iterable[Text], cancelled: Callable[[], bool] | None) -> Iterator[Outcome]:
        yield from predict(self.spec, self.scorer(), texts, cancelled)

    def scorer(self) -> Scorer:
        with self._lock:
            self._scorer = self._scorer or (self._fitted_scorer() if self.task.fitted else self.tree())
            return self._scorer

    def tree(self) -> TreeScorer:
        """Reads with the model's branches, whatever has been fitted."""
        with self._lock:
            if self._tree is None:
                wording = self._wording()
                embedder = self.embedder() if wording.shortlisted else None
                self._tree = TreeScorer(self.spec, wording, self.engine(), embedder)
            return self._tree

    def engine(self) -> Engine:
        with self._lock:
            if not isinstance(self._model, Engine):
                engine = models.open_engine(self._model, self.task.model)
                if self.task.model:
                    models.check_weights(self.task.model, engine.info)
                self._model = engine
            return self._model

    def embedder(self) -> Embedder | None:
        stamp = self.task.embedder
        return models.open_pinned_embedder(stamp.name, stamp.revision, self._model.threads) if stamp else None

    def with_threshold(self, threshold: float) -> "Pipeline":
        """It shares all that has been loaded."""
        other = copy.copy(self)
        other.spec = replace(self.spec, threshold=threshold, certified_threshold=None)
        other.task = replace(self.task, spec=other.spec)
        return other

    def careful(self, other: "Pipeline | Engine | ModelOptions", role: str) -> "Pipeline":
        """A teacher or a fallback: another task as it is, or else a model that reads this one's schema carefully."""
        if isinstance(other, Pipeline):
            if outline(other.spec.plan) != outline(self.spec.plan):
                raise SchemaError(f"the {role} has other fields or options than this task; give both the same schema")
            return other
        own, bound = self.task.model, self.task.report and self.task.report.bound
        if isinstance(other, ModelOptions) and isinstance(self._model, Engine) and own and other.name == own.name:
            other = self._model
        # A certified threshold is about the fitted confidence, and says nothing of a model's own.
        threshold = (
            1 - bound["max_error"] if bound and self.spec.certified_threshold is not None else self.spec.threshold
        )
        spec = replace(self.spec, profile=LATEST, effort="careful", threshold=threshold, certified_threshold=None)
        return Pipeline(Task(spec, self.task.embedder), other)

    def with_fallback(self, other: "Pipeline | Engine | ModelOptions") -> "Pipeline":
        """A model that is not loaded yet waits for the first record that is flagged."""
        cascaded = copy.copy(self)
        cascaded.fallback = self.careful(other, "fallback")
        return cascaded

    def caveats(self) -> list[str]:
        """What to tell whoever starts a run or a server."""
        return [UNCOVERED] if self.fallback and self.spec.certified_threshold is not None else []

    def fit(self, rows: Labelled, gate: frozenset[Field], max_error: float | None) -> "Pipeline":
        learning.check_labelled(rows, max_error)  # before a model is loaded
        spec, fitted, report = learning.fit(
            replace(self.spec, gate=gate), self.tree(), self.embedder(), rows, max_error
        )
        stamp, wording = models.stamp_of(self.engine().info), self.tree().script.wording
        return Pipeline(Task(spec, self.task.embedder, stamp, wording, fitted, report), self.engine())

    def evaluate(self, rows: Labelled) -> tuple[Report, dict[int, Judged]]:
        return learning.evaluate(self.spec, self.predict_many, rows)

    def pinned(self) -> Task:
        """The task, tied to its model, its wording and its embedder's revision."""
        task, wording, stamp = self.task, self._wording(), self.task.embedder
        if stamp:
            is_used = wording.shortlisted or (task.fitted and EMBEDDING in task.fitted.heads.spaces)
            embedder = self.embedder() if is_used and stamp.revision is None else None
            stamp = EmbedderStamp(models.lasting_name(stamp.name), embedder.revision if embedder else stamp.revision)
        return replace(task, wording=wording, embedder=stamp, model=task.model or models.stamp_of(self.engine().info))

    def identity(self) -> dict[str, Any]:
        """All that decides an answer, as an unfinished run stores it."""
        task, spec, stamp = self.task, self.spec, self.task.model
        if not (stamp and task.fitted) or task.fitted.needs_model(spec.plan) or isinstance(self._model, Engine):
            stamp = models.stamp_of(self.engine().info)
        return {
            "schema": spec.plan.schema.document,
            "model": stamp.name,
            "wording": digest([self._wording(), prompt_settings(spec)]),
            "profile": spec.profile.version,
            # Null where a run that names none was answered alike.
            "effort": None if spec.effort == "auto" else spec.effort,
            "locale": spec.locale,
            "evidence": spec.evidence or None,
            "revision": stamp.revision,
            "runtime": stamp.runtime,
            "recipe": stamp.recipe,
            "embedder": task.embedder and task.embedder.name,
            "fitted": task.fitted and digest([task.fitted, sorted(field.key for field in spec.gate)]),
            "threshold": spec.review_threshold,
            "truncate": spec.truncate,
            "fallback": self.fallback and digest(self.fallback.identity()),
        }

    def _wording(self) -> Wording:
        return self.task.wording or write_wording(self.spec, self.engine(), has_embedder=bool(self.task.embedder))

    def _fitted_scorer(self) -> Scorer:
        fitted, stamp, plan = self.task.fitted, self.task.model, self.spec.plan
        assert fitted is not None
        assert stamp is not None
        engine = self.engine() if fitted.needs_model(plan) else None
        usable = fitted.without_hidden_states() if engine and engine.info.feature_layers < fitted.layer else fitted
        tree = self.tree() if usable.needs_prompt(plan) else None
        heads = FittedScorer(
            self.spec, usable, tree, engine, self.embedder() if EMBEDDING in usable.heads.spaces else None
        )
        stale = engine is not None and (engine.info.runtime, engine.info.recipe) != (stamp.runtime, stamp.recipe)
        return CalibratedScorer(plan, fitted, heads, stale=stale)
