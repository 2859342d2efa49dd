import itertools
import random

import numpy as np
import pytest
from support import tickets
from support.fitting import full_questions, word_embedder  # noqa: F401

from fieldwise import Extractor
from fieldwise.learn import tagging


def test_probabilities_equal_those_of_enumerating_every_tagging():
    text, generator = "a Bb 7 cc", np.random.default_rng(0)
    features = tagging._features(text, tokens := tagging.tokens_of(text))
    codes = np.unique(features)
    weights, moves = (generator.normal(size=shape).astype(np.float32) / 3 for shape in ((len(codes) + 1, 5), (6, 5)))
    emitted, masses = weights[np.searchsorted(codes, features)].sum(axis=1), {}
    for tags in itertools.product(range(5), repeat=4):
        pairs = list(zip((5, *tags), tags, strict=False))
        if all(tag % 2 or not tag or before in (tag, tag - 1) for before, tag in pairs):
            masses[tags] = np.exp(sum(moves[pair] for pair in pairs) + emitted[range(4), tags].sum())
    total = sum(masses.values())
    for field, (stated, ranked) in enumerate(tagging.Tagger(codes, weights, moves).read(text)):
        begin, spans = 2 * field + 1, {}
        for tags, mass in masses.items():
            for first in (at for at in range(4) if tags[at] == begin):
                last = first + len(list(itertools.takewhile((begin + 1).__eq__, tags[first + 1 :])))
                span = (tokens[first][0], tokens[last][1])
                spans[span] = spans.get(span, 0) + mass / total
        assert stated == pytest.approx(min(sum(spans.values()), 1), rel=1e-4)
        best = sorted(spans, key=spans.get, reverse=True)[:5]
        assert dict(ranked) == pytest.approx({span: spans[span] / sum(spans.values()) for span in best}, rel=1e-4)


def trips(count, seed):
    generator = random.Random(seed)

    def place():
        return " ".join("".join(generator.choices("abdeklmnor", k=5)).title() for _ in range(generator.randint(1, 2)))

    labels = [{"origin": generator.choice([place(), None]), "goal": place()} for _ in range(count)]
    parts = [
        generator.sample([f"to {own['goal']}", f"from {own['origin']}" if own["origin"] else "today"], 2)
        for own in labels
    ]
    return [f"🚆 a ticket {first} and {second}, please" for first, second in parts], labels


def test_strings_that_stand_in_the_text_are_copied_with_no_model(tmp_path):
    fields = {"origin": {"type": ["string", "null"], "x-span": True}, "goal": {"type": "string"}}
    model = tickets.model()
    extractor = Extractor({"type": "object", "properties": fields, "required": list(fields)}, model=model)
    extractor.fit(*trips(120, 0)).save(tmp_path / "t.task")
    assert [own["method"] for own in extractor.fit_report.fields.values()] == [["tagger"]] * 2
    assert model._engine.runtime.computed == 0
    texts, labels = trips(20, 1)
    for text, label, result in zip(texts, labels, Extractor.load(tmp_path / "t.task").predict_many(texts), strict=True):
        origin = result.fields["/origin"]
        assert (result.value, origin.calibrated) == (label, not result.needs_review)
        assert (origin.span and text[slice(*origin.span)]) == label["origin"]


def test_a_new_value_is_found_though_the_labelled_ones_are_few():
    generator = random.Random(0)
    forms = ["We ate at {} today", "{} was shut", "Is {} open late?", "Try the soup of {}."]
    rows = [(generator.choice(forms), generator.choice(["Oak Inn", "Bella", None, None])) for _ in range(400)]
    texts = [form.format(name or "the canteen") for form, name in rows]
    tagger = tagging.train_tagger(texts, [tagging.tags_of(t, [n]) for t, (_, n) in zip(texts, rows, strict=True)], 1)
    for form in forms:
        for name in ("Oak Inn", "Harbour Grill", "Zinc"):
            ((stated, ranked),) = tagger.read(text := form.format(name))
            assert (text[slice(*ranked[0][0])], stated * ranked[0][1] > 0.9) == (name, True)
        assert tagger.read(form.format("the canteen"))[0][0] < 0.1


@pytest.mark.parametrize("value", ["Straße 9-b", "İzmir", "東京 Tower", "ǅa", "Ⅷ ⓐx", "Мост"])
def test_a_disguised_value_keeps_its_tokens(value):
    text = f"to {value} now"
    texts = list(tagging._disguised([text] * 80, [tagging.tags_of(text, [value])] * 80))
    assert set(texts[:40]) == {text} != set(texts)
    assert all(tagging.tokens_of(own) == tagging.tokens_of(text) and own.startswith("to ") for own in texts)


def test_a_copy_obeys_the_schema_beside_a_field_that_the_model_reads():
    fields = {"origin": {"type": ["string", "null"], "pattern": "^[A-Za-z ]+$"}, "odd": tickets.FIELDS["odd"]}
    texts, labels = trips(120, 0)
    labels = [
        {"origin": own["origin"], "odd": tickets.answer(text)["odd"]} for text, own in zip(texts, labels, strict=True)
    ]
    extractor = Extractor({"type": "object", "properties": fields, "required": list(fields)}, model=tickets.model())
    extractor.fit(texts, labels)
    text = "🚆 a ticket from Konal and to Marod, please"
    assert extractor.predict(text).value == {"origin": "Konal", "odd": tickets.answer(text)["odd"]}
    assert "9" not in (extractor.predict(text.replace("Konal", "Ko9al")).value["origin"] or "")
    del fields["origin"]["pattern"]
    unbound = Extractor({"type": "object", "properties": fields, "required": list(fields)}, model=tickets.model())
    assert unbound.fit(texts, labels).predict(text.replace("Konal", "Ko9al")).value["origin"] == "Ko9al"
