import json
import re
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.judge import random_model
from support.stub import favours, stub_model, wants

from fieldwise import GenerationError, InputError, SchemaError

CONSTRAINTS = {
    "schema": (
        {"schema": {"properties": {"n": {"type": "integer", "minimum": 10, "maximum": 99}}, "required": ["n"]}},
        r'\{"n": [1-9]\d\}',
    ),
    "regex": ({"regex": r"\d{4}/[é札🛶]{2}"}, "[0-9]{4}/[é札🛶]{2}"),
    "anchored regex": ({"regex": r"^a|b$"}, "a|b"),
    "choices": (
        {"choices": ("pay", "payroll", 'a "b"\n', "<|im_end|>", "\x7f")},
        'pay|payroll|a "b"\n|<\\|im_end\\|>|\x7f',
    ),
    "lark": ({"grammar": 'start: "(" start ")" | /[0-9]/'}, r"\(*\d\)*"),
    "gbnf": ({"grammar": '# A sum.\nroot ::= digit "+" digit\ndigit ::= [0-9]'}, r"\d\+\d"),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_generate_and_stream_agree_and_obey(name):
    constraint, expected = CONSTRAINTS[name]
    model = random_model(0)
    for seed in range(5):
        options = constraint | {"temperature": 3.0, "seed": seed}
        generation = model.generate("A note.", **options)
        assert re.fullmatch(expected, generation.text)
        assert generation.finish_reason == "stop"
        assert "".join(model.stream("A note.", **options)) == generation.text


@pytest.mark.parametrize("choice", ["pay", "payroll", ""])
def test_a_choice_may_be_the_beginning_of_another(choice):
    assert stub_model(wants(choice)).generate("A note.", choices=["payroll", "pay", ""]).text == choice


def test_unconstrained_text_streams_in_whole_characters():
    model = stub_model(wants("né 札幌 🛶"))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where?"}]
    pieces = list(model.stream(messages))
    assert "".join(pieces) == "né 札幌 🛶"
    assert len(pieces) > 3
    runtime = model._engine.runtime
    assert b"Be brief.<|im_end|>\n<|im_start|>user\nWhere?" in runtime.spell(runtime.paths[0])
    cut = model.generate(messages, max_tokens=5)
    assert (cut.text, cut.finish_reason, cut.usage.output_tokens) == ("né ", "length", 5)


def test_greedy_generation_equals_transformers(tiny_model, tiny_folder):
    import torch
    import transformers

    tokenizer = tiny_model._engine.chat.tokenizer
    prompt = transformers.AutoTokenizer.from_pretrained(tiny_folder).apply_chat_template(
        [{"role": "user", "content": "The parcel came."}], add_generation_prompt=True, return_dict=False
    )
    reference = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    pieces = tokenizer.token_bytes()
    control = [token for token, piece in enumerate(pieces) if not piece and token not in tokenizer.stop_tokens]
    tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False, suppress_tokens=control)
    expected = b"".join(pieces[token] for token in tokens[0, len(prompt) :]).decode(errors="replace")
    assert tiny_model.generate("The parcel came.", max_tokens=12).text.rstrip("\ufffd") == expected.rstrip("\ufffd")


def test_sampling_follows_the_seed_temperature_and_top_p():
    odds = {b"x": 0.6, b"y": 0.3, b"z": 0.1}
    model = stub_model(lambda runtime, written: np.log([odds.get(piece, 1e-9) for piece in runtime.pieces]))

    def sample(**options):
        return model.generate("A note.", regex="[xyz]{200}", **options).text

    assert set(sample()) == set(sample(temperature=1, top_p=0)) == {"x"}
    drawn = sample(temperature=1, seed=1)
    assert drawn == sample(temperature=1, seed=1) != sample(temperature=1, seed=2)
    assert Counter(drawn) == pytest.approx({"x": 120, "y": 60, "z": 20}, abs=20)
    assert set(sample(temperature=1, top_p=0.8, seed=1)) == {"x", "y"}


