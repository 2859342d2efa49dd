"""Lists that are too long to show, or to choose well among."""

import itertools
import json

import numpy as np
import pytest
from support.adapters import make_adapter
from support.fake import fake_model
from support.stub import stub_model, wants

from fieldwise import Extractor
from fieldwise.core.runtime import DEFAULT_EMBEDDER
from fieldwise.engine.trie import Scores, normalised
from fieldwise.read.reader import shipped_readout
from fieldwise.read.task import make_task
from fieldwise.runtimes.loading import open_embedder

COLOURS = ["red", "blue", "green", "black", "white", "yellow", "purple", "orange"]
THINGS = ["bicycle", "kettle", "sofa", "guitar", "umbrella", "tractor", "wallet", "telescope"]
GOODS = [f"{colour}_{thing}" for colour, thing in itertools.product(COLOURS, THINGS)]


def one_field(options):
    return {"properties": {"item": {"enum": options}}, "required": ["item"]}


def total(answer):
    return sum(option.probability for option in answer.options) + (answer.other_probability or 0)


def test_the_embedder_finds_an_option_by_its_meaning():
    model = stub_model()
    answer = Extractor(one_field(GOODS), model=model).predict("A red bike with two wheels.").fields["/item"]
    assert answer.value == "red_bicycle"
    assert answer.other_probability > 0
    assert total(answer) == pytest.approx(1)
    assert all(b"white_tractor" not in model._engine.runtime.spell(path) for path in model._engine.runtime.paths)


@pytest.mark.parametrize("wanted", ["red_kettle", "blue_kettle", None])
def test_each_near_option_is_put_to_the_model_by_itself(wanted):
    model = fake_model(lambda field, text, wanted=wanted: wanted)
    answer = Extractor(one_field([*GOODS, None]), model=model).predict("A red and blue kettle.").fields["/item"]
    assert (answer.value, total(answer)) == (wanted, pytest.approx(1))


def test_the_model_weighs_in_on_the_shortlist_and_alone_says_not_stated():
    for wanted in ("red_kettle", "blue_kettle", None):
        model = fake_model(lambda field, text, wanted=wanted: wanted)
        assert Extractor(one_field([*GOODS, None]), model=model).predict("A red and blue kettle.").value == {
            "item": wanted
        }


@pytest.mark.parametrize("wanted", ["red_kettle", "blue_kettle", None])
def test_an_adapter_judges_each_near_option_after_one_reading_of_the_text(wanted):
    answers = [json.dumps({"item": {good: good == wanted}})[:-2] + "," for good in GOODS]
    model = stub_model(wants(*answers))
    model._engine.adapter = make_adapter()
    schema = {"properties": {"item": {"enum": [*GOODS, None]}, "new": {"type": "boolean"}}, "required": ["item", "new"]}
    text = "A red and blue kettle."
    result = Extractor(schema, model=model).predict(text)
    assert (result.value["item"], total(result.fields["/item"])) == (wanted, pytest.approx(1))
    read = [model._engine.runtime.spell(path) for path in model._engine.runtime.paths]
    assert len({path.partition(text.encode())[0] for path in read if text.encode() in path}) == 1
    assert not any(b"white_tractor" in path for path in read)


@pytest.mark.parametrize("near", [1, 2, 6])
@pytest.mark.parametrize("yes", [0.2, 0.45, 0.55, 0.9])
def test_null_wins_just_where_the_adapter_affirms_no_option(near, yes):
    task = make_task(one_field([*GOODS, None]))
    (question,), readout = task.plan.questions, shipped_readout(task)
    nearness = np.array([0.0] * near + [-5.1] * (len(GOODS) - near) + [-np.inf])
    retrieval, vote = Scores(normalised(nearness), nearness == 0), Scores(np.log([yes, 1 - yes]), np.ones(2, bool))
    scores = readout.chosen(question, retrieval, dict.fromkeys(readout.shortlist(question, retrieval), vote))
    assert scores.logprobs.argmax() == (0 if yes > 0.5 else len(GOODS))


@pytest.mark.parametrize("wanted", ["red_kettle", None])
@pytest.mark.parametrize("catch_all", [[], ["other"]])
def test_a_required_list_says_where_the_adapter_affirms_no_option(wanted, catch_all):
    model = stub_model(wants(*(json.dumps({"item": {good: good == wanted}})[:-1] for good in GOODS)))
    model._engine.adapter = make_adapter()
    result = Extractor(one_field([*GOODS, *catch_all]), model=model).predict("A red and blue kettle.")
    codes = [reason.code for reason in result.review_reasons]
    assert total(result.fields["/item"]) == pytest.approx(1)
    if wanted or catch_all:
        assert (result.value["item"], codes) == (wanted or "other", [])
    else:
        assert codes == ["not_stated"]
        assert result.fields["/item"].probability < 0.1


def test_the_order_of_a_long_list_changes_nothing():
    first, second = (
        Extractor(one_field(o), model=stub_model()).predict("A kettle.").fields for o in (GOODS, GOODS[::-1])
    )
    assert first == second


def test_options_that_differ_by_a_number_are_left_to_the_model():
    options = [f"bay {number:03}" for number in range(1, 256)]
    model = stub_model(wants('{"item": "bay 187"}'))
    answer = Extractor(one_field(options), model=model).predict("It is in the bay after 186.").fields["/item"]
    assert answer.value == "bay 187"
    assert total(answer) == pytest.approx(1)


@pytest.mark.parametrize("embedder", [{}, {"embedder": None}])
def test_ten_thousand_options_that_do_not_fit_the_context(embedder):
    options = [f"store aisle rack {number:05}" for number in range(10_000)]
    answer = (
        Extractor(one_field(options), model=stub_model(), **embedder).predict("It is on rack 7310.").fields["/item"]
    )
    assert answer.value == "store aisle rack 07310"
    assert total(answer) == pytest.approx(1)


def test_with_no_embedder_a_list_that_fits_is_shown_whole():
    extractor = Extractor(one_field(GOODS), model=stub_model(wants('{"item": "white_tractor"}')), embedder=None)
    assert extractor.predict("A crimson bike.").value == {"item": "white_tractor"}


def test_an_embedding_is_the_same_alone_or_among_others():
    embedder = open_embedder(DEFAULT_EMBEDDER)
    texts = [*GOODS[:12], "A red bike. " * 200, ""]
    np.testing.assert_array_equal(embedder.embed(texts), [embedder.embed([text])[0] for text in texts])
