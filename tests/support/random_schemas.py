"""Seeded random JSON Schemas, over few names and small numbers so that their keywords often interact."""

NAMES = ["a", "b", "c", "né/e"]
SCALARS = [None, True, False, 0, 1, 2, -3, 2.5, "", "x", "xy", "1", "札幌", 'a"b']
PATTERNS = [r"^[a-c]{2,4}$", r"\d", r"^x", r"y$", r"^\W\w$", r"^\S+ \D$", r"^(ab|c)+$", r"^é.$", r'^["\\]+$']
FORMATS = ["date", "date-time", "time", "email", "ipv4", "ipv6", "uuid", "uri", "hostname", "duration", "unheard-of"]


def some(chance, share, **keywords):
    return {keyword: value for keyword, value in keywords.items() if chance.random() < share}


def number(chance):
    kind = chance.choice(["integer", "number"])
    low = chance.choice([-300, -3, -0.75, 0, 0.05, 1, 17, 99.5])
    high = low + chance.choice([0, 0.5, 1, 9, 40, 12345])
    bounds = some(chance, 0.4, minimum=low, maximum=high, exclusiveMinimum=low, exclusiveMaximum=high)
    return {"type": kind} | bounds | some(chance, 0.2, multipleOf=chance.choice([0.25, 0.5, 2, 7]))


def string(chance):
    lengths = some(chance, 0.3, minLength=chance.randrange(4), maxLength=chance.randrange(2, 12))
    shape = chance.choice([{}, {}, {"pattern": chance.choice(PATTERNS)}])
    return {"type": "string"} | (lengths | shape if chance.random() < 0.8 else {"format": chance.choice(FORMATS)})


def leaf(chance):
    makers = [
        lambda: number(chance),
        lambda: string(chance),
        lambda: {"enum": chance.sample(SCALARS, chance.randint(1, 4))},
        lambda: {"const": chance.choice([*SCALARS, [1], {"a": None}])},
        lambda: {"type": chance.sample(["boolean", "null", "integer", "string"], chance.randint(1, 2))},
    ]
    return chance.choice(makers)()


def array(chance, depth):
    schema = {"type": "array", "items": subschema(chance, depth - 1)}
    schema |= some(chance, 0.35, minItems=chance.randrange(3), maxItems=chance.randrange(4), uniqueItems=True)
    return schema | some(chance, 0.15, prefixItems=[subschema(chance, depth - 1)])


def members(chance, depth):
    names = chance.sample(NAMES, chance.randint(1, 3))
    properties = {name: subschema(chance, depth - 1) for name in names}
    return {"properties": properties, "required": [name for name in names if chance.random() < 0.6]}


def rule(chance):
    def condition():
        return chance.choice([members(chance, 1), {"required": [chance.choice(NAMES)]}])

    one, other = chance.sample(NAMES, 2)
    rules = [
        {"if": {"properties": {one: {"const": chance.choice(SCALARS)}}}, "then": condition(), "else": condition()},
        {"if": condition(), "then": condition()},
        {"dependentRequired": {one: [other]}},
        {"dependentSchemas": {one: condition()}},
        {chance.choice(["anyOf", "oneOf", "allOf"]): [condition(), condition()]},
        {"not": condition()},
        {chance.choice(["minProperties", "maxProperties"]): chance.randrange(3)},
        {chance.choice(["additionalProperties", "unevaluatedProperties"]): False},
        {"patternProperties": {"^[ab]": leaf(chance)}},
        {"propertyNames": {"maxLength": 1}},
    ]
    return chance.choice(rules)


def record(chance, depth):
    schema = {"type": "object"} | members(chance, depth)
    for _ in range(chance.choice([0, 1, 1, 2])):
        schema |= rule(chance)
    return schema


def tagged(chance, depth):
    variants = [members(chance, depth) for _ in range(2)]
    for tag, variant in enumerate(variants):
        variant["properties"]["kind"] = {"const": f"kind {tag}"}
        variant["required"].append("kind")
    return {"type": "object", "oneOf": variants}


def subschema(chance, depth):
    if depth <= 0 or chance.random() < 0.25:
        return leaf(chance)
    makers = [
        lambda: record(chance, depth),
        lambda: record(chance, depth),
        lambda: array(chance, depth),
        lambda: tagged(chance, depth),
        lambda: {chance.choice(["anyOf", "oneOf"]): [subschema(chance, depth - 1) for _ in range(2)]},
        lambda: {"anyOf": [subschema(chance, depth - 1), {"type": "null"}]},
        lambda: leaf(chance) | {"not": leaf(chance)},
        lambda: {"type": "object", "additionalProperties": subschema(chance, depth - 1)},
        lambda: {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    ]
    return chance.choice(makers)()


def random_schema(chance):
    return subschema(chance, chance.randint(1, 3))
