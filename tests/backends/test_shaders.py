"""Shader operators equal eager PyTorch, in VGF files and on plain Vulkan."""

import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rushlight
import shader_ops as ops
import torch
from checks import Function, assert_matches, check, compiled, decibels, steps_of
from rushlight import Shader, experimental, targets
from shader_ops import SHADERS, buffer, glsl, on_buffers, on_images, spirv_of
from torch import nn, randn

BOTH = pytest.mark.parametrize("target", ["vgf", "vulkan"])
SIZES = [(ops.scale_add, (4, 4)), (ops.scale_add, (100_000,))]
SIZES += [(ops.rgba_bias, (1, 4, 3, width)) for width in (5, 16, 131)]


def shaders_for(*operators):
    return {op: SHADERS[str(op).replace(".", "::")] for op in operators}


def reloaded(program, folder):
    program.save(folder / "model.pte")
    return rushlight.load(folder / "model.pte")


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=1e-6)


@BOTH
@pytest.mark.parametrize(("op", "shape"), SIZES)
def test_sizes(op, shape, target, tmp_path):
    net = reloaded(compiled(op, randn(shape), target=target, custom_ops=shaders_for(op)), tmp_path)
    for x in randn(2, *shape):
        assert_close(net(x), op(x))


def by_hand(node, **changes):
    """A pass that writes the payload itself."""
    is_image = node.attributes["(kernel)"] == "rgba_bias"
    x = experimental.permute(node.inputs[0], [0, 2, 3, 1]) if is_image else node.inputs[0]
    threads = [x.shape[2] / 8, x.shape[1] / 8, 1] if is_image else [math.prod(x.shape) / 64, 1, 1]
    payload = ops.payload_of(
        ops.RGBA_BIAS if is_image else ops.SCALE_ADD, list(map(math.ceil, threads)), is_image
    )
    domain = changes.pop("domain", "com.arm.VulkanCustomShader")
    [y] = experimental.tosa_custom("mine", domain, json.dumps(payload | changes), [x], [(x.dtype, x.shape)])
    return experimental.permute(y, [0, 3, 1, 2]) if is_image else y


def through_a_pass(op, x, target, **changes):
    passes = [experimental.Rewrite("cut", "custom", lambda node: by_hand(node, **changes))]
    return compiled(op, x, target=target, custom_ops={op: op.__name__}, passes=passes)


@pytest.mark.parametrize("target", [targets.Vgf, targets.Vulkan])
@pytest.mark.parametrize(("op", "shape"), SIZES)
def test_sizes_through_a_pass(op, shape, target, tmp_path):
    x = randn(shape)
    told = target(accepts=["scale_add", "rgba_bias"], channels_last=target is targets.Vulkan)
    assert_close(reloaded(through_a_pass(op, x, told), tmp_path)(x), op(x))


def test_a_pass_may_have_a_domain_of_its_own_in_tosa():
    program = through_a_pass(
        ops.scale_add, randn(4), targets.Tosa("TOSA-1.0+FP", accepts="scale_add"), domain="org.example"
    )
    assert all(
        text in program.partitions[0].payload for text in (b"mine\0", b"org.example\0", b'{"entry_point"')
    )


def test_what_is_not_both_accepted_and_replaced_stays_a_native_kernel():
    assert "it is a native kernel" in through_a_pass(ops.scale_add, randn(4), "vgf").report
    program = compiled(
        ops.scale_add, randn(4), target=targets.Vgf(accepts="own"), custom_ops={ops.scale_add: "own"}
    )
    assert "no pass has replaced its kernel 'own'" in program.report


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"workgroup_sizes": [0, 1, 1]}, "three counts of groups"),
        ({"shader_language": "GLSL"}, "must be SPIR-V.*glslc"),
        ({"shader_code": "AAAA"}, "SPIR-V is invalid"),
        ({"entry_point": None}, "'entry_point' has the wrong type"),
        ({"input_0_binding": 1}, "input 0 goes to binding 1, which the shader can only write"),
        ({"output_0_binding": 7}, "binding 7 of set 0, which the shader lacks"),
        ({"input_0_vkformat": "VK_FORMAT_R8_SINT"}, "need VK_FORMAT_R32_SFLOAT"),
    ],
)
def test_a_payload_is_checked(changes, message):
    with pytest.raises(rushlight.InputError, match=f"'mine'.*{message}"):
        through_a_pass(ops.scale_add, randn(4), targets.Vgf(accepts="scale_add"), **changes)


