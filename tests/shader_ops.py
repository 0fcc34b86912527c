"""Operators, each with a shader that should equal it."""

import base64
import subprocess

import torch
import torch.nn.functional as F
from rushlight import Shader

SHADERS = {}
FLAT = "layout(local_size_x = 64) in;"
TILED = "layout(local_size_x = 8, local_size_y = 8) in;"
EACH_ELEMENT = "uint i = gl_GlobalInvocationID.x; if (i >= y.length()) return;"
EACH_TEXEL = """ivec2 p = ivec2(gl_GlobalInvocationID.xy); if (any(greaterThanEqual(p, imageSize(y)))) return;
    vec2 centre = (vec2(p) + 0.5) / vec2(imageSize(y));"""


def buffer(binding, access, member):
    return f"layout(binding = {binding}) {access} buffer B{binding} {{ {member}; }};"


def glsl(*declarations, body):
    return "\n".join(["#version 450", *declarations, f"void main() {{ {body} }}"])


def on_buffers(body, local=FLAT, item="float", more=""):
    return glsl(
        more, local, buffer(0, "readonly", f"{item} x[]"), buffer(1, "writeonly", f"{item} y[]"), body=body
    )


def on_images(value, format="rgba32f", kind=""):
    return glsl(
        TILED,
        f"layout(binding = 0) uniform {kind}sampler2D x;",
        f"layout(binding = 1, {format}) writeonly uniform {kind}image2D y;",
        body=f"{EACH_TEXEL} imageStore(y, p, {value});",
    )


def spirv_of(source):
    command = ["glslc", "-fshader-stage=compute", "-o", "-", "-"]
    return subprocess.run(command, input=source.encode(), capture_output=True, check=True).stdout


def payload_of(source, groups, is_image=False):
    """For a shader with one input and one output, as Arm's converter takes it."""
    payload = {
        "entry_point": "main",
        "workgroup_sizes": groups,
        "shader_language": "SPIR-V",
        "shader_code": base64.b64encode(spirv_of(source)).decode(),
    }
    for binding, (side, image) in enumerate(
        [("input", "COMBINED_IMAGE_SAMPLER"), ("output", "STORAGE_IMAGE")]
    ):
        payload |= {
            f"{side}_0_binding": binding,
            f"{side}_0_descriptorset": 0,
            f"{side}_0_vkdescriptortype": f"VK_DESCRIPTOR_TYPE_{image if is_image else 'STORAGE_BUFFER'}",
            f"{side}_0_vkformat": f"VK_FORMAT_{'R32G32B32A32' if is_image else 'R32'}_SFLOAT",
        }
    return payload


def define(name, schema, function, source, **options):
    torch.library.define(f"shaded::{name}", schema)
    torch.library.impl(f"shaded::{name}", "default", function)
    SHADERS[f"shaded::{name}"] = Shader(source, **options)
    return getattr(torch.ops.shaded, name)


def sampled_around(x, mode, padding):
    """Twice as many texels each way, over a square that reaches past the image."""
    rows, columns = ((torch.arange(2 * size, device=x.device) + 0.5) / size - 1 for size in x.shape[2:])
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[None] * 1.5
    return F.grid_sample(x, grid, mode, padding, align_corners=False)


UNARY = "(Tensor x) -> Tensor"
SCALE_ADD = on_buffers(f"{EACH_ELEMENT} y[i] = x[i] * 2 + 5;")
RGBA_BIAS = on_images("textureLod(x, centre, 0) + vec4(10, 20, 30, 40)")
AROUND = on_images("textureLod(x, centre * 1.5 - 0.25, 0)")

