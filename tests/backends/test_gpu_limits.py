"""A shader that asks more than the GPU has is refused, and what the GPU has is enabled."""

import subprocess

import numpy as np
import pytest
import rushlight
import shader_ops as ops
import torch
from checks import assert_matches, compiled
from gpus import IS_VALIDATED, run_on
from rushlight import Shader
from shader_ops import EACH_ELEMENT, buffer, glsl, on_buffers
from torch import randn

SCALE_ADD = f"{EACH_ELEMENT} y[i] = x[i] * 2 + 5;"


def with_shader(source, x, target="vulkan"):
    return compiled(ops.scale_add, x, target=target, custom_ops={ops.scale_add: Shader(source)})


def sharing(declaration, element):
    body = f"uint k = gl_LocalInvocationID.x; {element} = 5; barrier(); {EACH_ELEMENT}"
    return on_buffers(f"{body} y[i] = x[i] * 2 + {element};", f"{ops.FLAT} {declaration}")


# Lavapipe allows 1024 invocations, 32 KB of shared memory and 32 buffers.
@pytest.mark.parametrize("target", ["vgf", "vulkan"])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            on_buffers(SCALE_ADD, "layout(local_size_x = 1024, local_size_y = 1024) in;"),
            "local size of 1024 x 1024 x 1, and this GPU allows .* 1024 invocations in all",
        ),
        (sharing("shared float t[8193];", "t[k]"), "32772 bytes of shared memory, and this GPU allows 32768"),
        (
            sharing("struct S { float a; vec3 b; }; shared S t[33][32];", "t[k / 32][k % 32].a"),
            "33792 bytes of shared memory",
        ),
        (
            on_buffers(
                f"{EACH_ELEMENT} y[i] = clock2x32ARB().x;", more="#extension GL_ARB_shader_clock : require"
            ),
            "capability 5055, for which Rushlight enables no feature",
        ),
    ],
    ids=["invocations", "shared", "padding", "capability"],
)
def test_a_shader_beyond_the_limits(source, message, target):
    program = with_shader(source, randn(100), target)
    with pytest.raises(rushlight.UnsupportedError, match=message):
        rushlight.load(program)


@pytest.mark.parametrize(
    "source",
    [
        sharing("shared float t[8192];", "t[k]"),
        on_buffers(SCALE_ADD, "layout(local_size_x = 1024) in;"),
        on_buffers(
            f"float five = subgroupMax(5.0); {EACH_ELEMENT} y[i] = x[i] * 2 + five;",
            more="#extension GL_KHR_shader_subgroup_arithmetic : require",
        ),
    ],
    ids=["shared", "invocations", "subgroups"],
)
def test_a_shader_at_the_limits(source):
    x = randn(100)
    assert_matches(rushlight.load(with_shader(source, x))(x), ops.scale_add(x))


def test_shared_memory_that_follows_from_an_argument():
    declared = "layout(constant_id = 0) const int n = 1; shared float t[n > 8 ? 2 * n + 64 : 64];"
    body = f"t[gl_LocalInvocationID.x] = 1; {EACH_ELEMENT} y[i] = x[i] * t[gl_LocalInvocationID.x];"
    shaders = {ops.add_row: Shader(on_buffers(body, more=declared))}
    x = randn(1, 9)
    fitting, too_large = (
        compiled(lambda x, n=n: ops.add_row(x, n), x, target="vulkan", custom_ops=shaders)
        for n in (4064, 4065)
    )
    assert_matches(rushlight.load(fitting)(x), x)
    with pytest.raises(rushlight.UnsupportedError, match="32776 bytes of shared memory"):
        rushlight.load(too_large)


def test_too_many_buffers():
    names = [f"x{i}" for i in range(32)]
    source = glsl(
        ops.FLAT,
        *(buffer(i, "", f"float {name}[]") for i, name in enumerate([*names, "y"])),
        body=f"{EACH_ELEMENT} y[i] = {' + '.join(f'{name}[i]' for name in names)};",
    )
    schema = f"({', '.join(f'Tensor {name}' for name in names)}) -> Tensor"
    torch.library.define("limits::total", schema)
    torch.library.impl("limits::total", "default", lambda *terms: sum(terms))
    total = torch.ops.limits.total
    program = compiled(
        lambda x: total(*[x] * 32), randn(4), target="vulkan", custom_ops={total: Shader(source)}
    )
    with pytest.raises(rushlight.UnsupportedError, match="33 storage buffers, and this GPU allows 32"):
        rushlight.load(program)


def on_vulkan_1_1(program, x, folder, more=""):
    program.save(folder / "model.pte")
    np.save(folder / "x.npy", x)
    code = f'net = rushlight.load("model.pte"); {IS_VALIDATED}; np.save("y.npy", net(np.load("x.npy")))'
    result = run_on(f"old {more}", code, folder, check=False)
    return result.stderr if result.returncode != 0 else np.load(folder / "y.npy")


def in_type(item):
    return on_buffers(
        f"{EACH_ELEMENT} y[i] = x[i] * {item}(2) + {item}(5);",
        item=item,
        more="#extension GL_EXT_shader_explicit_arithmetic_types : require",
    )


@pytest.mark.parametrize(("item", "dtype"), [("float16_t", torch.float16), ("int8_t", torch.int8)])
def test_small_types_on_vulkan_1_1(item, dtype, tmp_path):
    x = torch.randint(-50, 50, (100,)).to(dtype)
    assert_matches(on_vulkan_1_1(with_shader(in_type(item), x), x, tmp_path), ops.scale_add(x), 0)


def test_a_feature_that_the_gpu_lacks(tmp_path):
    x = randn(8).half()
    said = on_vulkan_1_1(with_shader(in_type("float16_t"), x), x, tmp_path, "no_halves")
    assert "needs the feature shaderFloat16, which this GPU lacks" in said


def test_spirv_that_is_newer_than_the_gpu(tmp_path):
    line = ["glslc", "-fshader-stage=compute", "--target-env=vulkan1.3", "-o", "-", "-"]
    x = randn(8)
    program = with_shader(subprocess.check_output(line, input=ops.SCALE_ADD.encode()), x)
    assert_matches(rushlight.load(program)(x), ops.scale_add(x))
    assert "SPIR-V 1.6, and this GPU reads up to 1.4" in on_vulkan_1_1(program, x, tmp_path)
