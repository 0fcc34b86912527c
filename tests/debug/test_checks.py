"""What a shipped file can carry, and leave out."""

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled
from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)).eval()


def damaged(program):
    """The weights come last."""
    content = bytearray(bytes(program))
    content[-4096:-2048] = bytes(2048)
    return content


@pytest.mark.parametrize(
    "options",
    [{}, {"quantize": "int8", "quantized_io": True}, {"quantize": "int8", "target": "tosa:TOSA-1.0+INT"}],
    ids=str,
)
def test_a_sound_file_passes_and_a_damaged_one_fails(options):
    model, samples = mlp(), [(torch.randn(4, 32),) for _ in range(2)]
    options = options | ({"calibration": samples} if options else {})
    program = compiled(model, *samples[0], checks=samples, strip=True, checksum=False, **options)
    assert rushlight.load(program).check().count("ok ") == 2
    if "target" not in options:
        with pytest.raises(rushlight.Error, match="sample 1"):
            rushlight.load(damaged(program)).check()


def test_outputs_from_pytorch_in_their_structure_and_with_state():
    def counting(self, x):
        self.total += x
        return {"total": self.total * 2, "rank": x.argmax()}

    def program(results):
        model = Function(counting, total=torch.zeros(3))
        return compiled(model, *samples[0], checks=rushlight.Checks(samples, results))

    samples, eager = [(torch.randn(3),) for _ in range(3)], Function(counting, total=torch.zeros(3))
    results = [eager(*sample) for sample in samples]
    net = rushlight.load(program(results))
    net(*samples[1])
    assert net.check().count("ok ") == 3 * 2
    assert_matches(net(*samples[0]), results[0])
    with pytest.raises(rushlight.Error, match="sample 2"):
        rushlight.load(program([results[0], results[2], results[1]])).check()
    with pytest.raises(rushlight.InputError, match="inputs for 3 samples, but outputs for 2"):
        program(results[:2])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_class_that_is_nearly_right_is_wrong(precision):
    x = torch.arange(10_000.0)
    program = compiled(
        torch.argmax, x, checks=rushlight.Checks([(x,)], [torch.tensor(9998)]), precision=precision
    )
    with pytest.raises(rushlight.Error, match=r"0\.0% equal"):
        rushlight.load(program).check()


def test_from_the_command(tmp_path, command):
    model, x = mlp(), torch.randn(4, 32)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    for name, array in {"x": x, "y": model(x), "wrong": model(x) * 1.01}.items():
        np.save(tmp_path / name, array.detach())
    command("compile model.pt2")
    assert "no samples" in command("run model.pte --check", 1)
    command("compile model.pt2 --check x.npy --expect y.npy --strip --checksum")
    assert "pass" in command("run model.pte --check")
    command("compile model.pt2 --check x.npy --expect wrong.npy")
    assert "40.1 dB" in command("run model.pte --check", 1)
    command("compile model.pt2 --check x.npy --expect wrong.npy --least-db 35")
    assert "pass" in command("run model.pte --check")


@pytest.mark.parametrize("options", [{}, {"target": "tosa:TOSA-1.0+FP"}, {"runtime": "executorch"}], ids=str)
def test_stripping_leaves_no_name(options):
    model = Function(lambda self, x: self.secret_layer(x).cumsum(0).tanh(), secret_layer=mlp())
    x = torch.randn(4, 32)
    stripped = compiled(model, x, strip=True, **options)
    assert b"secret" not in bytes(stripped) and b"checks.py" not in bytes(stripped)
    assert "target" in options or b"linear_1" not in bytes(stripped)
    assert_matches(rushlight.load(stripped)(x), model(x))


def test_a_checksum_catches_damaged_weights(tmp_path):
    program = compiled(mlp(), torch.randn(4, 32), checksum=True)
    with pytest.raises(rushlight.FormatError, match="damaged"):
        rushlight.load(damaged(program))
    program.save(tmp_path / "model.pte", data=tmp_path / "weights.ptd")
    rushlight.load(tmp_path / "model.pte", data=tmp_path / "weights.ptd")
