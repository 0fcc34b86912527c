"""VGF files give the same results here, on TOSA's reference model, in Arm's runner and in ExecuTorch."""

import json
import os
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import rushlight
import shader_ops as ops
import torch
import torchvision
from checks import Function, assert_matches, compiled, steps_of
from slices import sliced
from torch import nn, randn

REFERENCE = "tosa:TOSA-1.0+FP+INT+int16+int4"


def small_cnn():
    block = torchvision.models.mobilenetv2.InvertedResidual
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), block(8, 8, 1, 2), nn.MaxPool2d(2), nn.Hardswish()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval(), randn(
        1, 3, 20, 20
    )


def mobilenet():
    model, x = torchvision.models.mobilenet_v2(), randn(1, 3, 224, 224)
    # Untrained statistics would let the activations fade to nothing.
    for module in model.modules():
        module.momentum = 1.0
    model.train()(randn(4, 3, 224, 224))
    return model.eval(), x


def with_shaders():
    def forward(m, x, y):
        image = ops.rgba_bias(m.first(x))
        return m.second(image), ops.scale_add(y) - image.mean()

    return (
        Function(forward, first=nn.Conv2d(3, 4, 1), second=nn.Conv2d(4, 2, 3)),
        randn(1, 3, 5, 16),
        randn(4, 4),
    )


def whole(model, *args, **options):
    program = compiled(model, *args, **{"target": "vgf"} | options)
    assert len(program.partitions) == 1 and not steps_of(program), program.report
    return program


@pytest.mark.parametrize(
    ("make", "format"),
    [
        (small_cnn, "int8"),
        pytest.param(small_cnn, "a16w8", marks=pytest.mark.sweep),
        (small_cnn, "a8w4"),
        pytest.param(mobilenet, "int8", marks=pytest.mark.sweep),
    ],
)
def test_integers_equal_the_reference_model(make, format):
    model, x = make()
    options = {
        "quantize": rushlight.Quantization(format, least_cosine=0),
        "calibration": [x],
        "quantized_io": True,
    }
    ours, reference = (
        rushlight.load(whole(model, x, target=target, **options)) for target in ("vgf", REFERENCE)
    )
    given = ours.inputs[0].quantize(x)
    assert len((got := ours(given)).unique()) > 3
    assert torch.equal(got, reference(given))


@pytest.mark.parametrize("make", [small_cnn, pytest.param(mobilenet, marks=pytest.mark.sweep)])
def test_floats_equal_pytorch(make):
    model, x = make()
    assert_matches(rushlight.load(whole(model, x))(x), model(x))


def test_dump_and_the_bare_file(tmp_path):
    program = whole(*with_shaders(), custom_ops=ops.SHADERS, dump=tmp_path)
    program.save(tmp_path / "bare.vgf")
    assert (
        (tmp_path / "bare.vgf").read_bytes()
        == (tmp_path / "forward.partition-0.vgf").read_bytes()
        == program.partitions[0].payload
    )
    assert len(json.loads((tmp_path / "bare.vgf.json").read_text())["inputs"]) == 2
    assert (tmp_path / "forward.partition-0.tosa").read_bytes()[4:8] == b"TOSA"
    codes = [path.read_bytes() for path in tmp_path.glob("*.spv")]
    assert len(codes) >= 4 and all(code.startswith(b"\x03\x02\x23\x07") for code in codes)


def test_bare_files_in_a_chain(tmp_path):
    first, second, x = nn.Linear(3, 4), nn.Linear(4, 2), randn(5, 3)
    whole(first, x).save(tmp_path / "first.vgf")
    whole(second, first(x).detach(), target=REFERENCE).save(tmp_path / "second.tosa")
    part = json.loads((tmp_path / "second.tosa.json").read_text()) | {"payload": "second.tosa"}
    part["inputs"][0]["from"] = "output0"
    (tmp_path / "chain.json").write_text(json.dumps({"parts": ["first.vgf", part]}))
    assert_matches(rushlight.load(rushlight.compile(tmp_path / "chain.json"))(x), second(first(x)))


def test_compiling_twice_gives_the_same_bytes():
    case = with_shaders()
    assert len({bytes(whole(*case, custom_ops=ops.SHADERS)) for _ in range(2)}) == 1


def test_a_damaged_file_is_refused():
    content = bytes(whole(nn.ReLU(), randn(3), checksum=False))
    with pytest.raises(rushlight.FormatError, match="VGF file is damaged"):
        rushlight.load(content.replace(b"VGF1", b"VGF?"))


