"""The invoice benchmark: its files hold what its labels say, and its scorer counts rightly."""

import copy
import unicodedata
from importlib import import_module
from pathlib import Path

import pytest

from fieldwise.documents.read import read_document


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "invoices")
    return import_module("make"), import_module("score")


def test_every_item_is_on_one_line_with_its_amount(tmp_path, benchmark):
    make, _ = benchmark
    for name, case in zip(make.make(tmp_path), make.CASES, strict=True):
        text = unicodedata.normalize("NFKC", read_document(tmp_path / "documents" / name).text)
        wanted = [(case.supplier,), (case.printed_date,), (make.printed(case, case.sums()[2], with_currency=True),)]
        wanted += [(item, str(count), make.printed(case, amount)) for item, count, _, amount in case.lines()]
        for parts in wanted:
            assert any(all(part.replace("\xa0", " ") in line for part in parts) for line in text.splitlines()), text


def test_the_scorer(benchmark):
    make, score = benchmark
    truth = make.CASES[0].truth()
    wrong = copy.deepcopy(truth) | {"total": truth["total"] / 1000}
    wrong["items"] = [wrong["items"][1] | {"amount": 345}]
    rows = [{"id": "a", "value": value, "review_reasons": [], "error": "e"} for value in (truth, wrong, None)]
    figures, _ = score.score(rows, {"a": truth})
    assert (figures["total exact"], figures["date exact"]) == (1 / 3, 2 / 3)
    assert figures["line-item cells, F1"] == 2 * (6 + 2) / (6 + 3 + 18)
    assert figures["of those, in a record with no review reason"] == 2
