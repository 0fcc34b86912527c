"""Judges many operators, several at a time."""

from dataclasses import replace

from conformance.cases import folder_of, read_index
from conformance.draws import judge_draws
from conformance.export import export_operator
from conformance.judge import RUNTIMES, Finding, Verdict, judge
from conformance.operators import group_of
from conformance.worker import WorkerLost, map_on_workers

DEFAULT_SAMPLES = 6


def sweep(operators, samples=DEFAULT_SAMPLES, jobs=2, runtimes=RUNTIMES):
    """Yields each operator, in order, with its worst finding in each runtime."""
    return map_on_workers(
        lambda worker, name: (name, _judge_operator(worker, name, samples, runtimes)), operators, jobs
    )


def _judge_operator(worker, operator, samples, runtimes):
    if group_of(operator) == "random":
        return {runtime: worker.call(judge_draws, operator, samples, runtime) for runtime in runtimes}
    folder = folder_of(operator, samples)
    if read_index(folder) is None:
        worker.call(export_operator, operator, samples, folder)
    return {runtime: _worst_finding(worker, read_index(folder), runtime) for runtime in runtimes}


def _worst_finding(worker, cases, runtime):
    findings = [_judge_case(worker, case, runtime) for case in cases]
    return max(findings, key=lambda finding: finding.verdict, default=Finding(Verdict.UNEXPORTABLE))


def _judge_case(worker, case, runtime):
    try:
        finding = worker.call(judge, case, runtime)
    except WorkerLost as lost:
        finding = Finding(Verdict.FAILED, str(lost))
    return replace(finding, sample=f"{case.name}({case.description})")
