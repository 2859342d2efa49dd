"""Decides how each part of an inlined schema is read: as a choice, a set, an object or an open value."""

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import identity
from fieldwise.schema.computed import CHECKS, COMPUTED, expressions_of
from fieldwise.schema.conditions import Condition, split_conditions
from fieldwise.schema.fields import ABSENT, STATED, Check, ChoiceField, Field, ObjectField, OpenField, SetField
from fieldwise.schema.inline import Inlined
from fieldwise.schema.keywords import (
    BY_TYPE,
    MAX_FIELDS,
    MAX_OPTIONS,
    PATH,
    Schema,
    allowed_types,
    assertions,
    description_of,
    nothing,
    place,
    without,
)
from fieldwise.schema.merge import conjunction, intended_types, merge, property_schema
from fieldwise.schema.narrow.spans import as_span, span_on_items
from fieldwise.schema.narrow.writable import Narrower
from fieldwise.schema.options import Described, canonical_order, finite_options
from fieldwise.schema.rules import EntangledError, Rule, RuleBinder, names_needed, parts_of, rules_of
from fieldwise.schema.validation import validator_for

Path = tuple[str, ...]
_NO_VALUE = "no value is valid here; allow at least one"
_SET_KEYWORDS = {"items", "maxItems", "minItems", "type", "uniqueItems"}


def _is_marked_ordered(schema: Schema) -> bool:
    branches = [merge(branch) for branch in schema.get("anyOf", ())[:2]]  # a nullable scale
    return any(part.get("x-ordered") for part in (schema, *branches))


def _is_range(values: list[Any]) -> bool:
    """Three or more whole numbers, evenly spaced: 1 to 5, but not the codes 200, 404 and 500."""
    return len(values) > 2 and {type(v) for v in values} == {int} and len({b - a for a, b in pairwise(values)}) == 1


