"""OCR's doubt about a page reaches the fields that have no place on it."""

import pytest
from support.fake import fake_model

from fieldwise import Extractor
from fieldwise.documents.text import as_document, doubted


def test_a_decision_on_a_poor_scan_is_doubted():
    extractor = Extractor({"paid": "bool", "late": "bool"}, model=fake_model(lambda field, text: True))
    clear, poor = (extractor.predict(as_document(doubted("Paid", score))) for score in (1.0, 0.5))
    assert poor.value == clear.value
    assert poor.fields["/paid"].probability == pytest.approx(clear.fields["/paid"].probability / 2 + 0.25)
    assert (clear.needs_review, poor.needs_review) == (False, True)
