"""Says in words what the model is shown, and how each field is read."""

from fieldwise.decode import prompt
from fieldwise.decode.trie import WHOLE_TRIE_TOKENS
from fieldwise.engine.open_fields import token_budget
from fieldwise.engine.reader import Reader
from fieldwise.schema.fields import ChoiceField, Field, ObjectField, OpenField, SetField


def explanation(reader: Reader, text: str) -> str:
    frame, chat = reader.script.frame, reader.engine.chat
    length = len(frame.text_tokens(text.strip()))
    lines = [
        f"Prompt ({len(frame.trunk):,} tokens, computed once), then the text ({length:,}):",
        chat.show([*frame.before, text.strip(), *frame.after]),
        "Fields, each on a branch after that:",
    ]
    for field in reader.plan.fields:
        if how := _method(reader, field):
            wave = f", in wave {field.wave + 1}" if field.wave else ""
            lines.append(f"  {field.pointer or '(root)'}  {prompt.opening(field, {})}  {how}{wave}")
    return "\n".join(lines)


def _method(reader: Reader, field: Field) -> str | None:
    if reader.script.is_shortlisted(field):
        return f"{len(field.options):,} options, shortlisted by nearness to the text and then scored"
    if isinstance(field, ChoiceField):
        question = next((q for q in reader.plan.questions if q.field is field), None)
        if question is None:
            return "a constant"
        whole = reader.script.trie(question, {}).cost <= WHOLE_TRIE_TOKENS
        return f"{len(field.options):,} options, scored {'exactly' if whole else 'likeliest first'}"
    presence = "scored as stated or not" if len(field.options) > 1 else None
    if isinstance(field, ObjectField):
        return presence
    if isinstance(field, SetField):
        how = f"one yes or no for each of {len(field.members):,} members"
    else:
        assert isinstance(field, OpenField)
        how = "copied from the text" if field.is_span else "written under a grammar"
        how += f", up to {token_budget(field)} tokens"
    return f"{presence}, then {how}" if presence else how
