"""Writes dist/rushlight-gpu-check.tar.xz, which runs check.py on a machine that has only a Vulkan driver."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path

import rushlight
import torch
from gpu_cases import FAMILIES, make
from tiny_models import saved_model

from bench.contest import compile_once
from bench.engines.vulkan import ON_VULKAN
from gpu_bundle import check

ROOT = Path(__file__).resolve().parents[2]
NAME = "rushlight-gpu-check"
LAUNCHER = """#!/bin/sh
cd "$(dirname "$0")"
export PYTHONHOME="$PWD" PYTHONPATH="$PWD/site" LD_LIBRARY_PATH="$PWD/lib:$LD_LIBRARY_PATH"
exec ./python -s -m gpu_bundle.check
"""
# The driver may need newer ones than ours.
SYSTEMS_OWN = re.compile(r"lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+|expat)\.so")


def cases():
    os.environ["RUSHLIGHT_ISA"] = "generic"
    for family in FAMILIES:
        for seed in range(6):
            case = make(family, seed)
            calls = torch.utils._pytree.tree_map(torch.Tensor.numpy, [case.args, *case.then])
            programs = (case.compile(target=target) for target in ("vulkan", "cpu"))
            yield f"{family.__name__}-{seed}", *programs, calls, case.tolerance
    with tempfile.TemporaryDirectory() as folder:
        saved_model(folder, "llama")
        for form, tolerance in {"float": 1e-4, "da8w4": 0.05}.items():
            programs = (rushlight.llm.compile(folder, form, 330, target=each) for each in ("vulkan", "cpu"))
            yield f"llama-{form}", *programs, [list(range(end)) for end in (9, 10, 300, 301)], tolerance
    del os.environ["RUSHLIGHT_ISA"]


def write_cases():
    all_cases = {
        name: (bytes(on_gpu), calls, check.results_of(on_cpu, calls), tolerance)
        for name, on_gpu, on_cpu, calls, tolerance in cases()
    }
    Path("cases").write_bytes(pickle.dumps(all_cases))


def write_models():
    for workload in check.WORKLOADS:
        workload.export()
        for engine in ON_VULKAN:
            assert not engine.suits(workload) or compile_once(engine, workload)
    for pattern in ("*.pt", "*.pt2", "*.pnnx.*", "*.onnx", "*.py"):
        for path in Path("models").rglob(pattern):
            path.unlink()


def copy_python():
    unused = shutil.ignore_patterns("__pycache__", "test", "tests", "config-*", "*.a")
    shutil.copy(sys.executable, "python")
    library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(library, Path("lib", library.name), ignore=unused)
    installed = Path(sysconfig.get_path("platlib"))
    packages = [path for name in ("numpy*", "ncnn*", "pnnx-*") for path in installed.glob(name)]
    for path in [*packages, ROOT / "python/rushlight", ROOT / "bench", Path(__file__).parent]:
        shutil.copytree(path, Path("site", path.name), ignore=unused)
    needed = subprocess.check_output(["ldd", "python", rushlight._native.__file__], text=True)
    loader = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libvulkan.so.1")
    for path in [loader, *map(Path, re.findall(r"=> (\S+)", needed))]:
        if not SYSTEMS_OWN.match(path.name):
            shutil.copy(path, "lib")


def main():
    folder = ROOT / "build" / NAME
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with chdir(folder):
        write_cases()
        write_models()
        copy_python()
        Path("check").write_text(LAUNCHER)
        Path("check").chmod(0o755)
    (ROOT / "dist").mkdir(exist_ok=True)
    archive = ROOT / "dist" / f"{NAME}.tar.xz"
    subprocess.run(["tar", "-cJf", archive, "-C", folder.parent, NAME], check=True)
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB")
    assert archive.stat().st_size < 60e6


if __name__ == "__main__":
    main()
