"""A run that writes JSON Lines as they are answered, in the input's order. It keeps nothing, so it cannot resume."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO, Any

from fieldwise.batch.drifting import DriftCheck
from fieldwise.batch.rows import Rows, RunRequest, Source, Tally, in_batches
from fieldwise.batch.worker import Answerer, Item
from fieldwise.core.errors import ModelError
from fieldwise.files.writers import json_line


def stream_file(
    request: RunRequest,
    answer: Answerer,
    out: IO[str],
    on_progress: Callable[[Tally], None],
    drift: DriftCheck | None = None,
) -> Tally:
    with request.open_input() as table:
        rows = Rows(table, request)
        tally, drift = rows.tally, drift or DriftCheck()
        drift.test(lambda: ((item.row, item.text) for _, item in rows.items() if not item.error))  # before any is out
        # Which rows will fail is not known yet, and those drop out of the sample.
        sample = set(random.Random(table.digest()).sample(range(1, tally.rows + 1), min(request.audit, tally.rows)))
        waiting: deque[tuple[int, Source]] = deque()
        outcomes: dict[int, dict[str, Any]] = {}
        facts = None

        def items() -> Iterator[Item]:
            for source, item in rows.items():
                waiting.append((item.row, source))
                yield item

        with closing(answer(in_batches(items()), None)) as answers:
            for answered in answers:
                if answered.facts != (facts := facts or answered.facts):
                    raise ModelError("the workers do not compute alike; give each the same model and --precision")
                outcomes.update(answered.outcomes)
                while waiting and waiting[0][0] in outcomes:
                    number, source = waiting.popleft()
                    outcome = drift.marked(number, outcomes.pop(number))
                    out.write(json_line(rows.answered(number, source, outcome, audit=number in sample)))
                out.flush()
                tally.advance(answered)
                on_progress(tally)
    return tally
