import os
import time
from pathlib import Path
from types import SimpleNamespace

from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import Array, Workload, versions_key


def onnx_file(workload: Workload, opset: int = 20) -> tuple[Path, float]:
    """The float model as ONNX, which several engines start from, and the seconds that it took to write."""
    file = workload.exported / versions_key("onnxscript") / f"opset{opset}.onnx"
    record = file.with_suffix(".seconds")
    if not record.exists():
        import torch

        file.parent.mkdir(exist_ok=True)
        # torchvision writes its detectors for the exporter that traces.
        source = workload.build() if workload.is_detector else (torch.export.load(workload.pt2),)
        start = time.perf_counter()
        options = {"external_data": False, "verbose": False, "dynamo": not workload.is_detector}
        torch.onnx.export(*source, f=file, opset_version=opset, **options)
        record.write_text(str(time.perf_counter() - start))
    return file, float(record.read_text())


class OnnxRuntime(Engine):
    name = "onnxruntime"
    suffix = ".onnx"
    packages = ("onnxruntime", "onnxscript")
    runtime_module = "onnxruntime"
    opset = 20

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        source, seconds = onnx_file(workload, self.opset)
        start = time.perf_counter()
        if workload.is_int8:
            self._quantize(source, file, workload.samples())
        elif workload.is_quantized:
            self._quantize_dynamically(source, file)
        else:
            file.unlink(missing_ok=True)
            file.hardlink_to(source)
        return CompileCost(seconds + time.perf_counter() - start)

    @staticmethod
    def _quantize(source: Path, file: Path, samples: list[tuple[Array, ...]]) -> None:
        """With 7-bit weights, because its fastest kernels on x86 would saturate on more."""
        import onnxruntime
        from onnxruntime import quantization

        name = onnxruntime.InferenceSession(source).get_inputs()[0].name
        feeds = ({name: sample} for (sample,) in samples)
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, file, reader, per_channel=True, reduce_range=True, activation_type=unsigned
        )

    @staticmethod
    def _quantize_dynamically(source: Path, file: Path) -> None:
        from onnxruntime import quantization

        prepared = file.with_suffix(".prepared")
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_dynamic(prepared, file, ["MatMul", "Gemm"], per_channel=True, reduce_range=True)
        prepared.unlink()

    def load(self, file: Path, threads: int) -> Run:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        names = [slot.name for slot in model.get_inputs()]
        return lambda inputs: model.run(None, dict(zip(names, inputs, strict=True)))[0]


class OnnxRuntimeFusedAttention(OnnxRuntime):
    setting = "fused-attention"
    opset = 23  # The first with an Attention operator.

    def suits(self, workload: Workload) -> bool:
        return super().suits(workload) and workload.uses("scaled_dot_product_attention")
