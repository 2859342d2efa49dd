"""The probabilities of computed fields, checks, and the flags on what is in doubt."""

import math
import random
from collections import Counter
from itertools import product

import numpy as np
import pytest

from fieldwise.core.results import ReviewReason
from fieldwise.engine.trie import Scores
from fieldwise.read.decide import Calibration, decide
from fieldwise.read.facts import Facts
from fieldwise.read.gate import labelled_gate
from fieldwise.read.reading import Reading
from fieldwise.read.task import UNCERTAIN_BELOW, make_task
from fieldwise.values.written import Written

DOUBTFUL = (0.5 + UNCERTAIN_BELOW) / 2


def decided(schema, shares, written=None, text="A text.", unstated=0.0, **settings):
    """`shares` has, by question key, the probabilities of its options, or that of the first of two."""
    task = make_task(schema, **settings)
    reading = Reading(task.plan, facts=Facts(text))
    for key, given in shares.items():
        logprobs = np.log(given if isinstance(given, list) else [given, 1 - given])
        reading.scores[key] = Scores(logprobs, np.ones(len(logprobs), np.bool_), unstated=unstated)
    reading.pick(task.plan.fields)
    reading.written = {f: written[f.pointer] for f in task.plan.fields if f.pointer in (written or {})}
    return decide(task, reading, None, Calibration(), None)


def condition(chance, depth):
    """In CEL, and in Python."""
    if not depth:
        level, kind, tag = chance.randint(1, 4), chance.choice("xyz"), chance.choice("uv")
        same = ["a", "b", "c", f"level > {level}", f"kind == '{kind}'", f"'{tag}' in tags"]
        others = [("size(tags) == 1", "len(tags) == 1"), ("car == null", "car is None")]
        return chance.choice([*zip(same, same, strict=True), *others, ("car != null && car.red", "car is True")])
    (left, first), (right, second) = condition(chance, depth - 1), condition(chance, chance.randrange(depth))
    return chance.choice(
        [
            (f"({left}) && !({right})", f"({first}) and not ({second})"),
            (f"({left}) || ({right})", f"({first}) or ({second})"),
            (f"({left}) == ({right})", f"({first}) == ({second})"),
        ]
    )


@pytest.mark.parametrize("seed", range(30))
def test_probabilities_are_those_of_every_combination(seed):
    chance, generator = random.Random(seed), np.random.default_rng(seed)
    (flag, flag_python), (test, test_python) = condition(chance, 2), condition(chance, 2)
    properties = {
        **{name: {"type": "boolean"} for name in "abc"},
        "level": {"enum": [1, 2, 3, 4]},
        "kind": {"enum": ["x", "y", "z"]},
        "tags": {"type": "array", "items": {"enum": ["u", "v"]}},
        "car": {"type": ["object", "null"], "properties": {"red": {"type": "boolean"}}, "required": ["red"]},
        "route": {"enum": ["go", "stop", "wait"], "x-computed": f"({test}) ? 'stop' : flag ? 'wait' : 'go'"},
        "flag": {"type": "boolean", "x-computed": flag},
    }
    schema, is_coupled = {"properties": properties, "required": list(properties)}, seed % 2
    if is_coupled:
        schema |= {"not": {"properties": {"a": {"const": True}, "b": {"const": True}}}}
    domains = dict.fromkeys(["/a", "/b", "/c", '/tags#"u"', '/tags#"v"', "/car", "/car/red"], (True, False))
    domains |= {"/level": (1, 2, 3, 4), "/kind": "xyz"}
    shares = {key: generator.dirichlet([0.7] * len(options)).tolist() for key, options in domains.items()}
    expected = {"/flag": Counter(), "/route": Counter()}
    rule = compile(f"({flag_python}), ({test_python})", "rule", "eval")
    for picks in product(*(range(len(options)) for options in domains.values())):
        a, b, c, u, v, has_car, red, level, kind = (o[pick] for o, pick in zip(domains.values(), picks, strict=True))
        if not (is_coupled and a and b):
            names = {"a": a, "b": b, "c": c, "level": level, "kind": kind, "car": red if has_car else None}
            flagged, stopped = eval(rule, names | {"tags": [tag for tag, held in (("u", u), ("v", v)) if held]})
            share = math.prod(each[pick] for each, pick in zip(shares.values(), picks, strict=True))
            expected["/flag"][flagged] += share
            expected["/route"]["stop" if stopped else "wait" if flagged else "go"] += share
    result = decided(schema, shares)
    for pointer, counts in expected.items():
        found = result.fields[pointer]
        for option in found.options:
            assert option.probability == pytest.approx(counts[option.value] / counts.total(), abs=2e-6)
        assert found.probability == pytest.approx(counts[found.value] / counts.total(), abs=2e-6)
        assert found.other_probability is None
    assert list(result.value) == list(properties)


