"""Qualcomm's options and libraries are checked, and no constant is cut down to fp16 where that would show."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, compiled, steps_of
from rushlight import Quantization
from rushlight.targets import Qnn
from torch import nn, randn

NEEDS_QNN = pytest.mark.qnn
TARGET = "qnn:SM8650"
LEAST = torch.finfo().min


@pytest.mark.parametrize(
    ("htp", "message"),
    [
        ({"vtcm_size": 4}, "no option 'vtcm_size'; it has .*vtcm_mb"),
        ({"htp_performance_mode": "fast"}, "is 'fast', but must be one of balanced, burst"),
        ({"enable_htp_fp16_precision": "yes"}, "is 'yes', but must be one of 0, 1"),
        ({"vtcm_mb": -1}, "must be a whole number"),
        ({"vtcm_mb": 4}, "vtcm_mb is 4, but the QCM6490 has 2 MB"),
    ],
)
def test_an_option_that_the_plug_in_would_pass_over(htp, message):
    with pytest.raises(rushlight.InputError, match=message):
        compiled(torch.tanh, randn(4), target=Qnn("QCM6490", htp=htp))


@NEEDS_QNN
def test_a_context_is_made_for_the_socs_vtcm():
    model, x = (
        nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(2))).eval(),
        randn(1, 32, 240, 240),
    )
    default, whole, half = (
        compiled(model, x, target=Qnn("QCM6490", htp=htp), quantize="int8", calibration=[x]).partitions[0]
        for htp in ({"htp_performance_mode": "Burst"}, {"vtcm_mb": 2}, {"vtcm_mb": 1})
    )
    assert 0 < default.estimates["spill_fill_bytes"] == whole.estimates["spill_fill_bytes"]
    assert whole.estimates["spill_fill_bytes"] < half.estimates["spill_fill_bytes"]


@NEEDS_QNN
def test_a_missing_library_is_named(tmp_path):
    compiled(torch.tanh, randn(4), target=TARGET).save(tmp_path / "model.pte")
    code = """import ctypes, rushlight
rushlight.load("model.pte")
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
print("loaded with", getenv(b"ADSP_LIBRARY_PATH").decode())"""

    (folder := tmp_path / "qnn").mkdir()

    def said_with(*libraries, into=folder):
        for library in libraries:
            (into / library.name).symlink_to(library)
        environment = os.environ | {"RUSHLIGHT_QNN": str(folder), "ADSP_LIBRARY_PATH": "/vendor/dsp"}
        line = [sys.executable, "-c", code]
        result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result.stdout + result.stderr

    theirs = Path(str(files("onnxruntime_qnn")))
    runtime = next((theirs / "../onnxruntime/capi").glob("libonnxruntime.so*"))
    assert "RUSHLIGHT_QNN lacks libQnnHtp.so;" in said_with(
        runtime, theirs / "libonnxruntime_providers_qnn.so"
    )
    assert "cannot load libQnnHtp.so: libc++" in said_with(theirs / "libQnnHtp.so")
    assert "RUSHLIGHT_QNN lacks libQnnSystem.so" in said_with(theirs.with_suffix(".libs"), into=tmp_path)
    assert f"loaded with {folder};/vendor/dsp" in said_with(theirs / "libQnnSystem.so")


def scores_and_mask():
    seen = torch.rand(4, 8) > 0.4
    seen[:, 0] = True
    return randn(4, 8), seen


def assert_each_element_is_right(program, model, args):
    """A large element must not excuse the error of a small one."""
    for got, want in zip(rushlight.load(program)(*args), model(*args), strict=True):
        torch.testing.assert_close(got, want, rtol=0.01, atol=0.01)


@NEEDS_QNN
def test_constants_beyond_fp16_stay_on_the_cpu():
    def forward(m, x, seen):
        x = x.tanh()
        return (
            x + 1e5,
            (x * 3e6 + 1) / 1e6,
            x.masked_fill(~seen, -1e9),
            x.masked_fill(~seen, -torch.inf).log_softmax(-1),
            (x - 1e5).softmax(-1),
            (x + m.steps).softmax(-1),
            (x * -1e9).softmax(-1),
            x.clamp(min=1e5),
            F.pad(x, (1, 1), value=-1e9),
            x.abs() @ m.steps.diag() * 1e-3,
            (x + (seen.float() - 1) * 1e9).amax(-1),
            x + torch.where(seen, 0, 1e7),
        )

    model, args = Function(forward, steps=torch.arange(1.0, 9) * -1e5), scores_and_mask()
    program = compiled(model, *args, target=TARGET)
    assert program.partitions and "because it has a constant beyond the range of fp16" in program.report
    assert_each_element_is_right(program, model, args)


@NEEDS_QNN
def test_masks_before_a_softmax_stay_on_the_htp():
    def forward(m, x, seen):
        return (
            x.masked_fill(~seen, -torch.inf).softmax(-1),
            (x.masked_fill(~seen, -1e20) / 8).softmax(-1),
            (x + (1 - seen.float()) * LEAST).softmax(-1),
            (x - 1e9 * (1 - seen.float())).softmax(-1),
            torch.max(x + m.causal, m.least).softmax(-1),
            (x + m.causal + torch.zeros_like(x).masked_fill(~seen, LEAST)).softmax(-1),
        )

    model = Function(forward, causal=torch.full((4, 8), -torch.inf).triu(1), least=torch.tensor(LEAST))
    args = scores_and_mask()
    program = compiled(model, *args, target=TARGET)
    assert len(program.partitions) == 1 and not steps_of(program), program.report
    assert_each_element_is_right(program, model, args)


@NEEDS_QNN
@pytest.mark.parametrize("hidden", [LEAST, -torch.inf])
def test_a_mask_from_integers_splits_no_partition(hidden):
    def forward(x, tokens):
        mask = torch.where(tokens > 0, 0, hidden)
        y = x.tanh()[None]
        return (x.tanh() + mask).softmax(-1), F.scaled_dot_product_attention(
            y.mT, y.mT, y.mT, mask[:1].clone()
        )

    x, seen = scores_and_mask()
    program = compiled(forward, x, seen.long(), target=TARGET)
    assert len(program.partitions) == 1 and "softmax" not in steps_of(program), program.report
    assert_each_element_is_right(program, forward, (x, seen.long()))


@NEEDS_QNN
def test_a_query_whose_keys_are_all_masked():
    def forward(x, seen, given):
        masks = given, torch.where(seen, 0, LEAST), torch.where(seen, 0, -torch.inf)
        return [F.scaled_dot_product_attention(x, x, x + 1, mask) for mask in masks]

    seen = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    given = torch.tensor([[LEAST], [-1e9], [-torch.inf], [-1e4]]).repeat(1, 4)
    args = randn(1, 4, 8), seen, given
    program = compiled(forward, *args, target=TARGET)
    assert "softmax" not in steps_of(program), program.report
    assert_each_element_is_right(program, forward, args)


@NEEDS_QNN
@pytest.mark.parametrize(("overrides", "is_held"), [({}, False), ({"mul": "fp16"}, True)])
def test_a_large_constant_in_a_quantized_model(overrides, is_held):
    model, x = Function(lambda m, x: m.layer(x) * 1e6, layer=nn.Linear(8, 8)), randn(16, 8)
    formats = Quantization("int8", overrides=overrides)
    program = compiled(model, x, target=TARGET, quantize=formats, calibration=[x])
    assert ("beyond the range of fp16" in program.report) == is_held
    assert_matches(rushlight.load(program)(x), model(x), 0.03)
