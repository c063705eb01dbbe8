"""Starting, watching and ending one worker."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from time import monotonic
from typing import Any

from benchpy.errors import InputError
from benchpy.harness.last_words import LastWords

# A user's file may compile its kernel when it is imported.
_LONGEST_START = 300.0
_DEFAULT_ENVIRONMENT = {
    # Idle OpenBLAS threads would spin for 100 ms after a reference, just when timing starts.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # References make many temporaries of a few MB. Reusing them saves the page faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class WorkerLost(Exception):
    """The worker died or was silent for too long. The message is the case's reason."""

    # The buffer at which it faulted, and the data set that it was working on, where known.
    fault = ""
    data_set: tuple[str, int] | None = None


class Worker:
    """A process for one back end, started again whenever it has been lost."""

    def __init__(self, backend: str, threads: int, isa: str = "") -> None:
        self.backend, self.threads, self.isa = backend, threads, isa
        # Whether the process has yet to finish a request, so nothing can have damaged it.
        self.is_fresh = True
        self._process: subprocess.Popen[bytes] | None = None
        self._greeting: dict[str, Any] = {}

    def launch(self) -> None:
        """Start the process without waiting for it."""
        self._last_words = LastWords.create()
        descriptor = self._last_words.descriptor
        arguments = [self.backend, str(self.threads), self.isa, str(os.getpid()), str(descriptor)]
        self._process = subprocess.Popen(
            # -P: the current directory must not shadow the package.
            [sys.executable, "-P", "-m", "benchpy.harness.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[descriptor],
            env=_DEFAULT_ENVIRONMENT | os.environ | {"OMP_NUM_THREADS": str(self.threads)},
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        self.is_fresh, self._greeting = True, {}

    def greeting(self) -> dict[str, Any]:
        """What the worker says once its back end is loaded. Raises InputError if it cannot be."""
        if not self._process:
            self.launch()
        if not self._greeting:
            try:
                greeting = self._receive(_LONGEST_START)
            except WorkerLost as error:
                raise InputError(f"--backend={self.backend}: while loading, {error}") from None
            if "error" in greeting:
                self.close()
                raise InputError(greeting["error"])
            self._greeting = greeting
        return self._greeting

    def ask(self, method: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        try:
            self.greeting()
        except InputError as error:
            raise WorkerLost(str(error)) from None
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # The missing reply tells how it died.
            self._process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
        return self._receive(timeout)

    def close(self) -> int:
        """Kill the worker and whatever it started; return its exit status."""
        if not self._process:
            return 0
        with self._process as process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self._process = None
        self._last_words.close()
        return process.returncode

    def _lost(self, reason: str = "") -> WorkerLost:
        fault, data_set = self._last_words.fault(), self._last_words.data_set()
        cause = _cause_of_death(self.close())
        error = WorkerLost(reason or cause)
        error.fault, error.data_set = fault, data_set
        return error

    def _receive(self, timeout: float) -> dict[str, Any]:
        assert self._process and self._process.stdout
        pipe, line = self._process.stdout, b""
        deadline = monotonic() + timeout
        while not line.endswith(b"\n"):
            # In steps, because a child of a dead worker may hold the pipe open.
            step = min(max(deadline - monotonic(), 0), 1)
            if select.select([pipe], [], [], step)[0]:
                if chunk := pipe.read(1 << 16):
                    line += chunk
                    continue
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                raise self._lost()
            if self._process.poll() is not None:
                raise self._lost()
            if monotonic() >= deadline:
                raise self._lost(f"timed out after {timeout:.3g} s")
        reply: dict[str, Any] = json.loads(line)
        return reply


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"crashed: exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"crashed: {names.get(-status, f'signal {-status}')}"
