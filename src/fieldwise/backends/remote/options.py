"""Scores options from the few likeliest tokens that a server shows.

As in the token tree, an option's probability is the product, over the forks on its path, of the softmax over the
tokens allowed there. A token that is not shown is at most as likely as the last that is, and all of them together
have what the shown ones leave. Options with no token shown get that bound, and are marked as not scored.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldwise.backends.remote.answers import Member, one_of
from fieldwise.backends.remote.server import TOP_TOKENS, Ask, Messages, Piece, Reply, Server, Token
from fieldwise.core.errors import GenerationError

# The correction for label bias can multiply a small probability by ten or more, so these are far below 0.01.
_NEGLIGIBLE = 0.001  # forks with less than this together are not asked about
_TIGHT = 0.0001  # a bound above this is worth asking again, of a server that shows as many tokens as are wanted
_MORE_TOKENS = (100, 4000)
_LEAST = 1e-30
_GARBLED = "\ufffd".encode()
# Where all tokenizers end a token: after a word, after the quote before one, and at a colon.
_BOUNDARY = re.compile(rb'^ "(?=[A-Za-z0-9])|[A-Za-z](?=[ _./:-])|:(?= )')

Members = tuple[int, ...]  # indexes of endings
_Groups = dict[Members, tuple[float, bytes]]  # for each: its probability, and its likeliest token
Send = Callable[[Callable[..., Reply], Ask], Reply]


class Choice(NamedTuple):
    """What may follow `start`. An ending is a whole answer if it closes with , } or a line's end."""

    messages: Messages
    start: str  # JSON up to a colon, or nothing where the answer is in plain words
    endings: Sequence[str]
    owners: Sequence[int]  # the option that each ending stands for
    schema: Any = None  # of the member
    offers_null: bool = False  # the last option is only there to be measured, and cannot be the answer


class Shares(NamedTuple):
    probabilities: NDArray[np.float64]
    exact: NDArray[np.bool_]
    allowed_mass: float


class _Fork(NamedTuple):
    mass: float
    written: bytes
    members: Members


def score_choice(server: Server, send: Send, choice: Choice, *, prunes: bool = True) -> Shares:
    """`send` calls one of the server's methods."""
    if server.continues and (shares := _Search(choice).ask_at_forks(server, send, prunes=prunes)):
        return shares
    return _Search(choice if choice.start else _as_member(choice)).follow_answer(server, send)


def _as_member(choice: Choice) -> Choice:
    """A server can be held only to JSON."""
    words = [ending.partition(": ")[2].removesuffix("\n") or ending for ending in choice.endings]
    endings = [f" {json.dumps(own, ensure_ascii=False)}}}" for own in words]
    return choice._replace(start='{"answer":', endings=endings, schema=one_of(words))


