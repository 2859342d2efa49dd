"""The words that the model reads: the schema before the text, and each field's branch after it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.read import demonstrations as shown
from fieldwise.schema.fields import (
    ABSENT,
    STATED,
    ChoiceField,
    Field,
    ObjectField,
    OpenField,
    Question,
    SetField,
    empty_option,
    stated_count,
)
from fieldwise.schema.keywords import MEANING, OPTION_MEANINGS, Schema, without
from fieldwise.values.printed import printed_kind

ANSWER_KEY = "answer"  # the name of a question that has none; it is not shown after the text
_ROOT_KEY = "value"  # a root that is no object is shown as an object's only member


@dataclass(frozen=True, slots=True)
class Wording:
    """All that comes before the text. A task file keeps it, so that fitted corrections stay true to it."""

    system: str
    examples: tuple[tuple[str, str], ...] = ()  # (text, answer)
    before_text: str = ""
    shortlisted: tuple[str, ...] = ()  # the keys of the fields whose options are shown after the text instead
    adapter: str | None = None  # the id of the one that reads all the fields, under `trained_wording`

    def messages(self) -> list[dict[str, str]]:
        turns = [("system", self.system)]
        for text, answer in self.examples:
            turns += [("user", text), ("assistant", answer)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", self.before_text)]]


def compose(
    root: Field,
    *,
    instructions: str | None,
    examples: Sequence[tuple[str, Any]],
    shortlisted: Collection[Field],
    independent: bool,
) -> Wording:
    """`examples` pairs a text with its answer. With `independent`, each field is described after the text."""
    fields = list(root.walk())
    keys = tuple(field.key for field in fields if field in shortlisted)
    about = [f"The text: {root.description}"] if root.description and not _keys(root) else []
    guidance = [instructions] if instructions else []
    if independent:
        system = "\n\n".join([shown.QUESTION_TASK, *about, *guidance])
        return Wording(system, shown.QUESTIONS, "Text: ", keys)
    opened = [field for field in fields if isinstance(field, OpenField)]
    shows_empty = shows_empty_answer(fields) or bool(opened)
    lines = [_describe(field, field in shortlisted, brief=shows_empty) for field in fields if _keys(field)]
    listing = "Fields:\n" + "\n".join(lines)
    before_text = "\n\n".join([*about, *guidance, listing, "Text:\n"])
    turns = [(text, to_json(_wrapped(root, _as_shown(root, answer)))) for text, answer in examples]
    if len(lines) == 1 and not (shows_empty or examples or keys):
        return Wording(shown.OTHER_SCHEMA_TASK, shown.OTHER_SCHEMA, before_text)
    if shows_empty:
        turns.insert(0, (shown.UNRELATED_TEXT, to_json(_wrapped(root, _empty_answer(root)))))
    if opened:  # other schemas are filled in first, to show what copying is
        has_words = any(field.schema.get("type") == ["string"] and not _is_printed(field) for field in opened)
        others = shown.COPIED_WORDS if has_words else ()
        if not has_words or any(map(_is_printed, opened)):
            others += shown.COPIED_AMOUNTS
        turns = [(("Text:\n" if row else before_text) + text, answer) for row, (text, answer) in enumerate(turns)]
        return Wording(shown.COPYING_TASK, (*others, *turns), "Text:\n", keys)
    parts = ["\n".join([shown.TASK, *about]), *guidance, listing, *([shown.NOT_STATED] if shows_empty else [])]
    return Wording("\n\n".join(parts), tuple(turns), shortlisted=keys)


def trained_wording(
    root: Field, wording: Wording, *, instructions: str | None = None, examples: Sequence[tuple[str, Any]] = ()
) -> Wording:
    """What an adapter reads its fields under. The shipped one learnt from these words: they change only together."""
    if any(isinstance(field, OpenField) for field in root.walk()):
        return wording  # with its examples of copying
    about = [f"The text: {root.description}"] if root.description and not _keys(root) else []
    listed = [field for field in root.walk() if _keys(field)]
    deniable = [field for field in listed if len(_keys(field)) == 1 and not may_be_unstated(field)]
    shows_empty = shows_empty_answer([inner for field in deniable for inner in field.walk()])
    listing = "Fields:\n" + "\n".join(_describe(f, f.key in wording.shortlisted, brief=shows_empty) for f in listed)
    turns = [(text, to_json(_wrapped(root, _as_shown(root, answer)))) for text, answer in examples]
    if shows_empty:
        empty = {_keys(field)[0]: _empty_answer(field) for field in deniable if not field.variant}
        turns.insert(0, (shown.UNRELATED_TEXT, to_json({k: v for k, v in empty.items() if v is not STATED})))
    return Wording("\n\n".join([shown.TRAINED_TASK, *about, *filter(None, [instructions]), listing]), tuple(turns))


def is_keyed(question: Question, wording: Wording, *, independent: bool) -> bool:
    """Whether it is read after its JSON key.

    A long list is retrieved, and with no adapter an independent choice is only asked in full.
    """
    field = question.field
    is_read_otherwise = field.key in wording.shortlisted or (independent and not wording.adapter)
    return isinstance(field, OpenField) or not is_read_otherwise


def has_prior(question: Question) -> bool:
    """Whether its answers to neutral texts show a bias. Such a text truly lies in the middle of a scale."""
    is_enum = stated_count(question.options) > 1 and not isinstance(question.options[0], bool)
    return is_enum and not question.field.read_as_is and not question.is_scale


def _is_printed(field: OpenField) -> bool:
    """Whether it is, or may hold, what documents have: amounts, dates and rows."""
    cases = field.schema.get("anyOf", [field.schema])
    return not field.is_span and any(printed_kind(case) or case.get("type") != ["string"] for case in cases)


def is_one_question(fields: Collection[Field]) -> bool:
    """A lone yes or no is answered better when it is asked after the text, as an independent field is."""
    read = [field for field in fields if not (isinstance(field, ObjectField) and len(field.options) == 1)]
    return len(read) == 1 and _is_plain_boolean(read[0])


def may_be_unstated(field: Field) -> bool:
    """Whether it is a required choice of which a text may say nothing. A scale is a judgement, and always has one."""
    is_choice = isinstance(field, ChoiceField) and not field.ordered and not field.read_as_is
    return is_choice and len(field.options) > 1 and empty_option(field.options) is None


def empty_answers(fields: Collection[Field]) -> list[Any]:
    """The "no" or "not stated" answer of each question that has one."""
    empty = [f.options[-1] for f in fields if len(f.options) > 1 and empty_option(f.options) is not None]
    return empty + [False for field in fields if isinstance(field, SetField) for _ in field.members]


def shows_empty_answer(fields: Collection[Field]) -> bool:
    """A lone yes or no needs no such example; the strong bias to true comes with having several to pick from."""
    answers = empty_answers(fields)
    return len(answers) > 1 or any(answer is not False for answer in answers)


def opening(field: Field, seen: Mapping[Field, Any], member: int | None = None) -> str:
    """The assistant's answer up to the field's colon, with the answers that it may see written first."""
    tree: dict[str, Any] = {}
    tags = {outer.variant[0]: outer.variant for outer in field.line() if outer.variant}
    for known, value in [*((tag, tag.options[picks[0]]) for tag, picks in tags.values()), *seen.items()]:
        *outer_keys, key = _keys(known)
        place = tree
        for outer_key in outer_keys:
            place = place.setdefault(outer_key, {})
        place[key] = None if value is ABSENT else value
    keys = list(_keys(field))
    if isinstance(field, SetField) and member is not None:
        keys.append(_member_key(field.members[member]))
    elif isinstance(field, ChoiceField) and member is not None:  # of a long list, which the prompt does not show
        keys.append(_member_key(field.options[member]) + aside(field.option_descriptions[member]))
    text = ""
    for key in keys:
        inner = tree.pop(key, {})
        text += " {" if text else "{"
        text += "".join(f"{to_json(name)}: {to_json(value)}, " for name, value in tree.items()) + f"{to_json(key)}:"
        tree = inner if isinstance(inner, dict) else {}
    return text


def closing(field: Field, *, alone: bool) -> str:
    """The delimiter after its value. `alone`: no field follows."""
    return "}" if alone or field.parent is None or field.parent.children[-1] is field else ","


def endings(question: Question, *, alone: bool) -> list[str]:
    """What follows the colon for each option, and then for null where a required choice may be unstated."""
    may_lack = question.member is None and may_be_unstated(question.field)
    options = (*question.options, None) if may_lack else question.options
    return [
        ' {"'
        if option is STATED
        else f" {to_json(None if option is ABSENT else option)}{closing(question.field, alone=alone)}"
        for option in options
    ]


def field_note(field: Field, examples: Sequence[tuple[str, Any]]) -> str:
    """Describes one field after the text, where no other field can see it."""
    names = ".".join(_keys(field))
    words = ["" if names == ANSWER_KEY else f"{names}:", *(outer.description for outer in field.line()[1:-1])]
    allowed = _allowed(field, "Choose the best of", "")
    words += [field.description, f"{allowed}?" if _is_plain_boolean(field) else allowed]
    return "\n\n" + "\n".join([" ".join(filter(None, words)), *worked_lines(field, examples)])


def worked_lines(field: Field, examples: Sequence[tuple[str, Any]]) -> list[str]:
    lines = []
    for text, answer in examples:
        for step in field.path:
            answer = answer.get(step, ABSENT) if isinstance(answer, dict) else ABSENT
        if answer is not ABSENT:
            lines.append(f"For the text {to_json(text)} it is {to_json(_as_shown(field, answer))}.")
    return lines


def shortlist_note(field: ChoiceField) -> str:
    """Lists the options of a field that has been cut down to its shortlist, after the text."""
    return f"\n\nOptions for {_keys(field)[-1]}:{_list_options(field.options, field.option_descriptions, '')}"


def aside(words: str | None) -> str:
    return f" ({words})" if words else ""


def _keys(field: Field) -> tuple[str, ...]:
    if field.shown_as:
        return (field.shown_as,)
    root = field.line()[0]
    return field.path if isinstance(root, ObjectField) and len(root.options) == 1 else (_ROOT_KEY, *field.path)


def _wrapped(root: Field, value: Any) -> Any:
    return {_ROOT_KEY: value} if _keys(root) else value


def _member_key(member: Any) -> str:
    return member if isinstance(member, str) else to_json(member)


def _describe(field: Field, is_shortlisted: bool, *, brief: bool) -> str:
    """With `brief`, the worked answer shows which fields are booleans, so their lines need not."""
    indent = "  " * (len(_keys(field)) - 1)
    words = [f"{indent}- {_keys(field)[-1]}:", field.description]
    if field.variant:
        tag, picks = field.variant
        cases = " or ".join(to_json(_nulled(tag.options)[pick]) for pick in picks)
        words.append(f"(when {tag.path[-1]} is {cases})")
    if is_shortlisted:
        words.append(f"One of the options given after the text{_or_null(field)}.")
    elif not (brief and field.description and _is_plain_boolean(field)):
        words.append(_allowed(field, "Options:", indent))
    return " ".join(filter(None, words))


def _allowed(field: Field, before_options: str, indent: str) -> str:
    if _is_plain_boolean(field):
        return "true or false"
    if isinstance(field, ChoiceField):
        return before_options + _list_options(field.options, field.option_descriptions, indent)
    if isinstance(field, SetField):
        members = [_member_key(member) for member in field.members]
        each = aside(field.item_description)
        return f"true or false for each{each} of:" + _list_options(members, field.member_descriptions, indent)
    if isinstance(field, OpenField):
        null = " or null" if field.schema.get("type") != ["array"] else _or_null(field)
        if not field.is_span:
            return _sketch(field.schema) + null
        pieces = "list of pieces" + aside(field.schema["items"].get(MEANING)) if "items" in field.schema else "words"
        return f"{pieces} copied from the text{null}"
    return "object" + _or_null(field)


def _or_null(field: Field) -> str:
    return " or null" if field.options[-1] is None or field.options[-1] is ABSENT else ""


def _is_plain_boolean(field: Field) -> bool:
    return (
        isinstance(field, ChoiceField)
        and len(field.options) == 2
        and field.options[0] is True
        and field.options[1] is False
        and not any(field.option_descriptions)
    )


def _nulled(options: Sequence[Any]) -> list[Any]:
    return [None if option is ABSENT else option for option in options]


def _list_options(options: Sequence[Any], descriptions: Sequence[str], indent: str) -> str:
    if not any(descriptions):
        return " " + to_json(_nulled(options))
    pairs = zip(_nulled(options), descriptions, strict=True)
    return "".join(f"\n{indent}  {to_json(value)}{': ' + meaning if meaning else ''}" for value, meaning in pairs)


def _sketch(schema: Schema | bool) -> str:
    """A narrowed schema in a few words."""
    if isinstance(schema, bool) or "$ref" in schema:
        return "any value" if isinstance(schema, bool) else "the same again"
    if MEANING in schema:
        return f"{_sketch(without(schema, MEANING))} ({schema[MEANING]})"
    if "enum" in schema:
        meanings = schema.get(OPTION_MEANINGS) or [""] * len(schema["enum"])
        return " | ".join(
            to_json(v) + aside(meaning) for v, meaning in zip(schema["enum"][:50], meanings, strict=False)
        )
    if "anyOf" in schema:
        return " or ".join(_sketch(case) for case in schema["anyOf"])
    if "properties" in schema:
        members = (
            f"{to_json(name)}: {_sketch(inner)}"
            for name, inner in schema["properties"].items()
            if isinstance(inner, dict)
        )
        return "{" + ", ".join(members) + "}"
    if "prefixItems" in schema:
        return "[" + ", ".join(_sketch(item) for item in schema["prefixItems"]) + "]"
    if "items" in schema:
        return f"list of {_sketch(schema['items'])}"
    if printed := printed_kind(schema):
        return f"{printed.replace('-', ' and ')} as printed"
    kind = " or ".join(schema.get("type", ["any value"]))
    if "description" in schema:
        name = schema["description"].removeprefix("iso-")
        return f"{kind} ({'YYYY-MM-DD' if name == 'date' else name})"
    return f"{kind} matching {schema['pattern']}" if "pattern" in schema else kind


def _empty_answer(field: Field) -> Any:
    """False or null where the field allows it. STATED for a scale, which has no such answer."""
    if empty_option(field.options) is not None:
        return _nulled(field.options)[-1]
    if isinstance(field, SetField):
        return dict.fromkeys(map(_member_key, field.members), False)
    if isinstance(field, OpenField) and field.schema.get("type") == ["array"] and not field.schema.get("minItems"):
        return []
    if isinstance(field, OpenField) or may_be_unstated(field):
        return None
    children = field.children if isinstance(field, ObjectField) else []
    answers = {child.path[-1]: _empty_answer(child) for child in children if not child.variant}
    given = {name: answer for name, answer in answers.items() if answer is not STATED}
    return given if given or field.parent is None else STATED


def _as_shown(field: Field, value: Any) -> Any:
    """A worked example's answer, in the shape that the model is asked for."""
    if isinstance(field, SetField) and isinstance(value, list):
        held = set(map(to_json, value))
        return {_member_key(member): to_json(member) in held for member in field.members}
    if isinstance(field, ObjectField) and isinstance(value, dict):
        named = ((child.path[-1], child) for child in field.children)
        return {name: _as_shown(child, value.get(name)) for name, child in named if name in value or not child.variant}
    return value
