"""A child process to call functions in, so that a crash or a hang is a finding and not the end."""

import logging
import multiprocessing
import signal
import warnings

TIMEOUT_SECONDS = 120

# Forking from a server that has PyTorch loaded makes the restart after a crash cheap.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo"])


class WorkerLost(Exception):
    pass


class Worker:
    def __init__(self):
        self._process = None

    def call(self, function, *args):
        if self._process is None:
            self._start()
        self._pipe.send((function, args))
        if not self._pipe.poll(TIMEOUT_SECONDS):
            self.stop()
            raise WorkerLost(f"no answer in {TIMEOUT_SECONDS} s")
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


def _serve(pipe):
    # PyTorch is loud about deprecated operators and about samples that it cannot export.
    warnings.simplefilter("ignore")
    logging.disable()
    while True:
        function, args = pipe.recv()
        pipe.send(function(*args))
