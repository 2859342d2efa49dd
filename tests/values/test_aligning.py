"""Values that are copied as they are printed: the stub writes what a model might, and the result must be right."""

import datetime
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.stub import stub_model, wants

from fieldwise import Document, Extractor

NUMBER, DATE, SPAN = {"type": "number"}, {"type": "string", "format": "date"}, {"type": "string", "x-span": True}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def read(field, text, written, name="total", **options):
    model = stub_model(wants(json.dumps({name: written}, ensure_ascii=False)))
    result = Extractor(record(**{name: field}), model=model, effort="fast", threshold=0, **options).predict(text)
    return result, result.fields[f"/{name}"], [reason.code for reason in result.review_reasons]


@pytest.mark.parametrize(
    ("field", "text", "written", "value", "mention", "review"),
    [
        (NUMBER, "The total is $48,200.", "$48,200", 48200, "48,200", []),
        (NUMBER, "The total is $48,200.", 48200, 48200, "48,200", []),
        (NUMBER, "The total is $48,200.", 48, 48200, "48,200", ["ambiguous_value"]),
        (NUMBER, "Betrag: 31,90 EUR", "31,90", 31.9, "31,90", []),
        (NUMBER, "合計 ３４５０円", "３４５０円", 3450, "３４５０", []),
        (NUMBER, "Balance: (72.00)", 72.0, -72, "(72.00)", []),
        (NUMBER, "Total 3,100.00-", "3,100.00", -3100, "3,100.00-", []),
        (NUMBER | {"minimum": 0}, "Total: -450.00", "-450.00", 450, "-450.00", ["ambiguous_value"]),
        (NUMBER | {"minimum": 0}, "Discount (5.00)", 5, 5, "(5.00)", ["ambiguous_value"]),
        (NUMBER, "A refund of 5.00", -5, -5, "5.00", ["ambiguous_value"]),
        (NUMBER, "Bristol BS1 4QA\n1,284.00", 1, 1, "1", ["ambiguous_value"]),
        (NUMBER, "Page 1 of 2\nTotal 1,284.00", "1", 1, "1", ["ambiguous_value"]),
        (NUMBER, "Total 1\nWeight 1.50", 1, 1, "1", []),
        (NUMBER, "Price: $34⁹⁵", 34, 34.95, "34⁹⁵", ["ambiguous_value"]),
        (NUMBER, "It is $2-3 million.", "$2-3 million", 2000000, "2", ["ambiguous_value"]),
        (NUMBER, "Rent ~~950~~875", "875", 875, "875", []),
        (NUMBER, "Rent ~~950~~875", "~~950~~875", 875, "875", []),
        (NUMBER, "Rent ~~£950~~ £875", 950, 875, "875", ["ambiguous_value"]),
        (NUMBER, "~~Total 950~~\nDeposit 300", 950, 950, "950", ["not_stated"]),
        ({"type": "integer"}, "7.50 each, total 7", 7, 7, "7", []),
        (NUMBER, "合計 ３４５０円", 0, 0, None, ["not_stated"]),
        (DATE, "Due July 19, 2026", "2026-01-01", "2026-01-01", None, ["not_stated"]),
        (DATE, "Thanks for your help.", "2026-01-01", "2026-01-01", None, ["not_stated"]),
        (NUMBER, "Thanks for your help.", 0, 0, None, ["not_stated"]),
        (NUMBER, "It came to two hundred dollars.", 200, 200, None, []),
        (NUMBER, "Lamps at 45.00", 4500.5, 4500.5, None, ["not_stated"]),
        (DATE, "Due July 19, 2026", "July 19, 2026", "2026-07-19", "July 19, 2026", []),
        (DATE, "Due July 19, 2026", "2026-07-19", "2026-07-19", "July 19, 2026", []),
        (DATE, "Sent 28/02/2026, due 05/06/2026", "2026-05-06", "2026-06-05", "05/06/2026", []),
    ],
)
def test_a_printed_value_is_converted_and_placed(field, text, written, value, mention, review):
    _, answer, reasons = read(field, text, written)
    assert (answer.value, answer.span and text[slice(*answer.span)], reasons) == (value, mention, review)


