"""Renders messages with a checkpoint's own chat template, keeping what users wrote apart from its markup."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from fieldwise.core.errors import InputError, ModelError
from fieldwise.core.runtime import Piece, Tokenizer

Message = Mapping[str, str]

_PLAIN_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}\n\n"
    "{% endfor %}Assistant:\n"
)
# Some templates print today's date, which would change every probability overnight.
_FIXED_DAY = datetime(2025, 1, 1)
_OPEN_REASONING = re.compile(r"<(think|thinking|reasoning)>\s*$")


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class ChatFormat:
    """The template sees only placeholders. So no content can pass for markup, or be read by the template."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals |= {"raise_exception": _raise, "strftime_now": _FIXED_DAY.strftime}
        # `generation` blocks only mark spans for training.
        source = re.sub(
            r"({%-?\s*)(end)?generation(\s*-?%})",
            lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3],
            tokenizer.chat_template or _PLAIN_TEMPLATE,
        )
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise ModelError(f"the model's chat template cannot be read ({error}); use another model") from error
        self._slot = f"slot{secrets.token_hex(8)}x"
        markup = [*map(re.escape, sorted(tokenizer.control_tokens, key=len, reverse=True)), rf"{self._slot}\d+x"]
        self._markup = re.compile(f"({'|'.join(markup)})")
        try:
            self._has_system_role = f"{self._slot}0x" in self._layout(["system", "user"])
        except InputError:
            self._has_system_role = False
        try:
            self.render_around([{"role": "user", "content": ""}])
        except InputError as error:
            raise ModelError(f"the model's chat template cannot be used: {error}") from error

    def render_around(self, messages: Sequence[Message]) -> tuple[list[Piece], list[Piece]]:
        """The conversation up to the assistant's answer, cut where the last message's content ends."""
        turns = [(message["role"], message["content"]) for message in messages]
        if not self._has_system_role:
            turns = _system_into_user(turns)
        pieces: list[Piece] = []
        cut = None
        for index, part in enumerate(self._markup.split(self._layout([role for role, _ in turns]))):
            if index % 2 == 0:
                pieces += [part] if part else []
            elif part.startswith(self._slot):
                number = int(part[len(self._slot) : -1])
                pieces.append(turns[number][1])
                cut = len(pieces) if number == len(turns) - 1 else cut
            else:
                pieces.append(self.tokenizer.control_tokens[part])
        if cut is None:
            raise InputError(f"the model's chat template drops a last message from {turns[-1][0]!r}; use 'user'")
        return pieces[:cut], pieces[cut:]

    def encode_continuation(self, pieces: Sequence[Piece]) -> list[int]:
        """Tokens for pieces that follow other text, so without the space that some tokenizers put first."""
        first = next((piece for piece in pieces if piece != ""), "")
        if isinstance(first, str):
            for anchor in ("a", "\n", "."):
                known, joined = self.tokenizer.encode([anchor]), self.tokenizer.encode([anchor, *pieces])
                if joined[: len(known)] == known:
                    return joined[len(known) :]
        return self.tokenizer.encode([piece for piece in pieces if piece != ""])

    def show(self, pieces: Sequence[Piece]) -> str:
        names = {token: name for name, token in self.tokenizer.control_tokens.items()}
        return "".join(piece if isinstance(piece, str) else names[piece] for piece in pieces)

    def _layout(self, roles: Sequence[str]) -> str:
        messages = [{"role": role, "content": f"{self._slot}{index}x"} for index, role in enumerate(roles)]
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=True, enable_thinking=False, **self.tokenizer.template_tokens
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template refuses these messages ({error})") from error
        return ready_for_answer(text)


def ready_for_answer(prompt: str) -> str:
    """The answer is read at once, so the reasoning that a template leads into is passed over."""
    if prompt.endswith("<|start|>assistant"):  # gpt-oss, which names a channel next
        return f"{prompt}<|channel|>final<|message|>"
    opened = _OPEN_REASONING.search(prompt)
    return f"{prompt}\n</{opened[1]}>\n\n" if opened else prompt


class Frame:
    """A conversation with a gap at the end of its last message: `prefix`, a text, then `after`."""

    def __init__(self, chat: ChatFormat, messages: Sequence[Message]) -> None:
        self._chat = chat
        self.before, self.after = chat.render_around(messages)
        prefix = chat.tokenizer.encode(self.before)
        if chat.tokenizer.encode([*self.before, "a"])[: len(prefix)] != prefix:
            prefix = prefix[:-1]  # its last token, a space for one, merges with whatever follows
        self.prefix = tuple(prefix or chat.tokenizer.encode(["\n"]))
        # Tokens never reach across a control token, so only what follows the last one is encoded again.
        last = max((index for index, piece in enumerate(self.before) if isinstance(piece, int)), default=0)
        self._lead = self.before[last:]
        self._lead_tokens = prefix[len(chat.tokenizer.encode(self.before[:last])) :]

    def text_tokens(self, text: str) -> list[int]:
        """The tokens after the prefix, as they are when prompt and text are tokenised together."""
        joined = self._chat.tokenizer.encode([*self._lead, text])
        if joined[: len(self._lead_tokens)] == self._lead_tokens:
            return joined[len(self._lead_tokens) :]
        return self._chat.encode_continuation([text])

    def branch_tokens(self, note: str, answer: str) -> tuple[int, ...]:
        """The tokens after the text: more for the user's turn, then the beginning of the assistant's."""
        return tuple(self._chat.encode_continuation([note, *self.after, answer]))


def _system_into_user(turns: list[tuple[str, str]]) -> list[tuple[str, str]]:
    system = [content for role, content in turns if role == "system"]
    others = [turn for turn in turns if turn[0] != "system"]
    if system and others and others[0][0] == "user":
        return [("user", "\n\n".join([*system, others[0][1]])), *others[1:]]
    return [("user", "\n\n".join(system)), *others] if system else others
