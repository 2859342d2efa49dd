"""Keeps the model's raw scores on disk, so that another effort, or a fit, asks only what has not been asked."""

import hashlib
import json
from contextlib import contextmanager
from unittest import mock

import numpy as np

from fieldwise.engine.trie import Scores
from fieldwise.schema.fields import Question
from fieldwise.scoring.careful import Interview
from fieldwise.scoring.tree import TreeScorer


@contextmanager
def remembering(path):
    """`path` must serve one model only. A prompt is part of each key, and open fields are always read anew."""
    known = dict(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else {}
    read_cheaply, ask = TreeScorer._read_cheaply, Interview.ask

    def recalled(names, compute):
        """`compute(keys)` gives the scores of those keys whose name is not known yet."""
        names = {key: hashlib.sha256(repr(name).encode()).hexdigest()[:24] for key, name in names.items()}
        found = yield from compute([key for key, name in names.items() if name not in known])
        with path.open("a", encoding="utf-8") as file:
            for key, own in found.items():
                known[names[key]] = [own.logprobs.tolist(), own.exact.tolist(), own.allowed_mass, own.unstated]
                print(json.dumps([names[key], known[names[key]]]), file=file)
        return {key: Scores(np.array(known[n][0]), np.array(known[n][1]), *known[n][2:]) for key, n in names.items()}

    def cheaply(tree, text, questions, opened, seen):
        if opened or any(seen.values()) or not all(question in tree.script.depths for question in questions):
            return read_cheaply(tree, text, questions, opened, seen)
        context = hashlib.sha256(repr((tree.script.frame.prefix, text.kept)).encode()).hexdigest()
        names: dict[Question, object] = {question: (context, question.key) for question in questions}
        return recalled(names, lambda missing: read_cheaply(tree, text, missing, opened, seen))

    def carefully(interview, questions):
        context = interview._questioner.frame.prefix, interview.text
        names = {key: (context, asked) for key, asked in questions.items()}
        return recalled(names, lambda missing: ask(interview, {key: questions[key] for key in missing}))

    with mock.patch.object(TreeScorer, "_read_cheaply", cheaply), mock.patch.object(Interview, "ask", carefully):
        yield
