"""`POST /v1/decisions`: System One's questions and answers, in OpenAI's wire format."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from fieldwise.serve.errors import InvalidBody
from fieldwise.serve.openai.chat_prompt import plain_turns
from fieldwise.serve.openai.chat_request import HINTS, OPEN_TO_HINTS, ChatMessage, Closed, unhonoured
from fieldwise.serve.openai.items import Input, Text, wire_usage
from fieldwise.serve.service import Service
from fieldwise.serve.system_one import ChoiceQuestion, NoulQuestion, Question, ScoreQuestion, answer_questions
from fieldwise.serve.work import Call

_MAX_QUESTIONS, _MAX_OPTIONS = 400, 255


class _Asked(Closed):
    instructions: Text
    name: str | None = Field(None, description="It comes back with the answer. The model does not see it.")


class PredicateParam(_Asked):
    type: Literal["predicate"]

    def question(self) -> Question:
        return NoulQuestion(type="noul", instructions=self.instructions)

    def decision(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {"type": self.type, "probability": answer["noul"]}


class ChoiceValue(Closed):
    value: str | bool
    description: str | None = None


class ChoiceParam(_Asked):
    type: Literal["choice"]
    choices: list[ChoiceValue] = Field(min_length=2, max_length=_MAX_OPTIONS)

    @field_validator("choices")
    @classmethod
    def _differ(cls, choices: list[ChoiceValue]) -> list[ChoiceValue]:
        if len({choice.value for choice in choices}) < len(choices):
            raise ValueError("two choices have the same value; leave one out")
        return choices

    def question(self) -> Question:
        criteria: dict[Any, Any] = {choice.value: choice.description for choice in self.choices}
        # Unchecked, since System One's own names cannot be booleans.
        return ChoiceQuestion.model_construct(type="choice", instructions=self.instructions, criteria=criteria)

    def decision(self, answer: dict[str, Any]) -> dict[str, Any]:
        listed = [{"value": value, "probability": share} for value, share in answer["probabilities"].items()]
        return answer | {"probabilities": listed}


class ScoreLevel(Closed):
    label: str
    description: str | None = None


class ScoreParam(_Asked):
    type: Literal["score"]
    levels: list[ScoreLevel] = Field(min_length=2, max_length=_MAX_OPTIONS, description="Lowest first.")

    def question(self) -> Question:
        levels = [f"{level.label}: {level.description}" if level.description else level.label for level in self.levels]
        return ScoreQuestion.model_construct(type="score", instructions=self.instructions, criteria=levels)

    def decision(self, answer: dict[str, Any]) -> dict[str, Any]:
        listed = [
            {"value": index, "label": level.label, "probability": answer["probabilities"][str(index)]}
            for index, level in enumerate(self.levels)
        ]
        return {
            "type": self.type,
            "score": answer["score"],
            "confidence": answer["confidence"],
            "probabilities": listed,
        }


class DecisionsRequest(BaseModel):
    model_config = OPEN_TO_HINTS

    model: str = Field(description="Any name. The server's one model answers.", examples=["local"])
    input: Input = Field(description="A text, or a conversation.", examples=["The oven will not heat."])
    questions: list[Annotated[PredicateParam | ChoiceParam | ScoreParam, Field(discriminator="type")]] = Field(
        min_length=1,
        max_length=_MAX_QUESTIONS,
        description="No question sees another.",
        examples=[[{"type": "predicate", "instructions": "Is an appliance faulty?"}]],
    )

    @model_validator(mode="before")
    @classmethod
    def _is_not_system_ones(cls, given: Any) -> Any:
        """Some other servers take those at this path."""
        if "state" in given and "input" not in given:
            raise ValueError("a body with a state is System One's; send it to /v1/systemone")
        return given


def decisions(service: Service, request: DecisionsRequest, call: Call) -> dict[str, Any]:
    if problems := unhonoured(request, HINTS, {}):
        raise InvalidBody(*problems)
    asked = request.questions
    answers, usage = answer_questions(service, _state(request.input), [own.question() for own in asked], call)
    decided = [own.decision(answer) | {"name": own.name} for own, answer in zip(asked, answers, strict=True)]
    return {"model": service.model_name, "answers": decided, "usage": wire_usage(usage)}


def _state(messages: Sequence[ChatMessage]) -> str:
    """A conversation is evidence, so it is shown as a transcript and none of its turns instructs the model."""
    turns = plain_turns(messages)
    if [turn["role"] for turn in turns] == ["user"]:
        return turns[0]["content"]
    return "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
