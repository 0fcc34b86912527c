"""What the default checks add to compiling a module: python -m bench.checks"""

import statistics
import time
from typing import Any

import rushlight
import torch

from bench.report import number, table
from bench.workload import DA8W8, INT8, Workload

NAMES = ["resnet18", "resnet50", "minilm", "resnet18" + INT8, "resnet50" + INT8, "minilm" + DA8W8]
ROUNDS = 3


def seconds(workload: Workload, is_checked: bool) -> float:
    module, args = workload.build()
    options: dict[str, Any] = {"verify": is_checked}
    if workload.is_quantized:
        floor = None if is_checked else 0
        options["quantize"] = rushlight.Quantization(workload.form[1:], least_cosine=floor)
    if workload.is_int8:
        options["calibration"] = [tuple(map(torch.from_numpy, sample)) for sample in workload.samples()]
    start = time.perf_counter()
    rushlight.compile(module, args, **options)
    return time.perf_counter() - start


def main() -> None:
    rows = []
    for workload in map(Workload, NAMES):
        workload.export()
        rounds = [[seconds(workload, is_checked) for is_checked in (True, False)] for _ in range(ROUNDS)]
        rows.append([workload.name, *(number(statistics.median(each)) for each in zip(*rounds, strict=True))])
    print(table(["Compiling, export included, s", "By default", "Without checks"], rows))


if __name__ == "__main__":
    main()