def many_shaders(m, x, image, counts):
    grey = ops.grey_bias(image[0, :1])
    return (
        ops.affine(x, 0.3),
        ops.affine(ops.by_fours(x).view(-1), 2, -7, True),
        ops.add_row(x, 12),
        ops.first_of_three(x.flatten()),
        ops.scale_add(m.gains),
        ops.scale_add(x.sum()),
        ops.squares(counts),
        *ops.mixed(ops.rgba_bias(ops.rgba_bias(image)), m.gains),
        ops.grey_bias(ops.scale_add(grey).view(1, 7, 3)),
        ops.grey_bias(grey.view(1, 7, 3)),
        ops.pair_bias(image[:, :2]),
        ops.half_bias(image.half()),
        ops.byte_bias(counts.to(torch.int8)),
    )


def many_arguments():
    return (
        randn(70, 12),
        torch.randint(9, (1, 4, 3, 7)) / 4,
        torch.randint(-99, 99, (4, 2, 5), dtype=torch.int32),
    )


@BOTH
def test_buffers_images_numbers_and_constants(target):
    model = Function(many_shaders, gains=randn(4))
    check(
        model, *many_arguments(), then=[many_arguments()], tolerance=1e-6, target=target, custom_ops=SHADERS
    )


@BOTH
def test_results_keep_their_bindings_however_they_are_used(target):
    def forward(a, b):
        y, z, w = ops.both_ways(a, b)
        return w, z + 1, y, *ops.both_ways(b, b)[::-1], ops.both_ways(b, a)[1]

    check(forward, randn(5), randn(5), target=target, custom_ops=shaders_for(ops.both_ways))


@BOTH
def test_samplers(target):
    operators = ops.bordered, ops.on_white, ops.mirrored, ops.clamped
    check(
        lambda x: [op(x) for op in operators],
        randn(1, 4, 5, 7),
        target=target,
        custom_ops=shaders_for(*operators),
    )


def conv_shader_conv(op):
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), Function(op), nn.Conv2d(4, 5, 3)).eval()


@pytest.mark.parametrize(
    ("op", "width"), [(ops.scale_add, 5), *((ops.rgba_bias, width) for width in (5, 16, 131))]
)
def test_a_shader_between_convolutions_is_one_partition(op, width):
    model, x = conv_shader_conv(op), randn(1, 3, 6, width)
    program = compiled(model, x, target="vgf", custom_ops=shaders_for(op))
    assert len(program.partitions) == 1 and not steps_of(program)
    assert_matches(rushlight.load(program)(x), model(x), 1e-5)


def test_with_only_shaders_those_in_a_row_are_one_partition():
    model, x = conv_shader_conv(lambda x: ops.rgba_bias(ops.rgba_bias(x))), randn(1, 3, 6, 5)
    target = targets.Vulkan(only_shaders=True)
    program = compiled(model, x, target=target, custom_ops=shaders_for(ops.rgba_bias))
    assert len(program.partitions) == 1 and steps_of(program)["conv"] == 2
    assert_matches(rushlight.load(program)(x), model(x), 1e-5)


@BOTH
def test_a_shader_stays_in_float_in_a_quantized_model(target):
    model, x = conv_shader_conv(ops.rgba_bias), randn(1, 3, 9, 9)
    program = compiled(
        model, x, target=target, custom_ops=shaders_for(ops.rgba_bias), quantize="int8", calibration=[x]
    )
    assert len(program.partitions) == 1
    assert decibels(rushlight.load(program)(x), model(x)) > 30


@BOTH
def test_models_in_several_threads(target):
    program = compiled(
        conv_shader_conv(ops.scale_add),
        randn(1, 3, 6, 5),
        target=target,
        custom_ops=shaders_for(ops.scale_add),
    )
    inputs = randn(20, 1, 3, 6, 5)
    wanted = list(map(rushlight.load(program), inputs))
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: list(map(rushlight.load(program), inputs)), range(4)):
            assert_matches(got, wanted, 0)