def test_a_count_in_words_is_the_models_own():
    _, answer, reasons = read({"type": "integer"}, "Three lamps at 45.00", 3, name="lamps")
    assert (answer.value, answer.span, reasons) == (3, None, [])


@pytest.mark.parametrize(("locale", "value"), [("en_US", "2026-05-06"), ("en_GB", "2026-06-05"), (None, None)])
def test_a_locale_settles_what_is_otherwise_flagged(locale, value):
    _, answer, reasons = read(DATE, "05/06/2026", "05/06/2026", locale=locale)
    assert (
        (answer.value, reasons) == (value, [])
        if locale
        else (reasons, answer.probability <= 0.5) == (["ambiguous_value"], True)
    )


def test_no_time_zone_is_invented_and_a_decimal_is_exact():
    class Visit(BaseModel):
        start: datetime.datetime
        fee: Decimal

    text = "Come on 2026-02-03 at 09:15. The fee is 12,345,678,901,234,567.89."
    model = stub_model(wants('{"start": "2026-02-03T09:15:00Z",', '{"fee": "12,345,678,901,234,567.89"}'))
    assert Extractor(Visit, model=model).predict(text).value == Visit(
        start="2026-02-03T09:15", fee="12345678901234567.89"
    )
    _, answer, reasons = read({"type": "string", "format": "date-time"}, text, "2026-02-03 at 09:15")
    assert (answer.value, reasons) == ("2026-02-03T09:15:00Z", ["not_stated"])


def test_a_span_crosses_lines_and_is_the_mention_that_its_field_names():
    text = "Sold by Ada Ltd\n4 Mill Lane\nLeeds\nShip to Ada Ltd"
    assert read(SPAN, text, "4 mill lane, Leeds")[1].value == "4 Mill Lane\nLeeds"
    assert read(SPAN, text, "Ada Ltd", name="ship_to")[1].span == (len(text) - 7, len(text))
    assert read(SPAN, "9.25 each, quantity 9", "9")[1].span == (20, 21)


ROWS = {"type": "array", "items": record(item=SPAN, count={"type": "integer"}, price=NUMBER)}


def test_each_cell_of_a_row_has_its_own_place_and_probability():
    text = "2 | Lamp | 1.200,50\n2 | Desk | 2,00\n2 | Lamp | 1.200,50"
    lamp, desk = {"item": "Lamp", "count": 2, "price": "1.200,50"}, {"item": "desk", "count": 2, "price": "2,00"}
    result, answer, reasons = read(ROWS, Document(text, (0, 20)), [lamp, desk, lamp], name="rows")
    assert [tuple(row.values()) for row in answer.value] == [("Lamp", 2, 1200.5), ("Desk", 2, 2), ("Lamp", 2, 1200.5)]
    starts = {pointer: cell.span[0] for pointer, cell in result.fields.items() if cell.span}
    assert list(starts.values()) == [4, 0, 11, 24, 20, 31, 40, 36, 47]
    assert [result.fields[f"/rows/{row}/price"].page for row in range(3)] == [1, 2, 2]
    assert reasons == []


