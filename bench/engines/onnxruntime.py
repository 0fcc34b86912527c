import os
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import Array, Workload


class OnnxRuntime(Engine):
    name = "onnxruntime"
    suffix = ".onnx"
    packages = ("onnxruntime", "onnxscript")
    runtime_module = "onnxruntime"
    opset = 20

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        import torch

        program = torch.export.load(workload.pt2)
        start = time.perf_counter()
        torch.onnx.export(program, f=file, opset_version=self.opset, verbose=False)
        if workload.is_int8:
            self._quantize(file, np.load(workload.calibration))
        return CompileCost(time.perf_counter() - start)

    @staticmethod
    def _quantize(file: Path, samples: Array) -> None:
        """With 7-bit weights, because its fastest kernels on x86 would saturate on more."""
        import onnxruntime
        from onnxruntime import quantization

        name = onnxruntime.InferenceSession(file).get_inputs()[0].name
        feeds = ({name: sample} for sample in samples)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            file, file, reader, per_channel=True, reduce_range=True, activation_type=unsigned
        )

    def load(self, file: Path, threads: int, inputs: list[Any]) -> Run:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        feed = {slot.name: array for slot, array in zip(model.get_inputs(), inputs, strict=True)}
        return lambda: model.run(None, feed)[0]


class OnnxRuntimeFusedAttention(OnnxRuntime):
    setting = "fused-attention"
    opset = 23  # The first with an Attention operator.

    def suits(self, workload: Workload) -> bool:
        return workload.uses("scaled_dot_product_attention")
