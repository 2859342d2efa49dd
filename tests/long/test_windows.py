"""Long texts, and the passages that support an answer."""

import random
import re

import pytest
from support.fake import fake_model
from support.stub import stub_model, wants

from fieldwise import Extractor, TextTooLongError
from fieldwise.core.document import MOST_CHARACTERS, Document
from fieldwise.long.passages import passages

SCHEMA = {
    "type": "object",
    "properties": {
        "code": {"type": ["string", "null"], "x-span": True, "description": "The door code"},
        "flooded": {"type": "boolean", "description": "The cellar is flooded"},
        "keys": {"type": "array", "items": {"type": "string", "x-span": True}},
    },
}
SCHEMA["required"] = list(SCHEMA["properties"])


def reader():
    """Answers from the part of the text that it is shown."""

    def answer(field, text):
        code = re.search(r"door code is (\w+)", text)
        found = {
            "code": code and code[1],
            "flooded": "cellar is flooded" in text,
            "keys": re.findall(r"key (K\d)", text),
        }
        return found[field.path[0]]

    return fake_model(answer)


def filler(count, seed=0):
    chance = random.Random(seed)
    return " ".join(f"The {chance.choice(['wall', 'roof', 'lawn'])} was seen on visit {n}." for n in range(count))


def schema(*names):
    return SCHEMA | {"properties": {name: SCHEMA["properties"][name] for name in names}, "required": list(names)}


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_fact_is_found_anywhere_by_reading_few_windows(share):
    fact, model = "The door code is Z41. The cellar is flooded.", reader()
    text = f"{filler(int(6000 * share))} {fact} {filler(int(6000 * (1 - share)), 1)}"
    result = Extractor(schema("code", "flooded"), model=model, embedder=None).predict(text)
    assert len(text) > 190_000
    assert (result.value, result.review_reasons) == ({"code": "Z41", "flooded": True}, ())
    assert result.fields["/code"].span == (text.index("Z41"), text.index("Z41") + 3)
    assert len({window for _, window in model.calls}) <= 5


def test_a_sentence_that_restates_the_field_is_narrowed_to_its_value():
    fact = "The door code is Z41."

    def answer(field, text):
        return None if fact not in text else fact if "was seen on" in text else "Z41"

    text = f"{filler(300)} {fact} {filler(300, 1)}"
    found = Extractor(schema("code"), model=fake_model(answer), embedder=None).predict(text).fields["/code"]
    assert (found.value, found.span) == ("Z41", (text.index("Z41"), text.index("Z41") + 3))


@pytest.mark.parametrize(("name", "alone"), [("notice_period", None), ("notice_clause", "30 days")])
def test_a_sentence_stays_whole_if_it_is_asked_for_or_has_no_value_inside(name, alone):
    fact = "Notice clause: the notice period is 30 days."

    def answer(field, text):
        return None if fact not in text else fact if "was seen on" in text else alone

    extractor = Extractor({name: "span"}, model=fake_model(answer), embedder=None)
    assert extractor.predict(f"{filler(300)} {fact} {filler(300, 1)}").value == {name: fact}


def test_lists_are_merged_without_repeats_and_a_conflict_is_flagged():
    facts = ["Take key K1. The door code is A1.", "Take key K2.", "Take key K1. The door code is B2."]
    text = f" {filler(130)} ".join(facts)
    result = Extractor(schema("code", "keys"), model=reader(), embedder=None).predict(text)
    assert result.value["keys"] == ["K1", "K2"]
    assert text[slice(*result.fields["/keys/1"].span)] == "K2"
    assert result.to_dict()["review_reasons"] == [{"code": "conflicting_values", "field": "/code"}]


