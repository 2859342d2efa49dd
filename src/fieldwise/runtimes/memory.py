"""What the runtimes that may be on a GPU do alike about memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fieldwise.core.errors import ModelError

# Freed buffers that an allocator may keep. Passes rarely repeat a shape, so with no bound it keeps all that it can.
SPARE_BYTES = 512 << 20
# Only CUDA's allocator has an error class of its own. These are the words of cuBLAS, MPS, MLX and the CPU's.
_EXHAUSTED = re.compile(
    r"out of memory|ALLOC_FAILED|(not enough|insufficient) memory|(can't|unable to|attempting to) allocate"
    r"|invalid buffer size",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(_EXHAUSTED.search(str(error))))


def does_not_fit(model: str, device: object) -> ModelError:
    remedy = "close other programs, use a smaller model, or take the CPU's 8-bit weights with precision='int8'"
    return ModelError(f"{device} ran out of memory while loading {model}; {remedy} and runtime='auto'")


@contextmanager
def reporting_exhaustion(device: object) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        remedy = "shorten the text, lower cache_bytes, or use a smaller model or another device"
        raise ModelError(f"{device} ran out of memory; {remedy}") from error
