"""Gives Vela our TOSA and ExecuTorch's for the same int8 models, and prints its estimates.

Both graphs keep PyTorch's shapes at their ports.
"""

import argparse
import csv
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from bench.workload import INT8, Workload

MODELS = ["mobilenet_v2", "mobilenet_v3_small", "resnet18"]
NPUS = {
    "ethos-u55-128": ("TOSA-1.0+INT+int16+int4+u55", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u85-256": ("TOSA-1.0+INT+int16+int4+cf", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
SAMPLES = 4


def rushlight(workload: Workload, specification: str, file: Path) -> float:
    """Writes the TOSA file, and returns the seconds from the exported program to there."""
    np.save(samples := file.with_suffix(".npy"), [x for (x,) in workload.samples()[:SAMPLES]])
    options = ["--target", f"tosa:{specification}", "--quantize", "int8", "--calibration", str(samples)]
    # ExecuTorch has no accuracy guard, and the weights are random.
    options += ["--least-cosine", "0"]
    start = time.perf_counter()
    subprocess.run(
        ["rushlight", "compile", workload.pt2, "-o", file, *options], check=True, capture_output=True
    )
    return time.perf_counter() - start


def executorch(workload: Workload, specification: str, file: Path) -> float:
    import torch
    from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from executorch.exir.lowered_backend_module import get_lowered_backend_modules
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    module = torch.export.load(workload.pt2).module(check_guards=False)
    samples = torch.from_numpy(np.stack([x for (x,) in workload.samples()[:SAMPLES]]))
    start = time.perf_counter()
    target = TosaCompileSpec(specification)
    prepared = prepare_pt2e(module, TOSAQuantizer(target).set_global(get_symmetric_quantization_config()))
    for sample in samples:
        prepared(sample)
    lowered = to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(prepared), (samples[0],)),
        partitioner=[TOSAPartitioner(target)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    (partition,) = get_lowered_backend_modules(lowered.exported_program().graph_module)
    file.write_bytes(partition.processed_bytes)
    return time.perf_counter() - start


def estimates(file: Path, npu: str) -> dict[str, str]:
    _, system, memory = NPUS[npu]
    options = [f"--accelerator-config={npu}", f"--system-config={system}", f"--memory-mode={memory}"]
    with tempfile.TemporaryDirectory() as folder:
        line = ["vela", str(file), "--config=Arm/vela.ini", "--output-format=raw", f"--output-dir={folder}"]
        subprocess.run(line + options, check=True, capture_output=True)
        return next(csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.npu", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help=" ".join(MODELS))
    print("| Model | NPU | Compiler | Cycles | SRAM, KiB | Quantize and lower, s |\n|" + "---|" * 6)
    for name in parser.parse_args().models:
        workload = Workload(name + INT8)
        workload.export()
        for npu, (specification, *_) in NPUS.items():
            for engine in (rushlight, executorch):
                # ExecuTorch's files are kept, since each takes a minute.
                file = workload.folder / f"{engine.__name__}-{version('executorch')}-{npu}.tosa"
                seconds = file.with_suffix(".seconds")
                if engine is rushlight or not seconds.exists():
                    seconds.write_text(f"{engine(workload, specification, file):.2f}")
                figures = estimates(file, npu)
                cycles, sram = int(float(figures["cycles_total"])), float(figures["sram_memory_used"])
                row = [name, npu, engine.__name__, f"{cycles:,}", f"{sram:.1f}", seconds.read_text()]
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
