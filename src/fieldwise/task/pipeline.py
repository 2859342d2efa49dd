"""A task with its model: puts the scorers together, importing and loading only what they need."""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fieldwise.core.arguments import Text, as_text
from fieldwise.core.errors import InputError, ModelError, RowError, SchemaError
from fieldwise.core.results import Report, Result
from fieldwise.core.runtime import DEFAULT_EMBEDDER, Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.learn.language import MULTILINGUAL_EMBEDDER, is_foreign, is_plainly_foreign
from fieldwise.prompts.profiles import LATEST
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import Field
from fieldwise.scoring.calibrated import CalibratedScorer
from fieldwise.scoring.evidence import EvidenceScorer
from fieldwise.scoring.fallback import Outcome, cascade
from fieldwise.scoring.fitted import FittedScorer
from fieldwise.scoring.predict import opened, predict, unwrapped
from fieldwise.scoring.remembering import Memory, RememberingEmbedder, RememberingScorer
from fieldwise.scoring.scorer import Scorer
from fieldwise.scoring.script import write_wording
from fieldwise.scoring.spec import TaskSpec
from fieldwise.scoring.switch import SwitchScorer
from fieldwise.scoring.verdicts import VerdictScorer, judged_in
from fieldwise.scoring.windows import WindowScorer, is_long
from fieldwise.task import models
from fieldwise.task.format import digest, outline, prompt_settings
from fieldwise.task.models import ModelOptions
from fieldwise.task.task import EmbedderStamp, Task

if TYPE_CHECKING:
    from fieldwise.fit.assessing import Assessment
    from fieldwise.fit.labelled import Labelled
    from fieldwise.fit.teaching import Lesson, Teacher
    from fieldwise.scoring.remote import ModelScorer

UNCOVERED = "The error bound covers the records that the task accepts by itself, not those that the fallback accepts."


