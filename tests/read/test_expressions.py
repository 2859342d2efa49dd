"""What expressions come to, and what they cannot do."""

import json
import random
from fractions import Fraction

import celpy
import pytest
from support.stub import stub_model

from fieldwise import Extractor, InputError, SchemaError
from fieldwise.read.interpreter import Budget, evaluate
from fieldwise.read.operands import OPERATIONS, Cell, Undefined, as_json, from_json
from fieldwise.schema.expression import FUNCTIONS, parse


def value(source, **names):
    return as_json(evaluate(parse(source, "#").root, lambda name: from_json(names[name]), Budget(100_000)))


def computed(source, record, today=None, locale=None, **schema):
    extractor = Extractor({"out": {"x-computed": source, **schema}}, model=stub_model(), today=today, locale=locale)
    return extractor.predict(record).value["out"]


def drawn(chance, kind, depth):
    """An expression of the kind "int", "bool", "str" or "list", where CEL and exact decimals agree."""
    leaves = {"int": ["n", "m", "0", "3", "7"], "bool": ["p", "q", "true"], "str": ["s", "'ab'", "''"], "list": ["xs"]}
    forms = {
        "int": ["({int} + {int})", "({int} - {int})", "({int} * {int})", "size({list})", "{str}.size()", "-({int})"],
        "bool": [
            *(f"({{int}} {symbol} {{int}})" for symbol in ("<", "<=", "==", "!=", ">", ">=")),
            *("({bool} || {bool} && {bool})", "!{bool}", "({int} in {list})", "({str} == {str})", "({str} < {str})"),
            *("{str}.startsWith({str})", "{str}.contains({str})", "{str}.matches('^a+b')"),
            *(f"{{list}}.{macro}(x, x > {{int}})" for macro in ("all", "exists", "exists_one")),
        ],
        "str": ["string({str} + {str})", "string({int})"],
        "list": ["[{int}, {int}]", "{list}.map(x, x * {int})", "{list}.filter(x, x != {int})", "({list} + {list})"],
    }
    if not depth:
        return chance.choice(leaves[kind])

    class Parts(dict):
        def __missing__(self, key):
            return drawn(chance, key, chance.randrange(depth))

    return chance.choice([*forms[kind], f"({{bool}} ? {{{kind}}} : {{{kind}}})"]).format_map(Parts())


def test_it_agrees_with_the_reference_evaluator():
    chance, environment = random.Random(0), celpy.Environment()
    for _ in range(300):
        names = {"n": chance.randint(-5, 5), "m": chance.randint(0, 9), "s": chance.choice(["a", "aab", "b"])}
        names |= {"p": chance.random() < 0.5, "q": chance.random() < 0.5, "xs": chance.sample(range(8), 3)}
        source = drawn(chance, chance.choice(["int", "bool", "str", "list"]), 3)
        program = environment.program(environment.compile(source))
        expected = program.evaluate({name: celpy.json_to_cel(each) for name, each in names.items()})
        assert value(source, **names) == json.loads(json.dumps(expected, cls=celpy.CELJSONEncoder)), source


def test_amounts_add_up_as_fractions_do():
    chance = random.Random(0)
    assert value("0.1 + 0.2 == 0.3")
    for _ in range(200):
        lines = [{"count": chance.randint(1, 99), "price": chance.randint(1, 10**7) / 100} for _ in range(9)]
        total = float(sum(line["count"] * Fraction(str(line["price"])) for line in lines))
        source = "lines.map(line, line.count * line.price).sum() == total"
        assert value(source, lines=lines, total=total)
        assert not value(source, lines=lines, total=round(total + 0.01, 2))


def test_every_function_that_parses_has_a_meaning():
    assert set(FUNCTIONS) <= set(OPERATIONS)


@pytest.mark.parametrize(
    ("source", "record", "expected"),
    [
        ("input.amount > 5000", {"amount": "5000.01"}, True),
        ("input.amount > 5000", {"amount": "18,250.00"}, True),
        ("input.amount > 5000", {"Amount": 999}, False),
        ("input.amount > '5000'", {"amount": "600"}, False),
        ("input.a > input.b", {"a": "10", "b": "9"}, True),
        ("input.a + input.b", {"a": "0.1", "b": "0.2"}, 0.3),
        ("input.a / input.b", {"a": "40", "b": "50"}, 0.8),
        ("input.zip == '01234'", {"zip": "1234"}, False),
        ("input.a == input.b", {"a": "00123", "b": "123"}, False),
        ("input.a == input.b", {"a": "12E3", "b": "12000"}, False),
        ("input.a == input.b", {"a": "$100.00", "b": "100"}, True),
        ("input.mcc in [5411, 5812]", {"mcc": "5812"}, True),
        ("input.mcc.startsWith('58')", {"mcc": "5812"}, True),
        ("input.country != input.home", {"country": "NO", "home": "SE"}, True),
        ("input.vip && !input.blocked", {"vip": "yes", "blocked": "FALSE"}, True),
        ("input.tx_last_hour >= 10", {"Tx Last Hour": "11"}, True),
        ("has(input.note) ? input.note : 'none'", {"note": " ", "a": 1}, "none"),
        ("input.card.limit - input['open to buy']", {"card": {"limit": 9}, "open to buy": 2}, 7),
        ("input.gone > 1 || true", {"a": 1}, True),
        ("(today - input.opened) / duration('1d')", {"opened": "28 Feb 2025"}, 10),
        ("input.due < today", {"due": "2025-03-09T23:00:00Z"}, True),
        ("today + duration('14d')", {"a": 1}, "2025-03-24"),
        ("round(input.net * 0.19, 2)", {"net": "2.50"}, 0.48),
        ("size(input.text)", "four", 4),
    ],
)
def test_a_cell_has_the_type_of_its_use(source, record, expected):
    assert computed(source, record, "2025-03-10") == expected


