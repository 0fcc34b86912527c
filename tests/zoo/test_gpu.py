"""The wide bench's models on the target vulkan, under the validation layer."""

import pickle

import numpy as np
import pytest
import rushlight
from gpus import IS_VALIDATED, run_on

from bench import wide
from bench.workload import Workload

pytestmark = pytest.mark.sweep
# They sort, and suppress overlapping boxes.
SPLIT = {"ssdlite", "faster_rcnn"}
RUN = """
import pathlib, pickle
net = rushlight.load("model.pte")
results = [net(*call) for call in pickle.loads(pathlib.Path("calls").read_bytes())]
np.save("result", results[-1])
"""


def result_on_gpu(program, calls, folder):
    program.save(folder / "model.pte")
    (folder / "calls").write_bytes(pickle.dumps(calls))
    run_on("", RUN + IS_VALIDATED, folder)
    return np.load(folder / "result.npy")


@pytest.mark.parametrize("name", wide.NAMES)
def test_in_float(name, tmp_path):
    (workload := Workload(name)).export()
    program = rushlight.compile(workload.pt2, target="vulkan")
    assert workload.error_of(result_on_gpu(program, workload.calls(), tmp_path)) <= workload.tolerance
    assert name in SPLIT or len(program.partitions) == 1, program.report


@pytest.mark.parametrize("name", wide.QUANTIZED)
def test_int8_is_as_near_as_on_the_cpu(name, tmp_path):
    (workload := Workload(name + "_int8")).export()
    options = {
        "quantize": rushlight.Quantization("int8", least_cosine=0),
        "calibration": workload.calibration,
    }
    on_cpu = rushlight.load(rushlight.compile(workload.pt2, **options))(*workload.inputs())
    program = rushlight.compile(workload.pt2, target="vulkan", **options)
    assert workload.error_of(result_on_gpu(program, workload.calls(), tmp_path)) <= 1.5 * workload.error_of(
        on_cpu
    )
