"""Whether a run's file is unlike what its task was fitted on, and which of its rows are the new ones."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from fieldwise.labels.labelled import readable
from fieldwise.predict.pipeline import Pipeline
from fieldwise.reports.drift import can_drift, compare_texts

_BATCH = 512

Texts = Callable[[], Iterator[tuple[int, Any]]]  # each row's number and its text, from the start at each call


class DriftCheck:
    def __init__(self, pipeline: Pipeline | None = None) -> None:
        """Its model is never loaded."""
        self._pipeline = pipeline
        self.has_drifted = False
        self.new_rows: set[int] = set()

    def test(self, texts: Texts) -> None:
        """A sample decides. Only a file that has drifted is embedded whole."""
        if self._pipeline is None or not can_drift(self._pipeline):
            return

        def rows() -> Iterator[tuple[str, str]]:
            found = readable((str(number), text) for number, text in texts())
            return ((number, text) for number, text in found if isinstance(text, str))

        comparison = compare_texts(self._pipeline, rows())
        if comparison is None or not comparison.has_drifted:
            return
        self.has_drifted, every = True, rows()
        while batch := list(islice(every, _BATCH)):
            flags = comparison.are_new([text for _, text in batch])
            self.new_rows |= {int(number) for (number, _), is_new in zip(batch, flags, strict=True) if is_new}

    def marked(self, number: int, outcome: dict[str, Any]) -> dict[str, Any]:
        """A new row's outcome, as the task gives it for a text that it finds unfamiliar by itself."""
        reason = {"code": "unfamiliar_text", "field": None}
        if number not in self.new_rows or "error" in outcome or reason in outcome["review_reasons"]:
            return outcome
        fields = {pointer: entry | {"calibrated": False} for pointer, entry in outcome["fields"].items()}
        reasons = [*outcome["review_reasons"], reason]
        return outcome | {"fields": fields, "needs_review": True, "review_reasons": reasons}
