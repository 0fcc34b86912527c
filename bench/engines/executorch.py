import time
from pathlib import Path
from typing import Any

from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import Array, Workload


class ExecuTorch(Engine):
    name = "executorch"
    suffix = ".pte"
    packages = ("executorch",)
    runtime_module = "executorch.extension.pybindings.portable_lib"
    with_xnnpack = True

    def convert(self, array: Array) -> Any:
        import torch

        return torch.from_numpy(array)

    def exported(self, workload: Workload) -> Any:
        import torch
        import torchvision  # noqa: F401  It defines the operators of detectors.

        return torch.export.load(workload.pt2)

    @staticmethod
    def quantized(program: Any, samples: list[tuple[Any, ...]], is_dynamic: bool = False) -> Any:
        import torch
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        per_channel = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=is_dynamic)
        prepared = prepare_pt2e(program.module(), xnnpack.XNNPACKQuantizer().set_global(per_channel))
        with torch.no_grad():
            for sample in samples:
                prepared(*sample)
        return torch.export.export(convert_pt2e(prepared), samples[0])

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        program = self.exported(workload)
        start = time.perf_counter()
        if workload.is_quantized:
            samples = [tuple(map(self.convert, sample)) for sample in workload.samples()]
            program = self.quantized(program, samples, not workload.is_int8)
        lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()] * self.with_xnnpack)
        file.write_bytes(lowered.to_executorch().buffer)
        return CompileCost(time.perf_counter() - start)

    def load(self, file: Path, threads: int) -> Run:
        from executorch.extension.pybindings import portable_lib

        portable_lib._unsafe_reset_threadpool(threads)
        module = portable_lib._load_for_executorch(
            str(file), program_verification=portable_lib.Verification.Minimal
        )
        return lambda inputs: module.forward(inputs)[0]


class ExecuTorchChannelsLast(ExecuTorch):
    setting = "channels-last"

    def suits(self, workload: Workload) -> bool:
        return super().suits(workload) and workload.takes_images() and not workload.varies

    def convert(self, array: Array) -> Any:
        import torch

        return super().convert(array).contiguous(memory_format=torch.channels_last)

    def exported(self, workload: Workload) -> Any:
        import torch

        args = tuple(map(self.convert, workload.inputs()))
        return torch.export.export(super().exported(workload).module(), args)


class ExecuTorchAlone(ExecuTorch):
    name = "executorch without XNNPACK"
    setting = "alone"
    with_xnnpack = False

    def suits(self, workload: Workload) -> bool:
        return not workload.form
