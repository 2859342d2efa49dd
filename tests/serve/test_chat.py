import json
import random
from typing import Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field
from support.stub import stub_model, wants

from fieldwise.serve.openai.reply import StopFinder

HELLO = {"model": "gpt-any", "messages": [{"role": "user", "content": "Hello"}]}


class Place(BaseModel):
    city: str = Field(max_length=8)


class Weather(BaseModel):
    """Looks up the forecast."""

    place: Place
    unit: Literal["C", "F"]


WEATHER = openai.pydantic_function_tool(Weather)
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}
ARGUMENTS = '{"place": {"city": "Køge"}, "unit": "C"}'


def client_of(server, key="unused"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


@pytest.fixture
def chat(serve):
    """The real client, before a model that means to write `answers`."""

    def start(*answers):
        server = serve(stub_model(wants(*answers)))
        completions = client_of(server).chat.completions
        runtime = server.service.engine.runtime
        completions.last_prompt = lambda: runtime.spell(runtime.paths[-1]).decode()
        return completions

    return start


def test_parse_gives_a_pydantic_object_even_from_random_weights(tiny_server):
    client = client_of(tiny_server)
    completion = client.chat.completions.parse(**HELLO, response_format=Weather)
    assert isinstance(completion.choices[0].message.parsed, Weather)
    assert [model.id for model in client.models.list()] == [completion.model]
    usage = completion.usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens > usage.prompt_tokens > 0


def test_random_weights_still_call_a_given_tool_validly(tiny_server):
    completions = client_of(tiny_server).chat.completions
    tools = {tool["function"]["name"]: tool for tool in (WEATHER, CLOCK)}
    for seed in range(4):
        asked = HELLO | {"messages": [{"role": "user", "content": str(seed)}], "temperature": 1, "seed": seed}
        choice = completions.create(**asked, tools=list(tools.values()), tool_choice="required").choices[0]
        (call,) = choice.message.tool_calls
        jsonschema.validate(json.loads(call.function.arguments), tools[call.function.name]["function"]["parameters"])
        assert choice.finish_reason == "tool_calls"


def test_a_seed_repeats_a_sample(tiny_server):
    create = client_of(tiny_server).chat.completions.create
    texts = [create(**HELLO, temperature=1, seed=seed, max_tokens=8).choices[0].message.content for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_stream_adds_up_to_the_plain_answer(chat):
    completions = chat("Hej, 札幌 🚲!")
    whole = completions.create(**HELLO)
    *chunks, last = completions.create(**HELLO, stream=True, stream_options={"include_usage": True})
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert "".join(pieces) == whole.choices[0].message.content == "Hej, 札幌 🚲!"
    assert len(pieces) > 5
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_structured_output_streams_and_the_model_is_shown_the_schema(chat):
    completions = chat(ARGUMENTS)
    with completions.stream(**HELLO, response_format=Weather) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Weather.model_validate_json(ARGUMENTS)
    assert "Looks up the forecast." in completions.last_prompt()
    assert completions.create(**HELLO, response_format={"type": "json_object"}).choices[0].message.content == ARGUMENTS


def test_a_tool_is_called_and_its_result_is_read(chat):
    completions = chat('{"tool": "Weather"}', ARGUMENTS)
    plain = completions.parse(**HELLO, tools=[WEATHER]).choices[0]
    with completions.stream(**HELLO, tools=[CLOCK, WEATHER]) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (plain, streamed):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert (call.function.name, call.function.parsed_arguments.place.city) == ("Weather", "Køge")

    completions = chat('{"tool": "answer_user"}', "Take a coat.")
    result = {"role": "tool", "tool_call_id": plain.message.tool_calls[0].id, "content": "Rain, 9 degrees"}
    messages = [*HELLO["messages"], plain.message, result]
    choice = completions.create(model="any", messages=messages, tools=[CLOCK, WEATHER]).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert all(part in completions.last_prompt() for part in (ARGUMENTS, "Weather returned: Rain, 9 degrees"))


def test_tool_choice_overrules_the_model(chat):
    completions = chat('{"tool": "Weather"}', '{"made": "up"}')
    clock = {"type": "function", "function": {"name": "clock"}}
    for choice in (clock, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [clock]}}):
        (call,) = completions.create(**HELLO, tools=[WEATHER, CLOCK], tool_choice=choice).choices[0].message.tool_calls
        assert (call.function.name, call.function.arguments) == ("clock", "{}")
    assert completions.create(**HELLO, tools=[WEATHER], tool_choice="none").choices[0].message.tool_calls is None