def test_truncate_reads_only_the_beginning_and_the_limit_is_refused():
    text = f"{filler(1000)} The door code is Z41."
    model = stub_model(
        lambda runtime, written: wants('{"code": "Z41"}' if b"Z41" in written else '{"code": null}')(runtime, written)
    )
    result = Extractor(schema("code"), model=model, embedder=None, truncate=True).predict(text)
    assert (result.value, result.review_reasons[0].code) == ({"code": None}, "text_truncated")
    with pytest.raises(TextTooLongError, match=f"{MOST_CHARACTERS:,}"):
        Extractor(schema("code"), model=reader(), embedder=None).predict("a" * (MOST_CHARACTERS + 1))


def test_evidence_is_the_passage_and_page_that_support_the_answer():
    pages = ["The roof is sound.\nWater stands a foot deep in the basement.\n", "The door code is Z41. Lock up after."]
    document = Document("".join(pages), (0, len(pages[0])))
    model = stub_model(wants('{"code": "Z41",', '{"flooded": true,', '{"keys": []}', "Yes"))
    fields = Extractor(SCHEMA, model=model, evidence=True).predict(document).fields
    shown = {name: ([document.text[slice(*own)] for own in f.evidence][:1], f.page) for name, f in fields.items()}
    assert shown == {
        "/code": (["The door code is Z41."], 2),
        "/flooded": (["Water stands a foot deep in the basement."], 1),
        "/keys": ([], None),
    }
    assert Extractor(SCHEMA, model=model).predict(document).fields["/code"].evidence is None


@pytest.mark.parametrize("seed", range(20))
def test_passages_cover_all_that_is_not_white_space_once(seed):
    chance = random.Random(seed)
    text = "".join(
        chance.choices(["word", "Word", " ", ". ", "\n", "\n\n", "。", "x" * 700], [9, 3, 9, 2, 2, 1, 1, 0.2], k=300)
    )
    places = list(passages(text))
    assert "".join("".join(text[start:end].split()) for start, end in places) == "".join(text.split())
    assert all(0 < end - start <= 612 for start, end in places)


def in_other_words(field, text):
    """The facts share no word with their fields, so no search finds their window."""
    return {"code": "Z41" if "Z41" in text else None, "flooded": "Water stands" in text}[field.path[0]]


def buried(facts, sentences):
    return filler(sentences).replace("visit 300. ", f"visit 300. {facts} ")


@pytest.mark.parametrize(("sentences", "effort"), [(600, "auto"), (2000, "careful")])
def test_a_false_or_null_is_read_on_until_it_is_settled(sentences, effort):
    text = buried("Water stands a foot deep. Type Z41 to get in.", sentences)
    extractor = Extractor(schema("code", "flooded"), model=fake_model(in_other_words), embedder=None, effort=effort)
    found, silent = extractor.predict(text), extractor.predict(filler(sentences))
    assert (found.value, found.review_reasons) == ({"code": "Z41", "flooded": True}, ())
    assert (silent.value, silent.review_reasons) == ({"code": None, "flooded": False}, ())


def test_a_false_or_null_from_a_text_too_long_to_read_through_is_flagged():
    text, model = "Type Z41 to get in. " + buried("Water stands a foot deep.", 2000), fake_model(in_other_words)
    result = Extractor(schema("code", "flooded"), model=model, embedder=None).predict(text)
    assert result.value == {"code": "Z41", "flooded": False}
    assert result.to_dict()["review_reasons"] == [{"code": "partly_read", "field": "/flooded"}]
    assert len({window for _, window in model.calls}) <= 5


def test_a_set_is_read_on_for_the_members_that_it_lacks():
    faults = {"type": "array", "items": {"enum": ["damp", "rot"]}, "uniqueItems": True}
    model = fake_model(lambda field, text: [name for name, sign in (("damp", "Wet"), ("rot", "Soft")) if sign in text])
    extractor = Extractor(
        {"type": "object", "properties": {"faults": faults}, "required": ["faults"]}, model=model, embedder=None
    )
    assert extractor.predict("Wet walls. " + buried("Soft beams.", 600)).value == {"faults": ["damp", "rot"]}
