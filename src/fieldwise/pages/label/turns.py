"""Which row each person sees next. No two people are given the same one."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from fieldwise.core.errors import InputError
from fieldwise.pages.label.store import Store, row_id

AUDIT_SHARE = 0.5

_MOST_TEXTS = 20_000
_AHEAD = 2  # the model reads the next row while a person reads this one
_AWAY_SECONDS = 180.0  # browsers let a hidden tab call only once a minute
_RELOAD_SECONDS = 5.0
_RETURN_AFTER = 20  # answers; four times as many each time that the row is skipped again


def sample(texts: Iterable[str]) -> list[str]:
    """Distinct texts in a random order, which is the same at every start."""
    kept: dict[str, str] = {}
    for text in texts:
        kept.setdefault(row_id(text), text)
        if len(kept) > 2 * _MOST_TEXTS:
            kept = dict(sorted(kept.items())[:_MOST_TEXTS])
    if not kept:
        raise InputError("there are no texts to label; give some")
    return [text for _, text in sorted(kept.items())[:_MOST_TEXTS]]


@dataclass(slots=True)
class _Person:
    promised: list[str] = field(default_factory=list)  # ids, the next first
    shown: str | None = None  # the first of those, or a row that was reopened
    gone_at: float = 0.0


class Turns:
    """Not thread-safe. A text's digest alone decides whether it may be an audit row, and when."""

    def __init__(self, texts: list[str], store: Store) -> None:
        """`texts` come from `sample`."""
        self._store, self._texts = store, {row_id(text): text for text in texts}
        self._pools = {audit: [key for key in self._texts if _may_audit(key) == audit] for audit in (True, False)}
        self._people: dict[str, _Person] = {}
        self._answers = 0
        self._skips = Counter[str]()
        self._due: dict[str, int] = {}  # the number of answers at which a skipped row comes back
        self.suggested: list[str] = []  # ids, best first

    def text(self, key: str) -> str:
        if key in self._store.entries:
            return self._store.entries[key].text
        if key not in self._texts:
            raise InputError("that row is in neither file; load the page again")
        return self._texts[key]

    def is_audit(self, key: str) -> bool:
        entry = self._store.entries.get(key)
        return entry.is_audit if entry else _may_audit(key)

    def candidates(self) -> list[str]:
        """The texts that may be suggested."""
        return [self._texts[key] for key in self._pools[False] if key not in self._store.entries]

    def left(self) -> int:
        """Rows that are new, or lack a new field."""
        entries = self._store.entries
        incomplete = sum(entry.is_checked and not entry.is_complete for entry in entries.values())
        return incomplete + sum(key not in entries for key in self._texts)

    def next_rows(self, name: str) -> list[str]:
        """The ids of the row to show now, and of the one after it."""
        person = self._person(name)
        person.shown = None
        person.promised = [key for key in person.promised if self._is_open(key)]
        while len(person.promised) < _AHEAD and (key := next(self._free_rows(), None)):
            person.promised.append(key)
        if not person.promised and (key := self._last_resort()):
            person.promised.append(key)
        person.shown = next(iter(person.promised), None)
        return person.promised

    def promised(self) -> set[str]:
        return {key for person in self._people.values() for key in (*person.promised, person.shown) if key}

    def show(self, name: str, key: str | None) -> None:
        """The person is there, and has this row on screen, perhaps since before a restart."""
        self._person(name).shown = key
        for other in self._people.values():
            if key in other.promised and key != other.shown and other is not self._people[name]:
                other.promised.remove(key)

    def leave(self, name: str) -> None:
        self._person(name).gone_at = time.monotonic() + _RELOAD_SECONDS

    def note_answer(self, name: str, key: str, *, is_skipped: bool) -> None:
        person = self._person(name)
        person.promised = [other for other in person.promised if other != key]
        self._answers += 1
        if is_skipped:
            self._due[key] = self._answers + _RETURN_AFTER * 4 ** self._skips[key]
            self._skips[key] += 1

    def _person(self, name: str) -> _Person:
        now = time.monotonic()
        self._people = {other: person for other, person in self._people.items() if person.gone_at > now}
        person = self._people.setdefault(name, _Person())
        person.gone_at = now + _AWAY_SECONDS
        return person

    def _is_open(self, key: str) -> bool:
        entry = self._store.entries.get(key)
        return not entry.is_complete if entry else key in self._texts

    def _free_rows(self) -> Iterator[str]:
        """Rows that lack a new field, then skipped ones whose time has come, then new ones."""
        entries, promised = self._store.entries, self.promised()
        unfinished = [key for key, entry in entries.items() if not entry.is_complete]
        again = (
            key
            for key in sorted(unfinished, key=lambda key: not entries[key].is_checked)
            if self._answers >= self._due.get(key, 0 if entries[key].is_checked else _RETURN_AFTER)
        )
        handed_out = promised | entries.keys()
        drawn, chosen = self._pools[True], chain(self.suggested, self._pools[False])
        is_audit_due = sum(map(self.is_audit, handed_out)) < AUDIT_SHARE * (len(handed_out) + 1)
        new = chain(drawn, chosen) if is_audit_due else chain(chosen, drawn)
        return chain((key for key in again if key not in promised), (key for key in new if key not in handed_out))

    def _last_resort(self) -> str | None:
        """A row that someone else has yet to come to, or else one that has not been skipped twice."""
        for other in self._people.values():
            if len(other.promised) > 1 and other.promised[-1] != other.shown and self._is_open(other.promised[-1]):
                return other.promised.pop()
        promised = self.promised()
        skipped = [key for key in self._store.entries if self._is_open(key) and key not in promised]
        return min((key for key in skipped if self._skips[key] < 2), key=self._skips.__getitem__, default=None)


def _may_audit(key: str) -> bool:
    return int(key[-1], 16) % 2 == 1
