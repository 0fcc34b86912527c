"""Each main job at its usual size and at ten times that: python -m bench.growth"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

from bench.report import number
from bench.tasks import voice

NODES_IN_BLOCK = 5
MODELS = {
    "search": "sentence-transformers/all-MiniLM-L6-v2",
    "speech": "openai/whisper-tiny",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct --quantize da8w4",
}
COMPILE = "compile {n}.pt2 -o other.pte "
IN_INT8 = "--quantize int8 --least-cosine 0 --calibration "
# Each has its usual size, and the command's words.
JOBS = {
    "Compiling, nodes": (2000, "compile {n}.pt2 -o {n}.pte"),
    "The same in `int8`": (2000, COMPILE + IN_INT8 + "x.npy"),
    "The same for Vulkan": (2000, COMPILE + "--target vulkan"),
    "The same for TOSA": (2000, COMPILE + "--target tosa:TOSA-1.0+FP"),
    "With a partition in each block": (2000, COMPILE + "--target tosa:TOSA-1.0+FP --keep-on-cpu aten.tanh"),
    "Loading and running, nodes": (2000, "run {n}.pte x.npy -o y.npy"),
    "`inspect`, nodes": (2000, "inspect {n}.pte --html page.html"),
    "`profile`, nodes": (2000, "profile {n}.pte x.npy --seconds 0 --html page.html"),
    "`compare`, nodes": (2000, "compare {n}.pte {n}.pt2 x.npy"),
    "`tune`, nodes": (200, "tune {n}.pt2 x.npy -o other.pte --seconds 0 --least-cosine 0.5"),
    "The guard's search, nodes": (200, COMPILE + "--quantize int8 --least-cosine 0.9999 --calibration x.npy"),
    "Calibrating 200 nodes, samples": (1000, "compile 200.pt2 -o other.pte " + IN_INT8 + "samples{n}.npy"),
    "Embedding, sentences": (1000, "embed search.pte -o y.npy < {n}.txt"),
    "Transcribing, seconds": (100, "transcribe speech.pte {n}.wav"),
    "Reading a prompt, sentences": (20, "generate chat.pte - --max-tokens 1 < {n}.txt"),
    "Writing a reply, tokens": (200, "generate chat.pte Hello --min-tokens {n} --max-tokens {n}"),
}


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(self.first(x).relu()).tanh()


def measured(folder: Path, words: str) -> tuple[float, float]:
    """Its seconds of CPU time, and its megabytes."""
    line = ["time", "-f", "%U %S %M", "sh", "-c", f"exec rushlight {words}"]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"rushlight {words}\n{result.stderr}")
    user, system, kilobytes = map(float, result.stderr.split()[-3:])
    return user + system, kilobytes / 1000


def write_inputs(folder: Path) -> None:
    x, story, sentences = torch.randn(4, 16), voice.story(), voice.sentences()
    np.save(folder / "x.npy", x)
    for nodes in (200, 2000, 20_000):
        model = nn.Sequential(*(Block() for _ in range(nodes // NODES_IN_BLOCK))).eval()
        torch.export.save(torch.export.export(model, (x,)), folder / f"{nodes}.pt2")
    for count in (1000, 10_000):
        np.save(folder / f"samples{count}.npy", torch.randn(count, *x.shape))
    for count in (20, 200, 1000, 10_000):
        (folder / f"{count}.txt").write_text("\n".join(np.resize(sentences, count)))
    for seconds in (100, 1000):
        soundfile.write(folder / f"{seconds}.wav", np.resize(story, seconds * voice.RATE), voice.RATE)
    for name, source in MODELS.items():
        measured(folder, f"compile {source} -o {name}.pte")


def main() -> None:
    print(
        "| Job | Size | Seconds | At ten times the size | Peak MB | At ten times |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        for job, (size, words) in JOBS.items():
            usual, large = (measured(folder, words.format(n=n)) for n in (size, 10 * size))
            figures = map(number, (usual[0], large[0], usual[1], large[1]))
            print(f"| {job} | {size:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
