"""A server's own chat template, for those that are given a whole prompt so that they go on from a begun answer."""

import re
from collections.abc import Callable
from functools import lru_cache

from fieldwise.backends.remote.server import Ask, Messages
from fieldwise.core.errors import ModelError
from fieldwise.engine.chat import ready_for_answer

_SLOT = re.compile(r"fieldwiseslot(\d+)x")


class Template:
    """The server renders placeholders, once for each sequence of roles."""

    def __init__(self, render: Callable[[Messages], str]) -> None:
        self._render = render
        self._layout = lru_cache(64)(self._lay_out)

    def prompt(self, ask: Ask) -> str:
        layout = self._layout(tuple(message["role"] for message in ask.messages))
        return _SLOT.sub(lambda slot: ask.messages[int(slot[1])]["content"], layout) + ask.answer

    def _lay_out(self, roles: tuple[str, ...]) -> str:
        text = self._render([{"role": role, "content": f"fieldwiseslot{at}x"} for at, role in enumerate(roles)])
        if lost := sorted(set(range(len(roles))) - set(map(int, _SLOT.findall(text)))):
            raise ModelError(f"the server's chat template drops {roles[lost[0]]} messages; give the model another")
        return ready_for_answer(text)
