"""Keeps the model's raw scores on disk, so that another effort, or a fit, asks only what has not been asked."""

import shelve
from contextlib import contextmanager

from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.raw_scores import Memory


@contextmanager
def remembering(extractor, path):
    """Yields the extractor. A run that is killed may lose the file, which costs only time."""
    pipeline = extractor._pipeline
    with shelve.open(str(path)) as scores:
        extractor._pipeline = Pipeline(pipeline.task, pipeline.model, memory=Memory(scores))
        yield extractor
