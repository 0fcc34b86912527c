"""Files hold each weight once, in the format that was asked for or that it came in."""

import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled, decibels, steps_of
from torch import nn, randn
from torchao import quantization
from torchao.quantization import MappingType, PerAxis, PerGroup

WORDS = 3001


def language_model(width, is_tied):
    model = nn.Sequential(
        nn.Embedding(WORDS, width),
        nn.LayerNorm(width),
        nn.Linear(width, WORDS if is_tied else 16, bias=False),
    )
    if is_tied:
        model[2].weight = model[0].weight
    return model.eval()


def bytes_per_weight(program, width):
    return len(bytes(program)) / (WORDS * width)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("width", [100, 128])
@pytest.mark.parametrize(
    ("options", "most", "least_db"),
    [
        ({}, 4.2, 100),
        ({"precision": "bf16"}, 2.15, 45),
        ({"precision": "fp16"}, 2.15, 50),
        ({"quantize": "int8"}, 1.25, 30),
        ({"quantize": "da8w8"}, 1.25, 30),
        ({"quantize": "a16w8"}, 1.3, 35),
        ({"quantize": "da8w8-b32"}, 1.25, 30),
    ],
)
def test_embeddings(options, most, least_db, width, is_tied):
    model, tokens = language_model(width, is_tied), torch.randint(WORDS, (2, 9))
    tokens[0, :2] = torch.tensor([0, WORDS - 1])
    samples = (
        {"calibration": [(torch.randint(WORDS, (2, 9)),) for _ in range(8)] + [(tokens,)]} if options else {}
    )
    program = compiled(model, tokens, **options, **samples)
    assert bytes_per_weight(program, width) < most
    net = rushlight.load(program)
    assert decibels(net(tokens), model(tokens)) > least_db
    with pytest.raises(rushlight.InputError, match="out of range"):
        net(torch.full_like(tokens, WORDS))


def test_a_tied_embedding_follows_the_format_of_its_layer():
    model, tokens = language_model(128, True), torch.randint(WORDS, (2, 9))
    quantize = rushlight.Quantization("da8w8", overrides={"2": "da8w8-b32"})
    assert bytes_per_weight(compiled(model, tokens, quantize=quantize), 128) < 1.15


WEIGHTS_ALONE = {
    "int8": (quantization.Int8WeightOnlyConfig(), 1.1),
    "int8 by rows": (quantization.IntxWeightOnlyConfig(torch.int8, PerAxis(0)), 1.1),
    "int4": (quantization.IntxWeightOnlyConfig(torch.int4, PerGroup(32)), 0.7),
    "int4 with zero points": (
        quantization.IntxWeightOnlyConfig(torch.int4, PerGroup(64), MappingType.ASYMMETRIC),
        0.7,
    ),
    "int3": (quantization.IntxWeightOnlyConfig(torch.int3, PerGroup(128)), 0.6),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", WEIGHTS_ALONE)
def test_weights_that_torchao_quantized_alone_stay_packed(name, dtype):
    config, most = WEIGHTS_ALONE[name]
    model = nn.Sequential(nn.Linear(384, 512), nn.GELU(), nn.Linear(512, 250)).eval().to(dtype)
    quantization.quantize_(model, config)
    rows = torch.export.Dim("rows")
    program = compiled(model, randn(4, 384, dtype=dtype), shapes=({0: rows},))
    assert len(bytes(program)) < most * (384 * 512 + 512 * 250) and "integer_matmul" not in steps_of(program)
    for count in (1, 5, 130):
        x = randn(count, 384, dtype=dtype)
        assert_matches(rushlight.load(program)(x), model(x), 1e-5 if dtype == torch.float32 else 2e-2)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("name", ["int8 by rows", "int4", "int4 with zero points"])
def test_embeddings_that_torchao_quantized_stay_packed(name, is_tied):
    config, most = WEIGHTS_ALONE[name]
    model, tokens = language_model(128, is_tied), torch.randint(WORDS, (2, 9))
    quantization.quantize_(model, config, lambda layer, _: isinstance(layer, nn.Embedding | nn.Linear))
    program = compiled(model, tokens)
    assert bytes_per_weight(program, 128) < most
    assert_matches(rushlight.load(program)(tokens), model(tokens), 1e-5)


@pytest.mark.parametrize("name", WEIGHTS_ALONE)
def test_large_layers_stay_packed_too(name):
    """As floats they would be too large to fold."""
    config, most = WEIGHTS_ALONE[name]
    model, tokens = language_model(512, True), torch.randint(WORDS, (2, 9))
    quantization.quantize_(model, config, lambda layer, _: isinstance(layer, nn.Linear))
    program = compiled(model[1:], model[0](tokens).detach())
    assert bytes_per_weight(program, 512) < most and sum(steps_of(program).values()) == 2
    assert_matches(rushlight.load(program)(model[0](tokens).detach()), model(tokens), 1e-5)


def test_a_large_embedding_is_looked_up_packed():
    config, most = WEIGHTS_ALONE["int4"]
    model, tokens = language_model(512, True), torch.randint(WORDS, (2, 9))
    quantization.quantize_(model, config, lambda layer, _: isinstance(layer, nn.Embedding | nn.Linear))
    program = compiled(model, tokens)
    assert bytes_per_weight(program, 512) < most
    assert_matches(rushlight.load(program, memory_limit=2 << 20)(tokens), model(tokens), 1e-5)


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"precision": "fp16"}])
def test_large_weights_from_a_formula_are_not_stored(options):
    def body(x):
        steps = torch.arange(1500.0)
        return x @ torch.cos(steps[:, None] * steps % 7)

    x = randn(3, 1500)
    program = compiled(Function(body), x, **options)
    assert len(bytes(program)) < 100_000
    assert_matches(rushlight.load(program)(x), body(x), 2e-2 if options else 1e-5)


def test_a_convolution_of_whole_numbers_with_scales_stays_packed():
    def body(m, x):
        return nn.functional.conv2d(x, (m.numbers.float() - 3) * m.scale, padding=1)

    numbers = torch.randint(256, (96, 64, 3, 3), dtype=torch.uint8)
    model, x = Function(body, numbers=numbers, scale=torch.rand(96, 1, 1, 1)), randn(1, 64, 20, 20)
    program = compiled(model, x)
    assert len(bytes(program)) < 1.25 * numbers.numel()
    assert_matches(rushlight.load(program)(x), model(x), 1e-5)
