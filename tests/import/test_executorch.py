"""Files that ExecuTorch wrote give what its own runtime gives."""

import subprocess

import numpy as np
import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, decibels, steps_of
from slices import sliced
from their_files import flat, in_int8, lowered, their_method
from torch import nn, randn
from torch.export import Dim, export

BOTH = pytest.mark.parametrize("xnnpack", [False, True])


def check(content, *samples):
    ours, theirs = rushlight.load(content, threads=2), their_method(content)
    for args in samples:
        assert_matches(flat(ours(*args)), theirs(*args))


def compiled(content, folder):
    (folder / "old.pte").write_bytes(content)
    return rushlight.compile(folder / "old.pte")


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.ReLU6(),
        nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 10),
    ).eval()


@BOTH
def test_layers(xnnpack):
    def forward(m, x):
        y = m.up(F.leaky_relu(x, 0.2))
        y = torch.cat([F.hardswish(y), F.elu(y[:, :2]), m.prelu(y)], 1)
        y = F.interpolate(F.pad(y, (1, 0, 2, 1), value=0.5), (9, 11), mode="bilinear")
        z = F.avg_pool2d(y, 2).flatten(2)
        return m.cnn(x), (z @ z.mT).softmax(-1), (z.abs() + 1).sqrt() / z.sigmoid() - z.tanh().maximum(z)

    module = Function(forward, cnn=small_cnn(), up=nn.ConvTranspose2d(3, 6, 3, 2, 1, 1), prelu=nn.PReLU(6))
    args = (randn(1, 3, 12, 10),)
    check(lowered(export(module, args), xnnpack).buffer, args)


@pytest.mark.parametrize("options", sliced([{}, {"is_per_channel": True}], {"is_per_channel": True}))
def test_int8_partitions_run_in_integers(options, tmp_path):
    args = (randn(1, 3, 16, 16),)
    content = lowered(in_int8(small_cnn(), args, **options), xnnpack=True).buffer
    program = compiled(content, tmp_path)
    assert "conv" not in steps_of(program), program.report
    assert decibels(rushlight.load(program)(*args), their_method(content)(*args)[0]) > 35


def test_dynamic_quantization():
    args = (randn(5, 64),)
    program = in_int8(nn.Linear(64, 32), args, is_per_channel=True, is_dynamic=True)
    content = lowered(program, xnnpack=True).buffer
    assert decibels(rushlight.load(content)(*args), their_method(content)(*args)[0]) > 40


def test_4_bit_weights():
    from torchao import quantization

    module, args = nn.Sequential(nn.Linear(64, 32)), (randn(5, 64),)
    blocks = quantization.PerGroup(32)
    quantization.quantize_(module, quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, blocks))
    content = lowered(export(module, args), xnnpack=True).buffer
    assert b"XnnpackBackend" in content
    assert decibels(rushlight.load(content)(*args), their_method(content)(*args)[0]) > 40


@BOTH
def test_attention_and_norms_are_whole_again(xnnpack, tmp_path):
    def forward(m, x):
        q, k, v = m.qkv(m.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, m.mask)

    module = Function(forward, qkv=nn.Linear(16, 48), norm=nn.RMSNorm(16), mask=randn(7, 7))
    args = (randn(2, 7, 16),)
    content = lowered(export(module, args), xnnpack).buffer
    check(content, args)
    assert {"attention", "norm"} <= set(steps_of(compiled(content, tmp_path)))


@BOTH
def test_bounded_sizes(xnnpack):
    module = Function(lambda m, x: m.layer(x).reshape(x.shape[0] * 2, -1)[1:].relu(), layer=nn.Linear(4, 6))
    content = lowered(
        export(module, (randn(5, 4),), dynamic_shapes=(({0: Dim("n", min=2, max=9)},),)), xnnpack
    ).buffer
    check(content, (randn(3, 4),), (randn(9, 4),))
    with pytest.raises(rushlight.InputError, match="10"):
        rushlight.load(content)(randn(10, 4))


def test_branches_and_loops():
    from torch._higher_order_ops.map import map as each_row

    def forward(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2 + 1, (x,))
        return each_row(lambda row: row.tanh() + 1, y)

    x = torch.rand(4, 3)
    net = rushlight.load(lowered(export(Function(forward), (x,))).buffer)
    # ExecuTorch 1.6 gets this loop wrong itself, so PyTorch is the measure.
    for given in (x, -x):
        assert_matches(net(given), forward(given))


def test_state_starts_as_it_was_exported():
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    module, args = Function(lambda m, x: m.total.add_(x) * 2, total=randn(4)), (randn(4),)
    content = lowered(export(module, args), passes=[InitializedMutableBufferPass(["total"])]).buffer
    check(content, args, args, args)


