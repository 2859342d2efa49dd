"""OpenAI's own client, which checks every answer and event against its types."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, ValidationError
from support.stub import stub_model, wants

HELLO = {"model": "gpt-any", "input": "Hello"}
CLOCK = {"type": "function", "name": "clock", "parameters": None, "strict": True}
ARGUMENTS = '{"city": "Køge", "unit": "C"}'


class Weather(BaseModel):
    """Looks up the forecast."""

    city: Literal["Køge", "Oslo"]
    unit: Literal["C", "F"]


WEATHER = openai.pydantic_function_tool(Weather)


@pytest.fixture
def responses(serve):
    return lambda *answers: serve(stub_model(wants(*answers))).openai.responses


def last_prompt(server):
    runtime = server.service.engine.runtime
    return runtime.spell(runtime.paths[-1]).decode()


def test_it_writes_what_chat_writes(tiny_server):
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    chat = tiny_server.openai.chat.completions.parse(model="any", messages=turns, response_format=Weather)
    response = tiny_server.openai.responses.parse(**HELLO, instructions="Be brief.", text_format=Weather)
    assert (response.output_parsed, response.status) == (chat.choices[0].message.parsed, "completed")
    assert (response.model, response.usage.total_tokens) == (chat.model, chat.usage.total_tokens)


def test_a_stream_has_openais_events_in_order_and_adds_up(responses):
    client = responses("Hej, 札幌 🚲!")
    events = list(client.create(**HELLO, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [name.removeprefix("response.") for name in dict.fromkeys(event.type for event in events)] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    pieces = [event.delta for event in events if event.type.endswith(".delta")]
    assert len(pieces) > 5
    assert "".join(pieces) == events[-1].response.output_text == client.create(**HELLO).output_text == "Hej, 札幌 🚲!"
    with responses(ARGUMENTS).stream(**HELLO, text_format=Weather) as stream:
        assert stream.get_final_response().output_parsed == Weather(city="Køge", unit="C")


def test_a_tool_is_called_and_its_output_is_read(responses, serve):
    client = responses('{"tool": "Weather"}', ARGUMENTS)
    with client.stream(**HELLO, tools=[CLOCK, WEATHER]) as stream:
        assert "".join(event.delta for event in stream if event.type.endswith("arguments.delta")) == ARGUMENTS
        streamed = stream.get_final_response()
    for response in (streamed, client.parse(**HELLO, tools=[WEATHER])):
        (call,) = response.output
        assert (call.name, call.parsed_arguments.city) == ("Weather", "Køge")

    choosing, answering = wants('{"tool": "answer_user"}'), wants("Take a coat.")
    server = serve(stub_model(lambda own, said: (choosing if b"answer_user:" in said else answering)(own, said)))
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "What do I wear?"}]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        call.model_dump(),
        {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"},
    ]
    answer = server.openai.responses.create(model="any", input=items, tools=[CLOCK])
    assert answer.output_text == "Take a coat."
    server.openai.responses.create(model="any", input=[*items, *answer.output, {"role": "user", "content": "Why?"}])
    said = ("What do I wear?", ARGUMENTS, "Weather returned: Rain", "Take a coat.", "Why?")
    assert sorted(said, key=last_prompt(server).index) == list(said)


def test_tool_choice_overrules_the_model(responses):
    client, clock = responses('{"tool": "Weather"}'), {"type": "function", "name": "clock"}
    for choice in (clock, {"type": "allowed_tools", "mode": "required", "tools": [clock]}):
        (call,) = client.parse(**HELLO, tools=[WEATHER, CLOCK], tool_choice=choice).output
        assert (call.name, call.arguments) == ("clock", "{}")
    assert client.create(**HELLO, tools=[CLOCK], tool_choice="none").output[0].type == "message"


def test_an_answer_that_was_cut_short_says_so(responses):
    *_, last = responses(ARGUMENTS).create(**HELLO, max_output_tokens=3, stream=True)
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (last.response.output[0].status, last.response.usage.output_tokens) == ("incomplete", 3)


class Cities(BaseModel):
    names: list[str]


def test_json_that_was_cut_short_is_never_parsed_as_whole(responses):
    whole = json.dumps({"names": ["Oslo", "Rome", "Bern", "Riga", "Kyiv", "Lima", "Doha", "Baku"]})
    client = responses(whole)
    assert len(client.parse(**HELLO, text_format=Cities).output_parsed.names) == 8
    for budget in (2, 20, 21, 22, 23, 24):
        short = HELLO | {"max_output_tokens": budget}
        with pytest.raises(ValidationError, match="EOF"):
            client.parse(**short, text_format=Cities)
        with pytest.raises(ValidationError, match="EOF"):
            client.parse(**short, tools=[openai.pydantic_function_tool(Cities)], tool_choice="required")
        shape = {"format": {"type": "json_schema", "name": "cities", "schema": Cities.model_json_schema()}}
        *events, last = client.create(**short, text=shape, stream=True)
        written = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert (last.type, last.response.output_text) == ("response.incomplete", written)
        assert whole.startswith(written)


def test_a_tool_is_offered_only_where_the_model_may_call_it_directly(responses):
    tools = [CLOCK | {"name": "script", "allowed_callers": ["programmatic"]}]
    tools += [CLOCK | {"allowed_callers": ["direct"], "async": False}]
    (call,) = responses('{"tool": "script"}').create(**HELLO, tools=tools, tool_choice="required").output
    assert call.name == "clock"


def test_hints_are_accepted(responses):
    hints = {"store": True, "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}}
    hints |= {"text": {"verbosity": "low"}, "truncation": "auto", "background": False, "previous_response_id": None}
    assert responses("Yes.").create(**HELLO, **hints, tools=[], metadata={"a": "b"}).output_text == "Yes."


@pytest.mark.parametrize(
    ("changes", "param", "remedy"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "whole conversation"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0]", "text only"),
        ({"input": [{"role": "user", "content": "Hi"}, {"role": "tool"}]}, "input[1]", "function_call_output"),
        ({"input": " "}, "input", "empty"),
        ({"background": True}, "background", "leave it out"),
        ({"include": ["message.output_text.logprobs"]}, "include", "/v1/decisions"),
        ({"temperature": 3}, "temperature", "2"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "function"),
        ({"tools": [CLOCK | {"parameters": {"type": "string"}}]}, "tools[0].parameters", "object"),
        ({"tools": [CLOCK], "tool_choice": {"type": "function", "name": "other"}}, "tool_choice", "add the tool"),
        ({"text": {"format": {"type": "json_schema", "name": "s", "schema": {"enum": []}}}}, "text.format.schema", "#"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_it(stub_server, changes, param, remedy):
    with pytest.raises(openai.BadRequestError, match=remedy) as refused:
        stub_server.openai.responses.create(**HELLO | changes, stream=True)
    assert refused.value.param == param


def test_nothing_is_stored(stub_server):
    with pytest.raises(openai.NotFoundError, match="stores nothing"):
        stub_server.openai.responses.retrieve("resp_1")


def test_a_failure_in_mid_stream_is_an_error_event(serve):
    def logits(runtime, written):
        if written.endswith(b"assistant\nxyz"):
            raise RuntimeError("out of memory")
        return wants("xyz!")(runtime, written)

    server = serve(stub_model(logits))
    with pytest.raises(openai.APIError, match="RuntimeError"):
        list(server.openai.responses.create(**HELLO, stream=True))
    *earlier, last = server.post("/v1/responses", json=HELLO | {"stream": True}).text.strip().split("\n\n")
    error = openai.types.responses.ResponseErrorEvent(**json.loads(last.removeprefix("event: error\ndata: ")))
    assert error.sequence_number == len(earlier)


def test_a_model_is_found_by_its_name_slash_and_all(serve):
    server = serve(stub_model())
    server.service.model_name = "maker/model-1"
    assert [server.openai.models.retrieve("maker/model-1")] == server.openai.models.list().data
    assert server.get("/v1/models/maker/model-1").json()["id"] == "maker/model-1"
    with pytest.raises(openai.NotFoundError, match="use maker/model-1") as refused:
        server.openai.models.retrieve("private-name")
    assert refused.value.code == "model_not_found"
    assert "private-name" not in server.get("/metrics").text