@pytest.mark.parametrize(
    ("source", "record", "said"),
    [
        ("input.amount > 5", {"sum": 1}, 'the column "amount" is missing or blank'),
        ("input.amount > 5", {"amount": "lots"}, "not a number"),
        ("input.amount > 5", {"amount": "1,234"}, "thousands or a decimal"),
        ("input.a > input.b", {"a": "1,234", "b": "9"}, "thousands or a decimal"),
        ("input.a == input.b", {"a": "$100", "b": "€100"}, "different units"),
        ("input.a > input.b", {"a": "03/04/2024", "b": "01/02/2025"}, "could be 2024-"),
        ("input.a / input.b", {"a": 1, "b": 0}, "divides by zero"),
        ("input.a < timestamp('2025-01-01')", {"a": "03/04/2025"}, "could be"),
        ("today", {"a": 1}, "--today"),
        ("1e300 * 1e300", {"a": 1}, "out of range"),
        ("input.__class__", {"a": 1}, "missing or blank"),
        ("'a'.__class__", {"a": 1}, "has no member"),
    ],
)
def test_a_row_with_no_value_is_an_error_that_names_the_field(source, record, said):
    with pytest.raises(InputError, match=f"^/out cannot be computed: .*{said}"):
        computed(source, record)


@pytest.mark.parametrize(
    ("locale", "source", "cell", "expected"),
    [
        ("de_DE", "input.a + 0", "250.000", 250_000),
        ("de_DE", "input.a + 0", "1,234", 1.234),
        ("de_DE", "input.a + 0", "1234.5", 1234.5),
        ("de_DE", "input.a + 0", "0.125", 0.125),
        ("de_DE", "input.a + 0", 1.234, 1.234),
        ("en_US", "input.a + 0", "250,000", 250_000),
        ("en_US", "timestamp(input.a).getDate()", "03/04/2025", 4),
        ("en_GB", "timestamp(input.a).getDate()", "03/04/2025", 3),
    ],
)
def test_the_locale_settles_a_cell(locale, source, cell, expected):
    assert computed(source, {"a": cell}, locale=locale) == expected


def test_a_value_outside_the_schema_names_the_field():
    with pytest.raises(InputError, match=r'/out .* comes to "c", which is not one of'):
        computed("input.kind", {"kind": "c"}, enum=["a", "b"])
    with pytest.raises(Exception, match=r"/out: 11 is greater than the maximum"):
        computed("input.n", {"n": "11"}, type="number", maximum=10)


@pytest.mark.parametrize(
    "source",
    [
        "".join(f"[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x{i}, " for i in range(12)) + "true" + ")" * 12,
        "['aaaaaaaa']" + ".map(s, s + s)" * 60,
        "[[1]]" + ".map(x, [x, x])" * 60,
    ],
    ids=["loops", "strings", "shared lists"],
)
def test_the_cost_is_bounded(source):
    with pytest.raises(InputError, match="steps"):
        value(source)


@pytest.mark.parametrize("source", ["'" + "\\n" * 500, '"""' + "\\n" * 500 + '"', "!" * 500 + "a", "1+" * 3000 + "1"])
def test_a_source_that_is_costly_to_parse_is_refused(source):
    with pytest.raises(SchemaError):
        parse(source, "#")


def test_a_pattern_cannot_backtrack():
    assert not value("s.matches('(a+)+$')", s="a" * 5000 + "!")


def test_any_operands_give_a_value_or_a_plain_error():
    values = ["null", "true", "0", "-2.5", "1e308", "''", "'7'", "[]", "[1, 'a']", "{'a': 1}", "duration('9d')"]
    values += ["timestamp('9999-12-31')", "c"]
    forms = [f"{{}} {symbol} {{}}" for symbol in ("+", "-", "*", "/", "%", "<", "==", "in", "&&")] + ["({})[{}]"]
    forms += [f"{name}({', '.join(['{}'] * count)})" for name, count in FUNCTIONS.items()]
    sources, failed = {form.format(left, right) for form in forms for left in values for right in values}, 0
    for source in sorted(sources):
        try:
            json.dumps(as_json(evaluate(parse(source, "#").root, lambda name: Cell("12"), Budget(10_000))))
        except Undefined:
            failed += 1
    assert 0 < failed < len(sources)
