"""Which fields are asked in full, and what is said of fields that the text does not state."""

import json
import random

import numpy as np
import pytest
from support.stub import answers, stub_model, wants

from fieldwise import Extractor, InputError, Model


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


FLAGS = record(wet={"type": "boolean", "description": "It is wet"}, late={"type": "boolean", "description": "Late?"})


def questions(model):
    runtime = model._engine.runtime
    prompts = [runtime.spell(path).decode() for path in runtime.paths]
    turns = [own.rpartition("user\n")[2].partition("<|im_end|>")[0] for own in prompts if "with Yes or No" in own]
    return {turn.rpartition("\n\n")[2] for turn in turns}


def leading(first, second, by):
    """Logits for a model that is sure of `first`, except that where the answer `second` parts it is `by` behind."""

    def logits(runtime, written):
        own, other = (
            (each == each.max()) & (each > 0) for each in (first(runtime, written), wants(second)(runtime, written))
        )
        return np.maximum(50.0 * own, (50.0 - by) * other)

    return logits


def reasons(result):
    return [(reason.code, reason.field) for reason in result.review_reasons]


@pytest.mark.parametrize(
    ("effort", "asked"),
    [("fast", set()), ("auto", {"Late?"}), ("careful", {"Late?", "Does the text show this? wet: It is wet."})],
)
def test_effort_decides_which_fields_are_asked_in_full(effort, asked):
    """The cheap reading is sure of `wet`, and has no view of `late`."""
    model = stub_model(answers(['{"wet": false,'], **{"Late?": "No", "wet": "No"}))
    result = Extractor(FLAGS, model=model, effort=effort).predict("A dry parcel.")
    assert questions(model) == asked
    assert result.value == {"wet": False, "late": effort == "fast"}


def test_an_unknown_effort_is_refused():
    with pytest.raises(InputError, match="'fast', 'auto' or 'careful'"):
        Extractor(FLAGS, effort="high")


def test_the_careful_prompt_has_no_schema_but_all_that_describes_the_field():
    tags = {"description": "A tag", "oneOf": [{"const": "vip", "description": "Pays most"}, {"const": "new"}]}
    kinds = [{"const": "a_b", "description": "The first"}, {"const": "c"}]
    schema = record(tags={"type": "array", "items": tags}, kind={"oneOf": kinds}, isLate={"type": "boolean"})
    model = stub_model()
    Extractor(schema, model=model, effort="careful", instructions="Be strict.").predict("A note.")
    assert questions(model) == {
        'tags A tag\nIs "vip" (Pays most) one of them?',
        'tags A tag\nIs "new" one of them?',
        "kind? Answer with one of:\na b: The first\nc",
        "Does the text show this? is Late.",
    }
    runtime = model._engine.runtime
    last = runtime.spell(runtime.paths[-1]).decode()
    assert ("Be strict." in last, "Fields:" in last) == (True, False)


def test_descriptions_inside_a_list_reach_the_prompt():
    state = {"oneOf": [{"const": "ok", "description": "Undamaged"}, {"const": "bad"}]}
    item = record(state=state, price={"type": "number", "description": "For one"}) | {"description": "A billed row"}
    model = stub_model(wants('{"rows": []}'))
    Extractor(record(rows={"type": "array", "items": item}), model=model).predict("Nothing.")
    shown = model._engine.runtime.spell(model._engine.runtime.paths[-1]).decode()
    assert all(words in shown for words in ("Undamaged", "For one", "A billed row"))


@pytest.mark.parametrize("field", [{"enum": ["free", "team"]}, {"type": "string", "maxLength": 5}, {"type": "integer"}])
def test_a_required_field_that_is_not_stated_is_valid_flagged_and_unsure(field):
    result = Extractor(record(plan=field), model=stub_model(wants('{"plan": null}'))).predict("Hello.")
    assert result.value["plan"] is not None
    assert ("not_stated", "/plan") in reasons(result)
    assert result.fields["/plan"].probability < 0.51


