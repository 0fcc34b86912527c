"""Prints how the zoo fares on Qualcomm's emulator: PYTHONPATH=tests python -m zoo.on_htp [MODEL ...]"""

import sys

import rushlight
import torch
from checks import decibels

from zoo.models import MODELS

TARGET = "qnn:SM8650"


def flat(results):
    leaves = torch.utils._pytree.tree_leaves(results)
    return torch.cat([each.flatten() for each in leaves if each.is_floating_point()])


def measure(name):
    """For fp16 and int8, the partitions and the decibels against the CPU. Then int8's against float there."""
    module, args = MODELS[name]()
    exported = torch.export.export(module, args)
    floats = flat(rushlight.load(rushlight.compile(exported))(*args))
    options = {
        "target": TARGET,
        "quantize": rushlight.Quantization(observer="histogram", least_cosine=0),
        "calibration": [args],
    }
    on_cpu = flat(rushlight.load(rushlight.compile(exported, keep_on_cpu=type(module), **options))(*args))
    halves, integers = rushlight.compile(exported, target=TARGET), rushlight.compile(exported, **options)
    return (
        len(halves.partitions),
        decibels(flat(rushlight.load(halves)(*args)), floats),
        len(integers.partitions),
        decibels(flat(rushlight.load(integers)(*args)), on_cpu),
        decibels(on_cpu, floats),
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print("| {} | {} | {:.0f} | {} | {:.0f} | {:.0f} |".format(name, *measure(name)), flush=True)
