"""A runtime with everything that requests share."""

from functools import cached_property
from importlib.metadata import version

from fieldwise.core.adapter import Adapter
from fieldwise.core.cache import cache_folder
from fieldwise.core.runtime import Adapts, QuickStart, Runtime
from fieldwise.engine.chat import ChatFormat
from fieldwise.engine.disk import ArrayCache, DiskCache
from fieldwise.engine.grammar import Vocabulary
from fieldwise.engine.prefix_cache import PrefixCache
from fieldwise.engine.scheduler import Scheduler


class Engine:
    adapter: Adapter | None = None

    def __init__(
        self, runtime: Runtime, cache_bytes: int, threads: int | None = None, adapter: Adapter | None = None
    ) -> None:
        """An `adapter` is one for these weights. It is dropped where the runtime cannot apply it."""
        self.runtime = runtime
        self.info = runtime.info
        self.threads = threads  # the embedder takes as many
        self.chat = ChatFormat(runtime.tokenizer)
        self.scheduler = Scheduler(runtime)
        self.prefixes = PrefixCache(runtime, cache_bytes)
        self.arrays = ArrayCache()
        if adapter and isinstance(runtime, Adapts) and runtime.prepare_adapter(adapter):
            self.adapter = adapter

    def expect_one_text(self) -> None:
        """For processes that answer one text and end: schemas are kept on disk, and the model starts sooner."""
        if isinstance(runtime := vars(self).get("runtime"), QuickStart):  # a server's engine has none
            runtime.expect_little_work()
        scope = (version("fieldwise"), self.info.revision, self.info.runtime, self.info.recipe)
        self.arrays.disk = DiskCache(cache_folder() / "schemas", scope)

    def count_tokens(self, text: str) -> int:
        return len(self.chat.tokenizer.encode([text]))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.chat, self.info.vocabulary_size)
