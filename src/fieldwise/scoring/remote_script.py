"""A schema as a server sees it: the messages, and what each question may be answered with."""

from collections.abc import Sequence
from typing import Any

from fieldwise.prompts import wording as prompt
from fieldwise.prompts.questions import Asked, careful_wording
from fieldwise.prompts.wording import Wording
from fieldwise.remote.answers import closed_object, one_of
from fieldwise.remote.options import Choice
from fieldwise.remote.schemas import portable
from fieldwise.remote.server import Messages
from fieldwise.schema.fields import ABSENT, STATED, ChoiceField, Field, OpenField, Question
from fieldwise.scoring.aligning import loosened
from fieldwise.scoring.remote_values import beginnings
from fieldwise.scoring.script import Seen
from fieldwise.scoring.shortlist import narrowed_to
from fieldwise.scoring.spec import TaskSpec


class RemoteScript:
    def __init__(self, spec: TaskSpec, wording: Wording, *, continues: bool) -> None:
        self._spec, self.wording, self._continues = spec, wording, continues

    def is_shortlisted(self, field: Field) -> bool:
        return field.key in self.wording.shortlisted

    def is_last(self, field: Field) -> bool:
        return prompt.verbalizers(field, [None], alone=self._spec.independent)[0].endswith("}")

    def loose(self, field: OpenField) -> Any:
        """The schema for copying the value as it is printed, where the profile does that."""
        return loosened(field) if self._spec.profile.copying else None

    def messages(self, text: str, note: str = "", wording: Wording | None = None) -> Messages:
        *earlier, last = (wording or self.wording).messages()
        return [*earlier, {"role": "user", "content": last["content"] + text.strip() + note}]

    def note(self, field: Field, *, is_begun: bool) -> str:
        """A model whose answer is not begun for it has to be told which field is wanted."""
        spec = self._spec
        if is_begun and not spec.independent:
            return ""
        return prompt.field_note(field, spec.examples if spec.independent else (), full=bool(spec.profile.copying))

    def choice(self, question: Question, text: str, seen: Seen, shortlist: Sequence[int] | None = None) -> Choice:
        field, note, options = question.field, "", question.options
        if options[0] is STATED:
            return self.presence(field, text, seen)
        start, alone = prompt.opening(field, seen, question.member), self._spec.independent
        offers_null = bool(self._spec.profile.asking) and prompt.may_be_unstated(field)
        endings = prompt.verbalizers(field, options + (None,) * offers_null, alone=alone)
        if isinstance(field, ChoiceField) and shortlist:
            field, endings = narrowed_to(field, shortlist), [endings[index] for index in shortlist]
            note, options = prompt.shortlist_note(field), field.options
        messages = self.messages(text, self.note(field, is_begun=self._continues) or note)
        schema = one_of([None if option is ABSENT else option for option in options])
        return Choice(messages, start, endings, range(len(endings)), schema, offers_null)

    def presence(self, field: Field, text: str, seen: Seen) -> Choice:
        """Stated against null, even for a field that must be stated."""
        stated, own = [" {"], closed_object({"_": {"type": "null"}})
        if isinstance(field, OpenField):
            schema = self.loose(field) or field.schema
            stated, own = beginnings(schema), dict(portable(schema))
        schema = ({"$defs": own.pop("$defs")} if "$defs" in own else {}) | {"anyOf": [own, {"type": "null"}]}
        endings = [*stated, *prompt.verbalizers(field, [None], alone=self._spec.independent)]
        messages = self.messages(text, self.note(field, is_begun=self._continues))
        return Choice(messages, prompt.opening(field, seen), endings, [0] * len(stated) + [1], schema)

    def in_full(self, asked: Asked, text: str) -> Choice:
        spec = self._spec
        assert spec.profile.asking is not None
        wording = careful_wording(spec.profile.asking, spec.plan.root, spec.instructions)
        return Choice(self.messages(text, asked.note, wording), "", asked.answers, range(len(asked.answers)))
