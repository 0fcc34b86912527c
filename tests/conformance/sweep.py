"""Judges many operators, several at a time."""

import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from conformance.cases import folder_of, read_index
from conformance.export import export_operator
from conformance.judge import RUNTIMES, Finding, Verdict, judge
from conformance.worker import Worker, WorkerLost

DEFAULT_SAMPLES = 6


def sweep(operators, samples=DEFAULT_SAMPLES, jobs=2, runtimes=RUNTIMES):
    """Yields each operator, in order, with its worst finding in each runtime."""
    workers = [Worker() for _ in range(jobs)]
    idle = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def judge_on_idle_worker(operator):
        worker = idle.get()
        try:
            return operator, _judge_operator(worker, operator, samples, runtimes)
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(jobs) as threads:
            yield from threads.map(judge_on_idle_worker, operators)
    finally:
        for worker in workers:
            worker.stop()


def _judge_operator(worker, operator, samples, runtimes):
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
