"""A runtime with everything that requests share."""

from functools import cached_property
from importlib.metadata import version

from fieldwise.core.cache import cache_folder
from fieldwise.core.runtime import Runtime
from fieldwise.decode.chat import ChatFormat
from fieldwise.decode.grammar import Vocabulary
from fieldwise.engine.disk import DiskCache
from fieldwise.engine.scheduler import Scheduler
from fieldwise.engine.trunks import TrunkCache


class Engine:
    def __init__(self, runtime: Runtime, cache_bytes: int) -> None:
        self.runtime = runtime
        self.info = runtime.info
        self.chat = ChatFormat(runtime.tokenizer)
        self.scheduler = Scheduler(runtime)
        self.trunks = TrunkCache(runtime, cache_bytes)
        self.disk: DiskCache | None = None

    def keep_schemas_on_disk(self) -> None:
        """For processes that answer one text and end."""
        scope = (version("fieldwise"), self.info.revision, self.info.runtime, self.info.recipe)
        self.disk = DiskCache(cache_folder() / "schemas", scope)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.chat, self.info.vocabulary_size)
