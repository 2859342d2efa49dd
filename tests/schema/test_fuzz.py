"""Damaged schemas, texts and patterns raise nothing but a SchemaError. Run as a script, it goes on for some seconds."""

import json
import random
import sys
import time
import warnings
from contextlib import suppress

import pytest
import yaml
from support.random_schemas import random_schema

from fieldwise import SchemaError
from fieldwise.read.task import check_grammars
from fieldwise.schema.keywords import ASSERTIONS, HINTS
from fieldwise.schema.plan import compile_plan, compile_whole
from fieldwise.schema.sources.reading import parse_schema, schema_from_fields

KEYS = sorted(
    {*ASSERTIONS, *HINTS, "$defs", "$id", "$schema", "dependencies", "id", "schema", "choices", "a", "a?", ""}
)
JUNK = [
    None, True, False, 0, -1, 2, 1.5, 1e-9, 1e308, 10**400, "", "#", "#/anyOf/1", "#/properties/a", "#/items",
    "bool", "int?", "9..1", "string", "object", "date", "(", [], [[]], [None], ["a", "b"], ["span"], {}, {"a": 1},
    {"$ref": "#"}, {"type": "string", "x-span": True}, {"description": "d"},
]  # fmt: skip
MARKS = [*"{}[]:,?-#&*!|>'\"%@` \n\t\\", "<<: ", "!!int ", "!!set ", "!!timestamp ", "&a ", "*a", "---\n", "\0", "é"]
SYNTAX = r"""(?: (?i) (?x) (?= (?<! (?P<n> (?R) (?V1) [^ [a-z] [[:alpha:]] && ){2} {3} {2,} {,4} {0} {300} {99999999999}
\d \W \b \B \A \Z \1 \K \X \p{L} \P{Han} \x00 \u00e9 \N{DASH} {e<=1} +? *+"""
ATOMS = [*'ab.^$|()[]{}*+?-\\/"é\n ', *SYNTAX.split()]


def places(value):
    yield from [value] if isinstance(value, dict) else ()
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from places(inner)


def damaged_schema(chance):
    schema = json.loads(
        json.dumps(random_schema(chance) if chance.random() < 0.8 else {"q": ["x", "y"], "r": {"s": "int"}})
    )
    for _ in range(chance.randint(1, 3)):
        value = chance.choice([*JUNK, *(random_schema(chance) for _ in range(3))])
        value = chance.choice([value, value, [value, {"type": "null"}], {"a": value}])
        chance.choice(list(places(schema)))[chance.choice(KEYS)] = json.loads(json.dumps(value))
    return schema


def damaged_text(chance):
    text = list(chance.choice([json.dumps, yaml.safe_dump])(damaged_schema(chance)))
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(text))
        text[place : place + chance.randrange(2)] = [chance.choice(MARKS)]
    return parse_schema("".join(text)) if chance.random() < 0.8 else schema_from_fields(["a:" + "".join(text)])


def random_pattern(chance):
    pattern = "".join(chance.choices(ATOMS, k=chance.randint(1, 7)))
    own = {"type": "string", "pattern": pattern}
    keyed = {"patternProperties": {pattern: {"type": "integer"}}}
    return chance.choice(
        [own, own | {"x-span": True}, own | {"enum": ["a" * 30, "ab", "é"]}, keyed, {"oneOf": [own, {"maxLength": 2}]}]
    )


def compiles(make, seed):
    with suppress(SchemaError), warnings.catch_warnings(action="ignore"):
        schema = make(random.Random(seed))
        compile_whole(schema) if seed % 4 == 0 else check_grammars(compile_plan(schema).fields)
        return True
    return False


@pytest.mark.parametrize("make", [damaged_schema, damaged_text, random_pattern])
def test_nothing_but_a_schema_error(make):
    assert 10 < sum(compiles(make, seed) for seed in range(600)) < 590


def test_a_fault_in_a_draft_that_has_no_boolean_schemas():
    with pytest.raises(SchemaError, match="nowhere"):
        compile_plan({"minimum": 0, "exclusiveMinimum": True, "allOf": [{"$ref": "#/nowhere"}]})


if __name__ == "__main__":  # PYTHONPATH=tests python tests/schema/test_fuzz.py damaged_schema 120
    import faulthandler
    import itertools
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    slowest = (0, 0)
    for seed in itertools.count(300):
        faulthandler.dump_traceback_later(60, exit=True)
        if (start := time.process_time()) > float(sys.argv[2]):
            break
        try:
            compiles(globals()[sys.argv[1]], seed)
        except Exception as error:
            print(f"seed {seed}: {error!r:.150}")
        slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{seed - 300} cases; the slowest took {slowest[0]:.2f} s (seed {slowest[1]})")
