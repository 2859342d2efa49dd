"""A schema as one model sees it: the prompt's tokens, and each question's branch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.core.results import Usage
from fieldwise.decode import prompt
from fieldwise.decode.chat import Frame
from fieldwise.decode.prompt import Wording
from fieldwise.decode.trie import Fork, Tokens, build_trie
from fieldwise.engine.branches import RequestTree
from fieldwise.engine.loaded import Engine
from fieldwise.engine.shortlist import choose_shortlisted, narrowed_to
from fieldwise.schema.fields import ChoiceField, Field, OpenField, Question
from fieldwise.schema.plan import Plan

# The answers that a field in a later wave may see.
Seen = Mapping[Field, Any]

_VALUE_ROOM = 32  # tokens kept free after the text for an open value


@dataclass(frozen=True, slots=True)
class PromptSettings:
    instructions: str | None = None
    examples: tuple[tuple[str, Any], ...] = ()  # (text, answer as JSON)
    independent: bool = False


def write_wording(engine: Engine, plan: Plan, settings: PromptSettings, *, has_embedder: bool) -> Wording:
    def count(text: str) -> int:
        return len(engine.chat.tokenizer.encode([text]))

    room = min(engine.info.context_length // 2, 4096)
    return prompt.compose(
        plan.root,
        instructions=settings.instructions,
        examples=settings.examples,
        shortlisted=choose_shortlisted(plan.fields, has_embedder=has_embedder, count_tokens=count, room=room),
        independent=settings.independent,
    )


class Script:
    def __init__(self, engine: Engine, plan: Plan, settings: PromptSettings, wording: Wording) -> None:
        self.wording = wording
        self.frame = Frame(engine.chat, wording.messages())
        self._engine, self._settings = engine, settings
        self._lanes = {field: index * settings.independent for index, field in enumerate(plan.fields)}
        # Branches that depend on neither the text nor other answers are tokenised once.
        self._tries = {
            question: self._build(question, question.field, {}, "")
            for question in plan.questions
            if not self.is_shortlisted(question.field) and not isinstance(question.field, OpenField)
        }
        self._openings = {field: self._opening(field, {}) for field in plan.fields if isinstance(field, OpenField)}
        forks = [fork for trie in self._tries.values() for fork in trie.walk()]
        lengths = [len(fork.path) for fork in forks] + [len(path) + _VALUE_ROOM for path, _ in self._openings.values()]
        self.longest_branch = max(lengths, default=0)
        needed, limit = len(self.frame.trunk) + self.longest_branch, engine.info.context_length
        if needed >= limit:
            raise SchemaError(
                f"the schema's prompt takes {needed:,} tokens and {engine.info.model} holds {limit:,}; "
                "shorten the descriptions, instructions and examples, split the schema, or pass independent=True"
            )

    @contextmanager
    def tree(self, text: Sequence[int], usage: Usage) -> Iterator[RequestTree]:
        engine = self._engine
        with (
            engine.trunks.use(self.frame.trunk, usage, engine.disk) as trunk,
            closing(RequestTree(engine.runtime, trunk, text, text_apart=self._settings.independent)) as tree,
        ):
            yield tree

    def lane(self, field: Field) -> int:
        return self._lanes[field]

    def is_shortlisted(self, field: Field) -> bool:
        return field.key in self.wording.shortlisted

    def trie(self, question: Question, seen: Seen) -> Fork:
        return self._build(question, question.field, seen, "") if seen else self._tries[question]

    def shortlist_trie(self, question: Question, shortlist: Sequence[int], seen: Seen) -> Fork:
        field = question.field
        assert isinstance(field, ChoiceField)
        shown = narrowed_to(field, shortlist)
        return self._build(question, shown, seen, prompt.shortlist_note(shown))

    def opening(self, field: OpenField, seen: Seen) -> tuple[Tokens, Tokens]:
        """The path to an open field's colon, and how null would go on from there."""
        return self._opening(field, seen) if seen else self._openings[field]

    def note(self, field: Field) -> str:
        return prompt.field_note(field, self._settings.examples) if self._settings.independent else ""

    def _build(self, question: Question, shown: Field, seen: Seen, note: str) -> Fork:
        options = shown.options if question.member is None else question.options
        start = prompt.opening(question.field, seen, question.member)
        endings = prompt.spellings(question.field, options, alone=self._settings.independent)
        note = self.note(shown) or note
        return build_trie([self.frame.branch_tokens(note, start + ending) for ending in endings])

    def _opening(self, field: OpenField, seen: Seen) -> tuple[Tokens, Tokens]:
        start = prompt.opening(field, seen)
        path = self.frame.branch_tokens(self.note(field), start)
        return path, self.frame.branch_tokens(self.note(field), start + " null,")[len(path) :]