def test_several_methods_through_their_calls():
    from executorch import runtime

    x = randn(2, 3)
    methods = {"first": export(Function(torch.sin), (x,)), "second": export(nn.Linear(3, 5), (x,))}
    content = lowered(methods, constant_methods={"width": 3}).buffer
    ours, theirs = (module.Runtime.get().load_program(content) for module in (rushlight.runtime, runtime))
    assert ours.method_names == theirs.method_names
    assert ours.load_method("width").execute([]) == [3]
    for name in methods:
        assert_matches(ours.load_method(name).execute([x]), list(theirs.load_method(name).execute([x])))
        described = [
            (meta.name(), meta.num_inputs(), meta.num_outputs(), y.sizes(), y.dtype(), y.nbytes())
            for meta in (ours.metadata(name), theirs.metadata(name))
            for y in [meta.output_tensor_meta(0)]
        ]
        assert described[0] == described[1]
    assert rushlight.runtime.Runtime.get().backend_registry.is_available("XnnpackBackend")


def test_weights_in_a_ptd_file(tmp_path):
    module, x = nn.Linear(3, 5), randn(2, 3)
    program = lowered(export(module, (x,)), external_constants=True)
    (tmp_path / "old.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(tmp_path)
    (data,) = tmp_path.glob("*.ptd")
    with pytest.raises(rushlight.InputError, match=r"weight.*\.ptd"):
        rushlight.load(tmp_path / "old.pte")
    assert_matches(rushlight.load(tmp_path / "old.pte", data=data)(x), module(x))
    other = lowered(export(nn.Linear(5, 3, bias=False), (randn(2, 5),)), external_constants=True)
    with pytest.raises(rushlight.InputError, match=r"float32\[5, 3\].*wants float32\[3, 5\]"):
        rushlight.load(other.buffer, data=data)

    np.save(tmp_path / "x.npy", x)
    for line in (f"compile old.pte --data {data.name}", "run old.rushlight.pte x.npy -o y.npy"):
        subprocess.run(["rushlight", *line.split()], cwd=tmp_path, check=True)
    assert_matches(np.load(tmp_path / "y.npy"), module(x))


@pytest.mark.parametrize(
    ("known", "unknown"), [(b"XnnpackBackend", b"CoreMLBackend2"), (b"aten::erf", b"mine::erf")]
)
def test_what_we_lack_is_named(known, unknown):
    module = Function(lambda m, x: m.layer(x).erf(), layer=nn.Linear(3, 5))
    content = lowered(export(module, (randn(2, 3),)), xnnpack=True).buffer
    with pytest.raises(rushlight.UnsupportedError, match=unknown.decode().replace("::", ".")):
        rushlight.load(content.replace(known, unknown))


def test_quantized_operators():
    import executorch.kernels.quantized  # noqa: F401
    from executorch.exir.passes import _quant_patterns_and_replacements  # noqa: F401

    q, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)

    # ExecuTorch gives these no shapes to export with.
    fake = torch.library.register_fake
    fake("quantized_decomposed::add", lambda a, *rest: torch.empty_like(a))
    fake("quantized_decomposed::mixed_linear", lambda x, weight, *rest: x @ weight.float().T)
    fake("quantized_decomposed::mixed_mm", lambda x, weight, *rest: x @ weight.float())

    def forward(m, x, tokens):
        scales, zeros = q.choose_qparams_per_token_asymmetric(x, torch.int8)
        rows = q.quantize_per_token(x, scales, zeros, *limits)
        rows = q.dequantize_per_token(rows, scales, zeros, *limits, torch.float32)
        a, b = (q.quantize_per_tensor(y, 0.02, 128, 0, 255, torch.uint8) for y in (x, x.flip(0)))
        total = q.add(a, 0.02, 128, 0, 255, b, 0.02, 128, 0, 255, 0.02, 120, 0, 255)
        words = q.embedding_byte(m.table, m.scales, None, -128, 127, tokens)
        nibbles = q.embedding_4bit(m.packed, m.scales, None, -8, 7, tokens)
        by_row = m.scales[:, 0]
        products = q.mixed_linear(x, m.table, by_row, None), q.mixed_mm(x, m.table[:8], by_row[:8], None)
        return rows, total, words, nibbles, products

    table = torch.randint(-128, 128, (10, 8), dtype=torch.int8)
    module = Function(forward, table=table, packed=table.to(torch.uint8), scales=torch.rand(10, 2))
    args = randn(3, 8), torch.tensor([9, 0, 4])
    check(lowered(export(module, args)).buffer, args)


def test_damaged_and_newer_files_are_refused():
    from executorch.exir._serialize import _program

    x = randn(1, 3, 16, 16)
    content = lowered(export(small_cnn(), (x,)), xnnpack=True).buffer
    for length in (10, 100, len(content) // 2, len(content) - 1):
        with pytest.raises(rushlight.FormatError):
            rushlight.load(content[:length])
    read = _program.deserialize_pte_binary(lowered(export(Function(torch.sin), (x,))).buffer)
    read.program.version = 1
    with pytest.raises(rushlight.UnsupportedError, match="version 1"):
        rushlight.load(bytes(_program.serialize_pte_binary(read)))
