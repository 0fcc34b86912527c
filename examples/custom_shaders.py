"""Runs two operators of our own as GPU shaders, in a VGF file and on plain Vulkan."""

import rushlight
import torch

SCALE_ADD = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Input { float x[]; };
layout(binding = 1) writeonly buffer Output { float y[]; };

void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < y.length()) y[i] = x[i] * 2 + 5;
}
"""

RGBA_BIAS = """#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) uniform sampler2D x;
layout(binding = 1, rgba32f) writeonly uniform image2D y;

void main() {
  ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
  ivec2 size = imageSize(y);
  if (any(greaterThanEqual(texel, size))) return;
  imageStore(y, texel, textureLod(x, (vec2(texel) + 0.5) / vec2(size), 0) + vec4(10, 20, 30, 40));
}
"""

torch.library.define("example::scale_add", "(Tensor x) -> Tensor")
torch.library.define("example::rgba_bias", "(Tensor x) -> Tensor")


# A "default" implementation serves for eager PyTorch, and tells `torch.export` the shapes.
def scale_add(x: torch.Tensor) -> torch.Tensor:
    return x * 2 + 5


def rgba_bias(x: torch.Tensor) -> torch.Tensor:
    return x + torch.tensor([10.0, 20.0, 30.0, 40.0], device=x.device).view(4, 1, 1)


torch.library.impl("example::scale_add", "default", scale_add)
torch.library.impl("example::rgba_bias", "default", rgba_bias)


class Model(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.ops.example.scale_add(x), torch.ops.example.rgba_bias(image)


shaders = {
    "example::scale_add": rushlight.Shader(SCALE_ADD),
    "example::rgba_bias": rushlight.Shader(RGBA_BIAS),
}
args = torch.randn(4, 4), torch.randn(1, 4, 3, 5)

for target in ("vgf", "vulkan"):
    rushlight.compile(Model(), args, target=target, custom_ops=shaders).save(f"{target}.pte")
    results = rushlight.load(f"{target}.pte")(*args)
    for name, got, wanted in zip(shaders, results, Model()(*args), strict=True):
        print(f"{name} on {target}: largest error {(got - wanted).abs().max():.1e}")
