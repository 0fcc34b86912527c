"""The engines that run on a GPU, with whatever driver the machine has."""

import os
import sys
from pathlib import Path
from typing import Any

from bench.engines.engine import Run
from bench.engines.ncnn import Ncnn
from bench.engines.rushlight import Rushlight
from bench.workload import FP16, Workload


def best_gpu() -> str:
    import rushlight

    found = rushlight.backends()
    if found["vulkan"]:
        sys.exit(found["vulkan"])
    return next(name for name in found if name.startswith("vulkan:")).removeprefix("vulkan:")


def limit_software_driver(threads: int) -> None:
    os.environ["LP_NUM_THREADS"] = str(threads)


class RushlightVulkan(Rushlight):
    setting = "vulkan"

    def arguments(self, workload: Workload) -> list[str]:
        return [*super().arguments(workload), "--target", "vulkan"]

    def load(self, file: Path, threads: int) -> Run:
        limit_software_driver(threads)
        return super().load(file, threads)


class NcnnVulkan(Ncnn):
    """`without` names the options that are off, since the best choice differs from driver to driver."""

    def __init__(self, setting: str, form: str, *without: str) -> None:
        self.setting, self.form, self.without = setting, form, without

    def file(self, workload: Workload) -> Path:
        return Ncnn().file(workload)

    def configure(self, net: Any, threads: int) -> None:
        limit_software_driver(threads)
        if self.form != FP16:
            super().configure(net, threads)
        net.opt.use_vulkan_compute = True
        net.set_vulkan_device(0)
        for option in self.without:
            setattr(net.opt, option, False)


ON_VULKAN = [
    RushlightVulkan(),
    *(
        NcnnVulkan(setting, form, *without)
        for form in ("", FP16)
        for setting, without in {
            "vulkan": [],
            "vulkan without subgroups": ["use_subgroup_ops"],
            "vulkan without large Winograd": ["use_winograd43_convolution", "use_winograd63_convolution"],
            "vulkan without Winograd": ["use_winograd_convolution"],
        }.items()
    ),
]
