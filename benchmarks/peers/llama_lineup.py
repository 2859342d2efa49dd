"""Sets up the llama.cpp peers for one case, each with the faster of the two attention kernels."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from fieldwise.core.values import to_json
from peers.case import Case, Contestant
from peers.llama_context import Context, LlamaModel
from peers.llama_generating import SkippingForced, TokenByToken
from peers.llama_parallel import ParallelFields, leaf_paths

_BUILDERS = {
    "uncached": partial(TokenByToken, cache_prompt=False),
    "cached": TokenByToken,
    "llguidance": SkippingForced,
    "parallel": ParallelFields,
}
_TRIAL_FIELDS = 7
_OPEN_ANSWER_TOKENS = 512


@contextmanager
def llama_peers(
    model: LlamaModel, case: Case, names: Sequence[str], texts: Sequence[str], flash_settings: Sequence[bool]
) -> Iterator[tuple[dict[str, Contestant], dict[str, Any]]]:
    """Yields the warm peers and their settings. The trial reads the first of `texts`; the others are only sized.

    The trial answers the first few fields of a text cut by the same share, so that long passes and short ones
    weigh as they do in a whole call.
    """
    share = min(1.0, _TRIAL_FIELDS / len(case.properties))
    short_case, short_text = case.first(_TRIAL_FIELDS), texts[0][: round(len(texts[0]) * share)]
    leaves = leaf_paths(case) if "parallel" in names else [()]
    # No token is shorter than a byte.
    answer = sum(max(len(to_json({c.name: option}).encode()) for option in c.options) for c in case.choices)
    answer = answer or _OPEN_ANSWER_TOKENS
    room = max(len(case.frame.text_tokens(text)) for text in texts) + max(answer, sum(map(len, leaves))) + 32
    with ExitStack() as stack:
        contexts = {}
        for flash in flash_settings:
            context = Context(model, case.frame.prefix, room, sequences=len(leaves), flash=flash)
            contexts[flash] = stack.enter_context(closing(context))
        trials: dict[str, dict[bool, float]] = {}
        for name in dict.fromkeys("cached" if name == "uncached" else name for name in names):
            trials[name] = {
                flash: _seconds(_BUILDERS[name](context, short_case), short_text) / share
                for flash, context in contexts.items()
            }
        if "uncached" in names:
            trials["uncached"] = {flash: trials["cached"][flash] + c.prompt_seconds for flash, c in contexts.items()}
        peers, settings = {}, {}
        for name in names:
            flash = min(trials[name], key=trials[name].__getitem__)
            peers[name] = _BUILDERS[name](contexts[flash], case)
            estimates = {"on" if setting else "off": seconds for setting, seconds in trials[name].items()}
            settings[name] = {"flash_attention": "on" if flash else "off", "trial_estimate_seconds": estimates}
        yield peers, settings


def _seconds(peer: Contestant, text: str) -> float:
    started = time.perf_counter()
    peer(text)
    return time.perf_counter() - started
