"""No PDF takes the process down. To fuzz for longer: python tests/documents/test_pdf_limits.py SECONDS [FIRST_SEED]"""

import itertools
import os
import random
import re
import sys
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.pdfs import by_hand, pdf, stream

from fieldwise import InputError
from fieldwise.documents import limits, ocr
from fieldwise.documents.capped import capped
from fieldwise.documents.read import document_from_bytes


def says(words):
    return document_from_bytes(pdf([(50, 50, words)]), "a.pdf").text


def test_a_page_that_is_packed_twice_over_is_refused_at_the_cap_on_memory(monkeypatch):
    monkeypatch.setattr(limits, "MOST_MEMORY", 150_000_000)
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(b" " * 10_000_000) for _ in range(25)) + packer.flush()
    content = by_hand(zlib.compress(packed).decode("latin-1"), filters="/Filter[/FlateDecode/FlateDecode]")
    with pytest.raises(InputError, match=r"a.pdf is past the limit of 150,000,000 bytes of memory"):
        document_from_bytes(content, "a.pdf")
    assert says("Next") == "Next"


def test_a_page_that_draws_one_part_many_times_is_refused_at_the_cap_on_time(monkeypatch):
    form = "/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X {} 0 R>>>>"
    forms = [stream("/X Do " * 20, form.format(number + 1)) for number in range(6, 16)]
    with monkeypatch.context() as patched:
        patched.setattr(limits, "MOST_SECONDS", 0.5)
        with pytest.raises(InputError, match=r"past the limit of 0.5 seconds"):
            document_from_bytes(by_hand("/X Do", resources="/XObject<</X 6 0 R>>", objects=forms), "a.pdf")
    assert says("Next") == "Next"


def test_a_parser_that_dies_is_an_error_of_its_file():
    with pytest.raises(InputError, match=r"a.pdf ended the process that was reading it \(exit code 7\)"):
        capped("a.pdf", os._exit, 7)
    assert says("Next") == "Next"


def test_threads_get_their_own_texts():
    words = [f"Text {number}" for number in range(12)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(says, words)) == words


def random_page(rng):
    def number():
        return rng.choice([0, 1, 10, 12, -1, 1e9, 1e-4] if rng.random() < 0.1 else [50, 60, 150, 250, 690, 700, 715])

    def text():
        words = rng.choice(
            ["Item", "Debit", "12.50", "X", "\\264e", "Total", "a b c", "\\001", " ", "....... 1", "\\376"]
        )
        return f"BT /{rng.choice('FFFW')} {rng.choice([12, 12, number()])} Tf {number()} {number()} Td ({words}) Tj ET"

    def rows():
        places = itertools.product(range(rng.randint(1, 6)), range(rng.randint(2, 5)))
        drawn = ""
        for row, column in places:
            x, y = 50 + 90 * column, 600 - 16 * row
            words = rng.choice(["Item", "Paid", ""] if row == 0 else ["1.50", "20", "", "oak", "a text of some length"])
            drawn += f"BT /F 12 Tf {x + rng.choice([2, 2, 30])} {y + rng.choice([4, 4, 9])} Td ({words}) Tj ET "
            drawn += f"{x} {y} 90 16 re S " if rng.random() < ruled else ""
        return drawn

    ruled = rng.choice([0, 0.7, 1])
    makers = [
        *(text, text, rows),
        lambda: (
            f"{number()} {number()} {rng.choice([10, number()])} {rng.choice([10, number()])} re {rng.choice('fSB')}"
        ),
        lambda: f"{number()} {number() + 4} m {number()} {number() + 4} l S",
        lambda: rng.choice(["q", "Q", "1 g", "0 g", "3 Tr", "0 Tr", "0 1 -1 0 800 0 cm", "0 0 99 750 re W n", "/X Do"]),
        lambda: f"q {number()} 0 0 {number()} 0 0 cm BI /W 8/H 2/BPC 8/CS/G/F/AHx ID {rng.randbytes(16).hex()}> EI Q",
    ]
    kinds = ["Widget/FT/Btn/AS/On", "Widget/FT/Tx/V(9)", "Widget/FT/Ch/Opt[(a)]/V(a)", "FreeText", "StrikeOut", "Ink"]
    annotations = [
        f"<</Subtype/{rng.choice(kinds)}/T(t{i})/Contents(c)/Rect[{number()} {number()} {number()} {number()}]>>"
        for i in range(rng.choice([0, 0, 3]))
    ]
    turn, top = rng.choice([0, 0, 90, 45]), rng.choice([800, 800, number()])
    return by_hand(
        "\n".join(rng.choice(makers)() for _ in range(rng.randint(1, 25))),
        catalog="/AcroForm<</Fields[]>>",
        page=f"/Annots[{''.join(annotations)}]/Rotate {turn}/CropBox[0 0 600 {top}]",
        resources="/XObject<</X 6 0 R>>",
        fonts="/W<</Type/Font/Subtype/TrueType/BaseFont/Wingdings>>",
        objects=[stream(text(), "/Subtype/Form/BBox[0 0 600 800]")],
    )


def is_read(seed):
    """A refusal must name a cause of its own: "not a readable" is what an unforeseen exception becomes."""
    rng = random.Random(seed)
    content = bytearray(random_page(rng))
    for _ in range(rng.choice([0, 0, 5])):
        content[rng.randrange(9, len(content))] = rng.randrange(256)
    try:
        with warnings.catch_warnings(action="ignore"):
            document_from_bytes(bytes(content), "a.pdf")
    except InputError as error:
        if not re.search("has no text|is a scan|damaged PDF", str(error)):
            raise AssertionError(f"seed {seed}: {error}") from error
        return False
    return True


def test_fuzz(monkeypatch):
    monkeypatch.setattr(ocr, "find_spec", lambda name: None)
    assert sum(map(is_read, range(60))) > 30


if __name__ == "__main__":
    ocr.find_spec = lambda name: None
    end, first = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    outcomes = [is_read(seed) for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first))]
    print(f"{sum(outcomes)} of {len(outcomes)} files were read, and the rest refused with a cause")
