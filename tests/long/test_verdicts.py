"""Whether a document affirms a statement, denies it, or is silent."""

import json
import math

import pytest
from support.stub import stub_model, wants

from fieldwise import Extractor
from fieldwise.predict.explain import explanation

STATEMENTS = {
    "pets": "The tenant may keep pets.",
    "smoking": "The tenant may smoke indoors.",
    "parking": "Is a garage included?",
}
FILLER = " ".join(f"Clause {number} concerns how notices are served by post." for number in range(400))
LEASE = (
    f"{FILLER} The tenant may keep pets. {FILLER} Smoking: the tenant may not smoke indoors. {FILLER} Signed by Z41."
)


def reader(shown):
    def logits(runtime, written):
        text, _, question = written.rpartition(b"user\n")[2].decode().partition("\n\nAccording to the text")
        shown.append(text)
        is_true = "may keep pets" in text and "pets" in question
        signer = [json.dumps({"signer": "Z41"})[:-1] + end for end in ",}"] * ("Z41" in text)
        is_asked = "smoke" in question or "pets" in question
        yes_or_no = ["Yes" if is_true or "Does the text give" in text else "No"] if is_asked else ["Yes", "No"]
        return wants(*signer, *yes_or_no)(runtime, written)

    return stub_model(logits)


def schema(options, **others):
    fields = {name: {"enum": options, "description": own} for name, own in STATEMENTS.items()} | others
    return {"properties": fields, "required": list(fields)}


@pytest.mark.parametrize(
    ("yes", "no", "silent"),
    [
        ("entailed", "contradicted", "not mentioned"),
        ("Yes", "No", "NotStated"),
        ("SUPPORTS", "REFUTES", "not_enough_info"),
    ],
)
def test_each_statement_is_judged_on_its_nearest_passages(yes, no, silent):
    shown = []
    result = Extractor(schema([silent, yes, no]), model=reader(shown), embedder=None).predict(LEASE)
    assert result.value == {"pets": yes, "smoking": no, "parking": silent}
    assert max(map(len, shown)) < 1500 < len(LEASE) / 40


def test_the_other_fields_are_read_beside_them_whatever_the_batch():
    signer = {"type": ["string", "null"], "x-span": True, "description": "Who signed"}
    extractor = Extractor(schema(["yes", "no", "unknown"], signer=signer), model=reader([]), embedder=None)
    alone = extractor.predict(LEASE)
    assert alone.value == {"pets": "yes", "smoking": "no", "parking": "unknown", "signer": "Z41"}
    assert list(extractor.predict_many(["A short note.", LEASE, FILLER]))[1].fields == alone.fields


@pytest.mark.parametrize(
    ("options", "text"),
    [(["yes", "no", "unknown"], "The tenant may keep pets."), (["yes", "no", "later"], LEASE[:5000])],
)
def test_a_short_text_or_another_choice_is_read_whole(options, text):
    shown = []
    Extractor(schema(options), model=reader(shown), embedder=None).predict(text)
    assert any(text.strip() in own for own in shown)


def saying_yes(probability):
    def logits(runtime, written):
        scores = wants("Yes", "No")(runtime, written)
        for index, piece in enumerate(runtime.pieces if written.endswith(b"assistant\n") else ()):
            for word, share in ((b"Yes", probability), (b"No", 1 - probability)):
                if piece and word.startswith(piece):
                    scores[index] = 20 + math.log(share)
        return scores

    return stub_model(logits)


@pytest.mark.parametrize(("probability", "verdict"), [(0.005, "no"), (0.9, "yes")])
def test_however_near_the_passage_is_the_model_tells_yes_from_no(probability, verdict):
    field = {"enum": ["yes", "no", "unknown"], "description": STATEMENTS["pets"]}
    extractor = Extractor({"pets": field}, model=saying_yes(probability), embedder=None)
    assert extractor.predict(f"{FILLER} Pets: the tenant may not keep pets.").value == {"pets": verdict}


def test_the_statement_may_describe_the_object_around_the_verdict_or_the_whole_answer():
    answer, about = {"enum": ["yes", "no", "unknown"]}, {"description": STATEMENTS["pets"]}
    nested = {"lease": about | {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}}
    assert Extractor(nested, model=reader([]), embedder=None).predict(LEASE).value == {"lease": {"answer": "yes"}}
    shown = []
    Extractor(answer | about, model=reader(shown), embedder=None).predict(FILLER)
    assert not any("may keep pets" in own.partition("\n\nAccording")[0] for own in shown)


@pytest.mark.parametrize("about", [{}, {"description": "Whether the article supports the claim"}])
def test_where_the_schema_holds_no_statement_the_text_is_read_whole(about):
    shown, text = [], LEASE[:5000].strip()
    field = {"enum": ["supported", "refuted", "not enough info"]} | about
    Extractor({"label": field}, model=reader(shown), embedder=None).predict(text)
    assert any(text in own for own in shown)


def test_a_verdict_of_neither_has_the_passages_on_its_subject_as_evidence():
    near = "Parking: whether a garage is included will be agreed later."
    model = stub_model(wants(*(json.dumps({name: "unknown"})[:-1] for name in STATEMENTS)))
    extractor = Extractor(schema(["yes", "no", "unknown"]), model=model, embedder=None, evidence=True, effort="fast")
    fields = extractor.predict(text := f"The tenant pays monthly. {near}").fields
    assert [own.value for own in fields.values()] == ["unknown"] * 3
    assert [[text[slice(*place)] for place in own.evidence] for own in fields.values()] == [[], [], [near]]


def test_silence_has_no_evidence_and_an_explanation_names_the_verdicts():
    extractor = Extractor(schema(["yes", "no", "unknown"]), model=reader([]), embedder=None, evidence=True)
    fields = extractor.predict(LEASE).fields
    assert LEASE[slice(*fields["/pets"].evidence[0])] == STATEMENTS["pets"]
    assert not fields["/parking"].evidence
    explained = explanation(extractor._pipeline, LEASE)
    assert explained.endswith("nearest passages alone:\n  /pets\n  /smoking\n  /parking")
    assert "options, scored" not in explained
