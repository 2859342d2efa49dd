"""A yes-or-no question's cue: a vector for its own words, which a text's tokens are compared with.

It takes no labels, so it finds "rejected" for `declined` before any label has shown that word.
"""

from collections.abc import Sequence

from fieldwise.core.runtime import Embedder
from fieldwise.core.words import plain_words
from fieldwise.learn.tokens import Singles, unit
from fieldwise.schema.fields import ChoiceField, Question, SetField

_FEWEST_QUESTIONS = 4  # a cue is what sets a question apart from the others


def cues_of(questions: Sequence[Question], embedder: Embedder) -> dict[str, Singles]:
    """A unit vector by question key. None at all for few such questions."""
    wordings = {question.key: own for question in questions if (own := _wording(question))}
    if len(wordings) < _FEWEST_QUESTIONS:
        return {}
    names, meanings = (embedder.embed(own) for own in zip(*wordings.values(), strict=True))
    return dict(zip(wordings, unit(unit(names - names.mean(0)) + unit(meanings - meanings.mean(0))), strict=True))


def _wording(question: Question) -> tuple[str, str] | None:
    """Its name, and its name with its description."""
    field = question.field
    if isinstance(field, SetField) and question.member is not None:
        name, meaning = str(field.members[question.member]), field.member_descriptions[question.member]
    elif isinstance(field, ChoiceField) and field.path and len(field.options) == 2 and field.options[0] is True:
        name, meaning = field.path[-1], field.description
    else:
        return None
    return plain_words(name), f"{plain_words(name)}: {meaning}" if meaning else plain_words(name)