def test_any_budget_gives_valid_json_from_generate_and_stream():
    line = {"properties": {"day": {"format": "date"}, "note": {"type": "string"}}, "required": ["day", "note"]}
    schema, model = {"type": "array", "items": line, "minItems": 2}, stub_model(favours(rb"\\|\xe6|\x9c|1"))
    for budget in range(1, 40, 2):
        generation = model.generate("A note.", schema=schema, max_tokens=budget)
        assert (len(json.loads(generation.text)), generation.finish_reason) == (2, "length")
        assert "".join(model.stream("A note.", schema=schema, max_tokens=budget)) == generation.text


@pytest.mark.parametrize(
    ("schema", "closed"),
    [
        ({"properties": {"next": {"$ref": "#"}}}, "{}"),
        ({"type": "array", "items": {"type": "string"}}, "[]"),
        ({"properties": {"a": {"type": "array", "items": {"type": "string"}}}, "required": ["a"]}, '{"a": []}'),
    ],
)
def test_closing_opens_no_member_that_is_not_needed(schema, closed):
    assert stub_model(wants(closed[0])).generate("A note.", schema=schema, max_tokens=1).text == closed


def test_a_stream_never_shows_a_repeat_that_is_dropped():
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    assert "".join(stub_model(wants("[4, 4, 5]")).stream("A note.", schema=schema)) == "[4, 5]"


def test_a_stream_that_is_dropped_frees_its_memory():
    model = stub_model(favours(rb"z"), cache_bytes=0)
    stream = model.stream("A note.")
    assert next(stream) == "z"
    stream.close()
    assert not model._engine.runtime.held


@pytest.mark.parametrize("grammar", ['start: "a" start', 'start: start "a"', "start: /[a&&b]/"])
def test_a_grammar_with_no_end_is_an_error(grammar):
    with pytest.raises((GenerationError, SchemaError), match=r"budget|no way on|cannot be used"):
        stub_model().generate("A note.", grammar=grammar, max_tokens=20)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"regex": "(a"}, SchemaError, "regex"),
        ({"regex": "a(?=b)"}, SchemaError, "look-"),
        ({"regex": re.compile("a")}, InputError, "must be a string"),
        ({"grammar": "start: missing"}, SchemaError, "missing"),
        ({"grammar": 'root ::= "a'}, SchemaError, "GBNF"),
        ({"grammar": '{"type": "string"}'}, SchemaError, "as the schema"),
        ({"choices": []}, InputError, "one or more"),
        ({"choices": "ab"}, InputError, "one or more"),
        ({"choices": 3}, InputError, "one or more"),
        ({"choices": ["a"], "regex": "a"}, InputError, "one constraint"),
        ({"temperature": float("nan")}, InputError, "temperature"),
        ({"top_p": 1.5}, InputError, "top_p"),
        ({"max_tokens": 0}, InputError, "max_tokens"),
        ({"seed": 1.5}, InputError, "seed"),
        ({"prompt": ""}, InputError, "non-empty"),
        ({"prompt": [{"role": "tool", "content": "a"}]}, InputError, "role"),
        ({"prompt": "\ud800"}, InputError, "surrogate"),
    ],
)
def test_bad_arguments_raise_before_anything_is_streamed(options, error, cause):
    with pytest.raises(error, match=cause):
        stub_model().stream(**{"prompt": "A note."} | options)


def test_a_file_name_is_not_taken_for_a_grammar():
    with pytest.raises(SchemaError, match=r"give the text of sql/select\.lark"):
        stub_model().generate("A note.", grammar="sql/select.lark")


def test_a_prompt_beyond_the_context_is_refused_with_both_counts():
    with pytest.raises(InputError, match=r"has \d+ tokens and the model holds 64"):
        stub_model(context_length=64).generate("qz " * 64)


def test_the_sql_example_admits_only_select():
    grammar = (Path(__file__).parents[2] / "examples" / "sql" / "select.lark").read_text()
    text = stub_model(wants("DROP TABLE orders;", "SELECT * FROM orders;")).generate("Drop it.", grammar=grammar).text
    assert text == "SELECT * FROM orders;"
    assert sqlite3.complete_statement(text)
