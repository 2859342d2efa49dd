"""Reads labelled rows with no adapter, under any readout. The model is asked nothing twice."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.engine.loaded import Engine
from fieldwise.learn.softmax import Floats
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory
from fieldwise.read.reader import Request, shipped_readout
from fieldwise.read.reading import Reading
from fieldwise.read.retrieval import write_wording
from fieldwise.read.task import EmbedderStamp, make_task
from fieldwise.read.weights import Weights
from fieldwise.read.wording import may_be_unstated
from fieldwise.schema.fields import Question
from training.corpus import Chunk, Row

EFFORTS = ("careful", "fast")  # `auto` gives each field the answer of one or the other
_LEAST = -30.0  # log-probability


class Answer(NamedTuple):
    kind: str
    logprobs: Floats  # [options]
    right: int


class Replay:
    def __init__(self, chunk: Chunk, engine: Engine, memory: Memory, *, independent: bool = False) -> None:
        self.name, self._rows = chunk.name, chunk.rows
        task = make_task(chunk.plan.schema.document, independent=independent, embedder=EmbedderStamp(DEFAULT_EMBEDDER))
        task = replace(task, wording=replace(write_wording(task, engine), adapter=None))
        self._pipeline = Pipeline(task, engine, memory=memory)

    def answers(self, weights: Weights) -> list[Answer]:
        """The same questions in the same order, whatever the weights."""
        task, found = self._pipeline.task, []
        for effort in EFFORTS[:1] if task.independent else EFFORTS:  # such a field is always asked in full
            readout = shipped_readout(replace(task, weights=weights, effort=effort))
            readings = self._pipeline.read([Request(row.text, readout) for row in self._rows])
            for row, reading in zip(self._rows, list(readings), strict=True):
                if not isinstance(reading, Reading):
                    raise reading
                found += self._labelled(row, reading)
        return [answer._replace(logprobs=np.maximum(answer.logprobs, _LEAST)) for answer in found]

    def _labelled(self, row: Row, reading: Reading) -> Iterator[Answer]:
        for question, right in row.answers.items():
            scores, fits = reading.scores[question.key], right < len(question.options)
            if fits:
                yield Answer(self._kind(question), scores.logprobs, right)
            if may_be_unstated(question.field) and scores.unstated:
                yield Answer(
                    "no option fits", np.log([max(1 - scores.unstated, 1e-12), scores.unstated]), int(not fits)
                )
        for field, written in row.values.items():
            if len(field.options) > 1:
                yield Answer("stated or null", reading.scores[field.key].logprobs, int(written == "null"))

    def _kind(self, question: Question) -> str:
        if question.is_boolean:
            return "lone boolean" if self._pipeline.task.independent else "boolean"
        if question.field.key in self._pipeline.wording().shortlisted:
            return "long list"
        return "scale" if question.is_scale else "choice"