class _Search:
    def __init__(self, choice: Choice) -> None:
        self._choice, self._owners = choice, np.array(choice.owners)
        self._is_whole = [ending.endswith((",", "}", "\n")) for ending in choice.endings]
        self._bodies = [e[: len(e) - whole].encode() for e, whole in zip(choice.endings, self._is_whole, strict=True)]
        self._pieces: list[dict[int, Piece]] = []  # of each ending by offset, where the server tells them
        self._seen, self._unseen = np.zeros(self._owners.max() + 1), np.zeros(self._owners.max() + 1)
        self._winnable = self._seen[: len(self._seen) - choice.offers_null]  # a view
        self._unresolved: list[_Fork] = []
        self._allowed_mass: float | None = None

    def ask_at_forks(self, server: Server, send: Send, *, prunes: bool) -> Shares | None:
        """A request for each fork that matters. None where no option's token was shown."""
        choice = self._choice
        is_exact = not choice.start or all(self._is_whole)
        splits = [server.split(choice.start, ending) for ending in choice.endings] if is_exact else [None]
        if all(splits):
            offsets = (accumulate((len(piece.text) for piece in own or ()), initial=0) for own in splits)
            self._pieces = [dict(zip(at, own or (), strict=False)) for at, own in zip(offsets, splits, strict=True)]
        frontier = [_Fork(1.0, b"", tuple(range(len(choice.endings))))]
        while frontier:
            frontier.sort()
            fork = self._past_forced(frontier.pop())
            if prunes and fork.mass + sum(own.mass for own in frontier) < _NEGLIGIBLE * self._winnable.sum():
                self._unresolved += [fork, *frontier]
                break
            for count in _MORE_TOKENS if self._pieces else (TOP_TOKENS,):
                steps = send(server.next_tokens, self._ask(fork, count)).steps
                groups, bound = self._sorted_out(fork, steps[-1].top if steps else [])
                if groups and bound < _TIGHT * sum(mass for mass, _ in groups.values()):
                    break
            frontier += self._share_out(self._after_space(fork, groups, bound), self._with_end(fork, groups), bound)
        return self._shares() if self._winnable.any() else None

    def follow_answer(self, server: Server, send: Send) -> Shares:
        """One request, held to the options, which shows the forks on the path that it takes."""
        choice, member = self._choice, Member(self._choice.start)
        self._bodies = [body.lstrip() for body in self._bodies]
        schema = member.schema(choice.schema, is_last=not any(ending.endswith(",") for ending in choice.endings))
        budget = len(choice.start.encode()) + max(map(len, self._bodies)) + 24
        reply = send(server.complete, Ask(choice.messages, schema=schema, max_tokens=budget, top=TOP_TOKENS))
        fork: _Fork | None = _Fork(1.0, b"", tuple(range(len(self._bodies))))
        steps, written = member.steps(reply), b""
        for taken, top in steps:
            if fork is None or not (members := self._fitting(fork, taken.text, strips=True)):
                break
            # Whatever else is allowed is no likelier than what was taken.
            shown = top if taken in top else [*top, taken]
            groups, bound = self._sorted_out(fork, shown, strips=True, ceiling=math.exp(taken.logprob))
            written = (written + taken.text).lstrip()
            if members == fork.members and len(groups) == 1 and not written:
                continue  # still before the value
            forks = self._share_out(fork, groups, bound)
            self._unresolved += [other for other in forks if other.members != members]
            fork = next((own._replace(written=written) for own in forks if own.members == members), None)
        if fork is None and self._winnable.any():
            return self._shares()
        # The tokens were garbled, so the text tells which option it was. It has an even share at least.
        fork = fork or _Fork(0.0, b"", ())
        self._unresolved += [fork] * bool(fork.members)
        try:
            value = json.dumps(member.value(reply), ensure_ascii=False).encode() + b","
        except (LookupError, ValueError):
            value = b"\0"
        found = self._fitting(_Fork(1.0, b"", fork.members), value)
        if not found or self._owners[found[0]] >= len(self._winnable):
            raise GenerationError(f"the server ignored the schema, and wrote none of the options: {reply.text[:80]!r}")
        shares = self._shares()
        shares.exact[self._owners[found[0]]] = True
        return shares

    def _after_space(self, fork: _Fork, groups: _Groups, bound: float) -> _Fork:
        """Tokenizers part a space from digits alone. Before any other option it mostly leads to something else."""
        following = (self._bodies[member][len(fork.written) :][:1] for member in fork.members)
        if self._pieces or not fork.written.endswith(b" ") or any(own.isdigit() for own in following):
            return fork
        return fork._replace(mass=fork.mass * (sum(mass for mass, _ in groups.values()) + bound))

    def _with_end(self, fork: _Fork, groups: _Groups) -> _Groups:
        """An option in plain words that ends here has all that no other goes on with, as in the token tree."""
        ended = tuple(member for member in fork.members if self._bodies[member] == fork.written)
        if self._choice.start or not ended:
            return groups
        others = sum(mass for members, (mass, _) in groups.items() if members != ended)
        return groups | {ended: (max(1 - others, _LEAST), b"\n")}

    def _ask(self, fork: _Fork, count: int) -> Ask:
        choice = self._choice
        if not self._pieces:
            return Ask(choice.messages, choice.start + fork.written.decode(errors="ignore"), top=count)
        pieces = [piece for at, piece in self._pieces[fork.members[0]].items() if at < len(fork.written)]
        return Ask(choice.messages, choice.start, pieces, top=count)

    def _past_forced(self, fork: _Fork) -> _Fork:
        """Skips what all the options have in common, as far as a token is known to end there."""
        written = fork.written
        while self._pieces and len(ahead := {self._pieces[m].get(len(written)) for m in fork.members}) == 1:
            if (piece := ahead.pop()) is None:
                break
            written += piece.text
        if not self._pieces:
            bodies = [self._bodies[member] for member in fork.members]
            ends = set.intersection(*({found.end() for found in _BOUNDARY.finditer(body)} for body in bodies))
            shared = (bodies[0][:end] for end in ends if len({body[:end] for body in bodies}) == 1)
            written = max([written, *shared], key=len)
        return fork._replace(written=written)

    def _fitting(self, fork: _Fork, token: bytes, *, strips: bool = False) -> Members:
        """The endings that `token` leads toward."""
        if self._pieces:
            ahead = ((m, self._pieces[m].get(len(fork.written))) for m in fork.members)
            return tuple(member for member, piece in ahead if piece and piece.text == token)
        whole = (fork.written + token).lstrip() if strips else fork.written + token

        closers = b",}\r\n " if self._choice.start else b"\r\n.<"  # the last begins the token that ends a turn

        def fits(body: bytes, is_whole: bool) -> bool:
            if not whole.startswith(body) or whole == body:
                return body.startswith(whole)
            after = whole[len(body) : len(body) + 1]
            return after in closers if is_whole else not (after.isalpha() and body[-1:].isalpha())

        if not (token or strips):  # some servers show the end of a turn as nothing
            return tuple(member for member in fork.members if self._bodies[member] == whole)
        return tuple(member for member in fork.members if fits(self._bodies[member], self._is_whole[member]))

    def _sorted_out(
        self, fork: _Fork, top: list[Token], *, strips: bool = False, ceiling: float = 1.0
    ) -> tuple[_Groups, float]:
        """The probability and likeliest token of each group that is shown, and the most that the rest can have."""
        groups: _Groups = {}
        left, floor = 1.0, math.exp(min((token.logprob for token in top), default=0.0))
        for text, logprob, _ in sorted(top, key=lambda token: -token.logprob):
            if _GARBLED in text:
                floor = max(floor, math.exp(logprob))
                continue
            left -= math.exp(logprob)
            if members := self._fitting(fork, text, strips=strips):
                mass, likeliest = groups.get(members, (0.0, text))
                groups[members] = mass + max(math.exp(logprob), _LEAST), likeliest
        hidden = self._hidden(fork, groups)
        return groups, max(min(left, len(hidden) * min(floor, ceiling)), _LEAST) if hidden else 0.0

    def _hidden(self, fork: _Fork, groups: _Groups) -> list[int]:
        shown = {member for members in groups for member in members}
        return sorted({self._owners[m] for m in fork.members} - {self._owners[m] for m in shown})

    def _share_out(self, fork: _Fork, groups: _Groups, bound: float) -> list[_Fork]:
        """Gives the fork's probability to the options that it settles, and returns the forks below it."""
        allowed, hidden = sum(mass for mass, _ in groups.values()), self._hidden(fork, groups)
        if self._allowed_mass is None:
            self._allowed_mass = min(allowed, 1.0)
        scale, below = fork.mass / (allowed + bound), []
        self._unseen[hidden] += scale * bound / max(len(hidden), 1)
        for members, (mass, token) in groups.items():
            if len(owners := {self._owners[member] for member in members}) == 1:
                self._seen[owners.pop()] += scale * mass
            else:
                below.append(_Fork(scale * mass, fork.written + token, members))
        return below

    def _shares(self) -> Shares:
        """A fork that was not read is taken to split as its options did elsewhere, or else evenly."""
        masses = self._seen + self._unseen
        for fork in sorted(self._unresolved, key=lambda own: len(own.members)):
            owners = np.unique(self._owners[list(fork.members)])
            weights = masses[owners] if masses[owners].all() else (masses[owners] == 0).astype(np.float64)
            masses[owners] += fork.mass * weights / weights.sum()
        masses = np.maximum(masses, _LEAST)
        return Shares(masses / masses.sum(), self._seen > 0, self._allowed_mass or 0.0)
