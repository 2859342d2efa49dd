"""The careful reading: the text once more, with no schema before it, and a full question on each branch."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import lru_cache
from typing import TypeVar

from fieldwise.core.results import Usage
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.chat import Frame
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import score_options, together
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Fork, Scores, build_trie
from fieldwise.prompts.questions import YES_NO, Asked, careful_wording
from fieldwise.scoring.spec import TaskSpec

K = TypeVar("K")

_AT_ONCE = 64  # questions whose keys and values are held together
_KEPT_TRIES = 256


class Questioner:
    """What is the same for every text."""

    def __init__(self, spec: TaskSpec, engine: Engine) -> None:
        assert spec.profile.asking is not None
        self.spec, self.engine = spec, engine
        self.frame = frame = Frame(
            engine.chat, careful_wording(spec.profile.asking, spec.plan.root, spec.instructions).messages()
        )
        line_end = frame.branch_tokens("", "a\n")[-1]

        @lru_cache(_KEPT_TRIES)
        def trie(asked: Asked) -> Fork:
            return build_trie([frame.branch_tokens(asked.note, answer) for answer in asked.answers], line_end)

        self.trie = trie


class Interview:
    """One text. It is computed with the first question, and held until `resources` is closed."""

    def __init__(self, questioner: Questioner, text: str, usage: Usage, resources: ExitStack) -> None:
        self._questioner, self.text, self._usage, self._resources = questioner, text, usage, resources
        self._tree: RequestTree | None = None
        self.question_tokens = 0

    def ask(self, questions: Mapping[K, Asked]) -> Steps[dict[K, Scores]]:
        tries, found = {key: self._questioner.trie(asked) for key, asked in questions.items()}, dict[K, Scores]()
        self.question_tokens += sum(trie.depth for trie in tries.values())
        spec = self._questioner.spec
        for is_yes_no in (True, False):  # an option is copied from its question, which takes all the layers
            keys = [key for key, asked in questions.items() if (asked.answers == YES_NO) == is_yes_no]
            for start in range(0, len(keys), _AT_ONCE):
                tree = self._tree = self._tree or (yield from self._open())
                tree.shallow, lanes = is_yes_no and spec.profile.early_exit, enumerate(keys[start : start + _AT_ONCE])
                routines = {key: score_options(tries[key], lane * spec.independent, prune=False) for lane, key in lanes}
                found |= yield from together(tree, routines)
                tree.drop_branches()
        return found

    def _open(self) -> Steps[RequestTree]:
        spec, engine, frame = self._questioner.spec, self._questioner.engine, self._questioner.frame
        tokens = frame.text_tokens(self.text.strip())
        self._usage.input_tokens += len(tokens)
        yield from engine.prefixes.prepare(frame.prefix, self._usage, engine.arrays.disk)
        prefix = self._resources.enter_context(engine.prefixes.use(frame.prefix, self._usage, engine.arrays.disk))
        tree = RequestTree(engine.runtime, prefix, tokens, text_apart=spec.independent, shallow=spec.profile.early_exit)
        return self._resources.enter_context(closing(tree))
