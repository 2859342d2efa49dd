"""Reduces a schema to what a grammar can enforce, and refuses the rest by name and path.

The result may be narrower than the original, never wider: an object that declares properties gets no others,
and a schema with no `type` takes the types that its keywords speak of. The one exception is `uniqueItems`,
which stays in the result for `without_repeats` to enforce.
"""

import math
from decimal import Context, Decimal
from fractions import Fraction
from itertools import combinations, count, islice
from typing import Any

from fieldwise.core.errors import SchemaError
from fieldwise.core.values import identity
from fieldwise.schema import patterns
from fieldwise.schema.keywords import (
    ALL_TYPES,
    MEANING,
    OPTION_MEANINGS,
    PATH,
    Schema,
    allowed_types,
    assertions,
    description_of,
    place,
    without,
)
from fieldwise.schema.merge import conjunction, intended_types, merge, parts, property_schema
from fieldwise.schema.narrow.formats import FORMAT_PATTERNS, GRAMMAR_FORMATS
from fieldwise.schema.narrow.logic import IRREDUCIBLE, MAX_CASES, cases_of, counted_cases
from fieldwise.schema.narrow.narrowed import excludes, with_subschemas, without_endless
from fieldwise.schema.narrow.spans import marked
from fieldwise.schema.options import finite_options
from fieldwise.schema.validation import validator_for

_MAX_SUBSCHEMAS = 20_000  # spreading a schema over its unions multiplies it
_DIGITS = 15  # what a float holds exactly, and llguidance holds numbers as floats
_LARGEST = 10**_DIGITS
_LARGEST_STEP = 10_000  # llguidance takes a state for each remainder
_FINEST_STEP = 10**8
_BOUNDS = ("exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum")
_MOST_REQUIRED = 10_000  # characters or items
_BRANCHING = ("anyOf", "oneOf", "if", "dependentRequired", "dependentSchemas", "not")


