"""Compares texts with those that a task was fitted on."""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fieldwise.core.arguments import Text, as_text
from fieldwise.core.errors import InputError
from fieldwise.core.results import Report
from fieldwise.labels.splitting import text_key
from fieldwise.learn import novelty
from fieldwise.learn.heads import Singles
from fieldwise.learn.metrics import Flags
from fieldwise.learn.novelty import Familiar
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import points_of
from fieldwise.read.fitted import Fitted

_MOST_TEXTS, _MOST_COMPARED = 3000, 1000
_RISK, _CROWD_RISK = 0.01, 0.02  # of a false alarm, in each of the two tests
_DOUBT = 0.1  # in texts that have drifted, crowds are taken for real up to this chance
_SLIGHT_SHARE = 0.02  # in a large file, a difference can be certain and still not matter
_FEWEST_COMPARED = 20
_MOST_KEPT_CHARACTERS = 50_000  # of a server's text, to bound its memory
_GROUPS, _EXAMPLES, _EXAMPLE_LENGTH = 10, 3, 300


def familiar_of(fitted: Fitted | None) -> Familiar:
    if fitted is None or fitted.familiar is None:
        raise InputError("the task holds no sample of its texts to compare with; fit it, or fit it again")
    if len(fitted.familiar.points) < novelty.FEWEST_POINTS:
        raise InputError(f"drift needs a task that was fitted on {novelty.FEWEST_POINTS} texts or more; fit it again")
    return fitted.familiar


def can_drift(pipeline: Pipeline) -> bool:
    familiar = pipeline.task.fitted.familiar if pipeline.task.fitted else None
    return familiar is not None and len(familiar.points) >= novelty.FEWEST_POINTS


class Comparison:
    """Of a sample of texts with those of the fit. They have drifted if many are unfamiliar, or some crowd together."""

    def __init__(self, pipeline: Pipeline, sample: Sequence[tuple[str, str]], known: dict[str, Singles]) -> None:
        """`sample` has places and texts, in a random order. `known` has some texts' points, and gains the others."""
        from scipy.stats import binom, fisher_exact

        self._pipeline, self._familiar, self._known = pipeline, familiar_of(pipeline.task.fitted), known
        copies = Counter(text_key(text) for _, text in sample)
        self._distinct = list({text_key(text): (place, text) for place, text in sample}.values())
        self._counts = np.array([copies[text_key(text)] for _, text in self._distinct])
        self._points = points = self._points_of([text for _, text in self._distinct])
        known.update(zip((text for _, text in self._distinct), points, strict=True))
        unfamiliar, fitted = ~np.array(list(map(self._familiar.knows, points))), len(self._familiar.points)
        strangers, rows = unfamiliar.sum(), self._counts[unfamiliar].sum()
        self.unfamiliar = share = float(rows / len(sample))
        alarms = max(int(novelty.FALSE_ALARMS * (fitted + 1)), 1)  # as many of the fitted texts lie as far out
        chance = fisher_exact([[strangers, len(points) - strangers], [alarms, fitted - alarms]], "greater").pvalue
        # One new text in many copies, such as a robot's, is not one draw among many.
        is_flooded = share > 0.5 and binom.sf(rows - 1, len(sample), alarms / fitted) < _RISK
        self.has_drifted = bool(is_flooded or (chance <= _RISK and share > novelty.FALSE_ALARMS + _SLIGHT_SHARE))
        most = min(_MOST_COMPARED, max(fitted, 300))
        self.has_drifted = self.has_drifted or self._is_crowded(points[:most], _CROWD_RISK)
        # Marking crowds marks some usual texts too, so it is not done where the unfamiliar ones are all that is new.
        has_crowds = self.has_drifted and self._is_crowded(points[~unfamiliar][:most], _DOUBT)
        self._crowded = points[:most] if has_crowds else None

    def are_new(self, texts: Sequence[str]) -> Flags:
        """Whether each is unfamiliar, or lies in one of the sample's new groups. They need not be of the sample."""
        return self._are_new(self._points_of(texts))

    def groups(self) -> list[dict[str, Any]]:
        rows = np.flatnonzero(self._are_new(self._points))
        return _groups([self._distinct[row] for row in rows], self._points[rows], self._counts[rows])

    def _are_new(self, points: Singles) -> Flags:
        is_new: Flags = ~np.array(list(map(self._familiar.knows, points)))
        if self._crowded is None:
            return is_new
        return is_new | novelty.in_crowds(self._familiar.wide, self._crowded, points)

    def _is_crowded(self, points: Singles, risk: float) -> bool:
        """Texts like a warm start's new sample are no news, though the kept rows make its topics look rare."""
        if len(points) < _FEWEST_COMPARED:
            return False
        latest = self._familiar.is_latest
        samples = [None] if latest is None else [None, latest]
        tests = (novelty.compare(self._familiar.wide, points, alike) for alike in samples)
        return all(found.chance <= risk and found.excess > _SLIGHT_SHARE for found in tests)

    def _points_of(self, texts: Sequence[str]) -> Singles:
        unread = [text for text in dict.fromkeys(texts) if text not in self._known]
        embedder = self._pipeline.embedder() if unread and not self._familiar.by_words else None
        found = dict(zip(unread, points_of(unread, embedder), strict=True))
        return np.array([found[text] if text in found else self._known[text] for text in texts])


