import os
import time
from pathlib import Path

import numpy as np

from bench.engines.engine import CompileCost, Engine, Run
from bench.engines.onnxruntime import onnx_file
from bench.workload import Workload


class OpenVino(Engine):
    name = "openvino"
    suffix = ".xml"
    packages = ("openvino", "nncf")
    runtime_module = "openvino"

    def __init__(self) -> None:
        # These turn its telemetry off.
        os.environ |= {"CI": "true", "NNCF_CI": "1"}

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        import nncf
        import openvino

        source, seconds = onnx_file(workload)
        start = time.perf_counter()
        model = openvino.convert_model(source)
        if workload.is_int8:
            model = nncf.quantize(model, nncf.Dataset(list(np.load(workload.calibration))))
        openvino.save_model(model, file, compress_to_fp16=False)
        return CompileCost(seconds + time.perf_counter() - start)

    def load(self, file: Path, threads: int) -> Run:
        import openvino

        # Left alone, it computes in bfloat16 where the CPU has that.
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        options |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_HYPER_THREADING": "YES"}
        request = openvino.Core().compile_model(file, "CPU", options).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
