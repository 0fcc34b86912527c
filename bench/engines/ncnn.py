import subprocess
import time
from pathlib import Path
from typing import Any

from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import Array, Workload


class Ncnn(Engine):
    name = "ncnn"
    suffix = ".ncnn.param"
    packages = ("ncnn", "pnnx")
    runtime_module = "ncnn"
    form = ""

    def suits(self, workload: Workload) -> bool:
        is_one_image = workload.takes_images() and [len(x) for x in workload.inputs()] == [1]
        return (
            is_one_image
            and workload.form == self.form
            and not (workload.varies or workload.uses("attention"))
        )

    def convert(self, array: Array) -> Any:
        import ncnn

        return ncnn.Mat(array[0]).clone()

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        import torch

        module, args = workload.build()
        start = time.perf_counter()
        traced = file.with_name(f"{Engine.setting}.pt")
        torch.jit.trace(module, args).save(str(traced))
        shape = ",".join(map(str, args[0].shape))
        command = ["pnnx", traced.name, f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(command, cwd=file.parent, check=True, capture_output=True)
        return CompileCost(time.perf_counter() - start)

    def configure(self, net: Any, threads: int) -> None:
        net.opt.num_threads = threads
        for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"):
            setattr(net.opt, option, False)

    def load(self, file: Path, threads: int) -> Run:
        import ncnn

        net = ncnn.Net()
        self.configure(net, threads)
        net.load_param(str(file))
        net.load_model(str(file.with_suffix(".bin")))

        def run(inputs: list[Any]) -> Any:
            with net.create_extractor() as extractor:
                extractor.input("in0", inputs[0])
                return extractor.extract("out0")[1].numpy()[None].copy()

        return run