def test_sources_and_the_command(tmp_path):
    x = randn(1, 4, 5, 7)
    (tmp_path / "around.comp").write_text(ops.AROUND)
    (tmp_path / "around.spv").write_bytes(spirv_of(ops.AROUND))
    (tmp_path / "windows.comp").write_text(ops.AROUND, "utf-8-sig", newline="\r\n")
    for source in (spirv_of(ops.AROUND), tmp_path / "around.spv", str(tmp_path / "windows.comp")):
        check(ops.clamped, x, target="vulkan", custom_ops={ops.clamped: Shader(source)})
    torch.export.save(torch.export.export(Function(ops.bordered), (x,)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x)
    for line in (
        "compile model.pt2 --target vulkan --shader shaded.bordered "
        "around.comp,filter=linear,address_mode=clamp_to_border",
        "run model.pte x.npy -o y.npy",
    ):
        subprocess.run(["rushlight", *line.split()], cwd=tmp_path, check=True, capture_output=True)
    assert_matches(np.load(tmp_path / "y.npy"), ops.bordered(x), 1e-5)


IMAGE = (1, 4, 3, 5)


@pytest.mark.parametrize(
    ("shader", "shape", "message"),
    [
        (
            on_buffers("y[0] = nothing;"),
            (4,),
            r"GLSL does not compile:\nshader:6: error: 'nothing' : undeclared",
        ),
        (lambda: b"\x03\x02\x23\x07 and so on", (4,), "SPIR-V is invalid: it has no header"),
        (lambda: spirv_of(ops.SCALE_ADD)[:-12], (4,), "SPIR-V is invalid"),
        (lambda: (code := spirv_of(ops.SCALE_ADD))[:-8] + code[-4:], (4,), "SPIR-V is invalid: error"),
        (lambda: ops.SCALE_ADD.encode("utf-16"), (4,), "save it as UTF-8"),
        ("missing.comp", (4,), "missing.comp"),
        (Shader(ops.SCALE_ADD, entry_point="other"), (4,), "no compute shader named 'other'"),
        (glsl(buffer(0, "", "float x[]"), body=""), (4,), r"\.py:.*1 bindings.*takes 1 tensors and gives 1"),
        (
            glsl(buffer(1, "readonly", "float x[]"), buffer(0, "writeonly", "float y[]"), body=""),
            (4,),
            "input 0 goes to binding 0.*only write",
        ),
        (
            on_buffers("", item="int"),
            (4,),
            r"input 0 is float32\[4\], but the buffer at binding 0 holds int32",
        ),
        (on_buffers("", item="vec3"), (12,), "leaves gaps"),
        (on_buffers("", item="vec4"), (6,), "items of 16 bytes, which do not divide it"),
        (
            glsl(buffer(0, "", "float x[4]"), buffer(1, "", "float y[5]"), body=""),
            (4,),
            "output 0.*has 5 items",
        ),
        (
            on_buffers("", more="layout(push_constant) uniform P { float p; };"),
            (4,),
            "push constants.*constant_id",
        ),
        (
            on_buffers("", more="layout(binding = 2) uniform U { float u; };"),
            (4,),
            "binding 2 is a uniform buffer",
        ),
        (ops.RGBA_BIAS, (1, 3, 3, 5), "3 channels of float32.*pad the channels"),
        (ops.RGBA_BIAS, (1, 2, 3, 5), "output 0 has 2 channels of float32.*is VK_FORMAT_R32G32B32A32_SFLOAT"),
        (ops.RGBA_BIAS, (2, 4, 3, 5), r"must be \[1, channels, height, width\]"),
        (on_images("ivec4(0)", "rgba32i", "i"), IMAGE, "holds int32"),
        (Shader(ops.RGBA_BIAS, filter="cubic"), IMAGE, "no filter 'cubic'; choose from nearest, linear"),
        (Shader(ops.RGBA_BIAS, filter=["linear"] * 2), IMAGE, "2 entries, but the shader samples 1"),
        (Shader(ops.SCALE_ADD, invocations=lambda shape: 0), (4,), "0 x 1 x 1 invocations"),
        (Shader(ops.SCALE_ADD, invocations=lambda shape: 1.5), (4,), "one to three integers"),
    ],
    ids=lambda given: "",
)
def test_a_bad_shader(shader, shape, message):
    shader = shader if isinstance(shader, Shader) else Shader(shader() if callable(shader) else shader)
    with pytest.raises(rushlight.Error, match=message):
        compiled(ops.scale_add, randn(shape), target="vulkan", custom_ops={ops.scale_add: shader})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cpu"}, "CPU cannot run shaded.scale_add.*choose vgf or vulkan"),
        ({"keep_on_cpu": "scale_add"}, "CPU cannot run.*keep_on_cpu names"),
        ({"shapes": [{0: torch.export.Dim("n")}]}, "need fixed sizes"),
        ({"runtime": "executorch"}, "no back end for the target vulkan"),
    ],
)
def test_a_shader_that_cannot_be_placed(options, message):
    with pytest.raises(rushlight.Error, match=message):
        compiled(
            ops.scale_add, randn(4), custom_ops=shaders_for(ops.scale_add), **{"target": "vulkan"} | options
        )


