"""Parses a CEL expression, and says what it reads. `read/interpreter.py` gives it a value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Context, Decimal, DecimalException
from functools import cached_property
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.schema.budget import check_time
from fieldwise.schema.spelling import closest, did_you_mean

INPUT, TODAY = "input", "today"
MOST_CHARACTERS, MOST_DEPTH = 4_000, 100
DECIMALS = Context(prec=60, Emax=308, Emin=-308)  # sums and products of printed amounts are exact

MACROS = ("all", "exists", "exists_one", "filter", "map")
# By name, how many arguments each takes. In `a.f(b)`, `a` is the first.
FUNCTIONS = {
    **dict.fromkeys(("bool", "double", "duration", "int", "size", "string", "timestamp"), 1),
    **dict.fromkeys(("abs", "lowerAscii", "max", "min", "sum", "trim", "upperAscii"), 1),
    **dict.fromkeys(("getDate", "getDayOfWeek", "getFullYear", "getHours", "getMinutes", "getMonth"), 1),
    **dict.fromkeys(("contains", "endsWith", "matches", "round", "startsWith"), 2),
}
_OPERATORS = {
    "relation_lt": "<", "relation_le": "<=", "relation_gt": ">", "relation_ge": ">=", "relation_eq": "==",
    "relation_ne": "!=", "relation_in": "in", "addition_add": "+", "addition_sub": "-", "multiplication_mul": "*",
    "multiplication_div": "/", "multiplication_mod": "%", "unary_not": "!", "unary_neg": "negate",
    "conditionalor": "||", "conditionaland": "&&", "expr": "?",
}  # fmt: skip
_LEAVES = ("literal", "ident", "ident_arg", "dot_ident", "dot_ident_arg", "list_lit", "map_lit", "member_object")
_CLOSED = re.compile(r"""//.*|"(?!"")(?:[^"\\\n]|\\.)*+"|'(?!'')(?:[^'\\\n]|\\.)*+'""")


@dataclass(frozen=True, slots=True)
class Node:
    """`kind` is an operator, a macro, "value", "name", "select", "has", "list", "object" or "call".

    `word` is a literal's value, a name, a function's name or a macro's variable.
    """

    kind: str
    parts: tuple["Node", ...] = ()
    word: Any = None

    def walk(self, bound: frozenset[str] = frozenset()) -> Iterator[tuple["Node", frozenset[str]]]:
        """Each node, with the variables of the macros around it."""
        yield self, bound
        for index, part in enumerate(self.parts):
            yield from part.walk(bound | {self.word} if index and self.kind in MACROS else bound)

    def outcomes(self) -> Iterator[Any]:
        """The literals that it may come to, through conditions alone."""
        if self.kind == "value":
            yield self.word
        for part in self.parts[1:] if self.kind == "?" else ():
            yield from part.outcomes()


