"""Which of a row's questions a step reads, and their weights in the loss, which undo the drawing."""

import random
from collections.abc import Sequence

import numpy as np

from fieldwise.core.words import plain_words
from fieldwise.schema.fields import OpenField, Question, SetField
from training.corpus import Row
from training.shortlists import embedded

_MOST_DRAWN = 4  # of a row's empty answers, and of its others
_LONG_TEXT = 600  # characters; such a text costs more than its questions, so twice as many are drawn
_TEMPERATURE, _EVEN_SHARE = 0.08, 0.3  # of the cosines; and how much of the chance ignores them
_YES_WEIGHT = 2.0  # written rows say their yeses more plainly than people do, which teaches too high a bar


def draw(row: Row, generator: random.Random) -> dict[Question | OpenField, float]:
    weights: dict[Question | OpenField, float] = {}
    for is_empty in (True, False):
        group = [field for field, written in row.values.items() if (written in ("null", "[]")) == is_empty]
        drawn = generator.sample(group, min(len(group), _MOST_DRAWN + 1))
        weights |= {field: len(group) / len(drawn) / len(row.values) ** 0.5 for field in drawn}
    return weights | _draw_questions(row, generator) if row.answers else weights


def for_training(row: Row, generator: random.Random) -> dict[Question | OpenField, float]:
    """As `draw`, but a yes counts for more."""
    yeses = {question for question, answer in row.answers.items() if question.is_boolean and answer == 0}
    return {asked: weight * (_YES_WEIGHT if asked in yeses else 1) for asked, weight in draw(row, generator).items()}


def _draw_questions(row: Row, generator: random.Random) -> dict[Question, float]:
    """False and null are common and teach little, so they are drawn apart from the rest.

    Of many, those whose words are near the text's are preferred, since they are the ones that a model gets wrong.
    """
    empty = [q for q, answer in row.answers.items() if q.options[-1] in (False, None) and answer == len(q.options) - 1]
    most = _MOST_DRAWN * (2 if len(row.text) > _LONG_TEXT else 1)
    share = min(len(row.answers), 2 * most) ** 0.5 / len(row.answers)
    weights = {}
    for group in (empty, [question for question in row.answers if question not in empty]):
        if group is empty and len(group) > most + 1:
            weights |= {q: share / chance for q, chance in _draw_near(row.text, group, most + 1, generator).items()}
        else:
            drawn = generator.sample(group, min(len(group), most))
            weights |= {question: share * len(group) / len(drawn) for question in drawn}
    return weights


def _draw_near(text: str, questions: Sequence[Question], count: int, generator: random.Random) -> dict[Question, float]:
    """Systematic sampling. Each question that is drawn comes with the chance that it had."""
    closeness = np.exp(np.array([embedded(_words(question)) for question in questions]) @ embedded(text) / _TEMPERATURE)
    chances = np.minimum(count * ((1 - _EVEN_SHARE) * closeness / closeness.sum() + _EVEN_SHARE / len(questions)), 1)
    is_drawn = np.diff(np.floor(np.cumsum([generator.random(), *chances]))) > 0
    return {questions[index]: float(chances[index]) for index in np.flatnonzero(is_drawn)}


def _words(question: Question) -> str:
    field, member = question.field, question.member
    if isinstance(field, SetField) and member is not None:
        return f"{plain_words(str(field.members[member]))}: {field.member_descriptions[member]}"
    if member is not None:
        return plain_words(str(field.options[member]))
    return f"{plain_words(str(field.path[-1]))}: {field.description}"
