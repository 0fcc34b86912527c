"""Judges many architectures, and keeps their verdicts."""

from pathlib import Path

from conformance.judge import Finding, Verdict
from conformance.worker import WorkerLost, map_on_workers

from architectures.judge import judge

FILE = Path(__file__).with_name("verdicts.txt")
HEADER = "# unbuilt: the sweep's rules make no model of it that eager PyTorch runs.\n"
SECONDS = 300


def sweep(names):
    """Yields each name with its verdict and the message."""

    def judge_on(worker, name):
        try:
            finding = worker.call(judge, name, seconds=SECONDS)
        except WorkerLost as lost:
            finding = Finding(Verdict.FAILED, str(lost))
        is_unbuilt = finding.verdict is Verdict.UNEXPORTABLE
        return name, "unbuilt" if is_unbuilt else finding.verdict.name.lower(), finding.message

    return map_on_workers(judge_on, names)


def read_verdicts():
    return dict(line.split() for line in FILE.read_text().splitlines()[1:])


def write_verdicts(verdicts):
    FILE.write_text(HEADER + "".join(f"{name:55} {verdicts[name]}\n" for name in sorted(verdicts)))