@dataclass(frozen=True)
class Expression:
    source: str
    place: str  # in the caller's schema
    root: Node

    @cached_property
    def names(self) -> tuple[str, ...]:
        free = (node.word for node, bound in self.root.walk() if node.kind == "name" and node.word not in bound)
        return tuple(dict.fromkeys(free))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those of `input` that it names."""
        selections = (n.parts for n, bound in self.root.walk() if n.kind in ("select", "has") and INPUT not in bound)
        keys = (key.word for owner, key in selections if owner == Node("name", word=INPUT) and key.kind == "value")
        return tuple(dict.fromkeys(key for key in keys if isinstance(key, str)))


class _Refused(Exception):
    pass


def parse(source: str, place: str) -> Expression:
    from celpy.celparser import CELParseError, CELParser

    check_time()
    try:
        if len(source) > MOST_CHARACTERS:
            raise _Refused(f"it has over {MOST_CHARACTERS:,} characters; split it into several computed fields")
        # The library's lexer takes exponential time over a string that does not end.
        if re.search("[\"']", _CLOSED.sub("", source)):
            raise _Refused("a string does not end; put it on one line, between one pair of quotes")
        return Expression(source, place, _node(CELParser().parse(source), 0))
    except CELParseError as error:
        where = f" at line {error.line}, column {error.column}" if error.line else ""
        problem = f"it is not valid CEL{where}; write rules as in a > 1 && !b ? 'x' : 'y'"
    except _Refused as error:
        problem = str(error)
    raise SchemaError([(place, f"{source!r:.200}: {problem}")])


def _node(tree: Any, depth: int) -> Node:
    """From the library's parse tree, which has a level for every precedence."""
    if depth > MOST_DEPTH:
        raise _Refused(f"it is nested more than {MOST_DEPTH} deep; split it into several computed fields")
    while len(tree.children) == 1 and tree.data not in _LEAVES:
        tree = tree.children[0]

    def nodes(trees: Any) -> tuple[Node, ...]:
        return tuple(_node(each, depth + 1) for each in trees)

    match tree.data, tree.children:
        case "literal", [token]:
            return Node("value", word=_literal(token))
        case "ident", [name]:
            return Node("name", word=str(name))
        case "expr" | "conditionalor" | "conditionaland", parts:
            return Node(_OPERATORS[tree.data], nodes(parts))
        case "relation" | "addition" | "multiplication" | "unary", [left, right]:
            return Node(_OPERATORS[left.data], nodes([*left.children, right]))
        case "member_dot", [owner, name]:
            return Node("select", (*nodes([owner]), Node("value", word=str(name))))
        case "member_index", parts:
            return Node("select", nodes(parts))
        case "list_lit" | "map_lit", items:
            return Node("list" if tree.data == "list_lit" else "object", nodes(items[0].children if items else ()))
        case "ident_arg", [name, *arguments]:
            return _call(str(name), nodes(arguments[0].children if arguments else ()))
        case "member_dot_arg", [owner, name, *arguments]:
            return _call(str(name), nodes([owner, *(arguments[0].children if arguments else ())]))
    raise _Refused("messages and names with a leading dot are not supported; use plain names")


def _call(name: str, parts: tuple[Node, ...]) -> Node:
    if name == "has":
        if len(parts) != 1 or parts[0].kind != "select":
            raise _Refused("has takes one member, as in has(input.note); for a field, write name != null")
        return Node("has", parts[0].parts)
    if name in MACROS:
        if len(parts) != 3 or parts[1].kind != "name":
            raise _Refused(f"{name} takes a name and an expression, as in lines.{name}(line, line.amount > 0)")
        return Node(name, (parts[0], parts[2]), parts[1].word)
    if name not in FUNCTIONS:
        known = sorted([*FUNCTIONS, *MACROS, "has"])
        remedy = did_you_mean(closest(name, known, 0.75)) or f"; use one of {', '.join(known)}"
        raise _Refused(f"there is no function {name}{remedy}")
    if len(parts) != FUNCTIONS[name]:
        raise _Refused(f"{name} is given {len(parts)} values; give it {FUNCTIONS[name]}")
    return Node("call", parts, name)


def _literal(token: Any) -> Any:
    from celpy.evaluation import celstr

    try:
        match token.type:
            case "STRING_LIT":
                text = str.__str__(celstr(token))
                return text.encode().decode()  # which refuses a lone surrogate
            case "INT_LIT" | "UINT_LIT":
                return DECIMALS.create_decimal(int(token.rstrip("uU"), 16 if "x" in token else 10))
            case "FLOAT_LIT":
                return DECIMALS.create_decimal(Decimal(str(token)))
            case "BOOL_LIT":
                return token == "true"
            case "NULL_LIT":
                return None
    except (ValueError, OverflowError, DecimalException):
        raise _Refused(f"{token:.40} is out of range; correct it") from None
    raise _Refused("bytes are not supported; use a string")
