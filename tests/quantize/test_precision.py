"""16-bit floats: what the guard finds on any CPU, and models that come in them."""

import subprocess

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, compiled, decibels, steps_of
from rushlight import InputError, Quantization, UnsupportedError
from torch import nn, randn

FLOOR_DB = 30
UNGUARDED = Quantization("float", least_cosine=0)


def layers(count=4, width=64):
    return (
        nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(count)))
        .eval()
        .requires_grad_(False)
    )


def bytes_per_weight(program, model):
    return len(bytes(program)) / sum(weight.numel() for weight in model.parameters())


def mixed_model():
    """Every kind of layer that takes 16 bits, at sizes that fill no tile."""

    def body(m, image, tokens):
        maps = m.up(m.grouped(m.norm(m.conv(image)).relu()))
        rows = m.encoder(m.table(tokens) + maps.mean((2, 3)))
        return m.gru(rows)[0] @ rows.mT

    return Function(
        body,
        conv=nn.Conv2d(24, 140, 3),
        norm=nn.BatchNorm2d(140),
        grouped=nn.Conv2d(140, 120, 3, groups=2),
        up=nn.ConvTranspose2d(120, 126, 2, 2),
        table=nn.Embedding(900, 126),
        encoder=nn.TransformerEncoderLayer(126, 3, 251, batch_first=True),
        gru=nn.GRU(126, 126, batch_first=True),
    ), (randn(1, 24, 17, 15), torch.randint(900, (1, 21)))


@pytest.mark.parametrize(("precision", "least_db"), [("bf16", 38), ("fp16", 50)])
def test_a_precision_halves_the_file_and_the_report_gives_its_error(precision, least_db):
    model, args = mixed_model()
    program = compiled(model, *args, precision=precision)
    assert bytes_per_weight(program, model) < 2.3 and not program.overrides
    assert decibels(rushlight.load(program)(*args), model(*args)) > least_db
    assert f"{precision}  conv2d in conv" in program.report and "the cosine is" in program.report
    assert "because" not in program.report


@pytest.mark.parametrize("factor", [3e5, 1e-7], ids=["overflow", "underflow"])
def test_what_float16_cannot_hold_stays_in_float32(factor):
    net = layers()
    model = Function(lambda m, x: m.net[3](m.net[2](m.net[:2](x).abs() * factor).relu() / factor), net=net)
    program = compiled(model, randn(5, 64), precision="fp16")
    assert program.overrides == {"net.2": "float"}
    assert not compiled(model, randn(5, 64), precision="bf16").overrides


def test_sums_that_overflow_on_their_way_are_found():
    """The result fits, since the second half of the sum takes back most of the first."""
    layer = nn.Linear(128, 32, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat_interleave(64))
    x = torch.cat([torch.full((3, 64), 2048.0), torch.full((3, 64), 1024.0 + 512)], 1)
    assert list(compiled(layer, x, precision="fp16").overrides.values()) == ["float"]
    assert not compiled(layer, x / 4, precision="fp16").overrides


def with_an_offset():
    """Layer 2 takes differences of numbers that bfloat16 cannot tell apart."""
    net = layers()
    net[2].weight -= net[2].weight.mean(1, keepdim=True)
    return Function(lambda m, x: m.net[2:](m.net[:2](x).relu() + 100), net=net)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_layer_that_spoils_the_output_stays_in_float32(precision):
    model, x, fresh = with_an_offset(), randn(32, 64), randn(32, 64)
    program = compiled(model, x, precision=precision)
    assert program.overrides == {"net.2": "float"}
    assert decibels(rushlight.load(program)(fresh), model(fresh)) > FLOOR_DB
    assert (
        decibels(rushlight.load(compiled(model, x, precision=precision, quantize=UNGUARDED))(x), model(x))
        < FLOOR_DB
    )
    pinned = Quantization("float", overrides=program.overrides)
    assert bytes(compiled(model, x, precision=precision, quantize=pinned)) == bytes(program)


def test_attention_is_measured_too():
    def body(m, x):
        keys = m.keys(x) + 300
        return nn.functional.scaled_dot_product_attention(x, keys, x)

    model = Function(body, keys=nn.Linear(32, 32))
    program = compiled(model, randn(2, 40, 32), precision="bf16")
    assert list(program.overrides) == ["node:scaled_dot_product_attention"]


