"""A schema as one model sees it: the prompt's tokens, and each question's branch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeVar

from fieldwise.core.errors import PromptTooLongError
from fieldwise.core.results import Usage
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.chat import Frame
from fieldwise.engine.loaded import Engine
from fieldwise.engine.rounds import Routine, together
from fieldwise.engine.scheduler import Steps
from fieldwise.engine.trie import Fork, Scores, Tokens, build_trie
from fieldwise.prompts import wording as prompt
from fieldwise.prompts.wording import Wording
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.scoring.shortlist import choose_shortlisted, narrowed_to
from fieldwise.scoring.spec import TaskSpec

# The answers that a field on a later dependency level may see.
Seen = Mapping[Field, Any]
K = TypeVar("K")

_AT_ONCE = 16  # independent questions whose keys and values are held together
_VALUE_ROOM = 32  # tokens kept free after the text for an open value


def write_wording(spec: TaskSpec, engine: Engine, *, has_embedder: bool, apart: bool = False) -> Wording:
    """With `apart`, whether a list is shortlisted does not depend on the other lists."""
    room = min(engine.info.context_length // 2, 4096)
    groups = [[field] for field in spec.plan.fields] if apart else [list(spec.plan.fields)]
    shortlisted = [
        f for own in groups for f in choose_shortlisted(own, spec.profile, has_embedder, engine.count_tokens, room)
    ]
    return prompt.compose(
        spec.profile,
        spec.plan.root,
        instructions=spec.instructions,
        examples=spec.examples,
        shortlisted=shortlisted,
        independent=spec.independent,
    )


class Script:
    def __init__(self, spec: TaskSpec, wording: Wording, engine: Engine, *, prunes: bool = True) -> None:
        """Without `prunes`, every option of a list that is not shortlisted is scored, however unlikely."""
        plan, self.prunes = spec.plan, prunes
        self.wording = wording
        self.frame = Frame(engine.chat, wording.messages())
        self._engine, self._spec = engine, spec
        self.only_asks = bool(spec.independent and spec.profile.asking)  # choices have no cheap reading
        self._lanes = {field: index * spec.independent for index, field in enumerate(plan.fields)}
        # Branches that depend on neither the text nor other answers are tokenised once.
        self._tries = {
            question: self._build(question, question.field, {}, "")
            for question in plan.questions
            if not (self.is_shortlisted(question.field) or isinstance(question.field, OpenField) or self.only_asks)
        }
        self._openings = {field: self._opening(field, {}) for field in plan.fields if isinstance(field, OpenField)}
        self.depths = {question: trie.depth for question, trie in self._tries.items()}
        lengths = [*self.depths.values()] + [len(path) + _VALUE_ROOM for path, _ in self._openings.values()]
        self.longest_branch = max(lengths, default=0)
        needed, limit = len(self.frame.prefix) + self.longest_branch, engine.info.context_length
        if needed >= limit:
            raise PromptTooLongError(
                f"the schema's prompt takes {needed:,} tokens and {engine.info.model} holds {limit:,}; "
                "shorten the descriptions, instructions and examples, split the schema, or pass independent=True"
            )

    def prepare(self, usage: Usage) -> Steps[None]:
        """`tree` must follow at once."""
        return self._engine.prefixes.prepare(self.frame.prefix, usage, self._engine.arrays.disk)

    @contextmanager
    def tree(self, text: Sequence[int], usage: Usage) -> Iterator[RequestTree]:
        engine, spec = self._engine, self._spec
        shallow = spec.profile.early_exit and not self._openings  # copying from a text needs all its layers
        with (
            engine.prefixes.use(self.frame.prefix, usage, engine.arrays.disk) as prefix,
            closing(RequestTree(engine.runtime, prefix, text, text_apart=spec.independent, shallow=shallow)) as tree,
        ):
            yield tree

    def read(self, tree: RequestTree, routines: Mapping[K, Routine[Scores]]) -> Steps[dict[K, Scores]]:
        """Independent questions go a few at a time, unless an open field must go on from its branch."""
        waiting, found = dict(routines), dict[K, Scores]()
        while self._spec.independent and not self._openings and len(waiting) > _AT_ONCE:
            found |= yield from together(tree, {key: waiting.pop(key) for key in list(islice(waiting, _AT_ONCE))})
            tree.drop_branches()
        return found | (yield from together(tree, waiting))

    def lane(self, field: Field) -> int:
        return self._lanes[field]

    def is_shortlisted(self, field: Field) -> bool:
        return field.key in self.wording.shortlisted

    def trie(self, question: Question, seen: Seen) -> Fork:
        return self._build(question, question.field, seen, "") if seen else self._tries[question]

    def offers_null(self, question: Question) -> bool:
        """Whether its trie has null after the options, to tell when the text gives none of them."""
        return bool(self._spec.profile.asking) and prompt.may_be_unstated(question.field)

    def shortlist_trie(self, question: Question, shortlist: Sequence[int], seen: Seen) -> Fork:
        field = question.field
        assert isinstance(field, ChoiceField)
        shown = narrowed_to(field, shortlist)
        return self._build(question, shown, seen, prompt.shortlist_note(shown))

    def opening(self, field: OpenField, seen: Seen) -> tuple[Tokens, Tokens]:
        """The path to an open field's colon, and how null would go on from there."""
        return self._opening(field, seen) if seen else self._openings[field]

    def note(self, field: Field) -> str:
        return (
            prompt.field_note(field, self._spec.examples, full=bool(self._spec.profile.copying))
            if self._spec.independent
            else ""
        )

    def _build(self, question: Question, shown: Field, seen: Seen, note: str) -> Fork:
        options = shown.options if question.member is None else question.options
        options += (None,) * self.offers_null(question)
        start = prompt.opening(question.field, seen, question.member)
        endings = prompt.verbalizers(question.field, options, alone=self._spec.independent)
        note = self.note(shown) or note
        return build_trie([self.frame.branch_tokens(note, start + ending) for ending in endings])

    def _opening(self, field: OpenField, seen: Seen) -> tuple[Tokens, Tokens]:
        start = prompt.opening(field, seen)
        path = self.frame.branch_tokens(self.note(field), start)
        return path, self.frame.branch_tokens(self.note(field), start + " null,")[len(path) :]
