import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import CACHE, DA8W8, Array, Workload

# The converter wants an older PyTorch, so `make bench` gives it an environment of its own.
CONVERTER = CACHE / "litert-torch" / "bin" / "python"
SCRIPT = """
import os, sys, time, numpy, torch, litert_torch
program, inputs, file, setting, form = sys.argv[1:]
module, args = torch.export.load(program).module(), tuple(map(torch.from_numpy, numpy.load(inputs).values()))
if setting == "channels-last":
    module, args = litert_torch.to_channel_last_io(module, args=[0]), (args[0].permute(0, 2, 3, 1),)
start = time.perf_counter()
litert_torch.convert(module, args).export(file)
if form:
    from ai_edge_quantizer import quantizer, recipe
    quantizer.Quantizer(file, recipe.dynamic_wi8_afp32()).quantize().export_model(file + ".8")
    os.replace(file + ".8", file)
print(time.perf_counter() - start)
"""


class LiteRt(Engine):
    name = "litert"
    suffix = ".tflite"
    packages = ("ai-edge-litert",)
    runtime_module = "ai_edge_litert.interpreter"

    def suits(self, workload: Workload) -> bool:
        return workload.form in ("", DA8W8) and not workload.varies

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        arguments: list[Path | str] = [
            workload.pt2,
            workload.exported / "inputs.npz",
            file,
            self.setting,
            workload.form,
        ]
        printed = subprocess.check_output([CONVERTER, "-c", SCRIPT, *arguments], text=True)
        return CompileCost(float(printed.split()[-1]))

    def load(self, file: Path, threads: int) -> Run:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(file), num_threads=threads)
        interpreter.allocate_tensors()
        slots = sorted(interpreter.get_input_details(), key=lambda slot: slot["name"])
        feed = [(slot["index"], slot["dtype"]) for slot in slots]
        output = interpreter.get_output_details()[0]["index"]

        def run(inputs: list[Any]) -> Any:
            for (index, dtype), array in zip(feed, inputs, strict=True):
                interpreter.set_tensor(index, array if array.dtype == dtype else array.astype(dtype))
            interpreter.invoke()
            return interpreter.get_tensor(output)

        return run


class LiteRtChannelsLast(LiteRt):
    setting = "channels-last"

    def suits(self, workload: Workload) -> bool:
        return super().suits(workload) and workload.takes_images()

    def convert(self, array: Array) -> Any:
        return np.ascontiguousarray(array.transpose(0, 2, 3, 1))