def test_calibration_shows_what_the_example_does_not(tmp_path):
    model, loud = layers(1), [(randn(4, 64) * 1e5,), (randn(4, 64),)]
    assert not compiled(model, randn(4, 64), precision="fp16").overrides
    assert compiled(model, randn(4, 64), precision="fp16", calibration=loud).overrides == {"0": "float"}
    torch.export.save(torch.export.export(model, loud[0]), tmp_path / "model.pt2")
    np.save(tmp_path / "loud.npy", loud[0][0])

    def command(options):
        return subprocess.run(
            ["rushlight", "compile", "model.pt2", *options.split()],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    assert "--override '0' float" in command("--precision fp16 --calibration loud.npy").stdout
    assert "kept wider" not in command("--precision fp16 --calibration loud.npy --least-cosine 0").stdout
    assert "requires --quantize or --precision" in command("--calibration loud.npy").stderr


def test_what_int8_leaves_in_float_is_guarded_too():
    model = Function(lambda m, x: m.head(m.gru(x)[0]), gru=nn.GRU(64, 64), head=nn.Linear(64, 32))
    options = {"quantize": "int8", "calibration": [(randn(9, 2, 64),) for _ in range(4)]}
    wide, narrow = (compiled(model, randn(9, 2, 64), precision=name, **options) for name in ("fp32", "bf16"))
    assert len(bytes(narrow)) < 0.6 * len(bytes(wide)) and steps_of(narrow)["integer_matmul"] == 1


def test_refusals():
    model, x = layers(1), randn(3, 64)
    with pytest.raises(UnsupportedError, match="bf16 is only for the CPU"):
        compiled(model, x, precision="bf16", target="tosa:TOSA-1.0+FP")
    with pytest.raises(UnsupportedError, match="no format 'bf16'; for the CPU, it is a precision"):
        compiled(model, x, quantize="bf16")
    with pytest.raises(InputError, match="choose from fp32, fp16, bf16"):
        compiled(model, x, precision="bfloat")


@pytest.mark.parametrize(("dtype", "least_db"), [(torch.float16, 55), (torch.bfloat16, 36)])
def test_a_half_model_stays_that_size_and_fuses_as_in_float32(dtype, least_db):
    model, (image, tokens) = mixed_model()
    plain = steps_of(compiled(model, image, tokens))
    program = compiled(model.to(dtype), image.to(dtype), tokens)
    assert bytes_per_weight(program, model) < 2.3
    got = rushlight.load(program)(image.to(dtype), tokens)
    assert got.dtype == dtype and decibels(got, model.double()(image.to(dtype).double(), tokens)) > least_db
    assert sum(steps_of(program).values()) <= sum(plain.values()) + 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", ["int8", "da8w8", "da8w6"])
def test_a_half_model_is_quantized(dtype, format):
    def body(m, x, tokens):
        return m.net(m.norm(x * 2 + m.table(tokens)))

    net = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))
    model = Function(body, table=nn.Embedding(500, 128), norm=nn.LayerNorm(128), net=net).to(dtype)
    samples = [(randn(16, 128, dtype=dtype), torch.randint(500, (16,))) for _ in range(5)]
    program = compiled(model, *samples[0], quantize=format, calibration=samples[1:])
    assert bytes_per_weight(program, model) < 1.25
    got = rushlight.load(program)(*samples[0])
    assert got.dtype == dtype and decibels(got, model(*samples[0])) > 25


def test_an_element_of_a_half_model_equals_itself_after_it_has_moved():
    def count_equal(m, x):
        y, groups = m.layer(x), torch.arange(4).repeat(2)[:, None].expand(8, 16)
        copied = torch.zeros_like(y)
        copied[:4] = y[:4]
        largest = y.new_zeros(4, 16).scatter_reduce(0, groups, y, "amax", include_self=False)
        return [(y.float() == z.float()).sum() for z in (copied, y.cummax(1)[0], largest.gather(0, groups))]

    model, x = Function(count_equal, layer=nn.Linear(16, 16)).half(), randn(8, 16).half()
    got = rushlight.load(compiled(model, x))(x)
    # Rounding makes a few more ties.
    assert list(map(int, got)) == pytest.approx(list(map(int, model(x))), abs=2)


def test_roundings_that_a_float32_model_asks_for_are_kept():
    layer, x = layers(1), randn(4, 64)
    got = rushlight.load(compiled(Function(lambda m, x: m.layer(x).bfloat16().float(), layer=layer), x))(x)
    assert torch.equal(got, got.bfloat16().float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_that_a_float32_model_widens_lose_nothing(dtype):
    weight, x = randn(200, 300).to(dtype), randn(70, 300)
    program = compiled(Function(lambda m, x: x @ m.weight.float().T, weight=weight), x)
    assert len(bytes(program)) < 2.4 * weight.numel()
    assert decibels(rushlight.load(program)(x), x.double() @ weight.double().T) > 120
