"""Says in words what the model is shown, and how each field is read."""

import textwrap
from collections.abc import Collection, Sequence

from fieldwise.engine.trie import WHOLE_TRIE_TOKENS
from fieldwise.prompts import wording as prompt
from fieldwise.schema.fields import ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.plan import Plan
from fieldwise.scoring.fitted import Fitted
from fieldwise.scoring.open_fields import token_budget
from fieldwise.scoring.reading import Reading
from fieldwise.scoring.remote import ModelScorer
from fieldwise.scoring.scorer import Readings, Request, Scorer
from fieldwise.scoring.tree import TreeScorer
from fieldwise.scoring.verdicts import judged_in
from fieldwise.scoring.windows import is_long

_SHOWN = 4000  # characters of the text


class Watched:
    """A scorer that notes which fields another asked in full."""

    def __init__(self, inner: Scorer) -> None:
        self._inner, self.careful = inner, set[Field]()

    def score(self, requests: Sequence[Request]) -> Readings:
        for reading in self._inner.score(requests):
            self.careful |= reading.careful if isinstance(reading, Reading) else set()
            yield reading


def fitted_explanation(fitted: Fitted, plan: Plan) -> str:
    methods = {field.pointer: fitted.method(plan, field.pointer) for field in plan.fields}
    lines = [f"  {pointer or '(root)'}  {', '.join(own)}" for pointer, own in methods.items() if own]
    return "\n".join(["The task is fitted, and answers each field from these sources:", *lines])


def explanation(scorer: ModelScorer, text: str, careful: Collection[Field], fitted: Fitted | None = None) -> str:
    """`careful` are the fields that were asked in full for this text."""
    spec, judged = scorer.spec, judged_in(scorer.spec, text)
    learnt = [f for f in spec.plan.fields if fitted and "branch" not in fitted.method(spec.plan, f.pointer)]
    unread = [*judged, *learnt]
    lines = [_of_tree(scorer, text, careful, unread) if isinstance(scorer, TreeScorer) else scorer.explanation(text)]
    if is_long(spec, text):
        lines.append("The text is too long for one prompt, so each window that is read takes its place in turn.")
    if judged:
        lines.append("These verdicts are read otherwise, each as a yes or no about its nearest passages alone:")
        lines += [f"  {field.pointer or '(root)'}" for field in judged]
    return "\n".join(lines)


def _of_tree(scorer: TreeScorer, text: str, careful: Collection[Field], unread: Collection[Field]) -> str:
    spec, frame, chat = scorer.spec, scorer.script.frame, scorer.engine.chat
    length, shown = len(frame.text_tokens(text.strip())), textwrap.shorten(text, _SHOWN) if len(text) > _SHOWN else text
    fields = {field: how for field in spec.plan.fields if field not in unread and (how := _method(scorer, field))}
    keyed = {question.field for question in scorer.script.depths}
    lines = [
        f"Prompt ({len(frame.prefix):,} tokens, computed once), then the text ({length:,}):",
        chat.show([*frame.before, shown.strip(), *frame.after]),
        "Fields, each on a branch after that:",
    ]
    if scorer.questioner and careful and not any(field in keyed or isinstance(field, OpenField) for field in fields):
        lines = ["Fields, of which none has a cheap reading:"]
    for field, how in fields.items():
        level = f", on dependency level {field.level + 1}" if field.level else ""
        effort = f"; {'asked in full' if field in careful else 'read cheaply'}" * bool(scorer.questioner)
        lines.append(f"  {field.pointer or '(root)'}  {prompt.opening(field, {})}  {how}{level}{effort}")
    if scorer.questioner and careful:
        lines += ["A field is asked in full after this:", chat.show([*scorer.questioner.frame.before, shown.strip()])]
    return "\n".join(lines)


def _method(scorer: TreeScorer, field: Field) -> str | None:
    if scorer.script.is_shortlisted(field):
        return f"{len(field.options):,} options, shortlisted by retrieval score and then scored"
    if isinstance(field, ChoiceField):
        question = next((q for q in scorer.spec.plan.questions if q.field is field), None)
        if question is None:
            return "a constant"
        whole = scorer.script.only_asks or scorer.script.trie(question, {}).cost <= WHOLE_TRIE_TOKENS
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
