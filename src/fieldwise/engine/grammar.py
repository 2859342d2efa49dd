"""Grammars, and the token masks that llguidance computes from them."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import llguidance
import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from fieldwise.core.errors import GenerationError, SchemaError
from fieldwise.engine.chat import ChatFormat
from fieldwise.schema.keywords import Schema, without
from fieldwise.schema.narrow.narrowed import with_subschemas
from fieldwise.schema.patterns import PARTS

# Fixed white space: nothing for a model to loop in, and more that is forced.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# More fuel than by default: a span's pattern is checked against a whole text.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False, initial_lexer_fuel=10_000_000, step_lexer_fuel=2_000_000)
# What may follow a member's value. Models close several levels with one token, such as `"}},`.
DELIMITER = r"[,}\n][,}\]\n]{0,3}"


class Vocabulary:
    """A model's tokens as llguidance needs them. Ids that the tokenizer or the logits lack are never allowed."""

    def __init__(self, chat: ChatFormat, size: int) -> None:
        self._chat = chat
        known = chat.tokenizer.token_bytes()[:size]
        self.token_bytes = known + [b""] * (size - len(known))
        self.stop_tokens = [token for token in chat.tokenizer.stop_tokens if token < size]
        self.single_bytes = {text: token for token, text in enumerate(known) if len(text) == 1}
        # The attributes that TokenizerWrapper reads. A first byte of 0xFF marks a token as not being text.
        self.tokens = [text or b"\xff<[%d]>" % token for token, text in enumerate(self.token_bytes)]
        self.eos_token_id = self.stop_tokens[0]
        self.bos_token_id = None
        wrapper = llguidance.TokenizerWrapper(self)
        self.matcher_tokenizer = llguidance.LLTokenizer(wrapper, eos_token=self.stop_tokens)

    def __call__(self, text: str) -> list[int]:
        """Tokenises forced text for llguidance, whose own tokenising would let control tokens through."""
        if not isinstance(text, str):
            raise TypeError("text only")  # how TokenizerWrapper finds out that bytes are not wanted
        tokens = self._chat.encode_continuation([text])
        if max(tokens, default=0) < len(self.token_bytes) and self.decode(tokens) == text.encode():
            return tokens
        return list(self.matcher_tokenizer.greedy_tokenize(text))  # the tokenizer would have normalised it

    def decode(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.token_bytes[token] for token in tokens)

    @cached_property
    def is_text(self) -> NDArray[np.bool_]:
        return np.array([bool(text) for text in self.token_bytes])

    @cached_property
    def opens_bracket(self) -> NDArray[np.bool_]:
        return np.array([b"[" in text or b"{" in text for text in self.token_bytes])

    @cached_property
    def starts_with_digit(self) -> NDArray[np.bool_]:
        return np.array([text[:1].isdigit() for text in self.token_bytes])


