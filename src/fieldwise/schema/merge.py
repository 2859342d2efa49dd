"""Folds `allOf` into one schema, a level at a time."""

from fieldwise.core.values import identity
from fieldwise.schema.budget import check_time
from fieldwise.schema.keywords import (
    ALL_TYPES,
    ASSERTIONS,
    BY_TYPE,
    ORIGINS,
    PATH,
    Schema,
    allowed_types,
    assertions,
    nothing,
    place,
    without,
)
from fieldwise.schema.patterns import matches

_LOWER = ("exclusiveMinimum", "minItems", "minLength", "minProperties", "minimum")
_UPPER = ("exclusiveMaximum", "maxItems", "maxLength", "maxProperties", "maximum")
_MEMBERS = ("properties", "patternProperties", "additionalProperties")
_ITEMS = ("prefixItems", "items")
# Keywords that mean something only side by side.
_TOGETHER = (("if", "then", "else"), ("contains", "minContains", "maxContains"))


def conjunction(*schemas: Schema) -> Schema:
    return schemas[0] if len(schemas) == 1 else {"allOf": list(schemas), PATH: schemas[0][PATH]}


def merge(schema: Schema) -> Schema:
    """An equivalent schema whose `allOf` holds only what could not be folded, such as a second pattern."""
    check_time()
    merged, folded = without(schema, "allOf"), list(schema.get("allOf", ()))
    for keyword in ("anyOf", "oneOf"):
        if keyword in merged:
            merged[keyword] = [branch for branch in merged[keyword] if branch.get("enum") != []]
            if len(merged[keyword]) <= 1:
                folded += merged.pop(keyword) or [nothing(schema[PATH])]
    leftovers: list[Schema] = []
    for part in map(merge, folded):
        leftovers += part.get("allOf", ())
        if not assertions(merged):
            merged[PATH] = part[PATH]
        origins = {key: place(part, key).rpartition("/")[0] for key in part if key not in merged}
        merged[ORIGINS] = origins | merged.get(ORIGINS, {})
        leftovers += _fold(merged, without(part, "allOf", ORIGINS))
    return merged | {"allOf": leftovers} if leftovers else merged


def parts(schema: Schema) -> list[Schema]:
    """A merged schema, and what could not be folded into it."""
    return [schema, *schema.get("allOf", ())]


def property_schema(schema: Schema, name: str) -> Schema:
    """All that a merged schema's `properties`, `patternProperties` and `additionalProperties` ask of one name."""
    asked = []
    for part in parts(schema):
        own = [part["properties"][name]] if name in part.get("properties", ()) else []
        own += [member for pattern, member in part.get("patternProperties", {}).items() if matches(pattern, name)]
        asked += own or ([part["additionalProperties"]] if "additionalProperties" in part else [])
    return conjunction(*asked or [{PATH: schema[PATH]}])


def is_about_members(schema: Schema) -> bool:
    """Whether `property_schema` covers all of it."""
    return assertions(schema) <= set(_MEMBERS)


def intended_types(schema: Schema) -> frozenset[str]:
    """The declared types; or, with none declared, those that the keywords speak of."""
    if "type" in schema:
        return allowed_types(schema)
    spoken_of = [kind for kind, keywords in BY_TYPE.items() if not schema.keys().isdisjoint(keywords)]
    spoken_of += ["string"] if schema.get("x-span") else []
    return allowed_types({"type": spoken_of}) if spoken_of else ALL_TYPES


def _fold(merged: Schema, part: Schema) -> list[Schema]:
    """Adds `part` to `merged`, and returns what must stay beside it."""
    leftovers = []
    for family in (*_TOGETHER, _MEMBERS, _ITEMS):
        theirs = {keyword: part[keyword] for keyword in family if keyword in part} | {PATH: part[PATH]}
        part = without(part, *family)
        if len(theirs) == 1 or merged.keys().isdisjoint(family):
            merged.update(without(theirs, PATH))
        elif family is _MEMBERS:
            leftovers += _fold_members(merged, theirs)
        elif family is _ITEMS:
            _fold_items(merged, theirs)
        else:
            leftovers.append(theirs)
    for keyword, value in part.items():
        if keyword == "x-checks" and keyword in merged:
            merged[keyword] = list(dict.fromkeys([*merged[keyword], *value]))
        elif keyword not in merged or keyword not in ASSERTIONS:
            merged.setdefault(keyword, value)
        elif keyword in _LOWER or keyword in _UPPER:
            merged[keyword] = (max if keyword in _LOWER else min)(merged[keyword], value)
        elif keyword == "type":
            merged["type"] = sorted(allowed_types(merged) & allowed_types(part))
        elif keyword == "required":
            merged["required"] = list(dict.fromkeys([*merged["required"], *value]))
        elif keyword == "enum":
            theirs_too = set(map(identity, value))
            merged["enum"] = [option for option in merged["enum"] if identity(option) in theirs_too]
        elif keyword == "dependentRequired":
            ours = merged[keyword]
            merged[keyword] = {name: [*ours.get(name, ()), *value.get(name, ())] for name in ours | value}
        elif identity(merged[keyword]) != identity(value):
            leftovers.append({keyword: value, PATH: part[PATH]})
    return leftovers


def _fold_members(merged: Schema, theirs: Schema) -> list[Schema]:
    names = {**merged.get("properties", {}), **theirs.get("properties", {})}
    both = {name: conjunction(property_schema(merged, name), property_schema(theirs, name)) for name in names}
    if names:
        merged["properties"] = both
    if "patternProperties" in merged or "patternProperties" in theirs:
        return [theirs] if assertions(theirs) != {"properties"} else []
    others = [side["additionalProperties"] for side in (merged, theirs) if "additionalProperties" in side]
    if others:
        merged["additionalProperties"] = conjunction(*others)
    return []


def _fold_items(merged: Schema, theirs: Schema) -> None:
    def item(side: Schema, index: int) -> Schema:
        prefix: list[Schema] = side.get("prefixItems", [])
        return prefix[index] if index < len(prefix) else side.get("items", {PATH: side[PATH]})

    count = max(len(side.get("prefixItems", ())) for side in (merged, theirs))
    items = [conjunction(item(merged, index), item(theirs, index)) for index in range(count + 1)]
    merged.update({"items": items.pop()} | ({"prefixItems": items} if items else {}))
