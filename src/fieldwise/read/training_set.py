"""What a task keeps of the rows that made it, for a later fit. None of it is a text or a piece of one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldwise.learn.heads import Singles, Space
from fieldwise.learn.softmax import Indexes

Digests = NDArray[np.int64]  # of texts, equal for copies


@dataclass(frozen=True, slots=True)
class Provenance:
    files: tuple[tuple[str, int], ...]  # the name and the rows of each, those of a warm start first
    labelled: Digests  # all that had labels, whether they trained, certified or were passed over
    held_out: Digests  # all that have tested a threshold, in any of the tries
    tries: tuple[str, ...]  # a digest of each different fit that was tested on those


@dataclass(frozen=True, slots=True)
class SomeScores:
    """One question's log-probabilities, for some of the rows."""

    rows: Indexes
    logprobs: Singles  # [those rows, options]


@dataclass(frozen=True, slots=True)
class FieldLabels:
    kind: str
    options: tuple[str, ...]  # as JSON, so that another schema can find them
    picks: NDArray[np.int32]  # [rows]: an option, or UNKNOWN
    members: tuple[str, ...]  # of a set
    held: NDArray[np.bool_]  # [rows, members]


@dataclass(frozen=True, slots=True)
class ValueOutcomes:
    """How an open field's values fared. The values are users' text, and are not kept."""

    probability: Singles  # [rows]: of the value that was written or copied, or NaN
    right: NDArray[np.bool_]  # [rows]
    stated: Singles  # [rows]: the tagger's chance that there is a value, or NaN


@dataclass(frozen=True, slots=True)
class TermCounts:
    """A sparse [rows, terms], of the terms that several rows have."""

    codes: Indexes
    ends: Indexes  # [rows]
    columns: NDArray[np.uint16]
    counts: NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class CuePeaks:
    vector: Singles
    peaks: Singles  # [rows]


@dataclass(frozen=True, slots=True)
class TrainingSet:
    digests: Digests  # [rows]
    sampled: NDArray[np.bool_]  # [rows]
    points: NDArray[np.float16]  # [rows, width]: embeddings, or hashed words
    terms: TermCounts
    spaces: Mapping[str, Space]  # of tokens and hidden states; the rows are their first points
    anchors: NDArray[np.float16] | None
    cues: Mapping[str, CuePeaks]  # by question
    labels: Mapping[str, FieldLabels]  # by field
    taught: Mapping[str, SomeScores]  # by question: the teacher's
    read: Mapping[str, SomeScores]  # by question: the model's, before any correction
    values: Mapping[str, ValueOutcomes]  # by open field
    is_approximate: bool  # some of `read` is from under another prompt
