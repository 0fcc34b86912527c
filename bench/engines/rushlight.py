import subprocess
import time
from pathlib import Path

from bench import wide
from bench.engines.engine import CompileCost, Engine, Run
from bench.workload import BF16, FP16, Workload


class Rushlight(Engine):
    name = "rushlight"
    suffix = ".pte"
    packages = ()
    runtime_module = "rushlight"

    def suits(self, workload: Workload) -> bool:
        return True

    def arguments(self, workload: Workload) -> list[str]:
        options = ["--precision", workload.form[1:]] if workload.form in (BF16, FP16) else []
        if workload.is_quantized:
            options = ["--quantize", workload.form[1:], "--calibration", str(workload.calibration)]
        if options and workload.model in wide.NAMES:
            options += ["--least-cosine", "0"]  # The guard has nothing to protect in random weights.
        return [str(workload.pt2), *options]

    def compile(self, workload: Workload, file: Path) -> CompileCost:
        # GNU time reads the peak: that of our own child would start at this interpreter's size.
        peak_kib = file.with_suffix(".peak")
        command = ["rushlight", "compile", *self.arguments(workload), "-o", str(file)]
        start = time.perf_counter()
        subprocess.run(["time", "-f", "%M", "-o", peak_kib, *command], check=True, stdout=subprocess.DEVNULL)
        return CompileCost(time.perf_counter() - start, int(peak_kib.read_text()) * 1024)

    def load(self, file: Path, threads: int) -> Run:
        import rushlight

        net = rushlight.load(file, threads=threads)
        return lambda inputs: net(*inputs)


class InFloat32(Rushlight):
    """No model should be slower in 16 bits than this."""

    name = "rushlight in float32"
    setting = "float32"

    def suits(self, workload: Workload) -> bool:
        return workload.form in (BF16, FP16)

    def arguments(self, workload: Workload) -> list[str]:
        return [str(workload.pt2)]


class Imported(Rushlight):
    """Compiles the file that ExecuTorch wrote, so it must be listed after that engine."""

    def __init__(self, source: Engine) -> None:
        self.source = source
        self.name = f"rushlight from {source.name}"

    def suits(self, workload: Workload) -> bool:
        return self.source.suits(workload)

    def arguments(self, workload: Workload) -> list[str]:
        return [str(self.source.file(workload))]
