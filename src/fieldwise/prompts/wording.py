"""The words that the model reads: the schema before the text, and each field's branch after it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fieldwise.core.values import to_json
from fieldwise.prompts.profiles import PromptProfile
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.keywords import MEANING, OPTION_MEANINGS, Schema, without

ANSWER_KEY = "answer"  # the name of a question that has none; it is not shown after the text
_ROOT_KEY = "value"  # a root that is no object is shown as an object's only member


@dataclass(frozen=True, slots=True)
class Wording:
    """All that comes before the text. A task file keeps it, so that fitted corrections stay true to it."""

    system: str
    examples: tuple[tuple[str, str], ...] = ()  # (text, answer)
    before_text: str = ""
    shortlisted: tuple[str, ...] = ()  # the keys of the fields whose options are shown after the text instead

    def messages(self) -> list[dict[str, str]]:
        turns = [("system", self.system)]
        for text, answer in self.examples:
            turns += [("user", text), ("assistant", answer)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", self.before_text)]]


def compose(
    profile: PromptProfile,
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
        system = "\n\n".join([profile.question_task, *about, *guidance])
        return Wording(system, profile.questions, "Text: ", keys)
    copying = profile.copying if any(isinstance(field, OpenField) for field in fields) else None
    shows_empty, full = shows_empty_answer(fields) or bool(copying), bool(profile.copying)
    lines = [_describe(field, field in shortlisted, brief=shows_empty, full=full) for field in fields if _keys(field)]
    listing = "Fields:\n" + "\n".join(lines)
    if len(lines) == 1 and not (shows_empty or examples or keys):
        before_text = "\n\n".join([*about, *guidance, listing, "Text:\n"])
        return Wording(profile.other_schema_task, profile.other_schema, before_text)
    turns = [(text, to_json(_wrapped(root, _as_shown(root, answer)))) for text, answer in examples]
    if shows_empty:
        turns.insert(0, (profile.unrelated_text, to_json(_wrapped(root, _empty_answer(root, nulls=full)))))
    if copying:  # other schemas are filled in first, to show what copying is
        opened = [field for field in fields if isinstance(field, OpenField)]
        words = copying.words * any(
            field.schema.get("type") == ["string"] and not _is_printed(field) for field in opened
        )
        documents = copying.documents * (not words or any(map(_is_printed, opened)))
        starts = ["\n\n".join([*about, *guidance, listing, "Text:\n"]), *["Text:\n"] * len(turns)]
        own = [(start + text, answer) for start, (text, answer) in zip(starts, turns, strict=False)]
        return Wording(copying.task, (*words, *documents, *own), starts[-1], keys)
    parts = ["\n".join([profile.task, *about]), *guidance, listing, *[profile.not_stated] * shows_empty]
    return Wording("\n\n".join(parts), tuple(turns), shortlisted=keys)


def printed_kind(schema: Schema) -> str | None:
    """For one case of a narrowed schema: "number", "date", "time" or "date-time", if it is one."""
    if "enum" in schema or "type" not in schema or schema.get("x-span"):
        return None
    if set(schema["type"]) <= {"number", "integer"}:
        return "number"
    kind = schema.get("description", "").removeprefix("iso-").removesuffix("-local")
    return kind if schema["type"] == ["string"] and kind in ("date", "time", "date-time") else None


def _is_printed(field: OpenField) -> bool:
    """Whether it is, or may hold, what documents have: amounts, dates and rows."""
    cases = field.schema.get("anyOf", [field.schema])
    return not field.is_span and any(printed_kind(case) or case.get("type") != ["string"] for case in cases)


def plain_words(name: str) -> str:
    """`cardArrival` and `card_arrival` both read "card arrival", but for the case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)


def is_one_question(fields: Collection[Field]) -> bool:
    """A lone yes or no is answered better when it is asked after the text, as an independent field is."""
    read = [field for field in fields if not (isinstance(field, ObjectField) and len(field.options) == 1)]
    return len(read) == 1 and _is_plain_boolean(read[0])


def empty_option(options: Sequence[Any]) -> int | None:
    """The index of the option that says "no" or "not stated", if there is one."""
    if (
        options[-1] is None
        or options[-1] is ABSENT
        or (len(options) == 2 and options[0] is True and options[1] is False)
    ):
        return len(options) - 1
    return None


def stated_count(options: Sequence[Any]) -> int:
    """How many options are neither "no" nor "not stated"; they come first."""
    return len(options) - (empty_option(options) is not None)


def may_be_unstated(field: Field) -> bool:
    """Whether it is a required choice of which a text may say nothing. A scale is a judgement, and always has one."""
    is_choice = isinstance(field, ChoiceField) and not field.ordered and not field.read_as_is
    return is_choice and len(field.options) > 1 and empty_option(field.options) is None


def empty_answers(fields: Collection[Field]) -> list[Any]:
    """The "no" or "not stated" answer of each question that has one."""
    own = [f.options[-1] for f in fields if len(f.options) > 1 and empty_option(f.options) is not None]
    return own + [False for field in fields if isinstance(field, SetField) for _ in field.members]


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
    text = ""
    for key in keys:
        inner = tree.pop(key, {})
        text += " {" if text else "{"
        text += "".join(f"{to_json(name)}: {to_json(value)}, " for name, value in tree.items()) + f"{to_json(key)}:"
        tree = inner if isinstance(inner, dict) else {}
    return text


