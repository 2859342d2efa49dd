"""One suite for every runtime and kind of model, on tiny random checkpoints, against transformers' plain pass."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
from runtimes.harness import (
    RUNTIMES,
    SHAPES,
    assert_features_like_reference,
    assert_like_reference,
    open_model,
    random_tokens,
    read_small_tree,
)
from support.reference import all_logprobs
from support.tiny import byte_level_tokenizer

from fieldwise import Extractor, ModelError
from fieldwise.core.tree import WHOLE_VOCABULARY, Segment

REFUSED = {("onnx", "sliding"), ("onnx", "hybrid")}
CASES = [(runtime, shape) for runtime in RUNTIMES for shape in SHAPES if (runtime, shape) not in REFUSED]
TICKET = {
    "type": "object",
    "properties": {
        "queue": {"enum": ["billing", "pay", "payroll tax"]},
        "urgent": {"type": "boolean"},
        "order": {"type": "string", "pattern": "^ORD-[0-9]{3}$"},
        "note": {"type": "string", "maxLength": 6},
    },
    "required": ["queue", "urgent", "order", "note"],
}


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, folder_of):
    runtime, shape = request.param
    model = open_model(runtime, folder_of(shape))
    return SimpleNamespace(name=runtime, folder=folder_of(shape), model=model, runtime=model._engine.runtime)


class Recorder:
    """Passes every call on to the runtime, and keeps a copy of what was read."""

    def __init__(self, runtime, monkeypatch):
        self.reads = []
        self._extend = runtime.extend
        monkeypatch.setattr(runtime, "extend", self._record)

    def _record(self, groups):
        self._extend(groups)
        for segment in (segment for group in groups for segment in group if segment.read is not None):
            self.reads.append(Segment(segment.parent, segment.tokens, segment.read))
            self.reads[-1].logprobs = segment.logprobs.copy()


@pytest.mark.parametrize(("runtime", "shape"), sorted(REFUSED))
def test_a_runtime_that_cannot_be_right_refuses_by_name(runtime, shape, folder_of):
    with pytest.raises(ModelError, match=SHAPES[shape]["family"]):
        open_model(runtime, folder_of(shape))


def test_a_small_tree(case):
    assert_like_reference(case.folder, read_small_tree(case.runtime))


@pytest.mark.parametrize("seed", range(2))
def test_requests_that_grow_and_end_in_turns_under_two_prefixes(case, seed):
    chance = random.Random(seed)
    prefixes = [Segment(None, random_tokens(chance, length), WHOLE_VOCABULARY) for length in (1, 40)]
    for prefix in prefixes:
        case.runtime.extend([[prefix]])
    requests, read = [[prefixes[index % 2]] for index in range(4)], []
    for _ in range(5):
        groups = []
        for request in chance.sample(requests, 3):
            groups.append([])
            for _ in range(chance.randint(1, 4)):
                wanted = chance.choice([None, WHOLE_VOCABULARY, np.array(random_tokens(chance, 3))])
                request.append(
                    Segment(chance.choice(request), random_tokens(chance, chance.choice([1, 3, 40])), wanted)
                )
                groups[-1].append(request[-1])
            read += [segment for segment in groups[-1] if segment.read is not None]
        case.runtime.extend(groups)
        ended = chance.choice(requests)
        case.runtime.release(ended[:0:-1])
        del ended[1:]
    case.runtime.release([*(segment for request in requests for segment in request[:0:-1]), *prefixes])
    assert_like_reference(case.folder, [*prefixes, *read])


def test_a_tree_of_more_than_256_paths_is_read_and_grown_again(case):
    chance = random.Random(2)
    prefix = Segment(None, random_tokens(chance, 12))
    text = Segment(prefix, random_tokens(chance, 5))
    leaves = [Segment(text, [token], np.array([7, 9])) for token in range(3, 273)]
    later = [Segment(parent, [5, 6], WHOLE_VOCABULARY) for parent in (leaves[0], leaves[-1], text, leaves[1])]
    for group in ([prefix], [text, *leaves], later):
        case.runtime.extend([group])
    case.runtime.release([*later, *leaves, text, prefix])
    assert_like_reference(case.folder, [*leaves[::27], *leaves[-3:], *later])


def test_a_prefix_longer_than_a_pass(case):
    prefix = Segment(None, random_tokens(random.Random(3), case.runtime.info.pass_tokens + 30), WHOLE_VOCABULARY)
    branch = Segment(prefix, [4, 5], WHOLE_VOCABULARY)
    case.runtime.extend([[prefix]])
    case.runtime.extend([[branch]])
    assert case.runtime.held_bytes(prefix) >= prefix.end * 2 * 32 * 4  # the keys and values of one layer at least
    case.runtime.release([branch, prefix, branch])
    assert_like_reference(case.folder, [prefix, branch])


def test_a_prefix_in_chunks_with_other_work_between_them(case):
    length = 2 * case.runtime.info.pass_tokens + 5
    prefix, dropped = (Segment(None, random_tokens(random.Random(seed), length), WHOLE_VOCABULARY) for seed in (4, 5))
    branch = Segment(prefix, [4, 5], WHOLE_VOCABULARY)
    chunks = case.runtime.extend_prefix(prefix)
    next(chunks)
    next(case.runtime.extend_prefix(dropped))
    between = read_small_tree(case.runtime)
    next(chunks)
    case.runtime.release([dropped])
    assert next(chunks, "done") == "done"
    case.runtime.extend([[branch]])
    assert case.runtime.held_bytes(prefix) >= prefix.end * 2 * 32 * 4
    case.runtime.release([branch, prefix])
    assert_like_reference(case.folder, [prefix, branch, between[-1]])


def test_predict_reads_right_numbers_and_reuses_its_prompt(case, monkeypatch):
    """Schemas A, B, A, with bounded and open fields."""
    recorder = Recorder(case.runtime, monkeypatch)
    other = {"type": "object", "properties": {"late": {"type": "boolean"}}, "required": ["late"]}
    first, _, again = (
        Extractor(schema, model=case.model, embedder=None).predict("The invoice was charged twice.")
        for schema in (TICKET, other, TICKET)
    )
    jsonschema.validate(first.value, TICKET)
    assert again.value == first.value
    assert again.usage.cached_tokens > 0
    for pointer, answer in first.fields.items():
        assert again.fields[pointer].probability == pytest.approx(answer.probability, abs=1e-3)
    assert_like_reference(case.folder, recorder.reads[::-5])


def test_generation_writes_what_greedy_decoding_of_the_reference_does(case):
    tokens = byte_level_tokenizer().encode("<|im_start|>user\nThe parcel<|im_end|>\n<|im_start|>assistant\n").ids
    pieces = case.runtime.tokenizer.token_bytes()
    allowed = [token for token, piece in enumerate(pieces) if re.fullmatch(rb"[a-z ]+", piece)]
    expected = b""
    for _ in range(8):
        tokens.append(allowed[all_logprobs(case.folder, tokens)[-1][allowed].argmax()])
        expected += pieces[tokens[-1]]
    written = case.model.generate("The parcel", regex=f"[a-z ]{{{len(expected)}}}")
    assert written.text.encode() == expected


def test_any_thread_may_drive(case):
    prefix = Segment(None, [3, 4, 5])
    branch = Segment(prefix, [6, 7], WHOLE_VOCABULARY)
    for segment in (prefix, branch):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(case.runtime.extend, [[segment]]).result()
    case.runtime.release([branch, prefix])
    assert_like_reference(case.folder, [branch])


def test_a_token_outside_the_model_is_an_error_and_the_runtime_goes_on(case):
    prefix = Segment(None, [3, case.runtime.info.vocabulary_size])
    with pytest.raises(ModelError, match="no embedding"):
        case.runtime.extend([[prefix]])
    case.runtime.release([prefix])
    assert_like_reference(case.folder, read_small_tree(case.runtime)[-1:])


def test_features(case):
    texts = [random_tokens(random.Random(length), length) for length in (2, 30, 9)]
    assert case.runtime.info.feature_layers == (0 if case.name == "llamacpp" else 2)
    for layer in range(1, case.runtime.info.feature_layers + 1):
        assert_features_like_reference(case.runtime, case.folder, texts, layer)
