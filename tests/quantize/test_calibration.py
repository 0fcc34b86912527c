"""Observers, where samples come from, and saved statistics."""

import os
import pty
import subprocess

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, compiled, decibels, steps_of
from rushlight import InputError, Quantization
from torch import nn, randn
from torchao.quantization import pt2e


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def forward(self, x, gate):
        return self.layer(x).relu() * gate


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A folder with the exported model, and six samples for it."""
    folder = tmp_path_factory.mktemp("calibration")
    samples = [(randn(2, 8), randn(2, 4)) for _ in range(6)]
    torch.export.save(torch.export.export(Model().eval(), samples[0]), folder / "model.pt2")
    return folder, samples


def compile_with(folder, calibration, quantize="int8"):
    return rushlight.compile(folder / "model.pt2", quantize=quantize, calibration=calibration)


def command(folder, line, **options):
    return subprocess.run(
        ["rushlight", "compile", "model.pt2", *line.split()], cwd=folder, text=True, **options
    )


@pytest.mark.parametrize(
    ("name", "observer"),
    [
        ("histogram", pt2e.HistogramObserver),
        ("min_max", pt2e.MinMaxObserver),
        ("moving_average", pt2e.MovingAverageMinMaxObserver),
    ],
)
@pytest.mark.parametrize(
    "draw", [randn, lambda n: randn(n) ** 3, lambda n: randn(n).relu(), lambda n: -randn(n).exp()]
)
def test_an_observer_chooses_as_pytorchs_does(name, observer, draw):
    samples = [(draw(50_000) * factor,) for factor in (0, 1, 0.5, 1.5, 1.2)]
    theirs = observer(dtype=torch.int8, quant_min=-128, quant_max=127, eps=1e-12)
    for (x,) in samples:
        theirs(x)
    scale, zero_point = theirs.calculate_qparams()
    quantization = Quantization(observer=name, least_cosine=0)
    program = compiled(
        torch.sigmoid, *samples[0], quantize=quantization, calibration=samples, quantized_io="inputs"
    )
    assert program.inputs[0].scale == pytest.approx(scale.item(), rel=1e-5)
    assert program.inputs[0].zero_point == zero_point


def test_every_form_of_the_samples_gives_the_same_file(case):
    folder, samples = case
    xs, gates = (np.stack(each) for each in zip(*samples, strict=True))
    np.savez(folder / "stacked.npz", gate=gates, x=xs)
    np.savez_compressed(folder / "batched.npz", xs.reshape(-1, 8), np.asfortranarray(gates.reshape(-1, 4)))
    (folder / "files").mkdir()
    (folder / "files" / "._0.npz").write_text("left by an archiver")
    for index, (x, gate) in enumerate(samples):
        np.savez(folder / "files" / f"{index}.npz", x, gate)

    expected = compile_with(folder, samples)
    expected.save_statistics(folder / "ranges.json")
    keywords = ({"x": x.numpy(), "gate": gate.numpy()} for x, gate in samples)
    assert bytes(compile_with(folder, keywords)) == bytes(expected)
    for name in ("stacked.npz", "batched.npz", "files", "ranges.json"):
        assert bytes(compile_with(folder, folder / name)) == bytes(expected)
        command(folder, f"--quantize int8 --calibration {name} --save-statistics again.json", check=True)
        assert (folder / "model.pte").read_bytes() == bytes(expected)
        assert (folder / "again.json").read_text() == (folder / "ranges.json").read_text()


def test_the_command_takes_every_option(case):
    folder, samples = case
    np.savez(folder / "one.npz", *samples[0])
    line = "--quantize a8w4 --calibration one.npz --observer min_max --unsigned --per-tensor --no-limit-pairs"
    command(folder, line + " --override aten.mul a16w8 --quantized-io x,output0", check=True)
    quantization = Quantization(
        "a8w4", observer="min_max", signed=False, per_channel=False, overrides={"aten.mul": "a16w8"}
    )
    expected = rushlight.compile(
        folder / "model.pt2", quantize=quantization, calibration=samples[:1], quantized_io=["x", "output0"]
    )
    assert (folder / "model.pte").read_bytes() == bytes(expected)
    assert [port.dtype for port in expected.inputs + expected.outputs] == ["uint8", "float32", "uint16"]


def test_progress_shows_only_on_a_terminal(case):
    folder, samples = case
    np.savez(folder / "two.npz", *map(np.stack, zip(*samples[:2], strict=True)))
    line = "--quantize int8 --calibration two.npz"
    assert command(folder, line, capture_output=True, check=True).stderr == ""
    screen, terminal = pty.openpty()
    command(folder, line, stderr=terminal, check=True)
    assert b"calibration of forward: sample 2" in os.read(screen, 4096)


def test_statistics_serve_other_formats(case, tmp_path):
    folder, samples = case
    compile_with(folder, samples).save_statistics(tmp_path / "ranges.json")
    wide = compile_with(folder, tmp_path / "ranges.json", "a16w16")
    assert (
        decibels(
            rushlight.load(wide)(*samples[0]), torch.export.load(folder / "model.pt2").module()(*samples[0])
        )
        > 45
    )


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "needs calibration data"),
        ([], "holds no samples"),
        (randn(2, 8), r"iterable of samples, such as \[\(x1,\), \(x2,\)\], and not a Tensor"),
        ([(randn(2, 8),)], "sample 1: got 1 inputs, but the model wants 2"),
        (
            [(randn(2, 8), randn(2, 4)), (randn(3, 8), randn(2, 4))],
            r"sample 2: input 'x' has shape \[3, 8\].*\[2, 8\]",
        ),
        ([(randn(2, 8).double(), randn(2, 4))], "sample 1: input 'x' is float64"),
        ([(randn(2, 8), torch.full((2, 4), torch.nan))], "sample 1: input 'gate' holds NaN"),
    ],
)
def test_bad_samples(case, calibration, message):
    with pytest.raises(InputError, match=message):
        compile_with(case[0], calibration)


def test_bad_files(case, tmp_path):
    folder, _ = case
    with pytest.raises(InputError, match=r"holds no .npy or .npz files"):
        compile_with(folder, tmp_path)
    np.savez(tmp_path / "uneven.npz", x=randn(4, 8), gate=randn(6, 4))
    with pytest.raises(InputError, match=r"uneven.npz: it has 2 samples of 'x', but 3 of 'gate'"):
        compile_with(folder, tmp_path)
    for text, message in [
        ("{", "not as Rushlight saves them"),
        ('{"statistics_version": 1, "methods": {"forward": {}}}', "no range for 'x'"),
        (
            '{"statistics_version": 1, "methods": {"forward": {"x": {"range_8_bits": [1, 0]}}}}',
            "the least first",
        ),
    ]:
        (tmp_path / "ranges.json").write_text(text)
        with pytest.raises(rushlight.Error, match=message):
            compile_with(folder, tmp_path / "ranges.json")
    with pytest.raises(InputError, match="no format to quantize to"):
        compile_with(folder, [], quantize=None)


def test_an_error_in_the_users_loader_passes_through(case):
    def loader():
        yield case[1][0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compile_with(case[0], loader())


def test_samples_may_vary_in_size_and_are_never_written_to():
    module = Function(lambda m, x: m.conv(x.mul_(2)), conv=nn.Conv2d(4, 4, 3))
    samples = [(torch.rand(2, 4, side, 9).round(),) for side in (5, 12)]
    program = compiled(
        module,
        randn(2, 4, 6, 9),
        shapes=[{2: torch.export.Dim.DYNAMIC}],
        quantize="int8",
        calibration=samples,
    )
    assert all(x.max() == 1 for (x,) in samples)
    x = torch.rand(2, 4, 20, 9)
    assert decibels(rushlight.load(program)(x.clone()), module(x)) > 30


def test_methods_have_their_own_samples_and_share_weights():
    layer = nn.Linear(512, 512).eval()
    small, large = randn(4, 512), 100 * randn(1, 512)
    methods = {
        "small": rushlight.Method(layer, (small,), calibration=[small]),
        "large": rushlight.Method(layer, (large,)),
    }
    program = rushlight.compile(methods, quantize="int8", calibration=[large])
    assert len(bytes(program)) < 1.1 * layer.weight.numel()
    net = rushlight.load(program)
    assert decibels(net.method("small")(small), layer(small)) > 30
    assert decibels(net.method("large")(large), layer(large)) > 30


def test_a_branch_that_no_sample_takes_stays_in_float():
    def choose(m, x):
        return torch.cond(x.sum() > 0, lambda x: m.taken(x).relu(), lambda x: m.other(x).relu(), (x,))

    module, x = Function(choose, taken=nn.Linear(16, 8), other=nn.Linear(16, 8)), torch.rand(5, 16)
    program = compiled(module, x, quantize="int8", calibration=[x])
    assert (steps_of(program)["integer_matmul"], steps_of(program)["matmul"]) == (1, 1)
    assert "because no calibration sample reaches" in program.report
    assert (
        30
        < decibels(rushlight.load(program)(x), module(x))
        < 100
        < decibels(rushlight.load(program)(-x), module(-x))
    )


@pytest.mark.parametrize("hidden", [-torch.inf, -1e9, -1e4])
def test_a_mask_stays_in_float(hidden):
    module = Function(lambda m, x, mask: (m.layer(x) + mask).softmax(-1), layer=nn.Linear(16, 8))
    args = randn(8, 16), torch.full((8, 8), hidden).triu(1)
    program = compiled(module, *args, target="tosa:TOSA-1.0+INT", quantize="int8", calibration=[args])
    assert "holds NaN, infinite or huge numbers" in program.report
    assert decibels(rushlight.load(program)(*args), module(*args)) > 30


def test_a_moving_average_holds_the_widest_of_a_group():
    module, x = Function(lambda x: torch.cat([x.sigmoid(), x * 10])), randn(64)
    program = compiled(module, x, quantize=Quantization(observer="moving_average"), calibration=[x] * 3)
    assert decibels(rushlight.load(program)(x), module(x)) > 35


def test_state_accumulates_past_what_calibration_saw():
    def step(m, x):
        m.count.add_(1)
        m.mean[:2] = 0.999 * m.mean[:2] + 0.001 * m.total.add_(m.layer(x))
        return m.count.clone(), m.total.clone(), m.mean.clone()

    def model():
        torch.manual_seed(0)
        state = {"count": torch.zeros(1), "total": torch.zeros(2, 8), "mean": torch.zeros(3, 8)}
        return Function(step, layer=nn.Linear(8, 8), **state)

    eager, x = model(), randn(2, 8)
    program = rushlight.compile(model(), (x,), quantize="int8", calibration=[(x,)] * 4)
    assert "accumulates in state" in program.report
    net = rushlight.load(program)
    with torch.no_grad():
        for _ in range(40):
            assert min(map(decibels, net(x), eager(x))) > 30


def test_methods_that_write_state_are_calibrated_first():
    state, x = torch.zeros(4, 8), randn(4, 8)
    reader = Function(lambda m, x: m.layer(m.state), layer=nn.Linear(8, 8), state=state)
    writer = Function(lambda m, x: m.state.copy_(x).sum(), state=state)
    methods = {"read": rushlight.Method(reader, (x,)), "write": rushlight.Method(writer, (x,))}
    net = rushlight.load(rushlight.compile(methods, quantize="int8", calibration=iter([x])))
    net.method("write")(x)
    assert decibels(net.method("read")(x), reader.layer(x)) > 30


def test_a_misspelt_name_in_the_statistics_is_refused(case, tmp_path):
    compile_with(*case).save_statistics(path := tmp_path / "ranges.json")
    path.write_text(path.read_text().replace('"relu"', '"rleu"'))
    with pytest.raises(InputError, match="nearest names are 'relu'"):
        compile_with(case[0], path)


def test_an_exported_program_has_samples_of_its_own():
    module, x = nn.Linear(8, 8), randn(4, 8)
    method = rushlight.Method(torch.export.export(module, (x,)), calibration=[(x,)])
    net = rushlight.load(rushlight.compile({"layer": method}, quantize="int8"))
    assert net.method_names == ("layer",) and 30 < decibels(net(x), module(x)) < 60


@pytest.mark.parametrize(
    ("curve", "least", "greatest"),
    [(torch.tanh, -40, 40), (torch.sigmoid, -60, 30), (torch.sigmoid, -15, -5), (nn.functional.silu, -60, 2)],
)
def test_levels_are_not_spent_where_a_curve_is_flat(curve, least, greatest):
    x = torch.linspace(least, greatest, 5000)
    program = rushlight.compile(
        Function(curve), (x,), quantize=Quantization("int8", least_cosine=0), calibration=[(x,)]
    )
    assert steps_of(program)["look_up"] == 1
    error = torch.as_tensor(rushlight.load(program)(x)) - curve(x)
    assert error.abs().max() < 0.025 * curve(x).abs().max()
