"""The example firmware, under qemu."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function
from torch import nn

ROOT = Path(__file__).parents[2]
BOARDS = {"cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}


def keyword_spotter():
    """Of the shape in MLPerf Tiny: 49 frames of 10 coefficients, and 12 words."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU()]
    for layer in layers[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12)).eval()


def write_if_changed(path, content):
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def configure(core, name, program, x, **more):
    """The folder stays, so that the next build is short."""
    folder = ROOT / "build" / f"{name}-{core}"
    folder.mkdir(exist_ok=True)
    write_if_changed(folder / "model.pte", bytes(program))
    write_if_changed(folder / "input.bin", x.numpy().tobytes())
    options = more | {
        "CMAKE_BUILD_TYPE": "MinSizeRel",
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake/toolchains/cortex-m.cmake",
        "CORTEX_M": core,
        "RUSHLIGHT_COMMAND": ROOT / "build/develop/bin/rushlight",
        "MODEL": folder / "model.pte",
        "INPUT": folder / "input.bin",
    }
    definitions = [f"-D{key}={value}" for key, value in options.items()]
    subprocess.run(
        ["cmake", "-GNinja", "-S", ROOT / "examples/cortex_m", "-B", folder, *definitions], check=True
    )
    return folder


def run_firmware(core, name, program, x, wanted=None):
    """Without floats that are `wanted`, it must give the host's bytes."""
    folder = configure(core, name, program, x)
    subprocess.run(["cmake", "--build", folder], check=True)
    board = ["-M", BOARDS[core], "-nographic", "-semihosting", "-nic", "none", "-kernel", folder / "firmware"]
    result = subprocess.run(
        ["qemu-system-arm", *board], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    got = bytes.fromhex(result.stderr.split()[-1])
    if wanted is None:
        assert got == rushlight.load(program)(x).numpy().tobytes()
    else:
        np.testing.assert_allclose(np.frombuffer(got, np.float32), wanted.detach().flatten(), 1e-4, 1e-5)
    return folder


def section_bytes(path, pattern):
    listing = subprocess.check_output(["arm-none-eabi-size", "-A", path], text=True)
    return sum(int(size) for size in re.findall(rf"^\.(?:{pattern})\S* +(\d+)", listing, re.MULTILINE))


@pytest.fixture(scope="module")
def keywords():
    torch.manual_seed(0)
    samples = [(torch.randn(1, 1, 49, 10),) for _ in range(4)]
    return rushlight.compile(keyword_spotter(), samples[0], quantize="int8", calibration=samples), samples[0][
        0
    ]


@pytest.mark.parametrize(
    ("core", "multiply"),
    [("cortex-m4", "smlad"), pytest.param("cortex-m55", "vml[a-z]+v", marks=pytest.mark.sweep)],
)
def test_keyword_spotting(core, multiply, keywords):
    firmware = run_firmware(core, "keywords", *keywords) / "firmware"
    symbols = subprocess.check_output(["arm-none-eabi-nm", firmware], text=True)
    assert not re.search(r"malloc|sbrk|kMatmul|kConv\b", symbols)
    listing = subprocess.check_output(
        ["arm-none-eabi-objdump", "-d", "-marmv8.1-m.main", firmware], text=True
    )
    assert re.search(rf"\t{multiply}", listing)
    size = section_bytes(firmware, "text|data|ARM.exidx")
    print(f"{core}: firmware {size}")
    assert size <= 80_000


def test_the_core_is_small(keywords):
    folder = configure("cortex-m4", "core", *keywords, CMAKE_INTERPROCEDURAL_OPTIMIZATION="OFF")
    objects = re.findall(
        r"build (\S+/src/(?:base|format|runtime)/\S+\.obj):", (folder / "build.ninja").read_text()
    )
    subprocess.run(["cmake", "--build", folder, "--target", *objects], check=True)
    size = sum(section_bytes(folder / name, "text") for name in objects)
    print(f"cortex-m4: core {size}")
    assert 0 < size <= 40_000


@pytest.mark.sweep
@pytest.mark.parametrize("core", BOARDS)
def test_odd_sizes_and_more_kernels(core):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 21, 3),
        nn.Hardswish(),
        nn.MaxPool2d(2),
        nn.Conv2d(21, 37, 3),
        nn.Flatten(),
        nn.Linear(333, 7),
    )
    samples = [(torch.randn(1, 3, 13, 13),)]
    program = rushlight.compile(
        nn.Sequential(*layers).eval(), samples[0], quantize="int8", calibration=samples
    )
    run_firmware(core, "odd", program, samples[0][0])


@pytest.mark.sweep
@pytest.mark.parametrize("core", BOARDS)
def test_floats_that_are_compared(core):
    def forward(x):
        pooled = F.max_pool2d(x, 2).flatten()
        a, b = x.flatten()[:16], x.flatten()[16:32]
        return torch.cat(
            [pooled, a.maximum(b), a.minimum(b), a.abs().log(), b.exp().log1p(), (50 * a).softmax(0)]
        )

    torch.manual_seed(0)
    x = torch.randn(1, 8, 4, 4)
    run_firmware(core, "floats", rushlight.compile(Function(forward), (x,)), x, forward(x))


@pytest.mark.sweep
def test_scales_that_are_chosen_on_helium():
    torch.manual_seed(0)
    x = torch.randn(1, 32)
    program = rushlight.compile(nn.Linear(32, 8).eval(), (x,), quantize="da8w8")
    run_firmware("cortex-m55", "dynamic", program, x, rushlight.load(program)(x))
