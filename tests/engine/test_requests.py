"""The prefix cache, packing and what a request leaves behind."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.stub import stub_model

from fieldwise import Extractor, InputError, Model
from fieldwise.core.errors import CancelledError
from fieldwise.core.results import Usage
from fieldwise.engine.scheduler import Job
from fieldwise.read.reader import Request


def flags(count, description=""):
    names = [f"flag{index}" for index in range(count)]
    return {"description": description, "properties": {name: {"type": "boolean"} for name in names}, "required": names}


@pytest.mark.parametrize(("effort", "passes"), [("fast", 1), ("careful", 2)])
def test_a_warm_schema_takes_a_pass_for_each_reading_and_computes_its_prompts_once(effort, passes):
    model = stub_model()
    extractor = Extractor(flags(12), model=model, effort=effort)
    assert extractor.predict("First.").usage.cached_tokens == 0
    before = model._engine.runtime.computed
    usage = extractor.predict("Second.").usage
    assert usage.passes == passes
    assert model._engine.runtime.computed - before < usage.cached_tokens


def test_the_cache_keeps_to_its_budget_and_drops_the_least_recently_used():
    model = stub_model(cache_bytes=3000)  # the stub counts a byte a token, so this holds two of the prompts
    first, second, third = (Extractor(flags(2, mark * 1000), model=model, effort="fast") for mark in "~^|")
    cached = [e.predict("Hello.").usage.cached_tokens > 0 for e in (first, second, first, third, first, second)]
    assert cached == [False, False, True, False, True, False]
    assert model._engine.prefixes.held_bytes <= 3000


def test_nothing_is_held_with_no_cache():
    model = stub_model(cache_bytes=0)
    assert len(list(Extractor(flags(2), model=model).predict_many(["a", "b", "c"]))) == 3
    assert not model._engine.runtime.held


def record_passes(model):
    runtime, sizes = model._engine.runtime, []
    extend = runtime.extend

    def counting(groups):
        if groups[0][0].parent is not None:
            sizes.append(sum(len(segment.tokens) for group in groups for segment in group))
        extend(groups)

    runtime.extend = counting
    return sizes


def test_short_texts_share_a_pass_and_long_ones_go_in_chunks():
    model = stub_model()
    sizes, extractor = record_passes(model), Extractor(flags(1), model=model)
    assert len(list(extractor.predict_many(f"Text {index}" for index in range(12)))) == 12
    assert len(sizes) == 1
    extractor.predict("~" * 5000)
    assert max(sizes) <= model._engine.info.pass_tokens


def test_predict_many_is_lazy_and_frees_what_it_started():
    model = stub_model()
    results = Extractor(flags(1), model=model).predict_many("~" * 300 + str(index) for index in itertools.count())
    assert next(results).value.keys() == {"flag0"}
    results.close()
    assert all(segment.parent is None for segment in model._engine.runtime.held)


def test_a_bad_text_raises_or_takes_its_place():
    extractor = Extractor(flags(1), model=stub_model())
    outcomes = list(extractor.predict_many(["a", " ", None, "\ud800", "~" * 4_000_001, {"b": [1]}], errors="return"))
    assert [isinstance(outcome, InputError) for outcome in outcomes] == [False, True, True, True, True, False]
    results = extractor.predict_many(["a", "", "b"])
    next(results)
    with pytest.raises(InputError, match="empty"):
        next(results)
    with pytest.raises(InputError, match="wrap it in a list"):
        extractor.predict_many("one text")


def test_a_cancelled_request_stops_between_chunks():
    model = stub_model()
    sizes = record_passes(model)
    with pytest.raises(CancelledError):
        Extractor(flags(1), model=model)._pipeline.predict("~" * 5000, lambda: len(sizes) == 2)
    assert len(sizes) == 2
    assert all(segment.parent is None for segment in model._engine.runtime.held)


def test_threads_that_share_a_model_each_get_their_own_answer(tiny_folder):
    model = Model(tiny_folder, runtime="onnx", threads=1)
    schemas = [flags(2), {"enum": ["north", "south", "east"]}]
    cases = [(index % 2, f"Text number {index} " * (1 + index)) for index in range(24)]
    shared = [Extractor(schema, model=model) for schema in schemas]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda case: shared[case[0]].predict(case[1]).fields, cases))
    fresh = [Extractor(schema, model=model) for schema in schemas]
    assert together == [fresh[which].predict(text).fields for which, text in cases]


def test_an_embedder_that_is_no_name_is_refused():
    with pytest.raises(InputError, match="None for none"):
        Extractor({"type": "boolean"}, embedder=False)


def test_a_new_prompt_is_computed_between_the_passes_of_warm_requests(tiny_folder, monkeypatch):
    model = Model(tiny_folder, runtime="onnx", precision="float32", threads=1)
    runtime, scheduler = model._engine.runtime, model._engine.scheduler
    warm, long = Extractor(flags(1), model=model, effort="fast"), "Mind the gap. " * 200
    new = Extractor(flags(2), model=model, instructions=long, effort="fast")._pipeline
    warm.predict("ok")
    attend, sizes, jobs = runtime._attend, [], []

    def arriving_in_mid_chunk(tokens, *rest):
        sizes.append(len(tokens))
        if len(sizes) == 1:
            jobs.append(
                scheduler.submit(Job(warm._pipeline.reader()._read(Request("ok", warm._pipeline.readout), {}), Usage()))
            )
            jobs[0].caller = 0  # another thread's
        return attend(tokens, *rest)

    monkeypatch.setattr(runtime, "_attend", arriving_in_mid_chunk)
    with pytest.raises(CancelledError):
        new.predict("ok", lambda: len(sizes) == 3)
    assert jobs[0].done
    assert [size == 512 for size in sizes] == [True, False, True]
    assert len(model._engine.prefixes._prefixes) == 1
    chunked = new.predict("ok")
    assert (chunked.usage.cached_tokens, chunked.fields) == (0, new.predict("ok").fields)