def verbalizers(field: Field, options: Sequence[Any], *, alone: bool) -> list[str]:
    """What follows the colon for each option, with the delimiter that closes it. `alone`: no field follows."""
    closing = "}" if alone or field.parent is None or field.parent.children[-1] is field else ","
    return [
        ' {"' if option is STATED else f" {to_json(None if option is ABSENT else option)}{closing}"
        for option in options
    ]


def field_note(field: Field, examples: Sequence[tuple[str, Any]], *, full: bool = False) -> str:
    """Describes one field after the text, where no other field can see it."""
    names = ".".join(_keys(field))
    words = ["" if names == ANSWER_KEY else f"{names}:", *(outer.description for outer in field.line()[1:-1])]
    allowed = _allowed(field, "Choose the best of", "", full)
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


def _keys(field: Field) -> tuple[str, ...]:
    if field.shown_as:
        return (field.shown_as,)
    root = field.line()[0]
    return field.path if isinstance(root, ObjectField) and len(root.options) == 1 else (_ROOT_KEY, *field.path)


def _wrapped(root: Field, value: Any) -> Any:
    return {_ROOT_KEY: value} if _keys(root) else value


def _member_key(member: Any) -> str:
    return member if isinstance(member, str) else to_json(member)


def _describe(field: Field, is_shortlisted: bool, *, brief: bool, full: bool) -> str:
    """With `brief`, the worked answer shows which fields are booleans, so their lines need not.

    With `full`, what lists hold is described too, values are asked for as printed, and any may be null.
    """
    indent = "  " * (len(_keys(field)) - 1)
    words = [f"{indent}- {_keys(field)[-1]}:", field.description]
    if field.variant:
        tag, picks = field.variant
        cases = " or ".join(to_json(_nulled(tag.options)[pick]) for pick in picks)
        words.append(f"(when {tag.path[-1]} is {cases})")
    if is_shortlisted:
        words.append(f"One of the options given after the text{_or_null(field)}.")
    elif not (brief and field.description and _is_plain_boolean(field)):
        words.append(_allowed(field, "Options:", indent, full))
    return " ".join(filter(None, words))


def _allowed(field: Field, before_options: str, indent: str, full: bool) -> str:
    if _is_plain_boolean(field):
        return "true or false"
    if isinstance(field, ChoiceField):
        return before_options + _list_options(field.options, field.option_descriptions, indent)
    if isinstance(field, SetField):
        members = [_member_key(member) for member in field.members]
        each = f" ({field.item_description})" * bool(full and field.item_description)
        return f"true or false for each{each} of:" + _list_options(members, field.member_descriptions, indent)
    if isinstance(field, OpenField):
        null = " or null" if full and field.schema.get("type") != ["array"] else _or_null(field)
        if not field.is_span:
            return _sketch(field.schema, full) + null
        meaning = full and field.schema.get("items", {}).get(MEANING)
        pieces = "list of pieces" + f" ({meaning})" * bool(meaning) if "items" in field.schema else "words"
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


def _sketch(schema: Schema | bool, full: bool) -> str:
    """A narrowed schema in a few words."""
    if isinstance(schema, bool) or "$ref" in schema:
        return "any value" if isinstance(schema, bool) else "the same again"
    if full and MEANING in schema:
        return f"{_sketch(without(schema, MEANING), full)} ({schema[MEANING]})"
    if "enum" in schema:
        meanings = (full and schema.get(OPTION_MEANINGS)) or [""] * len(schema["enum"])
        return " | ".join(
            to_json(v) + f" ({own})" * bool(own) for v, own in zip(schema["enum"][:50], meanings, strict=False)
        )
    if "anyOf" in schema:
        return " or ".join(_sketch(case, full) for case in schema["anyOf"])
    if "properties" in schema:
        members = (
            f"{to_json(name)}: {_sketch(inner, full)}"
            + (f" ({inner['title']})" if "title" in inner and not full else "")
            for name, inner in schema["properties"].items()
            if isinstance(inner, dict)
        )
        return "{" + ", ".join(members) + "}"
    if "prefixItems" in schema:
        return "[" + ", ".join(_sketch(item, full) for item in schema["prefixItems"]) + "]"
    if "items" in schema:
        return f"list of {_sketch(schema['items'], full)}"
    if full and (printed := printed_kind(schema)):
        return f"{printed.replace('-', ' and ')} as printed"
    kind = " or ".join(schema.get("type", ["any value"]))
    if "description" in schema:
        name = schema["description"].removeprefix("iso-")
        return f"{kind} ({'YYYY-MM-DD' if name == 'date' else name})"
    return f"{kind} matching {schema['pattern']}" if "pattern" in schema else kind


def _empty_answer(field: Field, *, nulls: bool) -> Any:
    """False or null where the field allows it. Where it does not: null with `nulls`, and else STATED."""
    if empty_option(field.options) is not None:
        return _nulled(field.options)[-1]
    if isinstance(field, SetField):
        return dict.fromkeys(map(_member_key, field.members), False)
    if isinstance(field, OpenField) and field.schema.get("type") == ["array"] and not field.schema.get("minItems"):
        return []
    if nulls and (isinstance(field, OpenField) or may_be_unstated(field)):
        return None
    children = field.children if isinstance(field, ObjectField) else []
    answers = {child.path[-1]: _empty_answer(child, nulls=nulls) for child in children if not child.variant}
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
