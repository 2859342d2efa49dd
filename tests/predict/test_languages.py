"""Which embedder a text gets, by its language."""

import pytest
from support import tickets
from support.stub import stub_model

from fieldwise import Extractor, ModelError
from fieldwise.core.language import is_foreign, mostly_foreign
from fieldwise.core.runtime import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER
from fieldwise.runtimes.loading import open_embedder

COLOURS = ["red", "blue", "green", "black", "white", "yellow"]
GOODS = [
    f"{colour}_{thing}" for colour in COLOURS for thing in ("bicycle", "kettle", "sofa", "guitar", "umbrella", "hat")
]
ENGLISH = "A blue kettle, please."
MEANINGS = {
    "Ich habe ein rotes Fahrrad bestellt.": "red bicycle",
    "Quiero el paraguas de la tienda, el verde.": "green umbrella",
    "我想买一把黑色的吉他": "black guitar",
}


class Translating:
    """The English embedder, behind a dictionary."""

    name, revision = MULTILINGUAL_EMBEDDER, "1"

    def embed(self, texts):
        return open_embedder(DEFAULT_EMBEDDER).embed([MEANINGS.get(text, text) for text in texts])

    def embed_tokens(self, texts, most):
        return open_embedder(DEFAULT_EMBEDDER).embed_tokens([MEANINGS.get(text, text) for text in texts], most)


@pytest.fixture
def opened(monkeypatch):
    names = []

    def opening(name, **options):
        names.append(name)
        return Translating() if name == MULTILINGUAL_EMBEDDER else open_embedder(name, **options)

    monkeypatch.setattr(tickets.OPEN_EMBEDDER, opening)
    return names


@pytest.mark.parametrize("text", MEANINGS)
def test_a_sentence_shows_its_language(text):
    assert is_foreign(text)


@pytest.mark.parametrize("text", ["", "ORD-104 x2", "im very grateful", "Café menu", "The café in São Paulo is shut."])
def test_a_name_or_a_borrowed_word_does_not(text):
    assert not is_foreign(text)


def test_a_few_foreign_texts_do_not_make_a_foreign_file():
    assert not mostly_foreign([*MEANINGS, *[ENGLISH] * 20])
    assert mostly_foreign([*MEANINGS, *[ENGLISH] * 5])


def test_a_long_list_is_searched_in_each_text_s_language_whatever_shares_its_batch(opened, tmp_path):
    model, texts = stub_model(), [ENGLISH, *MEANINGS, ENGLISH]
    extractor = Extractor({"item": GOODS}, model=model, effort="fast")
    results = list(extractor.predict_many(texts))
    found = [result.value["item"].replace("_", " ") for result in results]
    assert found == ["blue kettle", *MEANINGS.values(), "blue kettle"]
    extractor.save(tmp_path / "goods.task")
    saved = Extractor.load(tmp_path / "goods.task", model=model)
    assert [saved.predict(text).fields for text in texts] == [result.fields for result in results]


def test_it_is_not_fetched_for_english_or_where_nothing_is_searched(opened):
    Extractor({"item": GOODS}, model=stub_model()).predict(ENGLISH)
    list(Extractor({"item": GOODS[:3]}, model=stub_model()).predict_many([*MEANINGS]))
    assert set(opened) == {DEFAULT_EMBEDDER}


@pytest.mark.parametrize(("copies", "evidence"), [(200, False), (1, True)])
def test_windows_and_evidence_are_searched_with_it_too(opened, copies, evidence):
    text = "Ich habe ein rotes Fahrrad bestellt. " * copies
    Extractor({"item": GOODS[:3]}, model=stub_model(), evidence=evidence).predict(text)
    assert MULTILINGUAL_EMBEDDER in opened


def test_a_failed_download_is_an_error_and_never_another_answer(monkeypatch):
    def offline(name, **options):
        if name == MULTILINGUAL_EMBEDDER:
            raise ModelError("no network")
        return open_embedder(name, **options)

    monkeypatch.setattr(tickets.OPEN_EMBEDDER, offline)
    with pytest.raises(ModelError, match="no network"):
        list(Extractor({"item": GOODS}, model=stub_model()).predict_many([*MEANINGS]))
    with pytest.raises(ModelError, match="no network"):
        Extractor({"item": GOODS}, model=stub_model()).fit([*MEANINGS] * 5, [{"item": GOODS[0]}] * 15)


@pytest.mark.parametrize(("named", "used"), [("auto", MULTILINGUAL_EMBEDDER), (DEFAULT_EMBEDDER, DEFAULT_EMBEDDER)])
def test_a_fit_on_foreign_texts_takes_it_unless_another_is_named(opened, named, used):
    texts, labels = tickets.rows(60, "queue")
    extractor = Extractor(tickets.schema("queue"), model=tickets.model(), embedder=named)
    extractor.fit([f"ich habe noch eine Frage zu meiner Bestellung: {text}" for text in texts], labels)
    assert extractor._pipeline.task.embedder.name == used
    assert any("not English" in note for note in extractor.fit_report.notes) == (named != "auto")
