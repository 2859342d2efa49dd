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
from fieldwise.decode.chat import ChatFormat
from fieldwise.schema.keywords import Schema, without

# Fixed white space: nothing for a model to loop in, and more that is forced.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)
# Chinese, Japanese and Thai put no spaces between words, so a span may start at any of their characters.
_WORDS = re.compile(r"[^\W\d_\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff]+|\d+|.", re.DOTALL)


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
    whole = _whole_regex(pattern, anchored=True)
    return checked(LLMatcher.grammar_from_lark(f"start: /{whole}/"), f"the regex {pattern!r}")


def from_choices(choices: Sequence[str]) -> str:
    literals = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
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
    return checked(LLMatcher.grammar_from_lark(grammar), "the Lark grammar")


def from_schema(schema: Schema, *, as_member: bool = False) -> str:
    """One JSON value; `as_member` puts a space before it and a delimiter after it, as inside an object."""
    rule = '" " value /[,}\\n]/' if as_member else "value"
    return LLMatcher.grammar_from_lark(f"start: {rule}\nvalue: %json {json.dumps(schema | {'x-guidance': _LAYOUT})}")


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


def from_span(schema: Schema, text: str) -> str:
    """A non-empty piece of `text`, unescaped, in quotes and with a delimiter after it.

    It is one lexeme, so a quote inside the text needs no escape to be told from the closing one.
    """
    parts = [schema, *schema.get("allOf", ())]
    terms = [f"/{_whole_regex(part['pattern'])}/" for part in parts if "pattern" in part]
    shortest, longest = max(schema.get("minLength", 0), 1), schema.get("maxLength", "")
    if terms or shortest > 1 or longest != "":
        pieces: Schema = {"substring_chars": text}
    else:
        pieces = {"substring_chunks": _WORDS.findall(text)}
    terms += [f"/(?s:.{{{shortest},{longest}}})/", r"/(?s:\S(.*\S)?)/", "PIECE"]
    return LLMatcher.grammar_from_lark(
        f'start: SPAN\nSPAN: " \\"" ({" & ".join(terms)}) "\\"" /[,}}\\n]/\nPIECE: %regex {json.dumps(pieces)}'
    )


def _whole_regex(pattern: str, *, anchored: bool = False) -> str:
    """A JSON Schema pattern matches anywhere unless anchored; a Lark terminal always matches the whole."""
    alternatives, depth, start = [], 0, 0
    for found in re.finditer(r"\\.|\[(?:\\.|[^\]])*\]|[()|]", pattern):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if found[0] == "|" and depth == 0:
            alternatives.append(pattern[start : found.start()])
            start = found.end()
    wholes = []
    for part in [*alternatives, pattern[start:]]:
        ends = re.search(r"(?<!\\)(\\\\)*\$$", part) is not None
        body = part.removeprefix("^")[: -1 if ends else None]
        before, after = ("" if anchored or tied else "(?s:.*)" for tied in (part.startswith("^"), ends))
        wholes.append(f"{before}(?:{body}){after}")
    return llguidance.regex_to_lark("|".join(wholes), "dw")


def anchored(schema: Any) -> Any:
    """The schema with every pattern made to match whole strings, which leaves a writer fewer ways to wander."""
    if isinstance(schema, list):
        return [anchored(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: f"^{value.removeprefix('^').removesuffix('$')}$"
        if key == "pattern" and isinstance(value, str)
        else value
        if key == "enum"
        else anchored(value)
        for key, value in schema.items()
    }