def test_without_the_converter(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TOOLS", "")
    with pytest.raises(rushlight.UnsupportedError, match=r"model-converter.*rushlight\[vgf\]"):
        compiled(nn.ReLU(), randn(3), target="vgf")


def with_arms_layers(command, folder):
    """Others do not find the layers by themselves."""
    deployed = files("emulation_layer") / "deploy"
    environment = {
        "LD_LIBRARY_PATH": str(deployed / "lib"),
        # Older loaders take their order from this list.
        "VK_LAYER_PATH": ":".join(
            str(deployed / f"share/vulkan/explicit_layer.d/VkLayer_{name}.json")
            for name in ("Graph", "Tensor")
        ),
        "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
    }
    result = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]


def in_integers():
    model, x = small_cnn()
    return (model, x), {"quantize": "int8", "calibration": [x], "quantized_io": True}


def as_given(program, args):
    return [
        port.quantize(x) if port.scale else x
        for port, x in zip(rushlight.load(program).inputs, args, strict=True)
    ]


def shaded():
    return with_shaders(), {"custom_ops": ops.SHADERS}


@pytest.mark.parametrize("make", sliced([in_integers, shaded], shaded))
def test_arms_scenario_runner(make, tmp_path):
    (model, *args), options = make()
    program = whole(model, *args, **options)
    args = as_given(program, args)
    program.save(tmp_path / "model.vgf")
    scenario = json.loads(
        subprocess.check_output(["vgf_dump", "-i", "model.vgf", "--scenario-template"], cwd=tmp_path)
    )
    scenario["resources"] = [each for each in scenario["resources"] if "shader" not in each]
    ports = [port for each in scenario["resources"] for port in each.values()]
    for port in ports:
        port.pop("shader_substitutions", None)
    for command in scenario["commands"]:
        command.get("dispatch_graph", {}).pop("shader_substitutions", None)
    sources = [port for port in ports if "INPUT" in port.get("src", "")]
    for index, (port, x) in enumerate(zip(sources, args, strict=True)):
        port["src"] = f"x{index}.npy"
        np.save(tmp_path / port["src"], x if "dims" in port else x.numpy().view("u1").ravel())
    results = [port for port in ports if "dst" in port]
    for index, port in enumerate(results):
        port["dst"] = f"y{index}.npy"
    (tmp_path / "scenario.json").write_text(json.dumps(scenario))
    with_arms_layers(["scenario_runner", "--scenario", "scenario.json", "--output", "."], tmp_path)
    wanted = torch.utils._pytree.tree_leaves(rushlight.load(program)(*args))
    for port, y in zip(results, wanted, strict=True):
        assert np.load(tmp_path / port["dst"]).tobytes() == y.numpy().tobytes()


@pytest.mark.parametrize("make", [in_integers, pytest.param(shaded, marks=pytest.mark.sweep)])
def test_executorch_runs_our_file(make, tmp_path):
    (model, *args), options = make()
    compiled(model, *args, target="vgf", runtime="executorch", **options).save(tmp_path / "model.pte")
    program = whole(model, *args, **options)
    args = as_given(program, args)
    torch.save(args, tmp_path / "x.pt")
    code = """import torch
from executorch.runtime import Runtime
program = Runtime.get().load_program("model.pte")
torch.save([y.clone() for y in program.load_method("forward").execute(torch.load("x.pt"))], "y.pt")"""
    with_arms_layers([sys.executable, "-c", code], tmp_path)
    wanted = torch.utils._pytree.tree_leaves(rushlight.load(program)(*args))
    assert_matches(torch.load(tmp_path / "y.pt"), wanted, 0)
    assert_matches(torch.utils._pytree.tree_leaves(rushlight.load(tmp_path / "model.pte")(*args)), wanted, 0)


@pytest.mark.sweep
def test_we_run_executorchs_file():
    from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
    from executorch.exir import to_edge_transform_and_lower

    def forward(m, x, grid):
        y = torch.nn.functional.grid_sample(m.conv(x).relu(), grid, align_corners=False)
        return m.conv(y).atan().sigmoid() + 1, y

    model, args = (
        Function(forward, conv=nn.Conv2d(4, 4, 3, padding=1)),
        (randn(1, 4, 6, 5), randn(1, 7, 9, 2) / 2),
    )
    edge = to_edge_transform_and_lower(
        torch.export.export(model, args), partitioner=[VgfPartitioner(VgfCompileSpec())]
    )
    content = edge.to_executorch().buffer
    assert b"VgfBackend" in content
    assert_matches(rushlight.load(content)(*args), model(*args))


def test_a_ready_file_whose_ports_are_listed_in_another_order(tmp_path):
    compiled(torch.sub, randn(4), randn(4), target="vgf").save(tmp_path / "model.vgf")
    part = json.loads((tmp_path / "model.vgf.json").read_text())
    for port, name in zip(part["inputs"], ["input_1", "input_0"], strict=True):
        port["name"] = name
    (tmp_path / "model.vgf.json").write_text(json.dumps(part))
    with pytest.raises(
        rushlight.InputError, match="'input_1' is input 1 of the VGF file, but is listed as input 0"
    ):
        rushlight.compile(tmp_path / "model.vgf")
