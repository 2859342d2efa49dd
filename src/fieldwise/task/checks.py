"""Whether the parts of a task that was read belong together. A checksum finds damage, but not an edit."""

from typing import Any

import numpy as np

from fieldwise.learn.branch import branch_tables
from fieldwise.learn.heads import EMBEDDING, HIDDEN, TOKENS
from fieldwise.learn.softmax import apply_platt
from fieldwise.learn.terms import hashed
from fieldwise.prompts.wording import stated_count
from fieldwise.schema.fields import ChoiceField, OpenField
from fieldwise.schema.plan import Plan
from fieldwise.scoring.copying import CopyReader
from fieldwise.scoring.features import has_retrieval
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.spec import EFFORTS
from fieldwise.task.task import Task

_TEXT = "any text 1"


def check_task(task: Task) -> None:
    """Raises `ValueError`, or whatever using the wrong part raises."""
    spec, model, wording, embedder = task.spec, task.model, task.wording, task.embedder
    if not model or not wording:
        raise ValueError("it is tied to no model")
    _require(spec.effort in EFFORTS and _are(bool, spec.evidence, spec.independent, spec.truncate))
    _require(_are(float | int | None, spec.threshold, spec.certified_threshold))
    _require(_are(str | None, spec.locale, spec.instructions, model.fingerprint))
    _require(_are(str, model.name, model.revision, model.runtime, model.recipe, *(text for text, _ in spec.examples)))
    _require(embedder is None or (_are(str, embedder.name) and _are(str | None, embedder.revision)))
    _require(embedder is None or _are(bool, embedder.by_language))
    _require(_are(str, *(message["content"] for message in wording.messages())))
    _require({*wording.shortlisted} <= {field.key for field in spec.plan.fields if isinstance(field, ChoiceField)})
    if task.report is not None:
        _require(_are(str, str(task.report)) and _are(list, task.report.notes, task.report.failures))
        _require(task.report.bound is None or 0 < task.report.bound["max_error"] < 1)
    if task.fitted is not None:
        _require(embedder or not task.fitted.needs_embedder)
        _try_fitted(spec.plan, task.fitted)


def _try_fitted(plan: Plan, fitted: Fitted) -> None:
    """Uses every array once."""
    questions, heads = {question.key: question for question in plan.questions}, fitted.heads
    zeros = {key: np.zeros(len(question.options)) for key, question in questions.items()}
    _require(_are(int, fitted.layer) and fitted.layer >= (HIDDEN in heads.spaces) and _are(str, *fitted.uncalibrated))
    _require(_are(bool, fitted.calibrated, fitted.whole_texts))
    _require({*heads.spaces} <= {EMBEDDING, TOKENS, HIDDEN} and heads.terms.codes.shape == heads.terms.rarity.shape)
    _require(all(space.centre.ndim == space.scale.ndim == 1 for space in heads.spaces.values()))
    for key, head in heads.by_question.items():
        _require(head.by_term is None or len(head.by_term) == len(heads.terms.codes))
        _require(not head.uses_retrieval or has_retrieval(questions[key]))
    for key, rows in fitted.option_vectors.items():
        _require(rows.shape == (stated_count(questions[key].options), len(heads.spaces[EMBEDDING].centre)))
        _require(np.isfinite(rows).all())
    retrieval = {key: zeros[key] for key in heads.by_question}
    vectors = {name: space.centre for name, space in heads.spaces.items()}
    vectors |= {TOKENS: vectors[EMBEDDING][None]} if heads.reads_tokens else {}
    found = heads.logprobs(_TEXT, vectors, retrieval)
    corrected = {key: own.logprobs(branch_tables(zeros[key], found.get(key))) for key, own in fitted.branches.items()}
    for key, own in [*found.items(), *corrected.items()]:
        _require(own.shape == zeros[key].shape and np.isfinite(own).all())
    _require(all(own.shape == zeros[key].shape and np.isinf(own).any() for key, own in fitted.margins.items()))
    maps = [*fitted.values.values(), *([] if fitted.record is None else [fitted.record])]
    if (copier := fitted.copier) is not None:
        reader = CopyReader.of(plan, copier)
        _require(_are(OpenField, *reader.fields) and {*copier.presence} <= {*copier.fields})
        _require(len(copier.tagger.weights) == len(copier.tagger.codes) + 1 and reader.read(copier.tagger, _TEXT))
        maps += copier.presence.values()
    _require(all(0 <= apply_platt(own, 0.5) <= 1 for own in maps))
    if (familiar := fitted.familiar) is not None:
        _require(_are(int, familiar.labelled) and _are(float, familiar.least) and familiar.points.ndim == 2)
        space = heads.spaces.get(EMBEDDING)
        width = len(hashed(_TEXT)) if familiar.by_words else len(space.centre) if space else familiar.points.shape[1]
        _require(familiar.points.shape[1] == width)


def _are(kind: Any, *values: Any) -> bool:
    return all(isinstance(value, kind) for value in values)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its parts do not belong together")
