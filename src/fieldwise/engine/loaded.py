"""A runtime with everything that requests share."""

from functools import cached_property

from fieldwise.core.runtime import Runtime
from fieldwise.decode.chat import ChatFormat
from fieldwise.decode.grammar import Vocabulary
from fieldwise.engine.scheduler import Scheduler
from fieldwise.engine.trunks import TrunkCache


class Engine:
    def __init__(self, runtime: Runtime, cache_bytes: int) -> None:
        self.runtime = runtime
        self.info = runtime.info
        self.chat = ChatFormat(runtime.tokenizer)
        self.scheduler = Scheduler(runtime)
        self.trunks = TrunkCache(runtime, cache_bytes)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.chat, self.info.vocabulary_size)
