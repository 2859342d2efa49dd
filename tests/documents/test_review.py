"""What a reader left out, doubted or found struck reaches the record."""

import json
import pickle
from functools import partial

import pytest
from support.fake import fake_model
from support.office import mail, read

from fieldwise import Extractor
from fieldwise.batch.rows import RunRequest
from fieldwise.batch.run import run_file
from fieldwise.batch.worker import answer_here
from fieldwise.documents.text import PAGE, as_document, doubted, left_out, struck

SCHEMA = {"type": "object", "properties": {"rent": {"type": "integer"}}, "required": ["rent"]}


def first_number(field, text):
    return next(int(word) for word in text.split() if word.isdigit())


@pytest.fixture
def extractor():
    return Extractor(SCHEMA, model=fake_model(first_number))


def test_marks_become_offsets():
    document = as_document(
        f"{PAGE}{struck('a')} {struck('b')} c  \n\n\n{left_out('x')}\n{PAGE}{doubted('de f', 0.5)} g"
    )
    assert (document.text, document.standing_text) == ("~~a b~~ c\n\nde f g", "        c\n\nde f g")
    assert (document.left_out, document.page_of(10), document.page_of(11)) == (("x",), 1, 2)
    assert [document.confidence_of(span) for span in [(0, 11), (12, 13), (13, 14), (14, 17), (15, 17)]] == [
        1,
        0.5,
        1,
        0.5,
        1,
    ]
    assert pickle.loads(pickle.dumps(document)) == document  # as Ray sends it


def test_a_struck_figure_is_never_a_value(extractor):
    document = read("The rent is <s> 950 </s> 875", "a.html")
    result = extractor.predict(document)
    assert result.value == {"rent": 875}
    assert document.text[slice(*result.fields["/rent"].span)] == "875"


def test_doubt_lowers_only_the_value_that_it_is_about(extractor):
    sure, doubtful = (as_document(f"{doubted('Rent', 0.1)} {doubted('875', score)}") for score in (1.0, 0.6))
    assert extractor.predict(sure).confidence == pytest.approx(1)
    result = extractor.predict(doubtful)
    assert (result.fields["/rent"].probability, result.confidence) == pytest.approx((0.6, 0.6))


def test_a_part_that_was_left_out_flags_its_row_in_a_run(extractor, tmp_path):
    (tmp_path / "in").mkdir()
    message = mail("Rent 875")
    (tmp_path / "in/a.eml").write_bytes(message.as_bytes())
    message.add_attachment(b"PK", "application", "zip", filename="all.zip")
    (tmp_path / "in/b.eml").write_bytes(message.as_bytes())
    request = RunRequest(source=str(tmp_path / "in"), output=tmp_path / "out.jsonl")
    with pytest.warns(UserWarning, match="b.eml is read without an attachment"):
        run_file(request, partial(answer_here, lambda resumed: extractor._pipeline))
    rows = map(json.loads, request.output.read_text().splitlines())
    assert [[reason["code"] for reason in row["review_reasons"]] for row in rows] == [[], ["partly_read"]]