class Constraint:
    """A grammar, part way through. llguidance keeps its errors to itself; this raises them."""

    def __init__(self, vocabulary: Vocabulary, grammar: str | LLMatcher) -> None:
        self.vocabulary = vocabulary
        if isinstance(grammar, str):
            grammar = LLMatcher(vocabulary.matcher_tokenizer, grammar, log_level=0, limits=_LIMITS)
        self._matcher = grammar
        self._check()

    def copy(self) -> "Constraint":
        return Constraint(self.vocabulary, self._matcher.deep_copy())

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=len(self.vocabulary.token_bytes), bitorder="little").view(np.bool_)

    def forced(self) -> list[int]:
        return [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()

    def admits(self, tokens: Sequence[int]) -> int:
        """How many of these tokens could come next."""
        return self._matcher.validate_tokens(list(tokens))

    def consume(self, tokens: Sequence[int]) -> None:
        self._matcher.consume_tokens(list(tokens))
        self._check()

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def has_ended(self) -> bool:
        return self._matcher.is_stopped()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise GenerationError(f"the grammar has no way on ({_first_line(self._matcher.get_error())}); loosen it")


def _first_line(message: str) -> str:
    return re.split(r"\n\s*(?:\d+ \||while processing)", message.strip())[0].replace("\n", " ")[:300]


def grammar_problem(grammar: str) -> str | None:
    problem = LLMatcher.validate_grammar(grammar, limits=_LIMITS)
    return re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", _first_line(problem)) if problem else None


def checked(grammar: str, what: str) -> str:
    if problem := grammar_problem(grammar):
        raise SchemaError(f"{what} cannot be used: {problem}")
    return grammar


def from_regex(pattern: str) -> str:
    """The whole output matches. As in JSON Schema, `\\d` and `\\w` are ASCII."""
    whole = whole_regex(pattern, anchored=True)
    return checked(LLMatcher.grammar_from_lark(f"start: /{whole}/"), f"the regex {pattern!r}")


def from_choices(choices: Sequence[str]) -> str:
    literals = " | ".join(json.dumps(choice, ensure_ascii=False).replace("\x7f", "\\u007f") for choice in choices)
    return checked(LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {literals}"), "the choices")


def from_text(grammar: str) -> str:
    """Lark, or GBNF where the rules are written with `::=`."""
    if re.search(r"^\s*[\w-]+\s*::=", grammar, re.MULTILINE):
        try:
            return checked(llguidance.grammar_from("gbnf", grammar), "the GBNF grammar")
        except SchemaError:
            raise
        except Exception as error:  # the converter raises bare exceptions
            raise SchemaError(f"the GBNF grammar cannot be used: {_first_line(str(error))}") from error
    if re.fullmatch(r"\S+\.(?:lark|gbnf)", grammar):
        raise SchemaError(f"the grammar is a file's name; give the text of {grammar}")
    if grammar.lstrip().startswith("{"):
        raise SchemaError("the grammar is JSON, not Lark or GBNF; give a JSON Schema as the schema")
    return checked(LLMatcher.grammar_from_lark(grammar), "the Lark grammar")


def from_schema(schema: Schema, *, as_member: bool = False) -> str:
    """One JSON value; `as_member` puts a space before it and a delimiter after it, as inside an object."""
    rule = f'" " value /{DELIMITER}/' if as_member else "value"
    written = json.dumps(_allowing_repeats(schema) | {"x-guidance": _LAYOUT})
    return LLMatcher.grammar_from_lark(f"start: {rule}\nvalue: %json {written}")


def _allowing_repeats(schema: Any) -> Any:
    return with_subschemas(without(schema, "uniqueItems"), _allowing_repeats) if isinstance(schema, dict) else schema


def schema_problem(schema: Schema) -> tuple[str, str] | None:
    """Why no grammar enforces this narrowed schema: the pointer of the keyword to blame, and the reason."""
    problem = grammar_problem(from_schema(schema))
    if problem is None:
        return None
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    for keyword in ("properties", "items", "anyOf", "prefixItems", "additionalProperties"):
        inner: Any = schema.get(keyword, {})
        parts = (
            enumerate(inner) if isinstance(inner, list) else inner.items() if keyword == "properties" else [("", inner)]
        )
        for step, part in parts:
            if isinstance(part, dict) and part and "$ref" not in part and (found := schema_problem(part | definitions)):
                return f"/{keyword}{f'/{step}' if step != '' else ''}{found[0]}", found[1]
    blamed = (key for key in schema if key != "type" and not grammar_problem(from_schema(without(schema, key))))
    return next((f"/{key}" for key in blamed), ""), problem


def whole_regex(pattern: str, *, anchored: bool = False) -> str:
    """A JSON Schema pattern matches anywhere unless anchored; a Lark terminal always matches the whole."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for part in PARTS.findall(pattern):
        depth += {"(": 1, ")": -1}.get(part, 0)
        if part == "|" and depth == 0:
            alternatives.append([])
        else:
            alternatives[-1].append({r"\A": "^", r"\Z": "$"}.get(part, part))
    wholes = []
    for parts in alternatives:
        before, after = ("" if anchored or anchor in parts else "(?s:.*)" for anchor in "^$")
        body = parts[parts[:1] == ["^"] : -1 if parts[-1:] == ["$"] else None]
        wholes.append(f"{before}(?:{''.join(body)}){after}")
    return llguidance.regex_to_lark("|".join(wholes), "dw")


def anchored(schema: Any) -> Any:
    """The schema with every pattern made to match whole strings, which leaves a writer fewer ways to wander."""
    if not isinstance(schema, dict):
        return schema
    whole = {"pattern": f"^(?:{schema['pattern']})$"} if "pattern" in schema else {}
    return with_subschemas(schema, anchored) | whole