def test_no_number_is_dropped():
    with pytest.raises(rushlight.InputError, match=r"no place for the argument 0.5.*constant_id = 0"):
        compiled(
            lambda x: ops.affine(x, 0.5),
            randn(4),
            target="vulkan",
            custom_ops={ops.affine: Shader(ops.SCALE_ADD)},
        )


def test_too_many_groups():
    shader = Shader(on_buffers("y[gl_GlobalInvocationID.x] = 0;", local=""))
    program = compiled(ops.scale_add, randn(100_000), target="vulkan", custom_ops={ops.scale_add: shader})
    with pytest.raises(rushlight.UnsupportedError, match=r"100000 x 1 x 1 groups.*larger local size"):
        rushlight.load(program)


def in_a_new_process(code, folder, **environment):
    result = subprocess.run(
        [sys.executable, "-c", f"import os, numpy, rushlight\n{code}"],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")

    def everything(m, *args):
        return many_shaders(m, *args), ops.on_white(args[1]), ops.mirrored(args[1])

    compiled(
        Function(everything, gains=randn(4)), *many_arguments(), target="vulkan", custom_ops=SHADERS
    ).save(folder / "many.pte")
    np.savez(folder / "many.npz", *many_arguments())
    for target in ("vgf", "vulkan"):
        compiled(
            conv_shader_conv(ops.rgba_bias),
            randn(1, 3, 6, 5),
            target=target,
            custom_ops=shaders_for(ops.rgba_bias),
        ).save(folder / f"{target}.pte")
    return folder


def test_the_validation_layer_finds_nothing(saved):
    """It lists the objects that are left when the device goes, too."""
    code = """
net = rushlight.load("many.pte")
for _ in range(3): net(*numpy.load("many.npz").values())
assert "libVkLayer_khronos_validation" in open("/proc/self/maps").read()
del net"""
    checks = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
    said = in_a_new_process(
        code, saved, VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation", VK_LAYER_ENABLES=checks
    )
    assert "Validation" not in said and "VUID" not in said, said


@BOTH
def test_runs_leak_nothing(target, saved):
    code = f"""
import ctypes
class Heap(ctypes.Structure): _fields_ = [("counts", ctypes.c_size_t * 10)]
ask = ctypes.CDLL(None).mallinfo2
ask.restype = Heap
net, x, used = rushlight.load("{target}.pte"), numpy.ones((1, 3, 6, 5), "f"), []
for runs in (200, 1000):
    for _ in range(runs): net(x)
    heap = ask().counts
    used.append((heap[4] + heap[7], len(os.listdir("/proc/self/fd"))))
assert used[1][0] - used[0][0] < 8000 and used[1][1] == used[0][1], used"""
    in_a_new_process(code, saved)


def test_the_emulation_layer_is_found_and_named(saved):
    said = in_a_new_process(
        "assert rushlight.backends()['vgf'] is None; rushlight.load('vgf.pte')", saved, PATH=""
    )
    assert said.count("graphs run in Arm's emulation layer") == 1


@pytest.mark.parametrize(
    ("environment", "unavailable", "fix"),
    [
        ({"RUSHLIGHT_TOOLS": ""}, ["vgf"], "pip install 'rushlight[vgf]'"),
        ({"VK_ICD_FILENAMES": "/dev/null"}, ["vgf", "vulkan"], "apt install mesa-vulkan-drivers"),
        ({"LD_LIBRARY_PATH": "no_loader"}, ["vgf", "vulkan"], "apt install libvulkan1"),
    ],
)
def test_what_is_missing_is_named(environment, unavailable, fix, saved):
    (saved / "no_loader").mkdir(exist_ok=True)
    for name in ("libvulkan.so", "libvulkan.so.1"):
        (saved / "no_loader" / name).write_text("no library")
    code = f"""
for target in ("vgf", "vulkan"):
    try:
        rushlight.load(target + ".pte")
        assert target not in {unavailable} and rushlight.backends()[target] is None
    except rushlight.UnsupportedError as error:
        assert target in {unavailable} and {fix!r} in str(error), error
        assert {fix!r} in rushlight.backends()[target]"""
    in_a_new_process(code, saved, **environment)


def test_a_forked_child_loads_again(saved):
    code = """
net, x = rushlight.load("vulkan.pte"), numpy.ones((1, 3, 6, 5), "f")
wanted = net(x)
if os.fork() == 0:
    try:
        net(x)
    except rushlight.Error as error:
        is_right = (rushlight.load("vulkan.pte")(x) == wanted).all()
        os._exit(0 if "load the model again" in str(error) and is_right else 1)
    os._exit(1)
assert os.wait()[1] == 0"""
    in_a_new_process(code, saved)
