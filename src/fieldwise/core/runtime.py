"""What the engine needs from a model, in tokens, positions and scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from fieldwise.core.tree import Group, Segment

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from fieldwise.core.adapter import Adapter

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Plain text, or the id of a control token.
Piece = str | int


class Tokenizer(Protocol):
    @property
    def chat_template(self) -> str | None:
        """The checkpoint's own Jinja template."""

    @property
    def template_tokens(self) -> Mapping[str, str]:
        """`bos_token`, `eos_token` and the like, as the template expects them."""

    @property
    def control_tokens(self) -> Mapping[str, int]:
        """Added tokens, flagged special or not, that a template may write and a user's text may not."""

    @property
    def stop_tokens(self) -> Sequence[int]:
        """The ids that end a turn; at least one."""

    def encode(self, pieces: Sequence[Piece]) -> list[int]:
        """Tokenises the pieces as one text. No string yields a control token, and no start token is added."""

    def token_bytes(self) -> list[bytes]:
        """What each id writes; empty for a control token."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeInfo:
    runtime: str
    model: str
    revision: str  # a commit, or a digest of local files: equal revisions mean equal weights
    recipe: str  # names the arithmetic; calibration holds only for the recipe that it was fitted on
    context_length: int
    vocabulary_size: int  # the width of the logits, which may differ from the tokenizer's size
    pass_tokens: int  # how many tokens one `extend` should be given, prefixes aside
    feature_layers: int  # how many layers `features` can stop after; 0 where it has no hidden states


@runtime_checkable
class Runtime(Protocol):
    """One loaded model. Not thread-safe: the engine makes one call at a time."""

    @property
    def info(self) -> RuntimeInfo: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    def extend(self, groups: Sequence[Group]) -> None:
        """Computes new segments in one pass, and sets `logprobs` on each whose `read` is not None.

        A segment's parent is earlier in this call, or was extended before and is not yet released. A prefix
        comes in a call of its own and may fill the context. Groups may lie under different prefixes. Where a
        runtime can, it makes a group's numbers independent of the other groups in the call.
        """

    def release(self, segments: Iterable[Segment]) -> None:
        """Frees segments, all of whose descendants are freed too. Ignores those that it does not hold."""

    def held_bytes(self, prefix: Segment) -> int:
        """The memory that keeping this extended prefix costs."""

    def features(self, texts: Sequence[Sequence[int]], layer: int) -> NDArray[np.float32]:
        """[texts, hidden]: each text read alone, stopping after `layer` layers.

        A row is the mean, over all tokens but the first, of the residual state scaled to unit root mean
        square, in the checkpoint's own basis. Each text has at least two tokens.
        """


@runtime_checkable
class Snapshots(Protocol):
    """A runtime that can hand a prefix's state over and take it back, to the last bit."""

    def snapshot(self, prefix: Segment) -> list[NDArray[np.float32]]: ...

    def restore(self, prefix: Segment, snapshot: list[NDArray[np.float32]]) -> None:
        """Takes the place of `extend` for a prefix that is not read. It may empty the list."""


@runtime_checkable
class Chunks(Protocol):
    """A runtime that can compute a prefix a pass at a time, with other calls in between."""

    def extend_prefix(self, prefix: Segment) -> Iterator[None]:
        """Takes the place of `extend`, with the same numbers. It pauses between chunks of `pass_tokens`."""


@runtime_checkable
class QuickStart(Protocol):
    """A runtime that can start sooner, at the price of slower passes, with the same numbers."""

    def expect_little_work(self) -> None:
        """A hint, before the first pass. Where it proves wrong, the runtime returns to its usual speed."""


@runtime_checkable
class Adapts(Protocol):
    """A runtime that obeys a segment's `exit_layer` and `adapter`."""

    def prepare_adapter(self, adapter: Adapter) -> bool:
        """Called once, before the first pass, with an adapter for these weights. False if it cannot be applied."""


class Embedder(Protocol):
    """A sentence embedder. Safe to share between threads."""

    @property
    def name(self) -> str: ...

    @property
    def revision(self) -> str: ...

    def __hash__(self) -> int: ...

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """[texts, width], unit rows. A row does not depend on the other texts."""

    def embed_tokens(self, texts: Sequence[str], most: int) -> tuple[NDArray[np.float32], list[NDArray[np.float32]]]:
        """Also [tokens, width] for each text: the states of up to `most` of its first tokens, and of one at least.

        The marks of a text's start and end are left out, unless it has nothing else.
        """