@pytest.mark.parametrize(
    ("written", "count", "item"),
    [
        ("4 x Desk lamp", 4, "Desk lamp"),
        ("4X Desk lamp", 4, "Desk lamp"),
        ("4×緑茶", 4, "緑茶"),
        ("Desk lamp x4", 4, "Desk lamp"),
        ("Desk lamp × 4", 4, "Desk lamp"),
        ("4 x Zoom lens", 1, "4 x Zoom lens"),
        ("2 x 4 timber", 2, "2 x 4 timber"),
        ("Frame 10 x 15", 15, "Frame 10 x 15"),
        ("4 xylophones", 4, "4 xylophones"),
        ("Box 4", 4, "Box 4"),
        ("Laptop X1", 1, "Laptop X1"),
        ("Console Series X 2", 2, "Console Series X 2"),
    ],
)
def test_a_count_that_has_its_own_cell_is_no_part_of_the_name(written, count, item):
    text = f"Order\n{written} | {count} | 35.00"
    result, _, reasons = read(ROWS, text, [{"item": written, "count": count, "price": "35.00"}], name="rows")
    assert (result.value["rows"], reasons) == ([{"item": item, "count": count, "price": 35}], [])
    assert text[slice(*result.fields["/rows/0/item"].span)] == item


def test_a_count_stays_in_a_name_whose_schema_needs_it():
    rows = {"type": "array", "items": record(item={"type": "string", "minLength": 6}, count={"type": "integer"})}
    written = [{"item": "4 x Lamp", "count": 4}]
    assert read(rows, "4 x Lamp", written, name="rows")[1].value == written


def test_doubt_about_one_cell_stays_in_that_cell():
    lamp, desk = {"item": "Lamp", "count": 2, "price": "9.50"}, {"item": "Desk", "price": "4.00"}
    torn = wants(*(json.dumps({"rows": [lamp, {"item": "Desk", "count": count} | desk]}) for count in (3, 5)))
    model = stub_model(lambda runtime, written: 10 * torn(runtime, written))
    fields = Extractor(record(rows=ROWS), model=model).predict("2 | Lamp | 9.50\n3 or 5 | Desk | 4.00").fields
    doubted = {pointer: round(own.probability, 2) for pointer, own in fields.items() if own.probability < 0.99}
    assert doubted == {"/rows": 0.5, "/rows/1/count": 0.5}


@pytest.mark.parametrize("items", [{"type": "string"}, SPAN])
def test_a_list_that_loops_ends_with_each_item_once(items):
    result, answer, reasons = read({"type": "array", "items": items}, "Figs and plums", ["Figs", *["plums"] * 200])
    assert (answer.value, reasons, result.fields["/total/1"].span) == (["Figs", "plums"], [], (9, 14))
    assert result.usage.output_tokens < 40


def test_the_small_model_points_at_values_that_it_could_not_convert(small_model):
    schema = record(due=DATE | {"description": "The due date"}, total=NUMBER | {"description": "The total"})
    result = Extractor(schema, model=small_model).predict("The total is $48,200. Due July 19, 2026")
    assert result.value == {"due": "2026-07-19", "total": 48200}


@pytest.mark.parametrize(
    ("name", "text", "value", "review"),
    [
        ("tax", "Net 200.00\nVAT 20% | 40.00\nTotal 240.00", 20, ["ambiguous_value"]),
        ("late_fee", "A late fee of 20% applies after 30 days.", 20, ["ambiguous_value"]),
        ("vat", "VAT 20% (reg. no. 123456789)", 20, ["ambiguous_value"]),
        ("tax", "Total 240.00\nVAT (20 %) is included", 20, ["ambiguous_value"]),
        ("tax_rate", "VAT 20% | 40.00", 20, []),
        ("battery", "At 20% after 3 hours", 20, []),
    ],
)
def test_a_rate_for_an_amount_is_flagged_and_never_replaced(name, text, value, review):
    _, answer, reasons = read(NUMBER, text, 20, name=name)
    assert (answer.value, reasons) == (value, review)


@pytest.mark.parametrize(
    ("name", "review"), [("line_total", ["ambiguous_value"]), ("unit_price", []), ("amount_each", [])]
)
def test_a_unit_price_for_its_line_is_flagged_and_never_replaced(name, review):
    rows = {"type": "array", "items": record(item={"type": "string"}, **{name: NUMBER})}
    _, answer, reasons = read(rows, "Box | 60 | 2.50 | 150.00", [{"item": "Box", name: "2.50"}], name="rows")
    assert (answer.value, reasons) == ([{"item": "Box", name: 2.5}], review)


