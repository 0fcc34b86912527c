"""Times ExecuTorch on its own files, and Rushlight on the same files and on the exported programs."""

import argparse

from bench.contest import contest
from bench.engines.executorch import ExecuTorch, ExecuTorchAlone
from bench.engines.rushlight import Imported, Rushlight
from bench.report import number, table
from bench.workload import INT8, Workload

CNNS = [
    "mobilenet_v2",
    "resnet18",
    "resnet50",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "squeezenet",
    "regnet",
    "fbnet",
    "googlenet",
]
NAMES = [*CNNS, "minilm", "dinov2_small", *(name + INT8 for name in CNNS[:3])]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.imported", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--threads", type=int, default=2, metavar="N")
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    parser.add_argument(
        "--without-xnnpack", action="store_true", help="files of its plain operators, which are slow"
    )
    options = parser.parse_args()
    theirs = ExecuTorchAlone() if options.without_xnnpack else ExecuTorch()
    rows = []
    for workload in filter(theirs.suits, map(Workload, options.models or NAMES)):
        engines = [theirs, Imported(theirs), Rushlight()]
        runs = [each.run for each in contest(workload, engines, [options.threads], options.rounds)]
        if len(runs) < len(engines):
            rows.append([workload.name, "fails", *(number(run.latency_seconds * 1e3) for run in runs)])
            continue
        if runs[1].error > max(workload.tolerance, 2 * runs[0].error):
            raise SystemExit(
                f"FAILED: the imported {workload.name} differs from PyTorch by {runs[1].error:.0e}"
            )
        rows.append([workload.name, *(number(run.latency_seconds * 1e3) for run in runs)])
    print(table(["Latency, ms", "ExecuTorch", "Its file, here", "From .pt2"], rows))


if __name__ == "__main__":
    main()
