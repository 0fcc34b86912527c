import os
import time
from pathlib import Path
from typing import Any, ClassVar

from bench.engines.engine import CompileCost, Engine, Run
from bench.engines.onnxruntime import onnx_file
from bench.workload import BF16, DA8W8, Workload


class OpenVino(Engine):
    name = "openvino"
    suffix = ".xml"
    packages = ("openvino", "nncf")
    runtime_module = "openvino"
    precision: ClassVar[dict[str, str]] = {"INFERENCE_PRECISION_HINT": "f32"}

    def __init__(self) -> None:
        # These turn its telemetry off.
        os.environ |= {"CI": "true", "NNCF_CI": "1"}

    def quantized(self, model: Any, workload: Workload) -> Any:
        import nncf

        kind = None if workload.is_int8 else nncf.ModelType.TRANSFORMER
        return nncf.quantize(model, nncf.Dataset(workload.samples()), model_type=kind)

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        import openvino

        source, seconds = onnx_file(workload)
        start = time.perf_counter()
        model = openvino.convert_model(source)
        if workload.is_quantized:
            model = self.quantized(model, workload)
        openvino.save_model(model, file, compress_to_fp16=False)
        return CompileCost(seconds + time.perf_counter() - start)

    def load(self, file: Path, threads: int) -> Run:
        import openvino

        options = {"PERFORMANCE_HINT": "LATENCY", **self.precision}
        options |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_HYPER_THREADING": "YES"}
        request = openvino.Core().compile_model(file, "CPU", options).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


class OpenVinoAlone(OpenVino):
    """Left alone, it computes in bfloat16 where the CPU has that."""

    setting = "own-precision"
    precision: ClassVar[dict[str, str]] = {}

    def suits(self, workload: Workload) -> bool:
        return workload.form in (BF16, DA8W8)


class OpenVinoDynamic(OpenVino):
    """With weights of 8 bits, it rounds the activations at run time."""

    setting = "dynamic"

    def suits(self, workload: Workload) -> bool:
        return workload.form == DA8W8

    def quantized(self, model: Any, workload: Workload) -> Any:
        import nncf

        return nncf.compress_weights(model)