@pytest.mark.parametrize(
    ("name", "value", "review"),
    [("check_in", "2026-03-12", []), ("end_date", "2026-03-14", []), ("day", "2026-03-12", ["ambiguous_value"])],
)
def test_a_field_takes_its_own_end_of_a_range(name, value, review):
    _, answer, reasons = read(DATE, "A room for 12-14 March 2026", "12-14 March 2026", name=name)
    assert (answer.value, reasons) == (value, review)


@pytest.mark.parametrize(
    ("text", "written", "value", "review"),
    [
        ("PLOT 14, ODUYA ROAD ,\nIKEJA", "Plot 14, Oduya Road, Ikeja", "PLOT 14, ODUYA ROAD , IKEJA", []),
        ("At HEOL LLWYNCELYN, SWANSEA", "HEOL LLWYNCELLYN, SWANSEA", "HEOL LLWYNCELYN, SWANSEA", []),
        ("At IFAKO-IJAIYE LAYOUT", "IFAKOIJAIYE LAYOUT", "IFAKO-IJAIYE LAYOUT", []),
        ("At 14 Harrowgate Street", "12 Harrowgate Street", "12 Harrowgate Street", ["ambiguous_value"]),
        ("A South African firm", "South Africa", "South Africa", []),
        ("My parcel never arrived at the house", "The parcel never arrived at the house", None, []),
        ("Let to ~~Ada~~ Bea Holt", "~~Ada~~ Bea Holt", "Bea Holt", []),
        ("Let to ~~Ada Holt~~", "Ada Holt", "Ada Holt", ["not_stated"]),
        ("At Café Uno", "Cafe uno", "Café Uno", []),
        ("In der GROẞEN Straße", "großen Strasse", "GROẞEN Straße", []),
        ("At ＡＢ－１２", "AB-12", "ＡＢ－１２", []),
        ("In YSTRADGYNLAIS", "Ystradgynlas", "YSTRADGYNLAIS", []),
        ("At Dock\u00a04  West", "Dock 4 West", "Dock\u00a04  West", []),
        ("At bay QX73310448", "QX73310443", "QX73310443", ["ambiguous_value"]),
        ("In Austria", "Australia", "Australia", []),
        ("Refund my order.", "N/A", "N/A", ["not_stated"]),
        ("A ball of string", "string", "string", []),
    ],
)
def test_a_plain_string_has_the_characters_of_the_text(text, written, value, review):
    _, answer, reasons = read({"type": "string", "description": "The place."}, text, written, name="where")
    assert (answer.value, reasons) == (value or written, review)


LAMP, DESK = {"item": "Lamp", "count": 2, "price": 20}, {"item": "Desk", "count": 1, "price": 50}


@pytest.mark.parametrize(
    ("line", "row", "is_kept", "review"),
    [
        ("Total | 90", {"item": "Total", "count": 1, "price": 90}, False, []),
        ("Gesamtsumme: | 70", {"item": "Gesamtsumme", "count": 3, "price": 70}, False, []),
        ("Total | 108", {"item": "Total", "count": 1, "price": 108}, True, ["ambiguous_value"]),
        ("Total Care paste | 1 | 90", {"item": "Total Care paste", "count": 1, "price": 90}, True, []),
        ("~~Chair~~ | ~~4~~ | ~~15~~", {"item": "Chair", "count": 4, "price": 15}, False, []),
    ],
)
def test_totals_and_struck_rows_are_no_items(line, row, is_kept, review):
    result, answer, reasons = read(ROWS, f"Lamp | 2 | 20\nDesk | 1 | 50\n{line}", [LAMP, DESK, row], name="rows")
    assert (answer.value, reasons) == ([LAMP, DESK, row] if is_kept else [LAMP, DESK], review)
    assert ("/rows/2/item" in result.fields) == is_kept
