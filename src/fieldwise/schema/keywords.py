"""The keywords of JSON Schema 2020-12, by what they hold and what they apply to."""

from typing import Any

Schema = dict[str, Any]

MAX_FIELDS = 1_000
MAX_OPTIONS = 10_000
MAX_DEPTH = 32
# With every reference written out in full.
MAX_ALL_OPTIONS, MAX_CHARACTERS = 100_000, 10_000_000
MAX_COMBINATIONS = 4_096

# Where an inlined subschema stood in the caller's document, for error messages.
PATH = "x-fieldwise-path"
# The same for each keyword that was folded in from another subschema.
ORIGINS = "x-fieldwise-origins"
# In a narrowed schema: a subschema's description, and a list of those of an enum's options.
MEANING, OPTION_MEANINGS = "x-meaning", "x-option-meanings"

ONE_SUBSCHEMA = (
    "additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then",
    "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip
LIST_OF_SUBSCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
MAP_OF_SUBSCHEMAS = ("dependentSchemas", "patternProperties", "properties")

COUNTS = (
    "maxContains", "maxItems", "maxLength", "maxProperties", "minContains", "minItems", "minLength", "minProperties",
)  # fmt: skip

BY_TYPE = {
    "object": (
        "additionalProperties", "dependentRequired", "dependentSchemas", "maxProperties", "minProperties",
        "patternProperties", "properties", "propertyNames", "required", "unevaluatedProperties",
    ),
    "array": (
        "contains", "items", "maxContains", "maxItems", "minContains", "minItems", "prefixItems",
        "unevaluatedItems", "uniqueItems",
    ),
    "string": ("format", "maxLength", "minLength", "pattern"),
    "number": ("exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum", "multipleOf"),
}  # fmt: skip
ANY_TYPE = ("$ref", "allOf", "anyOf", "const", "else", "enum", "if", "not", "oneOf", "then", "type")
ASSERTIONS = frozenset(ANY_TYPE).union(*BY_TYPE.values())

# The annotations that shape the prompt or the reading. All others are dropped.
HINTS = ("description", "title", "x-checks", "x-computed", "x-depends-on", "x-ordered", "x-span")

ALL_TYPES = frozenset({"array", "boolean", "integer", "null", "number", "object", "string"})


def nothing(path: str) -> Schema:
    """The schema `false`, as a dict that can say where it stood."""
    return {"enum": [], PATH: path}


def place(schema: Schema, keyword: str) -> str:
    """Where the caller wrote this keyword."""
    return f"{schema.get(ORIGINS, {}).get(keyword, schema[PATH])}/{keyword}"


def assertions(schema: Schema) -> set[str]:
    return set(schema) & ASSERTIONS


def without(schema: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword not in keywords}


def description_of(schema: Schema) -> str:
    return " ".join(str(schema.get("description", "")).split())


def allowed_types(schema: Schema) -> frozenset[str]:
    """What `type` admits. "number" always comes with "integer", so that sets can be intersected."""
    declared = schema.get("type", ALL_TYPES)
    types = frozenset([declared] if isinstance(declared, str) else declared)
    return types | {"integer"} if "number" in types else types
