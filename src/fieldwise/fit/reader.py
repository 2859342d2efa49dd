"""What `fit` may read texts with."""

from collections.abc import Collection
from dataclasses import dataclass

from fieldwise.core.runtime import Embedder
from fieldwise.engine.loaded import Engine
from fieldwise.scoring.scorer import Scorer
from fieldwise.scoring.spec import TaskSpec


@dataclass(frozen=True, slots=True)
class Reader:
    spec: TaskSpec
    scorer: Scorer  # the model's own branches
    shortlisted: Collection[str]  # the keys of the fields whose options retrieval cuts down
    engine: Engine | None  # for hidden states; None to do without
    embedder: Embedder | None
