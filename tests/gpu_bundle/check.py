"""Checks the kernels on this machine's GPU, and times CNNs beside ncnn. It runs without PyTorch."""

import pickle
import sys
from pathlib import Path

import numpy as np
import rushlight

from bench.contest import race, recorded_cost
from bench.engines.vulkan import ON_VULKAN, best_gpu
from bench.report import markdown
from bench.workload import FP16, Workload

MODELS = ["mobilenet_v2", "resnet18", "squeezenet", "shufflenet", "yolo"]


class Packed(Workload):
    """Each weight is one of two numbers, so that the files compress well."""

    @property
    def folder(self):
        return Path("models", self.name)

    def build(self):
        module, args = super().build()
        for weight in module.parameters():
            if weight.ndim > 1:
                weight.copy_(weight.sign() * weight.square().mean().sqrt())
        return module, args


WORKLOADS = [Packed(name + form) for form in ("", FP16) for name in MODELS]


def results_of(content, calls):
    """A call that is a list of tokens asks a language model for its logits."""
    if isinstance(calls[0], list):
        return list(map(rushlight.llm.load(content).logits, calls))
    net = rushlight.load(content)
    return [net(*args) for args in calls]


def matches(got, want, tolerance):
    if isinstance(want, tuple | list):
        return all(matches(*pair, tolerance) for pair in zip(got, want, strict=True))
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * largest, equal_nan=True)


def check_kernels():
    cases, wrong = pickle.loads(Path("cases").read_bytes()), []
    for name, (content, calls, wanted, tolerance) in cases.items():
        try:
            wrong += [] if matches(results_of(content, calls), wanted, tolerance) else [name]
        except rushlight.Error as error:
            wrong.append(f"{name} ({error})")
    print(f"{len(cases) - len(wrong)} of {len(cases)} cases match the CPU", flush=True)
    return wrong


def time_models():
    results = []
    for workload in WORKLOADS:
        costs = {engine: recorded_cost(engine, workload) for engine in ON_VULKAN if engine.suits(workload)}
        results += race(workload, costs, threads=2, rounds=1)
    print(markdown({"GPU": best_gpu()}, results))
    ours = [each for each in results if each.engine == "rushlight"]
    return [each.model for each in ours if not each.run.error <= Workload(each.model).tolerance]


if __name__ == "__main__":
    print(best_gpu(), flush=True)
    if wrong := check_kernels() + time_models():
        sys.exit("FAILED: " + ", ".join(wrong))
