"""Sweeps PyTorch's operator database: what compiles must run and equal eager PyTorch.

A sample reported as NAME(...) is cached as OP/NAME.pt2 under build/conformance.
"""

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from conformance.judge import Verdict
from conformance.operators import OPERATORS
from conformance.sweep import DEFAULT_SAMPLES, describe, sweep

REQUIRED_SHARE_RIGHT = {"rushlight": 0.9, "executorch": 0.75}  # The latter has fewer kernels.


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OP", help="such as div.floor_rounding; default: all")
    parser.add_argument(
        "--samples",
        type=int,
        default=DEFAULT_SAMPLES,
        metavar="N",
        help="per operator in float32; int64 and bool get half as many each",
    )
    parser.add_argument("--jobs", type=int, default=2, metavar="N")
    parser.add_argument("--runtime", choices=REQUIRED_SHARE_RIGHT, default="rushlight")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every verdict here")
    options = parser.parse_args()
    if unknown := [name for name in options.operators if name not in OPERATORS]:
        parser.error(f"unknown or left out: {', '.join(unknown)}")
    if min(options.samples, options.jobs) < 1:
        parser.error("--samples and --jobs must be at least 1")
    return options


def main():
    options = parse_arguments()
    findings = {}
    for operator, finding in sweep(
        options.operators or OPERATORS, options.samples, options.jobs, options.runtime
    ):
        findings[operator] = finding
        if finding.verdict > Verdict.RIGHT:
            print(describe(operator, finding), flush=True)

    if options.json:
        record = {
            operator: asdict(finding) | {"verdict": finding.verdict.name.lower()}
            for operator, finding in findings.items()
        }
        options.json.write_text(json.dumps(record, indent=2))

    uncounted = [name for name, finding in findings.items() if finding.verdict is Verdict.UNEXPORTABLE]
    if uncounted:
        print(f"Not counted, as PyTorch exports none of their samples: {', '.join(uncounted)}")
    totals = Counter(finding.verdict for finding in findings.values())
    counted = len(findings) - len(uncounted)
    share_right = totals[Verdict.RIGHT] / max(counted, 1)
    print(
        f"{counted} operators: {totals[Verdict.RIGHT]} right ({share_right:.1%}), "
        f"{totals[Verdict.REFUSED]} refused, {totals[Verdict.WRONG]} wrong, {totals[Verdict.FAILED]} failed"
    )
    if totals[Verdict.WRONG] or totals[Verdict.FAILED] or share_right < REQUIRED_SHARE_RIGHT[options.runtime]:
        sys.exit(1)


if __name__ == "__main__":
    main()
