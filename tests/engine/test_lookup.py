import json
import random

import pytest

from fieldwise.engine.lookup import PromptLookup

TEXT = """Quayside Office Supply Ltd
Invoice INV-20418

4 x Desk lamp at 35.00 each: 140.00
12 x Monitor arm at 1,080.00 each: 12,960.00
10 x Notebook at 4.50 each: 45.00

Total due: GBP 414.25"""
FIRST_ROW = ' [{"item": "Desk lamp", "quantity": 4, "price": "35.00"}'


@pytest.mark.parametrize(
    ("written", "guess"),
    [
        (' "Qu', "ayside Office"),
        (' "Quayside Office', " Supply Ltd Invoice INV-20418 4"),
        (' "INV', "-20418 4"),
        (" 414", ".25"),
        (' "Harbour', ""),
        (' "', ""),
        (FIRST_ROW + ', {"item": "Monitor arm", "quantity": 12, "price": "1,080.00"},',
         ' {"item": "Notebook", "quantity": 10, "price": "4.50"}'),
        (FIRST_ROW + ', {"item": "Note', "book at 4.50"),
    ],
)  # fmt: skip
def test_it_goes_on_as_the_text_does(written, guess):
    assert PromptLookup(TEXT).guess(written) == guess


def test_one_row_gives_away_those_after_it():
    rows = json.loads(FIRST_ROW + PromptLookup(TEXT).guess(FIRST_ROW) + "]")
    assert [list(row.values()) for row in rows[1:]] == [["Monitor arm", 12, "1,080.00"], ["Notebook", 10, "4.50"]]


def test_any_beginning_of_any_value_gets_a_guess_or_none():
    chance, pieces = random.Random(0), ["a", "b c", "1", "2.5", " ", "\n", '"', "\\", "(", "*", "{", "}", "é", "|"]

    def words():
        return "".join(chance.choices(pieces, k=chance.randrange(6)))

    for _ in range(200):
        rows = [{"a": words(), "b": chance.randrange(30), "c": words()} for _ in range(3)]
        lookup = PromptLookup("\n".join(f"{row['a']} {row['b']} {row['c']}" for row in rows))
        written = json.dumps(rows, ensure_ascii=False)
        assert all(len(lookup.guess(written[:end])) < 1000 for end in range(len(written)))
