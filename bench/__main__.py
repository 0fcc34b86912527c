"""Runs Rushlight beside its peers, checks every output against PyTorch and prints the figures.

Exported models and peers' files are cached in build/bench: delete it after changing how either is made.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from bench import wide
from bench.contest import Result, contest
from bench.engines import ENGINES
from bench.engines.rushlight import Rushlight
from bench.engines.vulkan import ON_VULKAN, best_gpu
from bench.models import MODELS
from bench.report import contests, describe_machine, markdown
from bench.workload import BF16, DA8W8, FP16, INT8, TOLERANCES, Workload

NAMES = [*MODELS, *(name + INT8 for name in ("mobilenet_v2", "resnet18", "resnet50"))]
TRANSFORMERS = [name + DA8W8 for name in ("minilm", "dinov2_small")]
DEFAULT = [name for name in NAMES if name not in ("squeezenet", "regnet", "fbnet")]
WIDE = [*wide.NAMES, *(name + INT8 for name in wide.QUANTIZED)]
IN_BF16 = [name + BF16 for name in wide.NAMES]
CNNS = ["mobilenet_v2", "resnet18", "resnet50", "squeezenet", "shufflenet", "regnet_x", "yolo", "unet"]
IN_FP16 = [name + FP16 for name in CNNS]
KNOWN = NAMES + WIDE + TRANSFORMERS + IN_BF16 + IN_FP16
SETS = {
    "bf16": IN_BF16,
    "cnns": CNNS,
    "fp16": IN_FP16,
    "da8w8": TRANSFORMERS,
    "wide": WIDE,
    "tuned": [name for name in WIDE if Workload(name).model not in wide.HELD_OUT],
    "held-out": [name for name in WIDE if Workload(name).model in wide.HELD_OUT],
}
MOST_ERROR_RATIO = 1.5


def parse_arguments() -> argparse.Namespace:
    engines = list(dict.fromkeys(engine.name for engine in ENGINES))
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"or a set: {' '.join(SETS)}; default: {' '.join(DEFAULT)}"
    )
    parser.add_argument(
        "--target", choices=["cpu", "vulkan"], default="cpu", help="for vulkan the default set is cnns"
    )
    parser.add_argument("--threads", nargs="+", type=int, metavar="N", help="default: 1 2, or for vulkan 2")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="fresh starts of each engine")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them, as SVG or PNG")
    options = parser.parse_args()
    on_cpu = options.target == "cpu"
    options.threads = options.threads or ([1, 2] if on_cpu else [2])
    options.models = options.models or (DEFAULT if on_cpu else CNNS)
    options.models = [name for given in options.models for name in SETS.get(given, [given])]
    if unknown := [name for name in options.models if name not in KNOWN]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(KNOWN)}")
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return options


def wrong_models(results: list[Result]) -> list[str]:
    """How well random weights quantize differs by model, so in the wide set the best peer sets the limit."""
    limits = {result.model: Workload(result.model).tolerance for result in results}
    for ours, peers in contests(results):
        if ours.model in WIDE and Workload(ours.model).is_int8:
            limits[ours.model] = MOST_ERROR_RATIO * min(peer.run.error for peer in peers)
        # A peer's error of float32's size means that this CPU has no bfloat16.
        errors = [peer.run.error for peer in peers if peer.run.error > TOLERANCES[""]]
        if ours.model in IN_BF16 and errors:
            limits[ours.model] = min(errors)
    own = [result for result in results if result.engine == Rushlight.name]
    return sorted({result.model for result in own if not result.run.error <= limits[result.model]})


def main() -> None:
    options = parse_arguments()
    field = ENGINES if options.target == "cpu" else ON_VULKAN
    engines = [engine for engine in field if engine.name in options.engines]
    machine = describe_machine(engines)
    if options.target == "vulkan":
        machine["GPU"] = best_gpu()
    results = []
    for name in options.models:
        results += contest(Workload(name), engines, options.threads, options.rounds)
        if options.json:
            record = {"machine": machine, "results": [asdict(result) for result in results]}
            options.json.write_text(json.dumps(record, indent=2))

    print(markdown(machine, results))
    if options.chart:
        from bench.chart import draw  # The processes that time an engine import this module again.

        draw(results, options.chart)

    if wrong := wrong_models(results):
        sys.exit(f"FAILED: Rushlight differs from PyTorch by more than the tolerance on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