def compare_texts(pipeline: Pipeline, rows: Iterable[tuple[str, str]]) -> Comparison | None:
    """None where there are none."""
    sample = _sample(rows)[1]
    return Comparison(pipeline, sample, {}) if sample else None


def drift(pipeline: Pipeline, rows: Iterable[tuple[str, str | InputError]]) -> Report:
    """`rows` are places and their texts."""
    familiar_of(pipeline.task.fitted)
    total, sample, failures = _sample(rows)
    if not sample:
        raise InputError("there are no texts" + "".join(f" ({row['error']})" for row in failures[:1]) + "; give some")
    found = Comparison(pipeline, sample, {})
    verdict = "These texts are unlike" if found.has_drifted else "Nothing shows that these texts differ from"
    notes = [f"{verdict} those that the task was fitted on; {found.unfamiliar:.1%} of them are unfamiliar."]
    if found.has_drifted:
        notes.append("The error bound and the calibration may not hold. Label some of them, and fit again.")
    if len(sample) < total:
        notes.append(f"A random {len(sample):,} of the {total:,} rows were compared.")
    content = {"drifted": found.has_drifted, "unfamiliar": found.unfamiliar, "groups": found.groups()}
    return Report(
        kind="drift", rows=len(sample), fields={}, record=None, gate=[], failures=failures, notes=notes, drift=content
    )


class RecentTexts:
    """The same test over the last texts that a server has read. Thread-safe."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._texts, self._added = pipeline, deque[str](maxlen=_MOST_COMPARED), 0
        self._known: dict[str, Singles] = {}
        self._status: dict[str, Any] = {"drifted": False, "unfamiliar": 0.0, "rows": 0}
        self._adding, self._testing = threading.Lock(), threading.Lock()

    @classmethod
    def of(cls, pipeline: Pipeline) -> "RecentTexts | None":
        return cls(pipeline) if can_drift(pipeline) else None

    def add(self, text: Text) -> None:
        """One that could not be read is passed over."""
        with suppress(InputError):
            kept = as_text(text)[:_MOST_KEPT_CHARACTERS]
            with self._adding:
                self._texts.append(kept)
                self._added += 1

    def status(self) -> dict[str, Any]:
        """It takes seconds once a tenth more texts have come, and is instant otherwise."""
        with self._testing:
            with self._adding:
                if self._added <= self._status["rows"] / 10:
                    return dict(self._status)
                texts, self._added = list(self._texts), 0
            self._known = {text: self._known[text] for text in texts if text in self._known}
            found = Comparison(self._pipeline, _sample(("", text) for text in texts)[1], self._known)
            self._status = {"drifted": found.has_drifted, "unfamiliar": found.unfamiliar, "rows": len(texts)}
            return dict(self._status)


def _sample(rows: Iterable[tuple[str, str | InputError]]) -> tuple[int, list[tuple[str, str]], list[dict[str, Any]]]:
    """A reservoir, shuffled, so that a file of any size takes little memory."""
    generator, total, kept, failures = np.random.default_rng(0), 0, list[tuple[str, str]](), []
    for place, text in rows:
        if not isinstance(text, str):
            failures.append({"row": place, "error": str(text)})
            continue
        total += 1
        if len(kept) < _MOST_TEXTS:
            kept.append((place, text))
        elif (slot := generator.integers(total)) < _MOST_TEXTS:
            kept[slot] = (place, text)
    return total, [kept[index] for index in generator.permutation(len(kept))], failures


def _groups(rows: Sequence[tuple[str, str]], points: Singles, counts: Any) -> list[dict[str, Any]]:
    found = sorted(novelty.groups(points), key=lambda group: -counts[group].sum())[:_GROUPS]
    return [
        {
            "rows": int(counts[group].sum()),
            "examples": [{"row": rows[row][0], "text": rows[row][1][:_EXAMPLE_LENGTH]} for row in group[:_EXAMPLES]],
        }
        for group in found
    ]
