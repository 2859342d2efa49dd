"""The scorer that hands each text to one of two others."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby

from fieldwise.scoring.scorer import Readings, Request, Scorer


class SwitchScorer:
    """`open_other` is called for the first text that `is_other` picks, so it may load what is seldom needed."""

    def __init__(self, usual: Scorer, is_other: Callable[[str], bool], open_other: Callable[[], Scorer]) -> None:
        self._usual, self._is_other, self._open_other = usual, is_other, cache(open_other)

    def score(self, requests: Sequence[Request]) -> Readings:
        for is_other, alike in groupby(requests, lambda request: self._is_other(request.text)):
            yield from (self._open_other() if is_other else self._usual).score(list(alike))
