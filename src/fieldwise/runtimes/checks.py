"""What every optional runtime checks before and after it calls its library."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldwise.core.errors import ModelError
from fieldwise.core.runtime import RuntimeInfo

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length", "seq_length")
_UNSTATED_LENGTH = 2048  # for models with no table of positions, such as BLOOM and Mamba


def check_choice(runtime: str, option: str, given: str, allowed: Collection[str]) -> None:
    if given != "auto" and given not in allowed:
        raise ModelError(f"the {runtime} runtime has no {option} {given!r}; use one of auto, {', '.join(allowed)}")


def check_tokens(info: RuntimeInfo, texts: Iterable[Sequence[int]]) -> None:
    """A GPU would read outside the table, or fail for the rest of the process."""
    if (highest := max(map(max, texts), default=0)) >= info.vocabulary_size:
        raise ModelError(
            f"the tokenizer wrote token {highest}, which {info.model} has no embedding for; "
            "use the tokenizer that the model was trained with"
        )


def checked_logprobs(logprobs: NDArray[np.float32]) -> NDArray[np.float32]:
    if np.isnan(logprobs).any():
        raise ModelError("the model's scores are not numbers; use precision='float32', or download the model again")
    return logprobs


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def stated_context_length(config: Mapping[str, Any]) -> int:
    """`config` is that of the language model, which a model that also reads images holds in `text_config`."""
    length = next((int(config[key]) for key in _LENGTH_KEYS if (config.get(key) or 0) > 0), _UNSTATED_LENGTH)
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type") or rope.get("type")
    original = rope.get("original_max_position_embeddings") or config.get("original_max_position_embeddings") or length
    if kind == "longrope":  # a longer text changes the rotation of every token, those already cached too
        return int(original)
    return max(length, int(original * (rope.get("factor") or 1))) if kind == "yarn" else length
