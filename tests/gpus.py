"""Runs Python under Vulkan's validation layer, on lavapipe or on a driver that makes it seem another."""

import json
import os
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"
VALIDATION = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
# Lavapipe's new memory would hold zeros, and a real GPU's need not.
POISON = {"LVP_POISON_MEMORY": "1"}
IS_VALIDATED = 'assert "libVkLayer_khronos_validation" in open("/proc/self/maps").read()'


def environment_of(gpu, folder):
    """`gpu` has the words of backends/other_gpu.cpp, or is "recent", which has cooperative matrices."""
    if gpu == "recent":
        mesa = BUILD / "mesa"
        return {
            "VK_ICD_FILENAMES": str(next(mesa.glob("share/vulkan/icd.d/lvp*.json"))),
            "VK_LAYER_PATH": str(mesa / "share/vulkan/explicit_layer.d"),
            "LD_LIBRARY_PATH": str(mesa / "lib"),
            "VK_LAYER_VALIDATE_SYNC": "1",
        }
    driver = {
        "library_path": str(BUILD / "develop/tests/libother_gpu.so"),
        "api_version": "1.1.0" if "old" in gpu else "1.3.0",
    }
    (folder / "driver.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return {
        "VK_ICD_FILENAMES": str(folder / "driver.json"),
        "OTHER_GPU": gpu,
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }


def run_on(gpu, code, folder, check=True):
    """The code finds `rushlight` and `np` imported. The layer must stay silent."""
    environment = (
        os.environ
        | VALIDATION
        | POISON
        | {"RUSHLIGHT_CACHE": str(folder / "cache")}
        | environment_of(gpu, folder)
    )
    line = [sys.executable, "-c", f"import numpy as np, rushlight\n{code}"]
    result = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    said = result.stdout + result.stderr
    assert "VUID" not in said and "Validation " not in said, said[:4000]
    assert not check or result.returncode == 0, said[-4000:]
    return result
