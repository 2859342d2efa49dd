"""Whether the parts of a task that was read belong together. A checksum finds damage, but not an edit."""

from typing import Any

import numpy as np

from fieldwise.learn.branch import branch_tables
from fieldwise.learn.heads import EMBEDDING, HIDDEN, TOKENS
from fieldwise.learn.softmax import apply_platt
from fieldwise.learn.terms import hashed
from fieldwise.read.features import has_retrieval
from fieldwise.read.fitted import Fitted
from fieldwise.read.tagging import CopyReader
from fieldwise.read.task import Task
from fieldwise.schema.fields import ChoiceField, OpenField, stated_count
from fieldwise.schema.plan import Plan

_TEXT = "any text 1"


def check_task(task: Task) -> None:
    """Raises `ValueError`, or whatever using the wrong part raises."""
    if not task.model:
        raise ValueError("it is tied to no model")
    choices = {field.key for field in task.plan.fields if isinstance(field, ChoiceField)}
    _require(task.wording is None or choices.issuperset(task.wording.shortlisted))
    if task.report is not None:
        _require(isinstance(str(task.report), str))
        _require(task.report.bound is None or 0 < task.report.bound["max_error"] < 1)
    if task.fitted is not None:
        _require(task.embedder or not task.fitted.needs_embedder)
        _try_fitted(task.plan, task.fitted)


def _try_fitted(plan: Plan, fitted: Fitted) -> None:
    """Uses every array once."""
    questions, heads = {question.key: question for question in plan.questions}, fitted.heads
    zeros = {key: np.zeros(len(question.options)) for key, question in questions.items()}
    _require(fitted.layer >= (HIDDEN in heads.spaces))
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
    if (tagging := fitted.tagging) is not None:
        reader = CopyReader.of(plan, tagging)
        _require(all(isinstance(field, OpenField) for field in reader.fields))
        _require({*tagging.presence} <= {*tagging.fields})
        _require(len(tagging.tagger.weights) == len(tagging.tagger.codes) + 1 and reader.read(tagging.tagger, _TEXT))
        maps += tagging.presence.values()
    _require(all(0 <= apply_platt(own, 0.5) <= 1 for own in maps))
    if (familiar := fitted.familiar) is not None:
        _require(familiar.points.ndim == 2)
        space = heads.spaces.get(EMBEDDING)
        width = len(hashed(_TEXT)) if familiar.by_words else len(space.centre) if space else familiar.points.shape[1]
        _require(familiar.points.shape[1] == width)
        if (latest := familiar.is_latest) is not None:
            _require(latest.dtype == np.bool_ and latest.shape == familiar.points.shape[:1])


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("its parts do not belong together")
