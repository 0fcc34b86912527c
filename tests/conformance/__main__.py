"""Sweeps PyTorch's operator database, and fails if a verdict is not the one in verdicts.txt.

A sample reported as NAME(...) is cached as OP/NAME.pt2 under build/conformance.
"""

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from conformance.judge import ON_GPU, RUNTIMES, Verdict
from conformance.operators import OPERATORS, group_of
from conformance.sweep import DEFAULT_SAMPLES, sweep
from conformance.verdicts import differences, read_verdicts, write_verdicts


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OP", help="such as div.floor_rounding; default: all")
    parser.add_argument(
        "--samples",
        type=int,
        default=DEFAULT_SAMPLES,
        metavar="N",
        help="per operator in float32; int64 and bool get half as many each. "
        "With another number than the default, only a wrong result or a failure counts",
    )
    parser.add_argument("--jobs", type=int, default=2, metavar="N")
    parser.add_argument("--runtime", choices=[*RUNTIMES, ON_GPU], help="default: the first two")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every finding here")
    parser.add_argument("--record", action="store_true", help="rewrite these operators' verdicts")
    options = parser.parse_args()
    if unknown := [name for name in options.operators if name not in OPERATORS]:
        parser.error(f"unknown or left out: {', '.join(unknown)}")
    if min(options.samples, options.jobs) < 1:
        parser.error("--samples and --jobs must be at least 1")
    if options.record and (options.runtime or options.samples != DEFAULT_SAMPLES):
        parser.error("--record takes both runtimes, and the default number of samples")
    return options


def summary(runtime, group, findings):
    totals = Counter(each[runtime].verdict for name, each in findings.items() if group_of(name) == group)
    counted = totals.total() - totals[Verdict.UNEXPORTABLE]
    return (
        f"{runtime}, {group}: {counted} that PyTorch exports: "
        f"{totals[Verdict.RIGHT]} right ({totals[Verdict.RIGHT] / max(counted, 1):.1%}), "
        f"{totals[Verdict.REFUSED]} refused, {totals[Verdict.WRONG]} wrong, {totals[Verdict.FAILED]} failed"
    )


def write_json(path, findings):
    record = {
        operator: {
            runtime: asdict(finding) | {"verdict": finding.verdict.name.lower()}
            for runtime, finding in each.items()
        }
        for operator, each in findings.items()
    }
    path.write_text(json.dumps(record, indent=2))


def main():
    options = parse_arguments()
    runtimes = [options.runtime] if options.runtime else RUNTIMES
    recorded = read_verdicts()
    findings, has_changed = {}, False
    for operator, found in sweep(options.operators or OPERATORS, options.samples, options.jobs, runtimes):
        findings[operator] = found
        for line in differences(operator, found, recorded):
            print(line, flush=True)
            has_changed = True

    if options.json:
        write_json(options.json, findings)
    for runtime in runtimes:
        for group in sorted(set(map(group_of, findings))):
            print(summary(runtime, group, findings))
    if any(finding.verdict > Verdict.REFUSED for each in findings.values() for finding in each.values()):
        sys.exit("No operator may be wrong, or fail after it has compiled.")
    if options.record:
        for operator, found in findings.items():
            recorded[operator] = {runtime: finding.verdict for runtime, finding in found.items()}
        write_verdicts({operator: each for operator, each in recorded.items() if operator in OPERATORS})
    elif has_changed and options.samples == DEFAULT_SAMPLES:
        sys.exit("If these changes are meant, `make verdicts OPS='NAME ...'` records them.")


if __name__ == "__main__":
    main()
