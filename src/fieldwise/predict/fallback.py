"""A cascade: the records that one reader would flag go on to another."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from fieldwise.core.arguments import Text
from fieldwise.core.errors import GenerationError, RowError
from fieldwise.core.results import Result, ReviewReason
from fieldwise.read.reader import BATCH_TEXTS
from fieldwise.schema.plan import Plan

Outcome = Result[Any] | RowError
Answer = Callable[[list[Text]], Iterator[Outcome]]


def cascade(
    plan: Plan,
    first: Answer,
    second: Answer,
    texts: Iterable[Text],
    passed_on: Callable[[Outcome], None] | None = None,
    *,
    is_certified: bool = False,
) -> Iterator[Outcome]:
    """Lazy and in order. `passed_on` is shown what `first` made of each text that `second` then answers.

    Where `first` `is_certified`, its bound says nothing of what `second` answers, so those records stay flagged.
    """
    texts = iter(texts)
    while batch := list(islice(texts, BATCH_TEXTS)):
        outcomes = list(first(batch))
        again = second([text for text, own in zip(batch, outcomes, strict=True) if _is_doubted(own)])
        for outcome in outcomes:
            if _is_doubted(outcome) and (other := _as_fallback(plan, next(again))):
                if passed_on:
                    passed_on(outcome)
                yield _still_flagged(other, outcome) if is_certified else other
            else:  # where the fallback fails, the first answer stands with its reasons
                yield outcome


def _is_doubted(outcome: Outcome) -> bool:
    return outcome.needs_review if isinstance(outcome, Result) else isinstance(outcome, GenerationError)


def _as_fallback(plan: Plan, outcome: Outcome) -> Result[Any] | None:
    """With the first reader's type, and valid under its schema."""
    if not isinstance(outcome, Result):
        return None
    try:
        return replace(outcome, value=plan.schema.typed(outcome.to_dict()["value"]), source="fallback")
    except GenerationError:
        return None


def _still_flagged(result: Result[Any], first: Outcome) -> Result[Any]:
    """The reasons why the bound leaves the record out. Those about a field were about the answer that is replaced."""
    reasons = first.review_reasons if isinstance(first, Result) else ()
    kept = [reason for reason in reasons if reason.field is None] or [ReviewReason("below_threshold")]
    return replace(result, review_reasons=tuple(dict.fromkeys([*kept, *result.review_reasons])))