class Narrower:
    """Each method returns False where no value is valid."""

    def __init__(self, definitions: dict[str, Schema], problems: list[tuple[str, str]]) -> None:
        self._definitions = definitions
        self._problems = problems
        self._used: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._visited = 0
        self._left_out: list[str] = []
        self._with_spans = False

    def standalone(self, schema: Schema, *, with_spans: bool = False) -> Schema | bool:
        self._used, self._names, self._left_out, self._with_spans = {}, {}, [], with_spans
        narrowed = self._narrow(schema)
        narrowed = without(narrowed, MEANING) if isinstance(narrowed, dict) else narrowed  # the field has it
        if self._used:
            narrowed = without_endless(narrowed, self._used)
        if narrowed is False:
            self._problems += [(path, "only whole numbers can be told from others here") for path in self._left_out]
        return narrowed

    def _narrow(self, schema: Schema) -> Schema | bool:
        self._visited += 1
        if self._visited > _MAX_SUBSCHEMAS:
            raise SchemaError([(schema[PATH], "the unions multiply into too many cases; simplify them")])
        schema = merge(schema)
        if schema.get("x-span") and not self._with_spans:
            self._refuse(schema, "x-span", "it works on an Extractor's strings, lists of strings and lists of objects")
        narrowed = self._narrow_merged(schema)
        if isinstance(narrowed, bool):
            return narrowed
        if schema.get("x-span") and self._with_spans:
            narrowed = marked(narrowed, schema, self._problems)
        return narrowed | {MEANING: meaning} if (meaning := description_of(schema)) else narrowed

    def _narrow_merged(self, schema: Schema) -> Schema | bool:
        if (options := finite_options(schema, self._definitions)) is not None:
            listed, meanings = self._listed(schema, [o.value for o in options]), [o.description for o in options]
            return listed | {OPTION_MEANINGS: meanings} if isinstance(listed, dict) and any(meanings) else listed
        if allowed_types(schema) == {"object"} and self._lacks_required(schema):
            return False
        for index, part in enumerate(parts(schema)):
            if "$ref" in part:
                return self._reference(schema, index)
            for keyword in _BRANCHING:
                if part.get(keyword) and (keyword != "not" or IRREDUCIBLE not in part["not"]):
                    return self._branch(schema, index, keyword)
        types = intended_types(schema)
        if types == ALL_TYPES and not assertions(schema) - {"type"}:
            return {}
        kinds = sorted(types - {"integer"} if "number" in types else types)
        return _union([self._typed(schema, kind) for kind in kinds])

    def _listed(self, schema: Schema, values: list[Any]) -> Schema | bool:
        if _has_inexact_number(values):
            self._refuse(schema, "enum", "a grammar cannot write whole numbers this large; use strings")
        return {"enum": values} if values else False

    def _lacks_required(self, schema: Schema) -> bool:
        """A quick test that keeps the cases of several unions from multiplying."""
        members = (merge(property_schema(schema, name)) for name in schema.get("required", ()))
        return any(finite_options(member, self._definitions) == [] for member in members)

    def _reference(self, schema: Schema, index: int) -> Schema:
        """A definition of its own for the target together with whatever stands beside the reference."""
        target = parts(schema)[index]["$ref"].rpartition("/")[2]
        rest = _replaced(schema, index, without(parts(schema)[index], "$ref"))
        key = target + (identity(rest) if assertions(rest) else "")
        if key not in self._names:
            name = self._names[key] = f"recursive{len(self._names)}"
            self._used[name] = True
            self._used[name] = self._narrow(conjunction(self._definitions[target], rest))
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _branch(self, schema: Schema, index: int, keyword: str) -> Schema | bool:
        part = parts(schema)[index]
        kept = without(part, keyword, *(("then", "else") if keyword == "if" else ()))
        if keyword.startswith("dependent") and len(part[keyword]) > 1:
            kept[keyword] = dict(islice(part[keyword].items(), 1, None))
        rest = without(_replaced(schema, index, kept), "x-span", "description")
        if keyword in ("anyOf", "oneOf"):
            branches = _without_decimal_text(part[keyword]) if keyword == "anyOf" else part[keyword]
        else:
            branches = cases_of(part, keyword)
            # What the rule speaks of counts as intended, before its opposite brings in every other type.
            spoken = [intended_types(merge(part[key])) for key in ("if", "then", "else") if key in part]
            if spoken_of := [kinds for kinds in (intended_types(schema), *spoken) if kinds != ALL_TYPES]:
                rest.setdefault("type", sorted(frozenset().union(*spoken_of)))
        if "type" not in rest and intended_types(rest) != ALL_TYPES and not any("type" in merge(b) for b in branches):
            rest["type"] = sorted(intended_types(rest).union(*(_spoken_of(branch) for branch in branches)))
        cases = [self._narrow(conjunction(rest, branch)) for branch in branches]
        if keyword == "oneOf":
            merged = [merge(branch) for branch in branches]
            for own, case in enumerate(cases):
                rivals = [
                    {"not": other, PATH: other[PATH]}
                    for number, other in enumerate(branches)
                    if number != own and not excludes(case, merged[number], self._used, self._definitions)
                ]
                if rivals:
                    kinds = {"type": sorted(_types_written(case)), PATH: rest[PATH]}
                    cases[own] = self._narrow(conjunction(rest, branches[own], kinds, *rivals))
        return self._within_limit(part, keyword, _union(cases))

    def _within_limit(self, schema: Schema, keyword: str, union: Schema | bool) -> Schema | bool:
        if isinstance(union, dict) and len(union.get("anyOf", ())) > MAX_CASES:
            raise SchemaError([(place(schema, keyword), f"this makes more than {MAX_CASES} cases; simplify it")])
        return union

    def _typed(self, schema: Schema, kind: str) -> Schema | bool:
        """The values of one type."""
        schema = schema | {"type": [kind]}
        if kind in ("boolean", "null"):
            return self._listed(schema, [option.value for option in finite_options(schema, self._definitions) or ()])
        write = {"string": self._string, "array": self._array, "object": self._object}.get(kind, self._number)
        narrowed = write(schema)
        for part in parts(schema):
            if narrowed is False or "not" not in part:
                continue
            other = part["not"]
            if other.get("type") == "integer":
                self._left_out += [f"{other[PATH]}/type"] * (kind == "number")
                return False
            if not excludes(narrowed, other, self._used, self._definitions):
                remedy = "under not, if or an overlapping oneOf it has no opposite; use anyOf, or a const as a tag"
                self._refuse(other, other[IRREDUCIBLE], remedy)
        return narrowed

    def _string(self, schema: Schema) -> Schema | bool:
        narrowed = self._sized(schema, "Length")
        lengths = narrowed.get("minLength", 0), narrowed.get("maxLength")
        own: list[str] = []
        formats: list[str] = []
        for part in parts(schema):
            if "pattern" in part:
                written = patterns.for_grammar(part["pattern"])
                anchored, edges = patterns.with_anchors_for_boundaries(written)
                if edges and not patterns.string_problem((anchored, *edges), *lengths):
                    written, formats = anchored, formats + edges
                problem = patterns.string_problem((written,))
                if problem and not patterns.is_contradiction(problem):
                    self._refuse(part, "pattern", " ".join(problem.split())[:200])
                else:
                    own.append(written)
            if part.get("format") in FORMAT_PATTERNS:
                formats.append(FORMAT_PATTERNS[part["format"]])
            elif (name := GRAMMAR_FORMATS.get(part.get("format", ""))) and narrowed.setdefault("format", name) != name:
                self._refuse(part, "format", "a string can have only one format")
        if patterns.is_contradiction(patterns.string_problem((*own, *formats), *lengths)):
            return False
        narrowed |= {"pattern": own[0]} if own else {}
        narrowed |= {"allOf": [{"pattern": pattern} for pattern in others]} if (others := own[1:] + formats) else {}
        # The prompt names the format. Grammars ignore descriptions.
        return narrowed | ({"description": schema["format"]} if "format" in schema else {})

    def _number(self, schema: Schema) -> Schema | bool:
        narrowed = {key: schema[key] for key in ("type", *_BOUNDS) if key in schema}
        steps = [Fraction(str(part["multipleOf"])) for part in parts(schema) if "multipleOf" in part]
        steps += [Fraction(1)] * (schema["type"] == ["integer"])
        step, largest = None, _LARGEST
        if steps:
            step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
            narrowed |= {"type": ["integer"]} if step.denominator == 1 else {}
        if step is not None and step != 1:
            scale = next(10**places for places in count() if 10**places % step.denominator == 0)
            if step * scale > _LARGEST_STEP or scale > _FINEST_STEP:
                self._refuse(schema, "multipleOf", f"it may have 8 decimals, and {_LARGEST_STEP:,} as its digits")
                return narrowed
            # Bounded, or digits could run on in search of a multiple, and past what a float holds.
            largest //= scale
            narrowed = {"minimum": -largest, "maximum": largest} | narrowed
            narrowed["multipleOf"] = int(step) if scale == 1 else float(step)
        for keyword in _BOUNDS:
            sign = 1 if keyword.endswith("aximum") else -1
            if sign * narrowed.get(keyword, 0) > largest:
                narrowed[keyword] = sign * largest
            elif sign * narrowed.get(keyword, 0) < -largest:
                self._refuse(schema, keyword, f"a grammar cannot bound numbers beyond {largest:.0e}")
                del narrowed[keyword]
        return _has_room(narrowed, step) and _closed_towards_zero(narrowed)

    def _array(self, schema: Schema) -> Schema | bool:
        narrowed = self._sized(schema, "Items")
        prefix = [self._narrow(item) for item in schema.get("prefixItems", ())]
        items = self._narrow(schema["items"]) if "items" in schema else {}
        room = next((index for index, item in enumerate([*prefix, items]) if item is False), math.inf)
        fewest, most = narrowed.get("minItems", 0), min(room, narrowed.get("maxItems", math.inf))
        if fewest > most:
            return False
        if any("contains" in part for part in parts(schema)):
            self._refuse(schema, "contains", "use items, or an array of an enum")
        narrowed |= ({"prefixItems": prefix} if prefix else {}) | ({"items": items} if "items" in schema else {})
        if not schema.get("uniqueItems") or most < 2:
            return narrowed
        if fewest < 2 and not prefix:  # dropping repeats can neither make it too short nor move an item
            return narrowed | {"uniqueItems": True}
        if isinstance(items, dict) and "enum" in items and not prefix:
            sizes = range(fewest, int(min(most, len(items["enum"]))) + 1)
            sets = list(islice((list(c) for size in sizes for c in combinations(items["enum"], size)), MAX_CASES + 1))
            if len(sets) <= MAX_CASES:
                return self._listed(schema, sets)
        self._refuse(schema, "uniqueItems", "it works on an enum's items, or with no prefixItems and minItems below 2")
        return narrowed

    def _object(self, schema: Schema) -> Schema | bool:
        required = list(dict.fromkeys(schema.get("required", ())))
        names = [*schema.get("properties", ()), *required]
        naming = merge(
            conjunction({PATH: schema[PATH]}, *(p["propertyNames"] for p in parts(schema) if "propertyNames" in p))
        )
        listed = finite_options(naming, self._definitions)
        names += [option.value for option in listed or () if isinstance(option.value, str)]
        may_be_named = validator_for(naming | {"$defs": self._definitions}).is_valid
        members = {name: may_be_named(name) and self._member(schema, name) for name in dict.fromkeys(names)}
        if any(members[name] is False for name in required):
            return False
        optional = [name for name, member in members.items() if member is not False and name not in required]
        fewest, most = schema.get("minProperties", 0), schema.get("maxProperties", math.inf)
        if max(fewest, len(required)) > most:
            return False
        narrowed: Schema = {"type": ["object"], "required": required}
        is_declared = any(members[name] is not False for name in schema.get("properties", ()))
        if listed is None and (not is_declared or fewest > len(required) + len(optional)):
            return self._map(schema, narrowed | ({"properties": members} if members else {}), naming)
        for keyword, binds in (
            ("minProperties", fewest > len(required)),
            ("maxProperties", most < len(required + optional)),
        ):
            if binds:
                closed = without(schema, keyword) | {"propertyNames": {"enum": list(members), PATH: schema[PATH]}}
                cases = [self._narrow(conjunction(closed, case)) for case in counted_cases(schema, keyword, optional)]
                return self._within_limit(schema, keyword, _union(cases))
        return narrowed | {"properties": members, "additionalProperties": False}

    def _member(self, schema: Schema, name: str) -> Schema | bool:
        member = property_schema(schema, name)
        narrowed, meaning = self._narrow(member), merge(member).get("description")
        return narrowed | {"title": meaning} if meaning and isinstance(narrowed, dict) else narrowed  # for the prompt

    def _map(self, schema: Schema, narrowed: Schema, naming: Schema) -> Schema | bool:
        """An object whose keys the model writes."""
        fewest, keyed = schema.get("minProperties", 0), schema.get("patternProperties", {})
        others = self._narrow(schema["additionalProperties"]) if "additionalProperties" in schema else {}
        if any(not part.keys().isdisjoint(("patternProperties", "additionalProperties")) for part in parts(schema)[1:]):
            self._refuse(schema, "patternProperties", "allOf cannot join it with others; declare the properties")
        if others is False and not keyed:
            return fewest <= len(narrowed["required"]) and narrowed | {"additionalProperties": False}
        if fewest > len(narrowed["required"]) + 1:
            self._refuse(schema, "minProperties", "a grammar cannot keep keys from repeating; declare the properties")
        written = {pattern: self._narrow(value) for pattern, value in keyed.items()}
        if assertions(naming) - {"type"}:
            pattern = naming.get("pattern") or f"^.{{{naming.get('minLength', 0)},{naming.get('maxLength', '')}}}$"
            if keyed or assertions(naming) - {"type"} - (
                {"pattern"} if "pattern" in naming else {"minLength", "maxLength"}
            ):
                self._refuse(schema, "propertyNames", "give it an enum, a pattern or lengths, and nothing else")
            written, others = {pattern: others}, False
        narrowed |= {"patternProperties": written} if written else {}
        return narrowed | self._sized(schema, "Properties") | {"additionalProperties": others}

    def _sized(self, schema: Schema, unit: str) -> Schema:
        sized = {"type": schema["type"]}
        if schema.get(f"min{unit}", 0) > _MOST_REQUIRED:
            self._refuse(schema, f"min{unit}", f"it is above the limit of {_MOST_REQUIRED:,}")
        elif schema.get(f"min{unit}"):
            sized[f"min{unit}"] = schema[f"min{unit}"]
        return sized | ({f"max{unit}": min(schema[f"max{unit}"], 2**31 - 1)} if f"max{unit}" in schema else {})

    def _refuse(self, schema: Schema, keyword: str, remedy: str) -> None:
        self._problems.append((place(schema, keyword), f"{keyword} cannot be enforced here: {remedy}"))


