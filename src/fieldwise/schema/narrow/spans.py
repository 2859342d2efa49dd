"""What `x-span` may stand on, and the narrowed schema of a piece of the text."""

from fieldwise.schema.keywords import PATH, Schema, place, without
from fieldwise.schema.merge import conjunction, intended_types
from fieldwise.schema.narrow.formats import SPAN_PATTERNS


def span_on_items(schema: Schema) -> Schema:
    """`x-span` on a list speaks of its items."""
    if not schema.get("x-span") or "items" not in schema or intended_types(without(schema, "x-span")) != {"array"}:
        return schema
    items = conjunction({"x-span": True, PATH: schema[PATH]}, schema["items"])
    return without(schema, "x-span") | {"items": items}


def as_span(narrowed: Schema | bool, schema: Schema, problems: list[tuple[str, str]]) -> Schema:
    """A string's narrowed schema with nothing but patterns and lengths."""
    if isinstance(narrowed, bool) or narrowed.get("type") != ["string"]:
        problems.append((place(schema, "x-span"), "x-span needs a string with no enum or union; drop one"))
        return {}
    if "format" not in narrowed:
        return narrowed
    if narrowed["format"] not in SPAN_PATTERNS:
        problems.append((place(schema, "format"), "this format cannot go with x-span; use a pattern"))
    extra = {"pattern": SPAN_PATTERNS.get(narrowed["format"], "")}
    return without(narrowed, "format") | {"allOf": [*narrowed.get("allOf", ()), extra]}


def marked(narrowed: Schema, schema: Schema, problems: list[tuple[str, str]]) -> Schema:
    """A cell of a row with `x-span` on its strings. It may also be null, or a list of them."""
    if "anyOf" in narrowed:
        return narrowed | {"anyOf": [marked(case, schema, problems) for case in narrowed["anyOf"]]}
    if isinstance(narrowed.get("items"), dict) and "prefixItems" not in narrowed:
        return narrowed | {"items": marked(narrowed["items"], schema, problems)}
    return narrowed if narrowed.get("enum") == [None] else as_span(narrowed, schema, problems) | {"x-span": True}
