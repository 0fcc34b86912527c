"""Our declarations of ONNX Runtime and of Arm's Vulkan extensions, against their makers' headers.

Debian 12 and the wheels have no such headers, so a build cannot need them. These come from conda-forge, which
takes `micromamba` on the PATH.
"""

import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[2]
RUN = ROOT / "src" / "backends" / "vulkan" / "run"
PACKAGES = ["onnxruntime-cpp=1.24.2=*_cpu", "libvulkan-headers=1.4.341.0"]
GENERATED = ROOT / "build" / "develop" / "src"
COMPILE = ["c++", "-std=c++20", f"-I{ROOT}/src", f"-I{ROOT}/include", f"-I{GENERATED}"]

ORT_PRELUDE = """
#include <onnxruntime/core/session/onnxruntime_c_api.h>
#include <type_traits>
#include "backends/qnn/run/ort_api.h"
using namespace rushlight::qnn::ort;
template <class T> using Plain = std::conditional_t<std::is_enum_v<T>, int, T>;
template <class Result, class... Parameters>
Function<Result(Plain<Parameters>...)> ours(Result (*)(Parameters...));
static_assert(kApiVersion == ORT_API_VERSION);
"""


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("headers") / "env"
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "--no-deps", *PACKAGES], check=True
    )
    return prefix / "include"


def test_onnx_runtimes_slots_and_signatures(upstream):
    header = (upstream / "onnxruntime/core/session/onnxruntime_c_api.h").read_text()
    with_underscores = {name.replace("_", ""): name for name in re.findall(r"\b[A-Z]\w+_\w+", header)}
    declared = re.findall(r"k(\w+)\{\d+\};", (ROOT / "src/backends/qnn/run/ort_api.h").read_text())
    assert len(declared) > 20
    code = ORT_PRELUDE
    for name in declared:
        theirs = with_underscores.get(name, name)
        code += f"static_assert(k{name}.slot * sizeof(void*) == offsetof(OrtApi, {theirs}));\n"
        code += (
            f"static_assert(std::is_same_v<decltype(k{name}), const decltype(ours(OrtApi().{theirs}))>);\n"
        )
    subprocess.run(
        [*COMPILE, f"-I{upstream}", "-fsyntax-only", "-xc++", "-"], input=code, text=True, check=True
    )


def test_vulkans_constants_and_layouts(upstream, tmp_path):
    """One program prints them all, once with our declarations and once with Khronos's."""
    ours = (RUN / "api.h").read_text()
    numbers = re.findall(r"constexpr \w+ (VK_\w+)", ours)
    for name, body in re.findall(r"struct (\w+) \{(.*?)\};", ours, re.DOTALL):
        numbers.append(f"sizeof({name})")
        for field in re.findall(r"(\w+);", body):
            numbers += [f"offsetof({name}, {field})", f"sizeof({name}::{field})"]
    assert len(numbers) > 150
    lines = [f'std::printf("{each} %lld\\n", (long long){each});' for each in numbers]
    code = '#include <cstddef>\n#include <cstdio>\n#include "backends/vulkan/run/api.h"\n'
    code += "int main() {" + "\n".join(lines) + "}"

    def printed(*options):
        subprocess.run(
            [*COMPILE, *options, "-o", tmp_path / "print", "-xc++", "-"], input=code, text=True, check=True
        )
        return subprocess.check_output([tmp_path / "print"], text=True)

    assert "define VK_ARM_data_graph 1" in (upstream / "vulkan/vulkan_core.h").read_text()
    assert printed() == printed(f"-I{upstream}")


def test_the_run_half_builds_with_khronoss_declarations(upstream):
    """That checks each call against the function's real signature."""
    subprocess.run([*COMPILE, f"-I{upstream}", "-fsyntax-only", *RUN.glob("*.cpp")], check=True)
