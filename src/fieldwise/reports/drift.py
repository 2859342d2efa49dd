"""Compares texts with those that a task was fitted on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fieldwise.core.errors import InputError
from fieldwise.core.results import Report
from fieldwise.labels.splitting import text_key
from fieldwise.learn import novelty
from fieldwise.learn.heads import Singles
from fieldwise.learn.novelty import Familiar
from fieldwise.predict.pipeline import Pipeline
from fieldwise.read.features import points_of
from fieldwise.read.fitted import Fitted

_MOST_TEXTS, _MOST_COMPARED = 3000, 1000
_RISK = 0.01  # of each of the two tests
_SLIGHT_SHARE = 0.02  # in a large file, a difference can be certain and still not matter
_FEWEST_COMPARED = 20
_GROUPS, _EXAMPLES, _EXAMPLE_LENGTH = 10, 3, 300


def familiar_of(fitted: Fitted | None) -> Familiar:
    if fitted is None or fitted.familiar is None:
        raise InputError("the task holds no sample of its texts to compare with; fit it, or fit it again")
    if len(fitted.familiar.points) < novelty.FEWEST_POINTS:
        raise InputError(f"drift needs a task that was fitted on {novelty.FEWEST_POINTS} texts or more; fit it again")
    return fitted.familiar


def drift(pipeline: Pipeline, rows: Iterable[tuple[str, str | InputError]]) -> Report:
    """`rows` are places and their texts. A file drifts if many of its texts are unfamiliar, or some crowd together."""
    from scipy.stats import binom, fisher_exact

    familiar = familiar_of(pipeline.task.fitted)
    total, sample, failures = _sample(rows)
    if not sample:
        raise InputError("there are no texts" + "".join(f" ({own['error']})" for own in failures[:1]) + "; give some")
    copies = Counter(text_key(text) for _, text in sample)
    distinct = list({text_key(text): (place, text) for place, text in sample}.values())
    counts = np.array([copies[text_key(text)] for _, text in distinct])
    points = points_of([text for _, text in distinct], None if familiar.by_words else pipeline.embedder())
    unfamiliar = ~np.array(list(map(familiar.knows, points)))
    share, fitted, strangers = float(counts[unfamiliar].sum() / len(sample)), len(familiar.points), unfamiliar.sum()
    alarms = max(int(novelty.FALSE_ALARMS * (fitted + 1)), 1)  # as many of the fitted texts lie as far out
    chance = fisher_exact([[strangers, len(points) - strangers], [alarms, fitted - alarms]], "greater").pvalue
    # One new text in many copies, such as a robot's, is not one draw among many.
    is_flooded = share > 0.5 and binom.sf(counts[unfamiliar].sum() - 1, len(sample), alarms / fitted) <= _RISK
    drifted = bool(is_flooded or (chance <= _RISK and share > novelty.FALSE_ALARMS + _SLIGHT_SHARE))
    is_new = unfamiliar.copy()
    if (count := min(len(points), _MOST_COMPARED, max(fitted, 300))) >= _FEWEST_COMPARED:
        found = novelty.compare(familiar.wide, points[:count])
        if found.chance <= _RISK and found.excess > _SLIGHT_SHARE:
            drifted, is_new[:count] = True, is_new[:count] | found.is_crowded
    groups = _groups([distinct[row] for row in np.flatnonzero(is_new)], points[is_new], counts[is_new])
    verdict = "These texts are unlike" if drifted else "Nothing shows that these texts differ from"
    notes = [f"{verdict} those that the task was fitted on; {share:.1%} of them are unfamiliar."]
    notes += ["The error bound and the calibration may not hold. Label some of them, and fit again."] * drifted
    notes += [f"A random {len(sample):,} of the {total:,} rows were compared."] * (len(sample) < total)
    content = {"drifted": drifted, "unfamiliar": share, "groups": groups}
    return Report(
        kind="drift", rows=len(sample), fields={}, record=None, gate=[], failures=failures, notes=notes, drift=content
    )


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
            "examples": [{"row": rows[own][0], "text": rows[own][1][:_EXAMPLE_LENGTH]} for own in group[:_EXAMPLES]],
        }
        for group in found
    ]
