"""Random JSON Schemas, all of whose values are short, so that even a random model comes to their end."""

from collections.abc import Callable
from random import Random
from typing import Any

Schema = dict[str, Any]
NAMES = ["id", "name", "é", "a b", 'q"', "items", "x/y", "kind"]
PATTERNS = [
    r"^[A-Z]{2}-\d{1,4}$",
    r"^(ab|c\.){1,3}$",
    r"^[^a-z\d]{2}é?$",
    r'^\w{1,5} "\\$',
    r"^#[0-9a-f]{6}$",
]
CONSTANTS: list[Any] = [None, True, 0, -1.5, "", "red", "a\nb", [1, "a"], {"k": []}, 1e30]


def number(rng: Random) -> Schema:
    kind = rng.choice(["integer", "number"])
    low = rng.choice([rng.randint(-2000, 2000), round(rng.uniform(-3, 3), rng.randint(1, 3)), 0])
    high = low + rng.choice([2, 20, 12345] if kind == "integer" else [0.02, 1, 700.5])
    schema: Schema = {"type": kind, rng.choice(["minimum", "exclusiveMinimum"]): low}
    schema[rng.choice(["maximum", "exclusiveMaximum"])] = high
    return schema | ({"multipleOf": rng.randint(2, 9)} if high - low > 19 and rng.random() < 0.3 else {})


def string(rng: Random) -> Schema:
    least = rng.randint(0, 4)
    choices: list[Schema] = [
        {"minLength": least, "maxLength": least + rng.randint(0, 8)},
        {"pattern": rng.choice(PATTERNS)},
        {"pattern": "[0-9]x", "maxLength": 5},
        {"format": rng.choice(["date", "ipv4", "uuid", "email"])},
    ]
    return {"type": "string"} | rng.choice(choices)


def array(rng: Random, depth: int) -> Schema:
    least = rng.randint(0, 2)
    schema: Schema = {
        "type": "array",
        "items": value(rng, depth),
        "minItems": least,
        "maxItems": least + rng.randint(0, 2),
    }
    return schema | ({"prefixItems": [value(rng, depth)]} if rng.random() < 0.3 else {})


def record(rng: Random, depth: int) -> Schema:
    names = rng.sample(NAMES, rng.randint(1, 4))
    schema: Schema = {"type": "object", "properties": {name: value(rng, depth) for name in names}}
    schema["required"] = rng.sample(names, rng.randint(0, len(names)))
    return schema | rng.choice([{}, {"additionalProperties": False}, {"title": "It"}])


def tagged(rng: Random, depth: int) -> Schema:
    choices = [record(rng, depth) for _ in range(2)]
    for tag, each in enumerate(choices):
        each["properties"]["tag"] = {"const": tag}
        each["required"].append("tag")
    return {"oneOf": choices}


def value(rng: Random, depth: int) -> Schema:
    plain: list[Callable[[], Schema]] = [
        lambda: number(rng),
        lambda: string(rng),
        lambda: {"type": rng.choice(["boolean", "null", ["null", "boolean"]])},
        lambda: {"enum": rng.sample(CONSTANTS, 3)},
        lambda: {"$ref": "#/$defs/shared"},
    ]
    nested: list[Callable[[], Schema]] = [
        lambda: array(rng, depth - 1),
        lambda: record(rng, depth - 1),
        lambda: record(rng, depth - 1),
        lambda: tagged(rng, depth - 1),
        lambda: {"anyOf": [value(rng, depth - 1) for _ in range(2)]},
        lambda: {
            "allOf": [{"type": ["integer", "string"], "minimum": -3}, {"type": "number", "maximum": 40}]
        },
    ]
    return rng.choice(nested if depth > 1 else plain + nested * depth)()


def random_schema(rng: Random) -> Schema:
    return value(rng, rng.randint(0, 3)) | {"$defs": {"shared": rng.choice([number, string])(rng)}}
