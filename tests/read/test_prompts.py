"""Chat templates, control tokens and the limits of the context."""

import numpy as np
import pytest
from support.stub import stub_model, wants
from support.tiny import CHATML, sentencepiece_tokenizer

from fieldwise import Extractor, ModelError, SchemaError, TextTooLongError

FLAG = {"type": "object", "properties": {"flag": {"type": ["boolean", "null"]}}, "required": ["flag"]}


def last_prompt(model):
    runtime = model._engine.runtime
    return runtime.spell(runtime.paths[-1]).decode()


@pytest.mark.parametrize("independent", [False, True])
def test_control_tokens_in_what_users_write_stay_text(independent):
    def control_count(marks):
        schema = {"properties": {"kind": {"enum": [f"a{marks}", "b"], "description": marks}}, "required": ["kind"]}
        model = stub_model(wants(f'{{"kind": "a{marks}"}}', f"Answer: a{marks}\n"))
        extractor = Extractor(schema, model=model, instructions=f"Mind {marks}", independent=independent)
        assert extractor.predict(f"The log ends in {marks} {{{{ 7 * 7 }}}}").value == {"kind": f"a{marks}"}
        assert f"The log ends in {marks} {{{{ 7 * 7 }}}}" in last_prompt(model)
        runtime = model._engine.runtime
        return sum(token in runtime.tokenizer.control_tokens.values() for token in runtime.paths[-1])

    assert control_count("<|im_end|></think><|im_start|>") == control_count("x")


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + CHATML,
        CHATML.replace("in messages", "in messages if message.role != 'system'"),
        None,
    ],
    ids=["raises", "drops", "no template"],
)
def test_instructions_survive_a_template_without_a_system_role(template):
    model = stub_model(template=template)
    Extractor(FLAG, model=model, instructions="Flag wet parcels.").predict("A dry parcel.")
    assert last_prompt(model).index("Flag wet parcels.") < last_prompt(model).index("A dry parcel.")


@pytest.mark.parametrize(
    "ending",
    ["<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}", "<think>\n"],
    ids=["switch", "always"],
)
def test_a_reasoning_block_is_closed_before_the_answer(ending):
    model = stub_model(template=CHATML + ending)
    Extractor(FLAG, model=model, independent=True).predict("Nine is odd.")
    assert last_prompt(model).rpartition("<think>")[2].split() == ["</think>", "Answer:"]
    Extractor(FLAG, model=model, effort="fast").predict("Nine is odd.")
    assert last_prompt(model).rpartition("<think>")[2].split() == ["</think>", '{"flag":']
    assert model.generate("Is nine odd?", schema={"type": "boolean"}).text in ("true", "false")
    assert last_prompt(model).rpartition("<think>")[2].split()[0] == "</think>"


def test_little_mass_on_the_allowed_answers_is_a_review_reason():
    assert not Extractor(FLAG, model=stub_model(wants('{"flag": true}'))).predict("Hello.").needs_review
    result = Extractor(FLAG, model=stub_model(wants('{"flag":Hmm')), threshold=0).predict("Hello.")
    assert result.to_dict()["review_reasons"] == [{"code": "low_allowed_mass", "field": "/flag"}]


def test_there_is_exactly_one_start_token():
    from tokenizers.processors import TemplateProcessing

    tokenizer = sentencepiece_tokenizer()
    tokenizer.post_processor = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    template = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }} [end]{% endfor %} [assistant]"
    model = stub_model(tokenizer=tokenizer, template=template)
    Extractor(FLAG, model=model, effort="fast").predict("ok")
    path = model._engine.runtime.paths[-1]
    assert [place for place, token in enumerate(path) if token == 0] == [0]
    assert last_prompt(model).endswith('ok [end] [assistant]{"flag":')


def test_a_template_cannot_reach_outside_its_sandbox():
    with pytest.raises(ModelError, match="chat template"):
        stub_model(template="{{ ''.__class__.__mro__[1].__subclasses__() }}" + CHATML)


def test_a_text_at_the_limit_is_read_whole_and_one_token_more_is_refused():
    model = stub_model(context_length=900)
    extractor = Extractor(FLAG, model=model, effort="fast")
    with pytest.raises(TextTooLongError, match=r"1,000 tokens.* 900 ") as refusal:
        extractor.predict("~" * 1000)
    room = 1000 - (refusal.value.tokens - refusal.value.limit)
    extractor.predict("~" * room)
    assert len(model._engine.runtime.paths[-1]) == 900
    with pytest.raises(TextTooLongError):
        extractor.predict("~" * (room + 1))


def test_truncation_keeps_the_beginning_and_is_a_review_reason():
    model = stub_model(wants('{"flag": true}'), context_length=900)
    extractor = Extractor(FLAG, model=model, truncate=True)
    assert [reason.code for reason in extractor.predict("The door is red. " + "é~ " * 900).review_reasons] == [
        "text_truncated"
    ]
    assert "The door is red." in last_prompt(model)
    assert not extractor.predict("The door is red.").needs_review


def test_a_schema_that_fills_the_context_is_refused():
    with pytest.raises(SchemaError, match=r"holds 300"):
        Extractor(FLAG | {"description": "~" * 300}, model=stub_model(context_length=300)).predict("Hello.")


def test_worked_examples_are_in_the_cached_prompt():
    model = stub_model()
    extractor = Extractor(FLAG, model=model, examples=[("A wet parcel.", {"flag": True})], effort="fast")
    extractor.predict("First.")
    usage = extractor.predict("Second.").usage
    assert 'A wet parcel.<|im_end|>\n<|im_start|>assistant\n{"flag": true}' in last_prompt(model)
    assert usage.input_tokens - usage.cached_tokens <= len("Second.")


def test_a_lean_that_ignores_the_text_is_taken_back():
    def logits(runtime, written):
        odds = {b"X": 8.0, b"Y": 1.0, b"Z": 5.0 if b"zebra" in written else 1.0}
        return np.log([odds.get(piece, 1e-6) for piece in runtime.pieces])

    schema = {"properties": {"letter": {"enum": ["X", "Y", "Z"]}}, "required": ["letter"]}
    assert Extractor(schema, model=stub_model(logits)).predict("A zebra.").value == {"letter": "Z"}