def test_a_rule_over_many_fields_is_exact_where_it_stops_early_and_never_overstates():
    names = [f"f{index}" for index in range(40)]
    schema = dict.fromkeys(names, "bool") | {
        "any": {"type": "boolean", "x-computed": " || ".join(names)},
        "few": {"type": "boolean", "x-computed": f"size([{', '.join(names)}].filter(f, f)) < 4"},
    }
    fields = decided(schema, {f"/{name}": 0.05 for name in names}).fields
    assert fields["/any"].probability == pytest.approx(0.95**40)
    exact = sum(math.comb(40, count) * 0.05**count * 0.95 ** (40 - count) for count in range(4))
    assert (
        0.95**40 < fields["/few"].probability <= exact <= fields["/few"].probability + fields["/few"].other_probability
    )


def test_a_written_premise_counts_as_far_as_it_is_read():
    schema = {
        "total": "number?",
        "large": {"type": "boolean", "x-computed": "total != null && total > 50"},
        "given": {"type": "boolean", "x-computed": "total != null"},
    }
    result = decided(schema, {"/total": 0.9}, {"/total": Written(88.15, 0.8)})
    assert [(option.value, round(option.probability, 6)) for option in result.fields["/large"].options] == [
        (True, 0.72),
        (False, 0.1),
    ]
    assert result.fields["/large"].other_probability == pytest.approx(0.18)
    assert result.fields["/given"].probability == pytest.approx(0.9)
    assert result.confidence == pytest.approx(0.72)  # a consequence is not counted again


INVOICE = {
    "lines": [{"count": "int", "price": "number", "x-checks": ["count > 0"]}],
    "total": "number?",
    "x-checks": ["lines.map(line, line.count * line.price).sum() == total"],
}


def invoice(total, count=1):
    lines = Written([{"count": count, "price": 0.1}, {"count": 1, "price": 0.2}], 1.0)
    written = {"/lines": lines} | ({"/total": Written(total, 1.0)} if total else {})
    return decided(INVOICE, {"/total": 0.999 if total else 0.001}, written).review_reasons


def test_a_check_flags_what_does_not_add_up():
    assert invoice(0.3) == ()
    assert invoice(0.31) == invoice(None) == (ReviewReason("failed_check", None, INVOICE["x-checks"][0]),)
    assert invoice(0.2, count=0) == (ReviewReason("failed_check", "/lines/0", "count > 0"),)


def test_a_failed_check_names_the_runner_up_that_would_pass():
    schema = {
        "kind": ["credit", "invoice", "quote"],
        "total": "number",
        "x-checks": "(kind == 'credit') == (total < 0)",
    }
    (reason,) = decided(schema, {"/kind": [0.04, 0.9, 0.06]}, {"/total": Written(-5, 1.0)}).review_reasons
    assert reason.detail.endswith('it would hold if /kind were "credit", which has probability 0.04')


