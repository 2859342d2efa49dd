"""Which texts are most worth labelling next. The model reads none of them, so a large file is quick."""

from collections.abc import Sequence

import numpy as np

from fieldwise.core.runtime import Embedder
from fieldwise.labels.splitting import text_key
from fieldwise.learn.heads import Singles
from fieldwise.learn.selection import most_informative
from fieldwise.learn.softmax import Floats
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import Retrieval, embedded, has_retrieval, points_of
from fieldwise.read.fitted import Fitted
from fieldwise.read.raw_scores import CachedEmbedder
from fieldwise.read.task import Task

MOST_CANDIDATES = 4000
_SAME = 0.9995  # the cosine of a text with its own stored point is above this


def suggest(pipeline: Pipeline, texts: Sequence[str], count: int) -> list[int]:
    """Best first. Copies, and texts that the last fit had labels for, come only when nothing else is left."""
    task, fitted, embedder = pipeline.task, pipeline.task.fitted, pipeline.embedder()
    order = np.random.default_rng(0).permutation(len(texts)).tolist()
    candidates = list({text_key(texts[row]): row for row in order}.values())[:MOST_CANDIDATES]
    if not candidates or not count:
        return []
    embedder = embedder and CachedEmbedder(embedder, {})
    points, familiar = points_of([texts[row] for row in candidates], embedder), fitted and fitted.familiar
    known = familiar.wide[: familiar.labelled] if familiar else points[:0]
    fresh = np.flatnonzero((points @ known.T).max(axis=1, initial=0) < _SAME)
    picks = []
    if len(fresh):
        doubt = _doubt(task, fitted, embedder, [texts[candidates[row]] for row in fresh], points[fresh])
        picks = [candidates[fresh[row]] for row in most_informative(points[fresh], doubt, known, count)]
    return list(dict.fromkeys([*picks, *candidates, *order]))[:count]


def _doubt(
    task: Task, fitted: Fitted | None, embedder: Embedder | None, texts: Sequence[str], points: Singles
) -> Floats:
    """From 0 to 1: how near a text is to a tie in some question, by the heads or else by retrieval."""
    heads = fitted.without_hidden_states().heads if fitted else None
    questions = filter(has_retrieval, task.plan.questions)
    retrievers = {question.key: Retrieval(question, task.weights, embedder) for question in questions}
    alone = [key for key in heads.by_question if key not in fitted.branches] if fitted and heads else []
    if not alone and not (embedder and retrievers):
        return np.ones(len(texts))
    doubts = []
    for text, point in zip(texts, points, strict=True):
        scores = {key: own(text, point if embedder else None) for key, own in retrievers.items()}
        if heads and alone:
            vectors = {source: own[0] for source, own in embedded([text], embedder, heads).items()} if embedder else {}
            found = heads.logprobs(text, vectors, scores)
            scores |= {key: found[key] for key in alone}
        margins = [np.diff(np.exp(np.partition(own, -2)[-2:]))[0] for own in scores.values()]
        doubts.append((1 - np.prod(margins)) ** 2)
    return np.array(doubts)
