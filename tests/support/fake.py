"""A back end that answers by question, for tests of all that lies above the prompts."""

from types import SimpleNamespace

import numpy as np

from fieldwise.engine.trie import Scores, normalised
from fieldwise.read.wording import may_be_unstated
from fieldwise.schema.fields import STATED, OpenField
from fieldwise.values.aligning import Aligner
from fieldwise.values.rows import scalars
from support.stub import stub_model

SURE = 20.0  # log-odds


def fake_model(answer):
    """`answer(field, text)` gives the field's value for that text, or `...` for no view. `.calls` notes each."""
    model = stub_model()
    model.calls = []

    def noted(field, text):
        model.calls.append((field.pointer, text))
        return answer(field, text)

    model._engine.fake_answer = noted
    return model


def open_backend(real):
    """What to put in the place of `models.open_backend`."""

    def opened(task, wording, engine, **options):
        if not hasattr(engine, "fake_answer"):
            return real(task, wording, engine, **options)
        return SimpleNamespace(
            open=lambda text, usage, cancelled: FakeSession(engine.fake_answer, text, task.locale),
            run=engine.scheduler.run_many,
            show=lambda text, asked: text,
        )

    return opened


def done(outcome):
    yield from ()
    return outcome


class FakeSession:
    def __init__(self, answer, text, locale):
        self._answer, self.text, self._locale, self.question_tokens = answer, text, locale, 0

    def _scores(self, question, options):
        value = self._answer(question.field, self.text)
        if question.member is not None and value is not ...:
            value = question.field.members[question.member] in value
        elif options[0] is STATED and value not in (None, ...):
            value = STATED
        logits = np.array([SURE * (option == value) for option in options])
        return Scores(normalised(logits), np.ones(len(options), np.bool_))

    @staticmethod
    def _options(question):
        if isinstance(question.field, OpenField):
            return STATED, None
        return (*question.options, None) if may_be_unstated(question.field) else question.options

    def priors(self, questions):
        return done({question: np.zeros((1, len(self._options(question)))) for question in questions})

    def score(self, keyed):
        return done({question: self._scores(question, self._options(question)) for question, *_ in keyed})

    def ask(self, questions):
        """It stands by every value that it wrote."""
        found = {}
        for key in questions:
            if isinstance(key, OpenField):
                found[key] = Scores(normalised(np.array([SURE, 0.0])), np.ones(2, np.bool_))
            elif key[1] is None:
                found[key] = self._scores(key[0], key[0].options[: len(questions[key].answers)])
            else:
                is_right = self._answer(key[0].field, self.text) == key[0].options[key[1]]
                found[key] = Scores(normalised(np.array([SURE if is_right else -SURE, 0.0])), np.ones(2, np.bool_))
        return done(found)

    def write(self, fields):
        values = {field: self._answer(field, self.text) for field in fields}
        return done(
            {
                field: Aligner(field, self.text, self._locale).align(
                    value, [0.0 for _ in scalars(value)], is_final=False
                )
                for field, value in values.items()
            }
        )

    def close(self):
        pass