scale_add = define("scale_add", UNARY, lambda x: x * 2 + 5, SCALE_ADD)
rgba_bias = define(
    "rgba_bias", UNARY, lambda x: x + torch.arange(10, 50, 10, device=x.device).view(4, 1, 1), RGBA_BIAS
)
grey_bias = define("grey_bias", UNARY, lambda x: x + 7, on_images("texelFetch(x, p, 0) + 7", "r32f"))
pair_bias = define("pair_bias", UNARY, lambda x: x + 7, on_images("texelFetch(x, p, 0) + 7", "rg32f"))
half_bias = define("half_bias", UNARY, lambda x: x + 7, on_images("texelFetch(x, p, 0) + 7", "rgba16f"))
byte_bias = define("byte_bias", UNARY, lambda x: x + 7, on_images("texelFetch(x, p, 0) + 7", "rgba8i", "i"))
by_fours = define(
    "by_fours", UNARY, lambda x: x * 3, on_buffers(f"{EACH_ELEMENT} y[i] = x[i] * 3;", item="vec4")
)
squares = define(
    "squares", UNARY, lambda x: x * x, on_buffers(f"{EACH_ELEMENT} y[i] = x[i] * x[i];", item="int")
)
bordered = define(
    "bordered",
    UNARY,
    lambda x: sampled_around(x, "bilinear", "zeros"),
    AROUND,
    filter="linear",
    address_mode="clamp_to_border",
)
on_white = define(
    "on_white",
    UNARY,
    lambda x: sampled_around(x - 1, "bilinear", "zeros") + 1,
    AROUND,
    filter="linear",
    address_mode="clamp_to_border",
    border_color="opaque_white",
)
mirrored = define(
    "mirrored",
    UNARY,
    lambda x: sampled_around(x, "bilinear", "reflection"),
    AROUND,
    filter="linear",
    address_mode=["mirrored_repeat"],
)
clamped = define("clamped", UNARY, lambda x: sampled_around(x, "nearest", "border"), AROUND)
affine = define(
    "affine",
    "(Tensor x, float factor, int offset=4, bool negate=False) -> Tensor",
    lambda x, factor, offset=4, negate=False: (x * factor + offset) * (-1 if negate else 1),
    on_buffers(
        f"{EACH_ELEMENT} y[i] = (x[i] * factor + offset) * (negate ? -1 : 1);",
        more="""layout(constant_id = 0) const float factor = 0; layout(constant_id = 1) const int offset = 0;
        layout(constant_id = 2) const bool negate = false;""",
    ),
)
# Its local size has one axis, but it reads two.
add_row = define(
    "add_row",
    "(Tensor x, int width) -> Tensor",
    lambda x, width: x + torch.arange(len(x), device=x.device)[:, None],
    on_buffers(
        """uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
        if (column < width) y[row * width + column] = x[row * width + column] + row;""",
        more="layout(constant_id = 0) const uint width = 1;",
    ),
)
# It has one invocation for each element of its input, which is more than its output has.
first_of_three = define(
    "first_of_three",
    UNARY,
    lambda x: x[::3].clone(),
    on_buffers("uint i = gl_GlobalInvocationID.x; if (i < x.length() && i % 3 == 0) y[i / 3] = x[i];"),
    invocations=lambda shape: 3 * shape[0],
)
mixed = define(
    "mixed",
    "(Tensor image, Tensor gains) -> (Tensor, Tensor)",
    lambda image, gains: (image * gains.view(4, 1, 1), image.sum(1)),
    glsl(
        TILED,
        "layout(binding = 3, rgba32f) readonly uniform image2D x;",
        buffer(5, "readonly", "vec4 gains[1]"),
        "layout(set = 1, binding = 0, rgba32f) writeonly uniform image2D y;",
        "layout(set = 1, binding = 1) writeonly buffer Sums { float sums[]; };",
        body=f"""{EACH_TEXEL} imageStore(y, p, imageLoad(x, p) * gains[0]);
        sums[p.y * imageSize(y).x + p.x] = dot(imageLoad(x, p), vec4(1));""",
    ),
)
both_ways = define(
    "both_ways",
    "(Tensor x, Tensor other) -> (Tensor, Tensor, Tensor)",
    lambda x, other: (x + other, x - 2 * other, x * other),
    glsl(
        FLAT,
        *(buffer(binding, "", f"float {name}[]") for binding, name in enumerate("abyzw")),
        body=f"{EACH_ELEMENT} y[i] = a[i] + b[i]; z[i] = a[i] - 2 * b[i]; w[i] = a[i] * b[i];",
    ),
)
