"""Options are scored exactly, over all their tokens, whatever their order and company."""

import itertools
import json
import random
from contextlib import closing

import numpy as np
import pytest
from support.reference import all_logprobs, option_probabilities
from support.stub import stub_model, wants
from support.tiny import sentencepiece_tokenizer, write_checkpoint
from tokenizers import Tokenizer

from fieldwise import Extractor, Model
from fieldwise.backends.local import LocalBackend
from fieldwise.core.results import Usage
from fieldwise.engine.branches import RequestTree, score_options
from fieldwise.engine.scheduler import Job
from fieldwise.engine.trie import UNRESOLVED_MASS, build_trie
from fieldwise.read.wording import Wording, may_be_unstated

WORDS = ["pay", "payroll", "tax", "north", "east", "west", "late", "lost", "é", "20", "2"]


def schema_of(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def probabilities(result, pointer):
    return {json.dumps(option.value): option.probability for option in result.fields[pointer].options}


def model_scores(model, prefix, text, tries, **options):
    """The scores of each trie, before any correction, all read on one tree."""
    engine = model._engine

    def steps():
        with engine.prefixes.use(prefix, Usage()) as root, closing(RequestTree(engine.runtime, root, text)) as tree:
            return (yield from tree.together({key: score_options(trie, **options) for key, trie in tries.items()}))

    return engine.scheduler.run(Job(steps(), Usage()))


@pytest.fixture(scope="module", params=["llama", "qwen2", "qwen3", "sentencepiece"])
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sentencepiece":
        write_checkpoint(folder, tokenizer=sentencepiece_tokenizer())
    else:
        write_checkpoint(folder, request.param)
    return folder, Model(folder, runtime="onnx", precision="float32", threads=1)


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_equal_each_option_run_alone(checkpoint, seed):
    """The reference tokenises prompt, text and answer as one string, with the checkpoint's unaltered tokenizer."""
    folder, model = checkpoint
    chance, text = random.Random(seed), "The parcel came late."
    fields = {
        name: {"enum": list({" ".join(chance.choices(WORDS, k=chance.randint(1, 3))) for _ in range(8)})}
        for name in ("kind", "kind_two")
    }
    fields |= {"count": {"enum": [2, 20, 200, None]}, "late": {"type": "boolean"}}
    backend = Extractor(schema_of(**fields), model=model)._pipeline.reader().backend
    frame, questions = backend.frame, backend.task.plan.questions
    tries = {question: backend.trie(question, {}) for question in questions}
    scored = model_scores(model, frame.prefix, frame.text_tokens(text), tries, prune=False)

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = model._engine.chat.show([*frame.before, text, *frame.after])
    for question in questions:
        closing_mark = "}" if question is questions[-1] else ","
        options = [*question.options, *[None] * may_be_unstated(question.field)]
        answers = [json.dumps({question.field.path[0]: o}, ensure_ascii=False)[:-1] for o in options]
        sequences = [tokenizer.encode(prompt + answer + closing_mark).ids for answer in answers]
        expected = option_probabilities(lambda tokens: all_logprobs(folder, tokens), sequences)
        np.testing.assert_allclose(np.exp(scored[question].logprobs), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_pruning_keeps_the_winner_and_its_bound(checkpoint, seed):
    chance = random.Random(seed)
    options = sorted({(7, *chance.choices(range(10, 16), k=chance.randint(2, 5)), 9) for _ in range(300)})
    bias = np.array([chance.gauss(0, seed / 2) for _ in options])
    tries = {0: build_trie(options)}
    (whole,) = model_scores(checkpoint[1], (1, 5), [8], tries, prune=False).values()
    (pruned,) = model_scores(checkpoint[1], (1, 5), [8], tries, bias=bias).values()
    assert whole.exact.all()
    assert not pruned.exact.all()
    assert np.where(pruned.exact, pruned.logprobs + bias, -np.inf).argmax() == (whole.logprobs + bias).argmax()
    np.testing.assert_allclose(np.exp(pruned.logprobs[pruned.exact]), np.exp(whole.logprobs[pruned.exact]), atol=1e-4)
    assert np.exp(pruned.logprobs[~pruned.exact]).sum() < UNRESOLVED_MASS


@pytest.mark.parametrize("options", [["cart", "carton", "carton lid"], [3, 30, 300]])
def test_an_option_that_begins_another_can_win(options):
    for wanted in options:
        model = stub_model(wants(json.dumps({"item": wanted})))
        result = Extractor(schema_of(item={"enum": options}), model=model).predict("One item.")
        assert result.value == {"item": wanted}
        assert sum(probabilities(result, "/item").values()) == pytest.approx(1)


def test_options_that_share_their_first_token_are_told_apart(small_model):
    schema = schema_of(fault={"enum": ["screen_cracked", "screen_dim", "screen_frozen"]})
    result = Extractor(schema, model=small_model).predict("I dropped the phone and the screen is cracked.")
    assert result.value == {"fault": "screen_cracked"}
    assert len(set(probabilities(result, "/fault").values())) == 3


def test_a_likely_first_token_does_not_lock_in_an_unlikely_option():
    odds = {b'"': {b"a": 0.6, b"b": 0.4}, b'"a': {b"x": 0.5, b"y": 0.5}, b'"b': {b"x": 0.05, b"y": 0.95}}

    def logits(runtime, written):
        following = next(table for start, table in odds.items() if written.endswith(start))
        return np.log([following.get(piece, 1e-9) for piece in runtime.pieces])

    model = stub_model(logits)
    token = {piece: index for index, piece in enumerate(model._engine.runtime.pieces)}
    options = [[token[bytes([byte])] for byte in word] for word in (b'"ax', b'"ay', b'"bx', b'"by')]
    (scores,) = model_scores(model, (1,), [], {0: build_trie(options)}).values()
    np.testing.assert_allclose(np.exp(scores.logprobs), [0.3, 0.3, 0.02, 0.38], atol=1e-6)


def test_a_nonsense_option_does_not_win_at_the_token_boundary(small_model):
    """The options stay out of the prompt: a model this small would copy any listed one, whatever its tokens."""
    extractor = Extractor(schema_of(verdict={"enum": ["true claim", "~^qx"]}), model=small_model)
    wording = Wording("Give your verdict on the text, as JSON.")
    backend = LocalBackend(extractor._pipeline.task, wording, small_model._engine)
    frame, (question,) = backend.frame, backend.task.plan.questions
    tries = {0: backend.trie(question, {})}
    (scores,) = model_scores(small_model, frame.prefix, frame.text_tokens("Snow is cold."), tries).values()
    assert np.exp(scores.logprobs[question.options.index("true claim")]) > 0.99


def test_the_order_of_options_changes_nothing(tiny_folder):
    model, seen = Model(tiny_folder, runtime="onnx", threads=1), []
    for order in itertools.permutations(["light", "medium", "heavy"]):
        seen.append(Extractor(schema_of(load={"enum": list(order)}), model=model).predict("Two small boxes.").fields)
    assert all(fields == seen[0] for fields in seen)


def test_numbers_ascend_and_a_scale_keeps_its_order():
    scale = {"enum": ["low", "mid", "high"], "x-ordered": True}
    schema = schema_of(size={"enum": [10, 9, 100]}, level=scale, word={"enum": ["low", "mid", "high"]})
    system = Extractor(schema, model=stub_model())._pipeline.wording().system
    assert (
        system.index("[9, 10, 100]") < system.index('["low", "mid", "high"]') < system.index('["high", "low", "mid"]')
    )


def test_a_result_depends_on_neither_what_ran_before_nor_what_runs_beside(tiny_folder):
    schema = schema_of(kind={"enum": WORDS}, late={"type": "boolean"}, note={"type": "string", "maxLength": 12})
    texts = [" ".join(random.Random(length).choices(WORDS, k=length)) for length in (1, 400, 5, 30, 2, 9)]
    alone = [Extractor(schema, model=Model(tiny_folder, runtime="onnx")).predict(text).fields for text in texts]
    model = Model(tiny_folder, runtime="onnx")
    Extractor({"type": "boolean"}, model=model).predict("Something else first.")
    results = list(Extractor(schema, model=model).predict_many(texts[::-1]))
    assert [result.fields for result in results[::-1]] == alone


def test_an_independent_field_is_untouched_by_the_others(tiny_folder):
    model, late = Model(tiny_folder, runtime="onnx"), {"type": "boolean", "description": "Is it late?"}
    schemas = [schema_of(late=late), schema_of(kind={"enum": WORDS, "description": "Never late."}, late=late)]
    first, second = (Extractor(s, model=model, independent=True).predict("It came.").fields["/late"] for s in schemas)
    assert first == second
