"""Gives a parsed CEL expression its value. It reaches only what `lookup` hands it, and pays for every step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, DecimalException
from functools import partial
from typing import Any

from fieldwise.core.errors import InputError
from fieldwise.read.operands import OPERATIONS, Undefined, equal, items, shown, text, truth
from fieldwise.schema.expression import MACROS, Node

_CHARACTERS_A_STEP = 64
_CELL_STEPS = 10  # reading a short string as a number or a date
_PATTERN_STEPS = 200  # compiling one


class TooCostly(InputError):
    pass


class Budget:
    """A step is about a microsecond or two."""

    def __init__(self, steps: int) -> None:
        self._limit = self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooCostly(f"the schema's expressions take over {self._limit:,} steps for one record; simplify them")

    def spend_on(self, value: Any) -> None:
        """By its whole size, since a list may hold another many times over."""
        if isinstance(value, str):
            self.spend(_CELL_STEPS + len(value) // _CHARACTERS_A_STEP)
        elif isinstance(value, list | dict):
            self.spend(len(value))
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self.spend_on(item)


class Deferred(ABC):
    """A value that is not null, of which only the part that an expression asks for is looked up."""

    @abstractmethod
    def whole(self) -> Any: ...

    def member(self, key: Any) -> Any:
        return _member(self.whole(), key)

    def holds(self, item: Any) -> bool:
        return _holds(self.whole(), item)


def evaluate(node: Node, lookup: Callable[[str], Any], budget: Budget) -> Any:
    """Raises `Undefined` or `TooCostly`, and whatever `lookup` raises."""
    try:
        value = _Interpreter(lookup, budget).value(node, {})
        budget.spend_on(value)
    except RecursionError:
        raise TooCostly("the schema's expressions are nested too deeply; simplify them") from None
    return value


class _Interpreter:
    def __init__(self, lookup: Callable[[str], Any], budget: Budget) -> None:
        self._lookup, self._budget = lookup, budget

    def value(self, node: Node, variables: Mapping[str, Any]) -> Any:
        found = self._deferred(node, variables)
        return found.whole() if isinstance(found, Deferred) else found

    def _deferred(self, node: Node, variables: Mapping[str, Any]) -> Any:
        self._budget.spend(1)
        match node.kind, node.parts:
            case "value", _:
                return node.word
            case "name", _:
                return variables[node.word] if node.word in variables else self._lookup(node.word)
            case "?", (condition, if_true, if_false):
                return self._deferred(if_true if truth(self.value(condition, variables)) else if_false, variables)
            case "||" | "&&", parts:
                return _decided(node.kind == "||", (partial(self.value, part, variables) for part in parts))
            case ("==" | "!=", (other, Node("value", _, None)) | (Node("value", _, None), other)):
                found = self._deferred(other, variables)
                return (not isinstance(found, Deferred) and equal(found, None)) == (node.kind == "==")
            case "select" | "has", (owner, key):
                return self._asked(self._deferred(owner, variables), self.value(key, variables), node.kind)
            case "in", (item, owner):
                wanted = self.value(item, variables)
                return self._asked(self._deferred(owner, variables), wanted, "in")
            case kind, (owner, body) if kind in MACROS:
                each = items(self.value(owner, variables))
                self._budget.spend(len(each) * (1 + len(variables)))
                return _macro(kind, each, [partial(self.value, body, {**variables, node.word: item}) for item in each])
        values = [self.value(part, variables) for part in node.parts]
        self._budget.spend_on(values)
        if node.kind == "list":
            return values
        if node.kind == "object":
            return {str(text(key)): item for key, item in zip(values[::2], values[1::2], strict=True)}
        if node.word == "matches":
            self._budget.spend(_PATTERN_STEPS + len(text(values[0])) * len(text(values[1])) // _CHARACTERS_A_STEP)
        return _applied(node.word or node.kind, values)

    def _asked(self, owner: Any, key: Any, kind: str) -> Any:
        self._budget.spend_on(key)
        if kind == "select":
            return owner.member(key) if isinstance(owner, Deferred) else _member(owner, key)
        if isinstance(owner, Deferred):
            return owner.holds(key)
        self._budget.spend_on(owner)
        return owner is not None and _holds(owner, key)


def _member(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict) and isinstance(key, str) and key in owner:
        return owner[key]
    if isinstance(owner, list) and isinstance(key, Decimal) and 0 <= key < len(owner) and key == int(key):
        return owner[int(key)]
    remedy = "test it with != null first" if owner is None else "test it with has or size first"
    raise Undefined(f"{shown(owner)} has no member {shown(key)}; {remedy}")


def _holds(owner: Any, item: Any) -> bool:
    return any(equal(item, each) for each in items(owner))


def _decided(decisive: bool, conditions: Iterable[Callable[[], Any]]) -> bool:
    """As in CEL, a condition that settles the whole outweighs another that has no value."""
    failure = None
    for condition in conditions:
        try:
            if truth(condition()) == decisive:
                return decisive
        except Undefined as error:
            failure = failure or error
    if failure:
        raise failure
    return not decisive


def _macro(kind: str, each: list[Any], bodies: list[Callable[[], Any]]) -> Any:
    if kind in ("all", "exists"):
        return _decided(kind == "exists", bodies)
    if kind == "map":
        return [body() for body in bodies]
    kept = [item for item, body in zip(each, bodies, strict=True) if truth(body())]
    return kept if kind == "filter" else len(kept) == 1


def _applied(name: str, values: list[Any]) -> Any:
    try:
        return OPERATIONS[name](*values)
    except (DecimalException, OverflowError, ValueError):
        cause = "divides by zero" if name in ("/", "%") and values[1] in (0, "0") else "is out of range"
        raise Undefined(f"{name} of {' and '.join(map(shown, values))} {cause}; test for that first") from None
    except TypeError:
        raise Undefined(f"{name} does not apply to {' and '.join(map(shown, values))}; convert one") from None
