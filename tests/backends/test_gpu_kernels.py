"""Random shapes of each family of the GPU's kernels match the CPU's generic ones, on devices of each kind."""

import os
import pickle
import subprocess
import sys

import pytest
import torch
from checks import assert_matches, is_whole
from gpu_cases import FAMILIES, make
from gpus import IS_VALIDATED, run_on

LEAST = "old least integrated no_halves no_dots no_subgroups"
RUN_ALL = """
import pathlib, pickle
results = {{}}
for name, calls in pickle.loads(pathlib.Path("calls").read_bytes()).items():
    try:
        net = rushlight.load(f"{{name}}.{target}.pte")
        results[name] = [net(*args) for args in calls]
    except rushlight.Error as error:
        results[name] = str(error)
pathlib.Path("results").write_bytes(pickle.dumps(results))
"""


class Cases:
    def __init__(self, folder, seeds):
        self.folder, self.tolerances, calls = folder, {}, {}
        for family in FAMILIES:
            for seed in seeds:
                name, case = f"{family.__name__}-{seed}", make(family, seed)
                for target in ("cpu", "vulkan"):
                    (program := case.compile(target=target)).save(folder / f"{name}.{target}.pte")
                assert is_whole(program), program.report
                self.tolerances[name] = case.tolerance
                calls[name] = torch.utils._pytree.tree_map(torch.Tensor.numpy, [case.args, *case.then])
        (folder / "calls").write_bytes(pickle.dumps(calls))
        line = [sys.executable, "-c", "import rushlight" + RUN_ALL.format(target="cpu")]
        subprocess.run(line, cwd=folder, env=os.environ | {"RUSHLIGHT_ISA": "generic"}, check=True)
        self.expected = self.results()

    def results(self):
        return pickle.loads((self.folder / "results").read_bytes())

    def wrong_on(self, gpu):
        run_on(gpu, RUN_ALL.format(target="vulkan") + IS_VALIDATED, self.folder)
        wrong = []
        for name, got in self.results().items():
            try:
                assert not isinstance(got, str), got
                assert_matches(got, self.expected[name], self.tolerances[name])
            except AssertionError as error:
                wrong.append(f"{name}: {' '.join(str(error).split())}")
        return "\n".join(wrong)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("few"), range(1))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("many"), range(1, 14))


@pytest.mark.parametrize("gpu", ["discrete", LEAST])
def test_a_few_shapes(few, gpu):
    assert not (wrong := few.wrong_on(gpu)), wrong


@pytest.mark.sweep
@pytest.mark.parametrize("gpu", ["", LEAST, "recent", "least", "no_halves", "no_dots", "no_subgroups"])
def test_many_shapes(many, gpu):
    assert not (wrong := many.wrong_on(gpu)), wrong
