"""A Hugging Face tokenizer in which only the caller, and never a text, can place a control token."""

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Piece
from fieldwise.runtimes.checkpoint import Checkpoint


class PlainTextTokenizer:
    """Implements `Tokenizer` over the content of a tokenizer.json.

    The library's own switch leaves added tokens that are not flagged special, such as `</think>`, matching in
    plain text. So the added tokens are taken out, and one unguessable marker stands for them while encoding.
    Text on either side of a marker is treated exactly as it is beside a real control token.
    """

    def __init__(
        self,
        definition: dict[str, Any],
        *,
        chat_template: str | None,
        template_tokens: Mapping[str, str],
        stop_tokens: Sequence[int] = (),
    ) -> None:
        self.chat_template = chat_template
        self.template_tokens = template_tokens
        self._definition = definition
        added = definition.get("added_tokens") or []
        # Some vocabularies add runs of white space as tokens; those are ordinary text.
        spaces = [token for token in added if not token["special"] and not token["content"].strip(" \t\n▁")]
        control = [token for token in added if token not in spaces]
        self.control_tokens = {token["content"]: token["id"] for token in control}
        self._strips_left = {token["id"] for token in control if token.get("lstrip")}
        self._strips_right = {token["id"] for token in control if token.get("rstrip")}

        plain = {**definition, "added_tokens": spaces, "truncation": None, "padding": None}
        self._plain = tokenizers.Tokenizer.from_str(json.dumps(plain))
        self._marker = f"<{secrets.token_hex(16)}>"
        self._plain.add_tokens([tokenizers.AddedToken(self._marker, normalized=False)])
        self._marker_id = self._plain.token_to_id(self._marker)
        # The library numbers added tokens afresh, so those that stayed may have moved.
        self._moved = {self._plain.token_to_id(token["content"]): token["id"] for token in spaces}

        end = template_tokens.get("eos_token", "")
        end_id = self.control_tokens.get(end, self._plain.token_to_id(end))
        self.stop_tokens = list(dict.fromkeys(i for i in [end_id, *stop_tokens] if i is not None))
        if not self.stop_tokens:
            raise ModelError("the tokenizer names no end token; set eos_token in tokenizer_config.json")

    def encode(self, pieces: Sequence[Piece]) -> list[int]:
        parts = []
        for index, piece in enumerate(pieces):
            if isinstance(piece, int):
                parts.append(self._marker)
                continue
            if index > 0 and pieces[index - 1] in self._strips_right:
                piece = piece.lstrip()
            if index + 1 < len(pieces) and pieces[index + 1] in self._strips_left:
                piece = piece.rstrip()
            parts.append(piece)
        control = (piece for piece in pieces if isinstance(piece, int))
        ids = self._plain.encode("".join(parts), add_special_tokens=False).ids
        return [next(control) if i == self._marker_id else self._moved.get(i, i) for i in ids]

    def token_bytes(self) -> list[bytes]:
        from llguidance import LLTokenizer

        decoder = LLTokenizer(json.dumps(self._definition), eos_token=self.stop_tokens[0], slices=[])
        control = set(self.control_tokens.values())
        return [
            b"" if i in control or decoder.is_special_token(i) else decoder.decode_bytes([i])
            for i in range(decoder.vocab_size)
        ]


def load_tokenizer(checkpoint: Checkpoint) -> PlainTextTokenizer:
    definition = checkpoint.read_json("tokenizer.json")
    if not definition:
        raise ModelError(f"{checkpoint.name} has no tokenizer.json; save the model with a fast tokenizer")
    settings = checkpoint.read_json("special_tokens_map.json") | checkpoint.read_json("tokenizer_config.json")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
    if (template_file := checkpoint.folder / "chat_template.jinja").is_file():
        template = template_file.read_text(encoding="utf-8")
    named = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    stops = (checkpoint.read_json("config.json") | checkpoint.read_json("generation_config.json")).get("eos_token_id")
    return PlainTextTokenizer(
        definition,
        chat_template=template,
        template_tokens=named,
        stop_tokens=[stops] if isinstance(stops, int) else stops or [],
    )