class Pipeline:
    """Its answers never change: `fit` returns another. Thread-safe."""

    def __init__(self, task: Task, model: Engine | ModelOptions, memories: dict[str, Memory] | None = None) -> None:
        if task.model and isinstance(model, Engine):
            models.check_weights(task.model, model.info)
        self.task, self.spec, self._model, self._memories = task, task.spec, model, memories
        self.fallback: Pipeline | None = None
        self._lock = threading.RLock()
        self._tree: ModelScorer | None = None
        self._scorer: Scorer | None = None

    def predict(self, text: Text, cancelled: Callable[[], bool] | None = None) -> Result[Any]:
        text = opened(text)
        if not self.spec.truncate:  # a bad text should not have to wait for a model to load
            as_text(text)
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
            if self._scorer is None:
                scorer = self._fitted_scorer() if self.task.fitted else self.unfitted()
                scorer = EvidenceScorer(scorer, self.embedder) if self.spec.evidence else scorer
                self._scorer = self._in_any_language(scorer)
            return self._scorer

    def _in_any_language(self, english: Scorer) -> Scorer:
        """Before a fit, a text that the default embedder would have to search and cannot read gets another."""
        spec, stamp = self.spec, self.task.embedder
        if self.task.fitted or not (spec.profile.multilingual and stamp and stamp.name == DEFAULT_EMBEDDER):
            return english
        is_always_searched = spec.evidence or bool(self.tree().script.wording.shortlisted)

        def is_other(text: str) -> bool:
            return bool(is_always_searched or is_long(spec, text) or judged_in(spec, text)) and is_plainly_foreign(text)

        def open_other() -> Scorer:
            other = Pipeline(replace(self.task, embedder=EmbedderStamp(MULTILINGUAL_EMBEDDER)), self._model)
            try:
                other.embedder()
            except ModelError as error:
                warnings.warn(f"texts that are not English are searched as if they were: {error}", stacklevel=1)
                return english
            return other.scorer()

        return SwitchScorer(english, is_other, open_other)

    def unfitted(self) -> Scorer:
        """Reads with the model, whatever has been fitted."""
        windows = WindowScorer(self.spec, self.tree(), self.embedder)
        scorer = VerdictScorer(self.spec, windows, self._model_scorer, self.embedder)
        return scorer if self._memories is None else RememberingScorer(self.spec.plan, scorer, self._memories)

    def _model_scorer(self, spec: TaskSpec) -> ModelScorer:
        return Pipeline(Task(spec, None), self.engine()).tree()

    def tree(self) -> ModelScorer:
        from fieldwise.scoring.remote import model_scorer

        with self._lock:
            if self._tree is None:
                wording = self._wording()
                embedder = self.embedder() if wording.shortlisted else None
                self._tree = model_scorer(self.spec, wording, self.engine(), embedder)
            return self._tree

    def engine(self) -> Engine:
        with self._lock:
            if not isinstance(self._model, Engine):
                engine = models.open_engine(self._model, self.task.model)
                if self.task.model:
                    models.check_weights(self.task.model, engine.info)
                self._model = engine
            return self._model

    def model_options(self) -> ModelOptions:
        """What opens the model again in another process."""
        return models.options_of(self._model) if isinstance(self._model, Engine) else self._model

    def embedder(self) -> Embedder | None:
        stamp = self.task.embedder
        embedder = models.open_pinned_embedder(stamp.name, stamp.revision, self._model.threads) if stamp else None
        return RememberingEmbedder(embedder, self._memories) if embedder and self._memories is not None else embedder

    def for_texts(self, texts: Sequence[str]) -> Pipeline:
        """Itself, or if nobody named its embedder, an unfitted pipeline with the one that suits the texts' language."""
        stamp, name = self.task.embedder, MULTILINGUAL_EMBEDDER if is_foreign(texts) else DEFAULT_EMBEDDER
        if stamp is None or not stamp.by_language or stamp.name == name:
            return self
        other = Pipeline(replace(self.task, embedder=replace(stamp, name=name), fitted=None, report=None), self._model)
        other.fallback = self.fallback
        try:
            other.embedder()
        except ModelError:  # offline, perhaps; the fit's report says what is missing
            return self
        return other

    def remembering(self) -> Pipeline:
        """To be fitted often on the same texts. It and its fits read each text once, and use no hidden states."""
        return Pipeline(replace(self.task, spec=replace(self.spec, evidence=False)), self.engine(), {})

    def with_settings(self, **changes: Any) -> Pipeline:
        """Other fields in its spec, and in its fallback's. It shares the model, if that is loaded."""
        other = Pipeline(replace(self.task, spec=replace(self.spec, **changes)), self._model, self._memories)
        other.fallback = self.fallback and self.fallback.with_settings(**changes)
        return other

    def careful(self, other: Pipeline | Engine | ModelOptions, role: str) -> Pipeline:
        """A teacher or a fallback: another task as it is, or else a model that reads this one's schema carefully."""
        if isinstance(other, Pipeline):
            if outline(other.spec.plan) != outline(self.spec.plan):
                raise SchemaError(f"the {role} has other fields or options than this task; give both the same schema")
            return other
        if isinstance(other, ModelOptions) and isinstance(self._model, Engine):
            own = models.options_of(self._model)
            other = self._model if (own.name, own.base_url) == (other.name, other.base_url) else other
        # A certified threshold is about the fitted confidence, and says nothing of a model's own.
        bound = self.task.report and self.spec.certified_threshold is not None and self.task.report.bound
        threshold = 1 - bound["max_error"] if bound else self.spec.threshold
        spec = replace(self.spec, profile=LATEST, effort="careful", threshold=threshold, certified_threshold=None)
        spec = replace(spec, evidence=spec.evidence and role == "fallback")
        return Pipeline(Task(spec, self.task.embedder), other)

    def with_fallback(self, other: Pipeline | Engine | ModelOptions) -> Pipeline:
        """A model that is not loaded yet waits for the first record that is flagged."""
        cascaded = copy.copy(self)
        cascaded.fallback = self.careful(other, "fallback")
        return cascaded

    def caveats(self) -> list[str]:
        """What to tell whoever starts a run or a server."""
        return [UNCOVERED] if self.fallback and self.spec.certified_threshold is not None else []

    def teach(self, texts: Sequence[str]) -> list[Lesson | RowError]:
        """This pipeline as a `Teacher`."""
        from fieldwise.fit.teaching import kept_lessons

        return kept_lessons(self.spec.plan, self.scorer(), digest(self._own_identity() | {"threshold": None}), texts)

    def fit(
        self, rows: Labelled, gate: frozenset[Field], max_error: float | None, teacher: Teacher | None = None
    ) -> Pipeline:
        """With no `teacher`, the task's own model reads the rows that have no label."""
        from fieldwise.fit import learning
        from fieldwise.fit.reader import Reader

        learning.check_labelled(rows, max_error)  # before a model is loaded
        engine, wording = self.engine(), self.tree().script.wording
        for_states = engine if self._memories is None else None
        reader = Reader(
            replace(self.spec, gate=gate), self.unfitted(), wording.shortlisted, for_states, self.embedder()
        )
        own = self.careful(engine, "teacher").teach
        spec, fitted, report = learning.fit(reader, rows, max_error, teacher or own, fills_gaps=teacher is not None)
        task = Task(spec, self.task.embedder, models.stamp_of(engine.info), wording, fitted, report)
        refitted = Pipeline(task, engine, self._memories)
        refitted.fallback = self.fallback
        return refitted

    def evaluate(self, rows: Labelled) -> Assessment:
        from fieldwise.fit import assessing

        report, judged = assessing.evaluate(self.spec, self.predict_many, rows)
        return assessing.Assessment(self.with_caveats(report), judged)

    def with_caveats(self, report: Report) -> Report:
        return replace(report, notes=[*report.notes, *self.caveats()])

    def suggest(self, texts: Sequence[str], count: int) -> list[int]:
        from fieldwise.fit.suggesting import suggest

        return suggest(self.spec, self.task.fitted, self.embedder(), texts, count)

    def drift(self, rows: Iterable[tuple[str, str | InputError]]) -> Report:
        from fieldwise.fit.drifting import drift, familiar_of

        return drift(familiar_of(self.task.fitted), self.embedder(), rows)

    def pinned(self) -> Task:
        """The task, tied to its model, its wording and its embedder's revision."""
        task, wording, stamp = self.task, self._wording(), self.task.embedder
        if stamp:
            is_used = wording.shortlisted or (task.fitted and task.fitted.needs_embedder)
            embedder = self.embedder() if is_used and stamp.revision is None else None
            stamp = EmbedderStamp(models.lasting_name(stamp.name), embedder.revision if embedder else stamp.revision)
        return replace(task, wording=wording, embedder=stamp, model=task.model or models.stamp_of(self.engine().info))

    def identity(self) -> dict[str, Any]:
        """All that decides an answer, as an unfinished run stores it."""
        return self._own_identity() | {"fallback": self.fallback and digest(self.fallback.identity())}

    def _own_identity(self) -> dict[str, Any]:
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
        }

    def _wording(self) -> Wording:
        return self.task.wording or write_wording(self.spec, self.engine(), has_embedder=bool(self.task.embedder))

    def _fitted_scorer(self) -> Scorer:
        fitted, stamp, plan = self.task.fitted, self.task.model, self.spec.plan
        assert fitted is not None
        assert stamp is not None
        engine = self.engine() if fitted.needs_model(plan) else None
        usable = fitted.without_hidden_states() if engine and engine.info.feature_layers < fitted.layer else fitted
        tree = self.unfitted() if usable.needs_prompt(plan) else None
        heads = FittedScorer(self.spec, usable, tree, engine, self.embedder() if usable.needs_embedder else None)
        stale = engine is not None and (engine.info.runtime, engine.info.recipe) != (stamp.runtime, stamp.recipe)
        return CalibratedScorer(plan, fitted, heads, stale=stale)
