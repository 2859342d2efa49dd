"""Where `x-computed` and `x-checks` may stand, and what is said where they may not."""

import enum

import pytest
from pydantic import BaseModel, ConfigDict, Field
from support.fake import fake_model

from fieldwise import Extractor, SchemaError
from fieldwise.schema.plan import compile_plan, compile_whole


def rule(source, **schema):
    return {"x-computed": source, **(schema or {"type": "boolean"})}


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"a": rule("1 >")}, "#/properties/a/x-computed: .* not valid CEL"),
        ({"urgent": "bool", "a": rule("urgnt")}, "a/x-computed: there is no field urgnt; did you mean urgent"),
        ({"a": rule("amount > 5")}, "write input.amount"),
        ({"a": rule("open('f')")}, "no function open"),
        ({"a": rule("b"), "b": rule("!a")}, "x-computed: /. -> /. -> /. is a cycle"),
        ({"a": rule("b"), "b": {"type": "boolean", "x-depends-on": "a"}}, "is a cycle"),
        ({"a": rule("true ? 'blok' : 'go'", enum=["block", "go"])}, 'no option "blok"; did you mean block'),
        ({"queue": ["billing", "tech"], "a": rule("queue in ['biling']")}, "did you mean billing"),
        ({"a": rule(5)}, "x-computed must be an expression"),
        ({"a": {"type": "boolean", "x-compute": "true"}}, "did you mean x-computed"),
        ({"a": "bool", "x-checks": ["a", "b"]}, "#/x-checks/1: there is no field b"),
        ({"rows": [{"n": "int", "big": rule("n > 1")}]}, "big/x-computed: it has no effect here"),
        ({"n": {"type": "number", "x-checks": ["n > 1"]}}, "n/x-checks: it has no effect here"),
        ({"type": "boolean", "x-computed": "true"}, "#/x-computed: it has no effect here"),
        ({"properties": {"a": rule("true"), "b": {"type": "boolean"}}, "dependentRequired": {"a": ["b"]}}, "x-checks"),
    ],
)
def test_a_bad_expression_names_its_place(schema, said):
    with pytest.raises(SchemaError, match=said):
        compile_plan(schema)


def test_generation_does_not_guess_a_computed_field():
    with pytest.raises(SchemaError, match="x-computed"):
        compile_whole({"a": rule("true")})


class Route(enum.StrEnum):
    GO = "go"
    STOP = "stop"


class Party(BaseModel):
    model_config = ConfigDict(json_schema_extra={"x-checks": ["known || !denies"]})

    known: bool
    doubted: bool = Field(json_schema_extra={"x-computed": "!known && denies"})


class Payment(BaseModel):
    denies: bool
    payee: Party | None
    payer: Party
    route: Route | None = Field(
        None, json_schema_extra={"x-computed": "payee != null && payee.doubted ? 'stop' : null"}
    )


def test_pydantic_classes_may_nest_and_share_them():
    answers = {"/denies": True, "/payee": {}, "/payee/known": False, "/payer/known": True}
    result = Extractor(Payment, model=fake_model(lambda field, text: answers[field.pointer])).predict("A text.")
    assert (result.value.route, result.value.payee.doubted, result.value.payer.doubted) == (Route.STOP, True, False)
    assert [str(reason) for reason in result.review_reasons] == ["failed_check /payee (known || !denies)"]


def test_a_variant_has_its_computed_fields_and_checks_alone():
    def variant(tag, source):
        properties = {"kind": {"const": tag}, "fee": rule(source, type="number")}
        return {"properties": properties, "required": ["kind", "fee"], "x-checks": [f"fee > 1 || kind != '{tag}'"]}

    schema = {"oneOf": [variant("card", "input.amount * 0.02"), variant("wire", "15")]}
    for kind, fee in (("card", 0.2), ("wire", 15)):
        result = Extractor(schema, model=fake_model(lambda field, text, kind=kind: kind)).predict({"amount": 10})
        assert (result.value, result.needs_review) == ({"kind": kind, "fee": fee}, kind == "card")