def test_doubt_is_flagged_unless_there_is_a_threshold():
    schema = {"a": "bool", "b": "bool", "both": {"type": "boolean", "x-computed": "a && b"}}
    shares = {"/a": DOUBTFUL, "/b": 0.99}
    assert [str(reason) for reason in decided(schema, shares).review_reasons] == ["uncertain /a", "uncertain /both"]
    assert decided(schema, shares, threshold=0).review_reasons == ()
    assert decided(schema, shares, threshold=0.9).review_reasons == (ReviewReason("below_threshold"),)


def test_a_long_set_is_as_doubtful_as_its_weakest_member():
    schema, shares = (
        {"tags": [[f"t{index}" for index in range(30)]]},
        {f'/tags#"t{index}"': 0.03 for index in range(30)},
    )
    assert not decided(schema, shares).needs_review
    assert decided(schema, shares | {'/tags#"t7"': DOUBTFUL}).review_reasons == (ReviewReason("uncertain", "/tags"),)


def test_a_plain_string_counts_unless_it_is_prose():
    schema = {"order_id": "string", "summary": "string", "anliegen": "string", "address": "string"}
    address = "Unit 4, The Old Mill, 12 Station Road, Little Horwood, Bucks"
    values = ["A1", "Late.", "Der Kunde wartet seit drei Wochen auf sein Paket und ist verärgert", address]
    written = {f"/{name}": Written(value, 0.4) for name, value in zip(schema, values, strict=True)}
    result = decided(schema, {}, written, text=f"Order A1 to {address} is late.")
    assert result.confidence == pytest.approx(0.16)
    assert [reason.field for reason in result.review_reasons] == ["/order_id", "/address"]


def test_labels_say_which_strings_a_fit_can_gate():
    task = make_task({"order_id": "string", "gist": "string", "name": "string", "urgent": "bool"})
    _, order_id, gist, _, _ = task.plan.fields
    gate = labelled_gate(task.gate, ["Order A1."], [{order_id: "A1", gist: "a b c d e f g h i j"}])
    assert {field.pointer for field in gate} == {"", "/order_id", "/urgent"}


def test_an_option_that_says_not_stated_is_not_flagged_for_it():
    schema = {"colour": ["blue", "not stated", "red"]}
    assert not decided(schema, {"/colour": [0.01, 0.98, 0.01]}, unstated=0.9).needs_review
    assert decided(schema, {"/colour": [0.98, 0.01, 0.01]}, unstated=0.9).review_reasons[0].code == "not_stated"


@pytest.mark.parametrize(
    ("description", "advice"),
    [
        ("The amount is above 5,000.", "input.amount > 5000"),
        ("tx_last_hour is 10 or more.", "input.tx_last_hour >= 10"),
        ("The account is older than 30 days.", "input.account_age_days > 30"),
        ("Amount <= $99.50", "input.amount <= 99.50"),
        ("The customer has waited more than 3 days.", None),
        ("The note gives an amount.", None),
    ],
)
def test_a_rule_on_a_column_is_flagged_however_sure_the_model_is(description, advice):
    text = '{"amount": "18250.00", "tx_last_hour": 1, "account_age_days": "2000", "note": "A car."}'
    schema = {"flag": {"type": "boolean", "description": description}}
    reasons = decided(schema, {"/flag": 0.001}, text=text, threshold=0).review_reasons
    assert [reason.detail.partition("x-computed: ")[2] for reason in reasons] == ([f'"{advice}"'] if advice else [])


@pytest.mark.parametrize(("total", "codes"), [(13.5, []), (14.5, ["not_stated"])])
def test_an_amount_that_was_rightly_worked_out_is_not_flagged(total, codes):
    written = {"/total": Written(total, 0.95, unstated=0.9)}
    result = decided({"total": "number"}, {}, written, text="We took 3 mugs at 4.50 each.")
    assert [reason.code for reason in result.review_reasons] == codes