def test_a_stated_field_is_not_flagged():
    model = stub_model(wants('{"plan": "team",', '{"seats": 4}'))
    result = Extractor(record(plan={"enum": ["free", "team"]}, seats={"type": "integer"}), model=model).predict("Four.")
    assert (result.value, reasons(result)) == ({"plan": "team", "seats": 4}, [])
    assert result.confidence > 0.99


def test_a_string_that_the_model_does_not_confirm_is_null():
    text = {"type": ["string", "null"]}
    keys = ['{"city": "Peru",', '{"country": "peru"}']
    model = stub_model(answers(keys, **{"as the city": "No", "as the country": "Yes"}))
    assert Extractor(record(city=text, country=text), model=model).predict("In Peru.").value == {
        "city": None,
        "country": "Peru",
    }


@pytest.mark.parametrize(
    ("effort", "reply", "value"), [("auto", "No", None), ("auto", "Yes", "a"), ("fast", "No", "a")]
)
def test_a_nullable_choice_that_leads_null_by_little_is_confirmed(effort, reply, value):
    pool = {"oneOf": [{"const": "a", "description": "A pool"}, {"const": "b"}, {"const": None}]}
    asked = answers(['{"extra": "a"}'], **{'give "a" (A pool) as the extra': reply, "one of": "Answer: a\n"})
    model = stub_model(leading(asked, '{"extra": null}', by=3))
    assert Extractor(record(extra=pool), model=model, effort=effort).predict("A table.").value == {"extra": value}


@pytest.mark.parametrize(("reply", "value"), [("Yes", 12.5), ("No", None)])
def test_a_number_that_is_nearly_stated_is_confirmed_as_it_is_printed(reply, value):
    asked = answers(['{"fee": "12,50"}'], **{'give "12,50" as the fee': reply})
    model = stub_model(leading(asked, '{"fee": null}', by=0.2))
    extractor = Extractor(record(fee={"type": ["number", "null"]}), model=model)
    assert extractor.predict("Fee: 12,50 EUR").value == {"fee": value}


@pytest.mark.parametrize(
    ("text", "written", "value"),
    [
        ("Will it rain in Bergen?", "Will it rain in Bergen", None),
        ("Remind me on Monday at nine to feed the old cat", "feed the old cat", "feed the old cat"),
        ("Feed the cat", "Feed the cat", "Feed the cat"),
    ],
)
def test_a_doubtful_string_that_only_echoes_its_text_is_null(text, written, value):
    model = stub_model(leading(wants(json.dumps({"task": written})), '{"task": null}', by=3))
    extractor = Extractor(record(task={"type": ["string", "null"]}), model=model, effort="fast")
    assert extractor.predict(text).value == {"task": value}


@pytest.mark.parametrize("effort", ["auto", "careful"])
@pytest.mark.slow
def test_an_answer_does_not_depend_on_the_texts_beside_it(tmp_path, effort):
    from support.tiny import write_checkpoint

    model = Model(write_checkpoint(tmp_path, "smollm3", num_hidden_layers=8), runtime="onnx", threads=1)
    name = {"type": ["string", "null"], "maxLength": 6}
    extractor = Extractor(
        record(**FLAGS["properties"], size={"enum": [1, 2, 3]}, name=name), model=model, effort=effort
    )
    chance = random.Random(0)
    texts = [" ".join(chance.choices(["wet", "late", "parcel", "3"], k=chance.randint(1, 30))) for _ in range(6)]
    assert [result.fields for result in extractor.predict_many(texts)] == [extractor.predict(t).fields for t in texts]


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_sum_to_one_whatever_the_model_says(seed):
    chance = np.random.default_rng(seed)
    fields = {
        "scale": {"enum": [*"abcde", None], "x-ordered": True},
        "many": {"enum": [f"kind {letter}" for letter in "abcdefghijkl"]},
        "maybe": {"type": ["boolean", "null"]},
    }
    model = stub_model(lambda runtime, written: chance.normal(size=runtime.size) * 8)
    for effort in ("fast", "auto", "careful"):
        result = Extractor(record(**fields), model=model, effort=effort, independent=seed == 0).predict("A note.")
        json.dumps(result.to_dict(), allow_nan=False)
        for answer in result.fields.values():
            assert sum(own.probability for own in answer.options) + (answer.other_probability or 0) == pytest.approx(1)
