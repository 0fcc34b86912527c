"""A reply that is held to a schema or to choices fits them."""

import enum
import json
import random
from typing import Literal

import jsonschema
import pydantic
import pytest
import rushlight
import torch
from rushlight import InputError, UnsupportedError
from tiny_models import bigram_program, byte_level

from bench.language.schemas import random_schema


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It finds all tokens about as likely, and some of them reach across JSON's punctuation."""
    tokenizer = byte_level()
    tokenizer.add_tokens(['":"', '"},', '", "', "1]", "0.", "e-", "\\u", '\\"', "}}"])
    table = torch.randn(2, tokenizer.get_vocab_size(), generator=torch.Generator().manual_seed(0))
    return rushlight.llm.load(bigram_program(tmp_path_factory.mktemp("m"), tokenizer, table, [1], 9000), 1)


@pytest.mark.parametrize(
    "seeds", [range(200), pytest.param(range(200, 5000), marks=pytest.mark.sweep)], ids=str
)
def test_random_schemas(model, seeds):
    for seed in seeds:
        schema = random_schema(random.Random(seed))
        reply = model.complete([2], schema=schema, temperature=seed % 4 / 2, seed=seed)
        checker = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
        assert checker.is_valid(json.loads(str(reply))) and reply.end == "stop_token", (schema, reply.text)


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"type": "integer", "exclusiveMinimum": -3, "maximum": 11.5}, range(-2, 12)),
        ({"type": "integer", "minimum": 95, "maximum": 112, "multipleOf": 7}, [98, 105, 112]),
        ({"type": "string", "enum": ["a", "ab", 1, "abc"], "maxLength": 2}, ["a", "ab"]),
        ({"enum": [2**64 - 1, -(2**63)]}, [2**64 - 1, -(2**63)]),
        ({"type": "integer", "minimum": 2**63 - 1, "maximum": 2**63 + 1}, [2**63 - 1, 2**63, 2**63 + 1]),
        ({"type": "array", "items": {"const": 1}, "maxItems": 2}, [[], [1], [1, 1]]),
        ({"type": "object", "properties": {"a": {"const": 1}, "b": False}}, [{}, {"a": 1}]),
    ],
)
def test_every_value_can_come(model, schema, values):
    drawn = [
        json.loads(str(model.complete([2], schema=schema, temperature=9, seed=seed))) for seed in range(600)
    ]
    assert set(map(repr, drawn)) == set(map(repr, values))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Node(pydantic.BaseModel):
    colour: Colour
    weight: float = pydantic.Field(0.5, ge=0, lt=1)
    next: "Node | None"


def test_a_class_of_pydantic_that_holds_itself(model):
    nodes = [
        Node.model_validate_json(str(model.complete([2], schema=Node, temperature=2, seed=i)))
        for i in range(40)
    ]
    assert any(node.next and node.next.next for node in nodes)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Home(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


def test_the_tag_of_a_union_is_never_left_out(model):
    replies = [str(model.complete([2], schema=Home, temperature=2, seed=seed)) for seed in range(30)]
    assert {Home.model_validate_json(each).pet.kind for each in replies} == {"cat", "dog"}


def test_choices(model):
    choices = ["yes", "yes!", "", " näh", "<|end|>"]
    assert {str(model.complete([2], choices=choices, temperature=9, seed=seed)) for seed in range(200)} == {
        *choices
    }


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"not": {}}}}, "keyword 'not'"),
        ({"type": "array", "uniqueItems": True}, "keyword 'uniqueItems'"),
        ({"type": "string", "format": "regex"}, "format 'regex'"),
        ({"pattern": "a(?=b)"}, "a lookaround"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "'oneOf' whose choices may overlap"),
        ({"$ref": "other.json"}, r"\$ref 'other.json'"),
        ({"$ref": "#"}, "in a circle"),
        (
            {"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]},
            "too many combinations",
        ),
    ],
)
def test_what_is_not_supported_is_named(model, schema, message):
    with pytest.raises(UnsupportedError, match=message):
        model.complete([2], schema=schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 2.1, "maximum": 2.9},
        {"type": "string", "pattern": "^a{3}$", "maxLength": 2},
        {"type": "object", "required": ["a"], "additionalProperties": False},
    ],
)
def test_a_schema_that_nothing_fits_is_refused(model, schema):
    with pytest.raises(InputError, match="no value"):
        model.complete([2], schema=schema)
