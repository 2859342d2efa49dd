"""`POST /v1/systemone`: yes-or-no, choice and score questions about one state, in TypeSafe's wire format."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PlainValidator, WithJsonSchema, field_validator, model_validator

from fieldwise.backends.models import open_backend
from fieldwise.core.errors import PromptTooLongError, TextTooLongError
from fieldwise.core.results import Usage
from fieldwise.core.values import to_json
from fieldwise.read.reader import Reader, Request, shipped_readout
from fieldwise.read.retrieval import write_wording
from fieldwise.read.task import EmbedderStamp, Task
from fieldwise.read.wording import ANSWER_KEY
from fieldwise.schema.fields import ChoiceField, ObjectField
from fieldwise.schema.options import Described, canonical_order
from fieldwise.schema.plan import plan_of
from fieldwise.serve.errors import Refusal
from fieldwise.serve.service import Service
from fieldwise.serve.work import Call

_MAX_QUESTIONS, _MAX_OPTIONS, _MAX_LEVELS = 1_000, 255, 10


def _content(value: Any) -> Any:
    if not isinstance(value, str | dict | list):
        raise ValueError("this must be a string, an object or an array")
    return value


Content = Annotated[Any, PlainValidator(_content), WithJsonSchema({"type": ["string", "object", "array"]})]


class NoulCriteria(BaseModel):
    true: Content | None = None
    false: Content | None = None


class NoulQuestion(BaseModel):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: NoulCriteria | None = None

    @model_validator(mode="before")
    @classmethod
    def _question_is_not_misplaced(cls, given: Any) -> Any:
        """Unknown fields are ignored, so one that held the whole question would get an answer to nothing."""
        if isinstance(given, dict) and given.get("instructions") is None and given.get("criteria") is None:
            for name in given:
                if name not in cls.model_fields:
                    raise ValueError(f"{name[:100]!r} is not read, so nothing is asked; ask in instructions")
        return given


class ChoiceQuestion(BaseModel):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(
        min_length=1, max_length=_MAX_OPTIONS, description="Each option's name, and what it means."
    )


class ScoreQuestion(BaseModel):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=1, max_length=_MAX_LEVELS, description="The levels, lowest first.")


Question = Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion, Field(discriminator="type")]


class SystemOneRequest(BaseModel):
    model: str = Field(description="The served model's name, or any that begins with jev-.", examples=["jev-latest"])
    state: Content = Field(description="What the questions are about.", examples=["The oven will not heat."])
    questions: dict[Annotated[str, Field(min_length=1)], Question] = Field(
        min_length=1,
        max_length=_MAX_QUESTIONS,
        description="By id. The model sees neither the ids nor the other questions.",
        examples=[{"faulty": {"type": "noul", "instructions": "Is an appliance faulty?"}}],
    )
    assets: None = Field(None, description="Images are not supported.")

    @field_validator("assets", mode="before")
    @classmethod
    def _no_images(cls, assets: Any) -> None:
        if assets is not None:
            raise ValueError("this server reads text only; leave the images out")


def system_one(service: Service, request: SystemOneRequest, call: Call) -> dict[str, Any]:
    if not service.answers_to(request.model):
        message = f"there is no model {request.model[:100]!r} here; use {service.model_name} or jev-latest"
        raise Refusal(400, "api_usage_error", message)
    answers, usage = answer_questions(service, _text(request.state), list(request.questions.values()), call)
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    return {"model": service.model_name, "usage": counts, "answers": dict(zip(request.questions, answers, strict=True))}


def answer_questions(
    service: Service, state: str, questions: Sequence[Question], call: Call
) -> tuple[list[dict[str, Any]], Usage]:
    fields = list(map(_field, questions))
    service.check_length("the state", len(state))
    written = (len(own.description) + len(to_json([own.options, own.option_descriptions])) for own, _ in fields)
    service.check_length("the questions", sum(written))
    scores, usage = score_questions(service, state, [field for field, _ in fields], call)
    found = [np.exp(logprobs)[np.argsort(order)] for logprobs, (_, order) in zip(scores, fields, strict=True)]
    service.metrics.count_tokens(usage)
    return [wire_answer(question, own.tolist()) for question, own in zip(questions, found, strict=True)], usage


def _text(content: Any) -> str:
    return "" if content is None else content if isinstance(content, str) else to_json(content)


def _field(question: Question) -> tuple[ChoiceField, list[int]]:
    """The field, and for each of its options the place that the client gave it."""
    given: dict[Any, Any]
    if isinstance(question, NoulQuestion):
        sides = question.criteria or NoulCriteria()
        given = {True: sides.true, False: sides.false}
    elif isinstance(question, ChoiceQuestion):
        given = question.criteria
    else:
        given = {str(level): text for level, text in enumerate(question.criteria)}
    options = [Described(name, " ".join(_text(meaning).split())) for name, meaning in given.items()]
    # A level is read by its own words where those are short and distinct, and else by its number.
    labels = [option.description or option.value for option in options]
    if isinstance(question, ScoreQuestion) and len(set(labels)) == len(labels) and max(map(len, labels)) <= 40:
        options = list(map(Described, labels))
    listed = canonical_order(options, ordered=not isinstance(question, ChoiceQuestion))
    field = ChoiceField(
        path=(),
        source="",
        shown_as=ANSWER_KEY,
        description=_text(question.instructions).strip(),
        options=tuple(option.value for option in listed),
        option_descriptions=tuple(option.description for option in listed),
        read_as_is=isinstance(question, ScoreQuestion),
    )
    return field, [options.index(option) for option in listed]


def score_questions(service: Service, state: str, fields: list[ChoiceField], call: Call) -> tuple[list[Any], Usage]:
    """Each field's log-probabilities, as independent fields of one schema: the state is computed once."""
    root = ObjectField(path=(), source="")
    for index, field in enumerate(fields):
        field.path = (str(index),)
        root.adopt(field)
    effort, engine = service.defaults.get("effort", "auto"), service.engine
    embedder = EmbedderStamp(service.embedder_name) if service.embedder_name else None
    task = Task(plan=plan_of(root), gate=frozenset(), independent=True, effort=effort, embedder=embedder)
    wording = write_wording(task, engine, apart=True)
    try:
        backend = open_backend(task, wording, engine, prunes=False)
        reader = Reader(task, wording, backend, lambda text: service.embedder(), engine.arrays)
        (reading,) = reader.read([Request(state, shipped_readout(task), call.cancelled)])
        if isinstance(reading, Exception):
            raise reading
    except (PromptTooLongError, TextTooLongError) as error:
        limit = engine.info.context_length
        message = f"the state and the longest question do not fit the model's {limit:,} tokens; shorten them"
        raise TextTooLongError(message, getattr(error, "tokens", limit), limit) from error
    reading.usage.input_tokens += reading.question_tokens
    return [reading.scores[f.key].logprobs if len(f.options) > 1 else np.zeros(1) for f in fields], reading.usage


def wire_answer(question: Question, probabilities: Sequence[float]) -> dict[str, Any]:
    """Every figure comes from the probabilities that are returned with it, by TypeSafe's formulas."""
    if isinstance(question, NoulQuestion):
        return {"type": "noul", "noul": probabilities[0]}
    count = len(probabilities)
    likeliest = max(range(count), key=probabilities.__getitem__)
    if isinstance(question, ChoiceQuestion):
        confidence = (count * probabilities[likeliest] - 1) / (count - 1) if count > 1 else 1.0
        return {
            "type": "choice",
            "choice": list(question.criteria)[likeliest],
            "confidence": min(max(confidence, 0.0), 1.0),  # rounding can carry it just outside
            "probabilities": dict(zip(question.criteria, probabilities, strict=True)),
        }
    spread = sum(probability * abs(level - likeliest) for level, probability in enumerate(probabilities))
    uniform_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return {
        "type": "score",
        "score": min(sum(level * probability for level, probability in enumerate(probabilities)), count - 1.0),
        "confidence": max(0.0, 1 - spread / uniform_spread) if count > 1 else 1.0,
        "legend": {str(level): text for level, text in enumerate(question.criteria)},
        "probabilities": {str(level): probability for level, probability in enumerate(probabilities)},
    }
