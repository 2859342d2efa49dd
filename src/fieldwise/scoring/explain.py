"""Says in words what the model is shown, and how each field is read."""

from fieldwise.engine.trie import WHOLE_TRIE_TOKENS
from fieldwise.prompts import wording as prompt
from fieldwise.schema.fields import ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.scoring.open_fields import token_budget
from fieldwise.scoring.tree import TreeScorer


def explanation(scorer: TreeScorer, text: str) -> str:
    frame, chat = scorer.script.frame, scorer.engine.chat
    length = len(frame.text_tokens(text.strip()))
    lines = [
        f"Prompt ({len(frame.prefix):,} tokens, computed once), then the text ({length:,}):",
        chat.show([*frame.before, text.strip(), *frame.after]),
        "Fields, each on a branch after that:",
    ]
    for field in scorer.spec.plan.fields:
        if how := _method(scorer, field):
            level = f", on dependency level {field.level + 1}" if field.level else ""
            lines.append(f"  {field.pointer or '(root)'}  {prompt.opening(field, {})}  {how}{level}")
    return "\n".join(lines)


def _method(scorer: TreeScorer, field: Field) -> str | None:
    if scorer.script.is_shortlisted(field):
        return f"{len(field.options):,} options, shortlisted by retrieval score and then scored"
    if isinstance(field, ChoiceField):
        question = next((q for q in scorer.spec.plan.questions if q.field is field), None)
        if question is None:
            return "a constant"
        whole = scorer.script.trie(question, {}).cost <= WHOLE_TRIE_TOKENS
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