def _replaced(schema: Schema, index: int, part: Schema) -> Schema:
    """A merged schema with another in the place of one of its `parts`."""
    first, *others = [part if number == index else own for number, own in enumerate(parts(schema))]
    return without(first, "allOf") | ({"allOf": others} if others else {})


def _spoken_of(schema: Schema) -> frozenset[str]:
    return kinds if (kinds := intended_types(merge(schema))) != ALL_TYPES else frozenset()


def _types_written(narrowed: Any) -> frozenset[str]:
    return frozenset().union(*map(allowed_types, narrowed.get("anyOf", [narrowed])))


def _union(cases: list[Any]) -> Schema | bool:
    flat = [inner for case in cases if case is not False for inner in case.get("anyOf", [case])]
    distinct = list({identity(_undescribed(case)): case for case in flat}.values())
    return False if not distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _undescribed(narrowed: Any) -> Any:
    if not isinstance(narrowed, dict):
        return narrowed
    return with_subschemas(without(narrowed, MEANING, OPTION_MEANINGS), _undescribed)


def _without_decimal_text(branches: list[Schema]) -> list[Schema]:
    """Some Pydantic versions describe a Decimal as a number, or a string whose pattern no grammar can follow."""
    numbers_only = [branch for branch in branches if not branch.get("pattern", "").startswith("^(?!^[-+.]*$)")]
    return numbers_only if any(branch.get("type") == "number" for branch in branches) else branches