def test_an_answer_that_was_cut_short_says_so(chat):
    completions = chat(ARGUMENTS)
    plain = completions.create(**HELLO, max_completion_tokens=3)
    assert (plain.choices[0].finish_reason, plain.usage.completion_tokens) == ("length", 3)
    with pytest.raises(openai.LengthFinishReasonError):
        completions.parse(**HELLO, response_format=Weather, max_tokens=3)
    choice = completions.create(**HELLO, tools=[WEATHER], tool_choice="required", max_tokens=3).choices[0]
    assert choice.finish_reason == "length"
    Weather.model_validate_json(choice.message.tool_calls[0].function.arguments)


def test_stop_sequences_end_the_text(chat):
    completions = chat("one, two; three, four, five, six")
    for stop, expected in (("; th", "one, two"), (["six!", "never"], "one, two; three, four, five, six")):
        completion = completions.create(**HELLO, stop=stop)
        assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == (expected, "stop")
        assert completion.usage.completion_tokens > 0
        chunks = completions.create(**HELLO, stop=stop, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected


def test_where_text_stops_does_not_depend_on_how_it_arrives():
    chance = random.Random(0)
    for _ in range(500):
        stops = ["".join(chance.choices("ab", k=chance.randint(2, 5))) for _ in range(2)]
        pieces = ["".join(chance.choices("abc", k=chance.randint(0, 3))) for _ in range(8)]
        text = "".join(pieces)
        ends = (
            end - len(stop)
            for end in range(len(text) + 1)
            for stop in sorted(stops, key=len, reverse=True)
            if text[:end].endswith(stop)
        )
        finder = StopFinder(stops)
        assert "".join(map(finder.feed, pieces)) + finder.held_back == text[: next(ends, None)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"extra_body": {"top_k": 5}}, "top_k"),
        ({"temperature": 3}, "temperature"),
        ({"stop": "}", "response_format": {"type": "json_object"}}, "stop"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
        ({"tools": [CLOCK, CLOCK]}, "tools"),
        ({"tools": [{"type": "custom", "custom": {"name": "c"}}]}, "tools[0].type"),
        (
            {"tools": [CLOCK, {"type": "function", "function": {"name": "f", "parameters": {"type": "string"}}}]},
            "tools[1].function.parameters",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": {"enum": []}}}},
            "response_format.json_schema.schema",
        ),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "messages[0].content"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_it(stub_server, changes, param, stream):
    with pytest.raises(openai.BadRequestError) as refused:
        client_of(stub_server).chat.completions.create(**HELLO | changes, stream=stream)
    assert refused.value.param == param
    assert param in refused.value.message


def test_defaults_that_frameworks_spell_out_are_accepted(chat):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    ]
    spelt = {"n": 1, "presence_penalty": 0.0, "logprobs": False, "logit_bias": None, "user": "u", "store": True}
    spelt |= {"reasoning_effort": "low", "verbosity": "low", "service_tier": "flex", "prompt_cache_retention": "24h"}
    spelt |= {"prediction": {"type": "content", "content": "No."}, "prompt_cache_options": {"ttl": "30m"}}
    assert chat("Yes.").create(model="any", messages=messages, **spelt).choices[0].message.content == "Yes."


def test_a_long_prompt_and_a_wrong_key_get_openais_codes(serve):
    server = serve(stub_model(), api_key="secret")
    long = HELLO | {"messages": [{"role": "user", "content": "9 " * 9_000}], "stream": True}
    with pytest.raises(openai.BadRequestError) as refused:
        client_of(server, "secret").chat.completions.create(**long)
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(openai.AuthenticationError) as refused:
        client_of(server, "wrong").chat.completions.create(**HELLO)
    assert refused.value.code == "invalid_api_key"


def test_a_failure_in_mid_stream_reaches_the_client_as_an_error(serve):
    def logits(runtime, written):
        if written.endswith(b"assistant\nxyz"):
            raise RuntimeError("out of memory")
        return wants("xyz!")(runtime, written)

    stream = client_of(serve(stub_model(logits))).chat.completions.create(**HELLO, stream=True)
    with pytest.raises(openai.APIError, match="RuntimeError"):
        list(stream)


def test_a_wrong_base_url_or_api_is_told_the_right_one(stub_server):
    without_v1 = openai.OpenAI(base_url=stub_server.url, api_key="unused", max_retries=0)
    with pytest.raises(openai.NotFoundError, match="a base URL that ends in /v1"):
        without_v1.chat.completions.create(**HELLO)
    with pytest.raises(openai.NotFoundError, match=r"chat\.completions"):
        client_of(stub_server).post("/completions", cast_to=object, body={"model": "any", "prompt": "Hello"})