class FieldCompiler:
    """Problems are collected, so that one error can list them all. The objects at `whole` become open fields."""

    def __init__(self, inlined: Inlined, whole: Collection[Path]) -> None:
        self.rules: list[Rule] = []
        self.checks: list[Check] = []
        self.problems = list(inlined.problems)
        self._definitions = inlined.definitions
        self._whole = whole
        self._narrower = Narrower(inlined.definitions, self.problems)
        self._binder = RuleBinder(inlined.definitions)
        self._leaves = 0

    def field(self, schema: Schema, path: Path, *, optional: bool) -> Field | None:
        """None where no value is valid, which is a problem unless the field was written as `false`."""
        merged, known_problems = merge(schema), len(self.problems)
        options = finite_options(merged, self._definitions)
        nullable, stated = self._split_null(merged) if options is None else (False, merged)
        if options is None and nullable and (rest := finite_options(stated, self._definitions)) is not None:
            options = [*rest, Described(None)]
        stated = span_on_items(stated)
        depends_on = stated.get("x-depends-on", [])
        depends_on = [depends_on] if isinstance(depends_on, str) else depends_on
        common: dict[str, Any] = {
            "path": path,
            "source": merged[PATH],
            "description": description_of(merged) or description_of(stated),
            "depends_on": tuple(depends_on),
        }
        if path and (computed := expressions_of(merged, COMPUTED, self.problems)):
            common["expression"], optional = computed[0], False  # it always has a value
        found: Field | None
        if options is not None:
            found = self._choice(merged, options, common, optional=optional)
        else:
            common["options"] = (STATED, None) if nullable else (STATED, ABSENT) if optional else (STATED,)
            ways: list[Callable[[Schema, dict[str, Any]], Field | None]] = [self._open]
            if path not in self._whole:
                ways[:0] = [self._set] if "expression" in common else [self._set, self._union, self._object]
            found = next(filter(None, (way(stated, common) for way in ways)), None)
            if found:
                self._add_checks(found, stated)
        inner = self.problems[known_problems:]
        has_way_out = optional or nullable or not stated.keys().isdisjoint(("anyOf", "oneOf"))
        if isinstance(found, ObjectField) and has_way_out and {problem for _, problem in inner} == {_NO_VALUE}:
            raise EntangledError(path, inner)  # narrowing for a grammar leaves out an impossible object or variant
        if found is None and not optional and not inner:
            self.problems.append((merged[PATH], _NO_VALUE))
        self._leaves += not isinstance(found, ObjectField)
        if self._leaves > MAX_FIELDS:
            raise SchemaError([(schema[PATH], f"the schema has more than {MAX_FIELDS:,} fields; split it")])
        return found

    def _add_checks(self, owner: Field, schema: Schema) -> None:
        if isinstance(owner, ObjectField):
            self.checks += [Check(owner, check) for check in expressions_of(schema, CHECKS, self.problems)]
        elif isinstance(owner, OpenField) and "items" in schema and "properties" in (row := merge(schema["items"])):
            names = tuple(row["properties"])
            self.checks += [Check(owner, check, names) for check in expressions_of(row, CHECKS, self.problems)]

    def _split_null(self, schema: Schema) -> tuple[bool, Schema]:
        """Whether null is offered and valid, and the schema for the other values."""
        offered = "type" in schema and "null" in allowed_types(schema)
        stated = schema | {"type": sorted(allowed_types(schema) - {"null"})} if offered else schema
        for keyword in ("anyOf", "oneOf"):
            others = [
                branch
                for branch in schema.get(keyword, ())
                if [option.value for option in finite_options(merge(branch), self._definitions) or ()] != [None]
            ]
            if len(others) < len(schema.get(keyword, ())):
                offered, stated = True, stated | {keyword: others}
        if not offered:
            return False, schema
        return validator_for(schema | {"$defs": self._definitions}).is_valid(None), merge(stated)

    def _ordered(self, schema: Schema, options: list[Described]) -> list[Described]:
        if len([option for option in options if option.value is not None]) > MAX_OPTIONS:
            raise SchemaError([(schema[PATH], f"there are more options than the limit of {MAX_OPTIONS:,}")])
        return canonical_order(options, ordered=_is_marked_ordered(schema))

    def _choice(
        self, schema: Schema, options: list[Described], common: dict[str, Any], *, optional: bool
    ) -> ChoiceField | None:
        if schema.get("x-span"):
            self.problems.append((place(schema, "x-span"), "x-span needs a string with no enum; drop one"))
        if not options:
            return None
        options = self._ordered(schema, options)
        if optional and options[-1].value is not None:
            options.append(Described(ABSENT))
        values, descriptions = zip(*options, strict=True)
        ordered = _is_marked_ordered(schema) or _is_range([v for v in values if v is not None and v is not ABSENT])
        return ChoiceField(**common, options=values, option_descriptions=descriptions, ordered=ordered)

    def _set(self, schema: Schema, common: dict[str, Any]) -> SetField | None:
        if intended_types(schema) != {"array"} or "items" not in schema or assertions(schema) - _SET_KEYWORDS:
            return None
        items = merge(schema["items"])
        members = finite_options(items, self._definitions)
        fewest, most = schema.get("minItems", 0), schema.get("maxItems", MAX_OPTIONS)
        is_listed = schema.get("uniqueItems") or not items.keys().isdisjoint(("enum", "oneOf", "anyOf"))
        if not members or not is_listed or fewest > min(most, len(members)) or items.get("x-span"):
            return None
        values, descriptions = zip(*self._ordered(items, members), strict=True)
        if common["options"][-1] is ABSENT and fewest == 0:  # the empty set already says "none"
            common = common | {"options": (STATED,)}
        common = common | {"fewest": fewest, "most": most, "item_description": description_of(items)}
        return SetField(**common, members=values, member_descriptions=descriptions)

    def _object(self, schema: Schema, common: dict[str, Any]) -> ObjectField | None:
        relates = not schema.keys().isdisjoint(("dependentRequired", "dependentSchemas"))
        if intended_types(schema) != {"object"} or "$ref" in schema or schema.get("x-span"):
            return None
        if not schema.get("properties") and not relates:
            return None
        required, rules = schema.get("required", []), rules_of(schema)
        members = {name: property_schema(schema, name) for name in [*schema.get("properties", ()), *required]}
        parts, known = [part for rule in rules for part in parts_of(rule)], []
        for name in (name for part in parts for name in names_needed(part) if name not in members):
            # Declared, if at all, only inside rules.
            mentions = [part["properties"][name] for part in parts if name in part.get("properties", ())]
            either = [{"anyOf": mentions, PATH: mentions[0][PATH]}] if mentions else []
            members[name] = conjunction(*either, property_schema(schema, name))
            known += mentions if len(mentions) == 1 else []
        if "propertyNames" in schema:
            may_be_named = validator_for(schema["propertyNames"] | {"$defs": self._definitions}).is_valid
            members = {
                name: member if may_be_named(name) else nothing(schema[PATH]) for name, member in members.items()
            }
        rules, conditions = split_conditions(rules, members, self._definitions)
        owner, noted = ObjectField(**common), len(self.problems)
        plain = {
            name: self.field(member, (*owner.path, name), optional=name not in required)
            for name, member in members.items()
            if name not in conditions
        }
        for name, member in members.items():
            if name in conditions and (tag := plain[conditions[name][0].tag]):
                self._variants(owner, tag, name, member, conditions[name], optional=name not in required)
            elif child := plain.get(name):
                owner.adopt(child)
        if len(self.problems) == noted:
            self.rules += [self._binder.bind(owner, rule, known) for rule in rules]
        return owner

    def _variants(
        self, owner: ObjectField, tag: Field, name: str, member: Schema, conditions: list[Condition], *, optional: bool
    ) -> None:
        """One field for each set of conditions that some answer to `tag` brings into force."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for pick, value in enumerate(tag.options):
            groups.setdefault(tuple(i for i, c in enumerate(conditions) if c.holds(value)), []).append(pick)
        for in_force, picks in groups.items():
            schema = conjunction(member, *(conditions[index].demand for index in in_force))
            noted = len(self.problems)
            if child := self.field(schema, (*owner.path, name), optional=optional):
                child.variant = (tag, tuple(picks))
                owner.adopt(child)
            elif not optional:
                raise EntangledError(owner.path, self.problems[noted:])

    def _union(self, schema: Schema, common: dict[str, Any]) -> ObjectField | None:
        """A union of objects that one required property tells apart."""
        keyword = "oneOf" if "oneOf" in schema else "anyOf"
        variants = [merge(conjunction(without(schema, keyword), branch)) for branch in schema.get(keyword, ())]
        if not variants or any(
            intended_types(variant) != {"object"}
            or rules_of(variant)
            or assertions(variant) - {"type", *BY_TYPE["object"]}
            or "propertyNames" in variant
            for variant in variants
        ):
            return None
        tag_name = next((name for name in variants[0].get("properties", ()) if self._is_tag(variants, name)), None)
        if tag_name is None:
            return None
        owner = ObjectField(**common)
        tags = [self._options(variant, tag_name) or [] for variant in variants]
        listed = [
            Described(option.value, option.description or description_of(merge(branch)))
            for branch, options in zip(schema[keyword], tags, strict=True)
            for option in options
        ]
        declared = merge(property_schema(variants[0], tag_name))
        tag_common = {"path": (*owner.path, tag_name), "source": declared[PATH]}
        tag = self._choice(declared, listed, tag_common | {"description": description_of(declared)}, optional=False)
        assert tag is not None
        owner.adopt(tag)
        index_of = {identity(value): index for index, value in enumerate(tag.options)}
        for branch, options in zip(schema[keyword], tags, strict=True):
            chosen = tag, tuple(index_of[identity(option.value)] for option in options)
            checks = expressions_of(merge(branch), CHECKS, self.problems)
            self.checks += [Check(owner, check, variant=chosen) for check in checks]
        names = [[*variant["properties"], *variant.get("required", ())] for variant in variants]
        for name in dict.fromkeys(name for own in names for name in own if name != tag_name):
            path = (*owner.path, name)
            is_computed = any(COMPUTED in merge(property_schema(variant, name)) for variant in variants)
            if not is_computed and all(name in v.get("required", ()) and self._options(v, name) for v in variants):
                self._share(owner, tag, variants, tags, name)
                continue
            for variant, own, options in zip(variants, names, tags, strict=True):
                optional = name not in variant.get("required", ())
                if name in own and (child := self.field(property_schema(variant, name), path, optional=optional)):
                    child.variant = (tag, tuple(index_of[identity(option.value)] for option in options))
                    owner.adopt(child)
        return owner

    def _share(
        self, owner: ObjectField, tag: Field, variants: list[Schema], tags: list[list[Described]], name: str
    ) -> None:
        """One field for a choice that every variant has, coupled to the tag where their options differ."""
        own = [property_schema(variant, name) for variant in variants]
        first = without(merge(own[0]), *assertions(merge(own[0])))
        child = self.field(first | {"anyOf": own}, (*owner.path, name), optional=False)
        assert child is not None
        owner.adopt(child)
        if any(len(self._options(variant, name) or ()) < len(child.options) for variant in variants):
            cases = [
                {"properties": {tag.path[-1]: {"enum": [option.value for option in options]}, name: allowed}}
                for options, allowed in zip(tags, own, strict=True)
            ]
            check = {"anyOf": cases, PATH: owner.source, "$defs": self._definitions}
            self.rules.append(Rule(owner, (tag, child), check))

    def _options(self, variant: Schema, name: str) -> list[Described] | None:
        return finite_options(merge(property_schema(variant, name)), self._definitions)

    def _is_tag(self, variants: list[Schema], name: str) -> bool:
        tags = [self._options(variant, name) if name in variant.get("properties", ()) else None for variant in variants]
        values = [identity(option.value) for options in tags for option in options or ()]
        return all(tags) and len(set(values)) == len(values)

    def _open(self, schema: Schema, common: dict[str, Any]) -> Field | None:
        kinds, items = intended_types(schema), merge(schema.get("items", {PATH: schema[PATH]}))
        is_span = bool(schema.get("x-span")) and kinds == {"string"}
        lists_spans = bool(items.get("x-span")) and kinds == {"array"} and intended_types(items) == {"string"}
        if is_span:
            plain = without(schema, "x-span") | {"type": "string"}
        elif lists_spans:
            plain = schema | {"type": "array", "items": without(items, "x-span") | {"type": "string"}}
        has_rows = kinds == {"array"} and intended_types(items) == {"object"}
        narrowed = self._narrower.standalone(plain if is_span or lists_spans else schema, with_spans=has_rows)
        if isinstance(narrowed, bool):
            only_null = common["options"][-1] is None
            common = common | {"options": (None,)}
            return ChoiceField(**common, option_descriptions=("",)) if only_null else None
        if is_span:
            narrowed = as_span(narrowed, schema, self.problems)
        elif lists_spans:
            is_plain = "items" in narrowed and "prefixItems" not in narrowed
            narrowed = narrowed | {"items": as_span(narrowed["items"] if is_plain else False, items, self.problems)}
        is_prose = kinds == {"string"} and not is_span and schema.keys().isdisjoint(("pattern", "format", "allOf"))
        return OpenField(**common, schema=narrowed, is_span=is_span or lists_spans, is_prose=is_prose)
