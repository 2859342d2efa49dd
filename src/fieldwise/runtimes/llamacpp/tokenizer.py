"""A GGUF file's own tokenizer, in which only the caller, and never a text, can place a control token."""

import ctypes
import re
from collections.abc import Sequence
from itertools import pairwise

import llama_cpp

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import Piece
from fieldwise.runtimes.llamacpp.native import NativeModel

# llama.cpp splits words with std::regex, which recurses for each character of a match and can overflow the stack.
_LONGEST_RUN = 2000
_RUNS = re.compile(r"\s+|\S+")
# A file may ask for a start token, and its template may or may not write one.
_WITH_START = (
    "{% set rendered %}\nTEMPLATE{{ '' }}{% endset %}"
    "{{ '' if rendered.lstrip().startswith(bos_token) else bos_token }}{{ rendered }}"
)


class GgufTokenizer:
    """Implements `Tokenizer`. Safe to share between threads."""

    def __init__(self, model: NativeModel) -> None:
        self._model = model
        vocabulary, tokens = model.vocabulary, range(model.vocabulary_size)
        kind = llama_cpp.llama_vocab_type(vocabulary)
        if kind == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise ModelError(f"{model.name} has no tokenizer; convert the model again with its tokenizer")
        traits = [llama_cpp.llama_vocab_get_attr(vocabulary, token) for token in tokens]
        byte_count = sum(bool(trait & llama_cpp.LLAMA_TOKEN_ATTR_BYTE) for trait in traits)
        if kind == llama_cpp.LLAMA_VOCAB_TYPE_SPM and byte_count < 255:  # an unknown character would abort
            raise ModelError(f"the tokenizer of {model.name} lacks tokens for single bytes; use runtime='torch'")

        self._control: dict[int, str] = {}
        for token, trait in enumerate(traits):
            if trait & (llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED):
                text = self._spelling(token)
                # Some vocabularies add single characters and runs of white space; those are ordinary text.
                if text and (trait & llama_cpp.LLAMA_TOKEN_ATTR_CONTROL or (len(text) > 1 and text.strip(" \t\n▁"))):
                    self._control[token] = text
        self.control_tokens = {text: token for token, text in self._control.items()}
        self._strips_left = {token for token in self._control if traits[token] & llama_cpp.LLAMA_TOKEN_ATTR_LSTRIP}
        self._strips_right = {token for token in self._control if traits[token] & llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP}

        template = llama_cpp.llama_model_chat_template(model.pointer, None)
        self.chat_template: str | None = template.decode(errors="replace") if template else None
        named = {"bos_token": llama_cpp.llama_vocab_bos(vocabulary), "eos_token": llama_cpp.llama_vocab_eos(vocabulary)}
        self.template_tokens = {name: self._spelling(token) for name, token in named.items() if token in tokens}
        if self.chat_template and "bos_token" in self.template_tokens and llama_cpp.llama_vocab_get_add_bos(vocabulary):
            self.chat_template = _WITH_START.replace("TEMPLATE", self.chat_template.removesuffix("\n"))
        ends = [token for token in tokens if llama_cpp.llama_vocab_is_eog(vocabulary, token)]
        self.stop_tokens = sorted(ends, key=lambda token: token != named["eos_token"])
        if not self.stop_tokens:
            raise ModelError(f"{model.name} names no end token; convert the model again with its tokenizer")
        self._adds_space = b"".join(map(self._piece, self._tokenize("a"))) == b" a"

    def encode(self, pieces: Sequence[Piece]) -> list[int]:
        merged: list[Piece] = []
        for piece in pieces:
            if isinstance(piece, str) and merged and isinstance(merged[-1], str):
                merged[-1] += piece
            else:
                merged.append(piece)
        tokens = []
        for before, piece, after in zip([None, *merged], merged, [*merged[1:], None], strict=False):
            if isinstance(piece, int):
                tokens.append(piece)
                continue
            piece = piece.lstrip() if before in self._strips_right else piece
            piece = piece.rstrip() if after in self._strips_left else piece
            runs = _RUNS.finditer(piece) if len(piece) > _LONGEST_RUN else ()
            cuts = [cut for run in runs for cut in range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN)]
            tokens += self._in_parts(piece, cuts, continues=False)
        return tokens

    def token_bytes(self) -> list[bytes]:
        pieces = enumerate(map(self._piece, range(self._model.vocabulary_size)))
        # No UTF-8 has the byte 0xFF, and llguidance takes it for the mark of a control token.
        return [b"" if token in self._control or piece.startswith(b"\xff") else piece for token, piece in pieces]

    def _in_parts(self, text: str, cuts: Sequence[int], *, continues: bool) -> list[int]:
        """llama.cpp matches user-defined tokens, such as `</think>`, in any text; so a text is cut inside them."""
        tokens = []
        for start, end in pairwise([0, *cuts, len(text)]):
            part, follows = text[start:end], continues or start > 0
            if follows and self._adds_space:
                own = self._tokenize("\n" + part)[len(self._tokenize("\n")) :]
            else:
                own = self._tokenize(part)
            spellings = (self._control[token] for token in own if token in self._control)
            if found := next((spelling for spelling in spellings if len(spelling) > 1 and spelling in part), None):
                inside = [match.end() - 1 for match in re.finditer(re.escape(found), part)]
                own = self._in_parts(part, inside, continues=follows)
            tokens += [token for token in own if token not in self._control]
        return tokens

    def _tokenize(self, text: str) -> list[int]:
        data, room = text.encode(), len(text) + 8
        while True:
            tokens = (llama_cpp.llama_token * room)()
            count = llama_cpp.llama_tokenize(self._model.vocabulary, data, len(data), tokens, room, False, False)
            if count >= 0:
                return list(tokens[:count])
            room = -count

    def _piece(self, token: int, room: int = 64) -> bytes:
        text = ctypes.create_string_buffer(room)
        count = llama_cpp.llama_token_to_piece(self._model.vocabulary, token, text, room, 0, False)
        return text.raw[:count] if count >= 0 else self._piece(token, -count)

    def _spelling(self, token: int) -> str:
        return str(llama_cpp.llama_vocab_get_text(self._model.vocabulary, token).decode(errors="replace"))