def _has_inexact_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_inexact_number, value.values() if isinstance(value, dict) else value))
    return type(value) in (int, float) and abs(value) > 2**53


def _closed_towards_zero(bounds: Schema) -> Schema:
    """An exclusive bound on the side of zero as the next number in, which is inclusive.

    Otherwise 1.5000...01 could round to 1.5, and llguidance admits 0 between an exclusive 0 and 0.5.
    """
    for own, inclusive, sign in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
        if bounds["type"] == ["number"] and (size := sign * bounds.get(own, -sign)) >= 0:
            inside = float(Context(prec=_DIGITS - 1).next_plus(Decimal(str(size)))) if size else 10.0 ** (2 - _DIGITS)
            bounds = without(bounds, own) | {inclusive: sign * max(inside, sign * bounds.get(inclusive, 0))}
    return bounds


def _has_room(bounds: Schema, step: Fraction | None) -> bool:
    """Whether any number, or any multiple of `step`, lies within the bounds."""
    lows, highs = (
        [(Fraction(str(bounds[key])), key != name) for key in (name, f"exclusive{name.title()}") if key in bounds]
        for name in ("minimum", "maximum")
    )
    if step is not None:
        lows = [((low // step + bool(is_open or low % step)) * step, False) for low, is_open in lows]
    return all(low < high or (low == high and not (a or b)) for low, a in lows for high, b in highs)
