"""A child process to call functions in, so that a crash or a hang is a finding and not the end."""

import gc
import logging
import multiprocessing
import queue
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

TIMEOUT_SECONDS = 120

# Forking from a server that has PyTorch loaded makes the restart after a crash cheap.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo"])


class WorkerLost(Exception):
    pass


class Worker:
    def __init__(self):
        self._process = None

    def call(self, function, *args, seconds=TIMEOUT_SECONDS):
        if self._process is None:
            self._start()
        self._pipe.send((function, args))
        if not self._pipe.poll(seconds):
            self.stop()
            raise WorkerLost(f"no answer in {seconds} s")
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            code, self._process = self._process.exitcode, None
            reason = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerLost(f"crashed: {reason}") from None

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self):
        self._pipe, childs_end = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(childs_end,), daemon=True)
        self._process.start()
        childs_end.close()


def map_on_workers(function, items, jobs=2):
    """Yields `function(worker, item)` for each item, in order."""
    workers = [Worker() for _ in range(jobs)]
    idle = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def on_idle_worker(item):
        worker = idle.get()
        try:
            return function(worker, item)
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(jobs) as threads:
            yield from threads.map(on_idle_worker, items)
    finally:
        for worker in workers:
            worker.stop()


def _serve(pipe):
    gc.set_threshold(50_000)  # The default spends a fifth of the time on searching for garbage.
    # PyTorch is loud about deprecated operators and about samples that it cannot export.
    warnings.simplefilter("ignore")
    logging.disable()
    while True:
        function, args = pipe.recv()
        pipe.send(function(*args))
