"""The kernel tests' cases and whole models give this machine's results on other CPUs, under qemu."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
import torchvision
from checks import assert_matches
from ports import NODE
from torch import nn

from bench.weights import image_model, images

BUILD = Path(__file__).parents[2] / "build"
NEWEST = ["qemu-aarch64", "-cpu", "max,sve=off,pauth=off", BUILD / "aarch64/bin/replay"]
CPUS = {
    "neon": ["qemu-aarch64", "-cpu", "cortex-a53", BUILD / "aarch64/bin/replay"],
    "dotprod": ["qemu-aarch64", "-cpu", "cortex-a76", BUILD / "aarch64/bin/replay"],
    "i8mm": ["env", "RUSHLIGHT_ISA=i8mm", *NEWEST],
    "bf16": NEWEST,
    # Debian's qemu lacks SME2. The length of a vector is in bytes.
    "sme2": [
        BUILD / "qemu/bin/qemu-execve-aarch64",
        *("-cpu", "max,pauth=off,sme-default-vector-length=64,sme_fa64=off"),
        BUILD / "aarch64/bin/replay",
    ],
    "portable": ["qemu-x86_64", "-cpu", "Nehalem", BUILD / "develop/bin/replay"],
}
X86_WRAPPERS = {
    "avx2": "avx2",
    "avxvnni": "avx2",
    "avx512": "avx512",
    "avx512vnni": "avx512",
    "avx512bf16": "avx512",
}


def replay(command, cases, isa):
    assert cases
    result = subprocess.run([*command, *cases], capture_output=True, text=True)
    assert (result.returncode, result.stderr, result.stdout.strip()) == (0, "", isa)


@pytest.fixture(scope="module")
def kernel_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    command = [BUILD / "develop/bin/rushlight_tests", "--gtest_filter=Microkernels.*"]
    subprocess.run(
        command, env=os.environ | {"RUSHLIGHT_RECORD": str(folder)}, check=True, capture_output=True
    )
    return sorted(folder.iterdir())


def first_seeds(cases, seeds):
    """As arguments of `replay`. They must call every row of the table of microkernels."""

    def is_chosen(case):
        name, seed = case.name.split("-")
        return int(seed) < (4 * seeds if name == "IntegerLayers" else seeds)

    return ["--every-row", *filter(is_chosen, cases)]


@pytest.mark.parametrize("seeds", [8, pytest.param(1000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("isa", CPUS)
def test_kernels(isa, seeds, kernel_cases):
    replay(CPUS[isa], first_seeds(kernel_cases, seeds), isa)


@pytest.mark.parametrize("seeds", [8, pytest.param(1000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("program", ["replay.js", "replay-relaxed.js"])
def test_webassembly(program, seeds, kernel_cases, model_cases):
    replay([NODE, BUILD / "web/bin" / program], first_seeds(kernel_cases, seeds) + model_cases, "portable")


def small_cnn():
    block = torchvision.models.mobilenetv2.InvertedResidual
    layers = nn.Conv2d(3, 16, 3, 2), block(16, 24, 2, 4), block(24, 24, 1, 4), nn.Conv2d(24, 50, 3, padding=1)
    return image_model(
        nn.Sequential(*layers, nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(50, 9)), 40
    )


@pytest.fixture(scope="module")
def model_cases(tmp_path_factory):
    """Floats are held against PyTorch, and integers against this machine."""
    torch.manual_seed(0)
    cnn = small_cnn()
    encoder = (
        nn.TransformerEncoderLayer(36, 2, 300, activation="gelu", batch_first=True).eval(),
        (torch.randn(1, 19, 36),),
    )
    mlp = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 20)).eval(), (torch.randn(14, 96),)
    int8 = {"quantize": "int8", "calibration": [(images(40),) for _ in range(4)]}
    cases = []
    for (module, args), options, tolerance in [
        (cnn, {}, 1e-5),
        (cnn, int8, 0),
        (cnn, int8 | {"target": "cpu:aarch64"}, 0),
        (cnn, {"precision": "fp16"}, 1e-2),
        (encoder, {"target": "cpu:aarch64"}, 1e-5),
        (encoder, {"precision": "fp16"}, 1e-2),
        (cnn, {"precision": "bf16"}, 3e-2),
        (encoder, {"precision": "bf16"}, 1e-2),
        (cnn, int8 | {"quantize": "a16w8"}, 0),
        (mlp, {"quantize": "da8w8"}, 0),
        # Blocks are summed in float.
        ((mlp[0][0], mlp[1]), {"quantize": "da8w4"}, 1e-6),
    ]:
        program, folder = rushlight.compile(module, args, **options), tmp_path_factory.mktemp("model")
        here, eager = rushlight.load(program)(*args), module(*args).detach()
        assert_matches(here, eager, 0.2 if "quantize" in options else tolerance)
        program.save(folder / "model.pte")
        np.save(folder / "input0.npy", args[0])
        np.save(folder / "expected.npy", (here if "quantize" in options else eager).flatten())
        (folder / "tolerance").write_text(str(tolerance))
        cases.append(folder)
    return cases


@pytest.mark.parametrize("isa", CPUS)
def test_models(isa, model_cases):
    replay(CPUS[isa], model_cases, isa)


@pytest.mark.parametrize(
    ("isa", "asked"), [("neon", "dotprod"), ("dotprod", "i8mm"), ("bf16", "sme2"), ("portable", "avx2")]
)
def test_asking_for_more_than_the_cpu_has(isa, asked, model_cases):
    command = [*CPUS[isa], model_cases[0]]
    result = subprocess.run(
        command, env=os.environ | {"RUSHLIGHT_ISA": asked}, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert f"this CPU lacks '{asked}'; its best instruction set is '{isa}'" in result.stderr


def replay_through_simde(isa, cases, folder, monkeypatch):
    """Such a build is linked in the place of the portable one."""
    source, built = BUILD.parent / "src", BUILD / "develop"
    flags = ["-std=c++20", "-O1", "-ffp-contract=off", "-Wno-psabi", *["-DWITH_VNNI"] * ("vnni" in isa)]
    flags += ["-DWITH_VNNI", "-DWITH_BF16"] * ("bf16" in isa)
    flags += [f"-I{path}" for path in (Path(__file__).parent / "simde", source, BUILD.parent / "include")]
    flags += [
        f'-DRUSHLIGHT_SIMD_HEADER="kernels/simd/{X86_WRAPPERS[isa]}.h"',
        "-DRUSHLIGHT_CPU_FEATURES=kBaseline",
        "-DRUSHLIGHT_MICROKERNEL_TABLE=kMicrokernels_portable",
    ]
    # It has a fixed place, so that ccache finds it again.
    table = built / f"simde-{isa}.o"
    command = ["ccache", "clang++", *flags, "-c", source / "kernels/microkernels/table.cpp", "-o", table]
    subprocess.run(command, check=True)
    layers = ["-Wl,--start-group", *sorted(built.glob("src/librushlight_*.a")), "-Wl,--end-group", "-lfmt"]
    subprocess.run(
        ["clang++", table, *built.rglob("replay.cpp.o"), *layers, "-o", folder / "replay"], check=True
    )
    monkeypatch.setenv("RUSHLIGHT_ISA", "portable")
    replay([folder / "replay"], cases, "portable")


@pytest.mark.parametrize("isa", [each for each in X86_WRAPPERS if each != "avx512vnni"])
def test_what_this_cpu_lacks_through_simde(isa, kernel_cases, tmp_path, monkeypatch):
    """The build with BF16 has the rows of AVX-512 VNNI too."""
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    native = subprocess.run([BUILD / "develop/bin/replay"], capture_output=True, text=True)
    if native.stdout.strip() == isa:
        pytest.skip(f"this CPU has {isa}, so rushlight_tests runs it")
    assert f"this CPU lacks '{isa}'" in native.stderr
    replay_through_simde(isa, first_seeds(kernel_cases, 8), tmp_path, monkeypatch)


@pytest.mark.sweep
@pytest.mark.parametrize("isa", X86_WRAPPERS)
def test_all_x86_through_simde(isa, kernel_cases, model_cases, tmp_path, monkeypatch):
    replay_through_simde(isa, first_seeds(kernel_cases, 1000) + model_cases, tmp_path, monkeypatch)


def test_the_benchmark_calls_every_row():
    """It fails on a row that it has no arguments for. Its times are not looked at."""
    for command in (CPUS["sme2"], CPUS["portable"][-1:]):
        *emulator, program = command
        table = subprocess.check_output([*emulator, program.with_name("microkernel_bench"), "0"], text=True)
        assert ["portable", "gemm", "float32", "float32", "6x8"] in [
            row.split()[:5] for row in table.splitlines()
        ]
