"""A field as a full question after the text, with no schema around it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fieldwise.core.values import to_json
from fieldwise.core.words import plain_words
from fieldwise.read.demonstrations import ASKING_TASK
from fieldwise.read.wording import ANSWER_KEY, Wording, aside, worked_lines
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, Question, SetField

YES_NO = ("Yes", "No")
_NOT_STATED = "not stated"
_ABOUT_NULL = re.compile(
    r"(?<=[.!?])\s+[^.!?]*\bnull\b[^.!?]*[.!?]?", re.IGNORECASE
)  # a later sentence, meant for JSON
_STATEMENT_IN_TEXT = re.compile(r"\bthe (?:claim|hypothesis|statement)\b", re.IGNORECASE)
_VERDICTS = (  # the options that affirm, that deny, and that say neither
    ("yes", "true", "entailed", "entailment", "supported", "supports"),
    ("no", "false", "contradicted", "contradiction", "refuted", "refutes"),
    (
        *("not mentioned", "not stated", "not specified", "not addressed", "unspecified", "unknown", "unclear"),
        *("neutral", "not enough info", "not enough information"),
    ),
)


class Asked(NamedTuple):
    note: str  # ends the user's turn
    answers: tuple[str, ...]  # how the assistant's turn begins, for each option


def asking_wording(root: Field, instructions: str | None) -> Wording:
    about = f"The text: {root.description}\n\n" if root.description and len(list(root.walk())) > 1 else ""
    return Wording("\n\n".join(filter(None, [ASKING_TASK, instructions])), before_text=f"{about}Text:\n")


def ask(
    question: Question, shown: Sequence[int], seen: Mapping[Field, Any], examples: Sequence[tuple[str, Any]]
) -> Asked:
    """`shown` are the options to choose among. `seen` holds the answers that the field depends on."""
    field = question.field
    lines = [*(worked_lines(field, examples) if examples else ()), *_known(seen)]
    options = [question.options[index] for index in shown]
    if isinstance(field, SetField) and question.member is not None:
        member, meaning = field.members[question.member], field.member_descriptions[question.member]
        subject = " ".join(filter(None, [_subject(field), field.item_description]))
        lines.append(f'{subject}\nIs "{_label(member)}"{aside(meaning)} one of them?')
    elif options[0] is STATED:
        lines.append(f"{_subject(field)}\nDoes the text give this?")
    elif len(options) == 2 and options[0] is True and options[1] is False:
        assert isinstance(field, ChoiceField)
        meanings = [field.option_descriptions[index] for index in shown]
        sides = (f"{word} means: {meaning}" for word, meaning in zip(YES_NO, meanings, strict=True) if meaning)
        lines += [_yes_or_no(field), *sides]
    else:
        assert isinstance(field, ChoiceField)
        labels, meanings = _labels(options), [field.option_descriptions[index] for index in shown]
        if any(meanings) or any("," in label for label in labels):
            pairs = zip(labels, meanings, strict=True)
            listed = "".join(f"\n{label}: {meaning}" if meaning else f"\n{label}" for label, meaning in pairs)
        else:
            listed = f" {', '.join(labels)}."
        lines.append(f"{_subject(field).rstrip('.?')}? Answer with one of:{listed}")
        return Asked("\n\n" + "\n".join(lines), tuple(f"Answer: {label}\n" for label in labels))
    return Asked("\n\n" + "\n".join(lines), YES_NO)


def propose(field: ChoiceField, index: int, seen: Mapping[Field, Any]) -> Asked:
    """One option of a long list, by itself: among many that are alike, a model's choice follows their order."""
    option, meaning = field.options[index], field.option_descriptions[index]
    label = f'"{plain_words(_label(option))}"' + aside(meaning)
    return Asked(
        "\n\n" + "\n".join([*_known(seen), f"{_subject(field).rstrip('.')}: is {label} the best answer?"]), YES_NO
    )


def _known(seen: Mapping[Field, Any]) -> list[str]:
    return [f"{_name(field)}: {to_json(None if value is ABSENT else value)}" for field, value in seen.items()]


def confirm(field: Field, value: Any, meaning: str = "") -> Asked:
    label = to_json(_label(value)) + aside(meaning)
    return Asked(f"\n\n{_name(field)}: {_subject(field)}\nDoes the text give {label} as the {_name(field)}?", YES_NO)


def verdict_options(field: ChoiceField) -> tuple[int, ...]:
    """The indexes of the options that affirm, deny and say neither, if the field has just those. Else none."""
    if len(field.options) != 3 or field.ordered or not all(isinstance(own, str) for own in field.options):
        return ()
    if not any(own.description for own in field.line()[1:] or [field]) or _STATEMENT_IN_TEXT.search(_subject(field)):
        return ()
    labels = [plain_words(option).replace("-", " ").casefold() for option in field.options]
    found = [[index for index, label in enumerate(labels) if label in words] for words in _VERDICTS]
    return tuple(own[0] for own in found) if all(found) else ()


def statement_of(field: Field) -> str:
    """With its name, as a query for passages."""
    return f"{_name(field)}: {_subject(field)}".removeprefix(": ")


def is_it_true(field: Field, options: Sequence[int]) -> dict[str, Any]:
    """The schema of a boolean that asks for a verdict's first two `options`."""
    assert isinstance(field, ChoiceField)
    subject = _subject(field)
    meanings = [field.option_descriptions[index] for index in options[:2]]
    return {
        "description": subject if "?" in subject else f"According to the text, is this true? {subject}",
        "oneOf": [{"const": value, "description": own} for value, own in zip((True, False), meanings, strict=True)],
    }


def _name(field: Field) -> str:
    return "" if field.shown_as == ANSWER_KEY else " ".join(field.plain_path)


def _subject(field: Field) -> str:
    around = [outer.description or outer.plain_path[-1] for outer in field.line()[1:-1]]
    return ": ".join(
        [*(own.rstrip(".") for own in around), _ABOUT_NULL.sub("", field.description) or _name(field) or "The answer"]
    )


def _yes_or_no(field: Field) -> str:
    """A description that asks is asked as it is. A name says much that a description leaves out."""
    subject = _subject(field)
    if "?" in subject:
        return subject[0].upper() + subject[1:]
    name = f"{field.plain_path[-1]}: " if field.description and _name(field) else ""
    return f"Does the text show this? {name}{subject.rstrip('.')}."


def _label(option: Any) -> str:
    if option is None or option is ABSENT:
        return _NOT_STATED
    if isinstance(option, bool):
        return "yes" if option else "no"
    return option if isinstance(option, str) else to_json(option)


def _labels(options: Sequence[Any]) -> list[str]:
    """As plain as they can be while they differ, and none is the beginning of another's line."""
    for spell in (lambda own: _label(own).replace("_", " "), _label):
        labels = list(map(spell, options))
        if len(set(labels)) == len(labels) and all(label and label == " ".join(label.split()) for label in labels):
            return labels
    return [_NOT_STATED if option is ABSENT else to_json(option) for option in options]
