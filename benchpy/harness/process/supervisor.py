"""Starting, watching and ending one worker."""

import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from time import monotonic, time

from benchpy.errors import InputError, quoted
from benchpy.harness.process import messages
from benchpy.harness.process.crash_record import CrashRecord
from benchpy.harness.process.messages import PROTOCOL, Greeting, Request, T
from benchpy.kernels.isa import last_build_time
from benchpy.syntax.settings import MOST_THREADS

# A user's file may compile its kernel when it is imported.
_LONGEST_START = 300.0
_OTHER = "native@"
_DEFAULT_ENVIRONMENT = {
    # Idle OpenBLAS threads would spin for 100 ms after a reference, just when timing starts.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # References make many temporaries of a few MB. Reusing them saves the page faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class WorkerLost(Exception):
    """The worker died or was silent for too long. The message is the case's reason."""

    # The buffer and function at which it faulted, and the data set in use, where known.
    fault = ""
    data_set: tuple[str, int] | None = None


class Worker:
    """A process for one back end, started again whenever it has been lost."""

    def __init__(self, backend: str, threads: int, isa: str = "") -> None:
        self.backend, self.threads, self.isa = backend, threads, isa
        self.is_paused = False
        # The shared libraries that it is known to have loaded.
        self.libraries = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._greeting: Greeting | None = None

    def launch(self) -> None:
        """Start the process without waiting for it."""
        python, backend, environment = _interpreter(self.backend)
        self._crash_record = CrashRecord.create()
        descriptor = self._crash_record.descriptor
        arguments = [backend, str(self.threads), self.isa, str(descriptor)]
        try:
            self._process = subprocess.Popen(
                # -P: the current directory must not shadow the package.
                [python, "-P", "-m", "benchpy.app.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[descriptor],
                env=_DEFAULT_ENVIRONMENT | environment | _thread_limits(self.threads),
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )
        except OSError as error:
            self._crash_record.close()
            raise InputError(f"--backend={self.backend}: {error.strerror}") from error
        self.is_paused, self._greeting = False, None

    def greeting(self) -> Greeting:
        """What the worker says once its back end is loaded. Raises InputError if it cannot be."""
        if not self._process:
            self.launch()
        if not self._greeting:
            try:
                greeting = self._receive(Greeting, _LONGEST_START)
            except WorkerLost as error:
                is_other = self.backend.startswith(_OTHER)
                hint = "; is it a Python with benchpy installed?" if is_other else ""
                raise InputError(
                    f"--backend={self.backend}: while loading, {error}{hint}"
                ) from None
            if greeting.error or greeting.protocol != PROTOCOL:
                self.close()
                mismatch = (
                    f"--backend={self.backend}: its benchpy is too old or too new for this one"
                )
                raise InputError(greeting.error or mismatch)
            self._greeting, self.libraries = greeting, self.libraries or greeting.libraries
        return self._greeting

    def ask(self, request: Request[T], timeout: float) -> T:
        try:
            self.greeting()
        except InputError as error:
            raise WorkerLost(str(error)) from None
        assert self._process and self._process.stdin
        self._set_paused(False)
        with suppress(BrokenPipeError):  # `_receive` then finds out how it died.
            self._process.stdin.write(messages.encoded(request))
        reply_type: type[T] = request.reply_type
        return self._receive(reply_type, timeout, "; --timeout allows more")

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def pause(self) -> None:
        """Stop all its threads until the next request."""
        self._set_paused(True)

    def close(self) -> int:
        """Kill the worker and whatever it started; return its exit status."""
        if not self._process:
            return 0
        with self._process as process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self._process = None
        self._crash_record.close()
        return process.returncode

    def _set_paused(self, paused: bool) -> None:
        if self._process and self.is_paused != paused:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGSTOP if paused else signal.SIGCONT)
            self.is_paused = paused

    def _lost(self, reason: str = "") -> WorkerLost:
        fault, data_set = self._crash_record.fault(), self._crash_record.data_set()
        cause = _cause_of_death(self.close())
        error = WorkerLost(reason or cause)
        error.fault, error.data_set = fault, data_set
        return error

    def _receive(self, kind: type[T], timeout: float, hint: str = "") -> T:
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
            if monotonic() >= deadline:  # Compiling our kernels does not count.
                deadline = monotonic() + timeout - (time() - last_build_time())
            if monotonic() >= deadline:
                raise self._lost(f"timed out after {timeout:.3g} s{hint}")
        with suppress(ValueError):
            return messages.read_reply(kind, line)
        raise self._lost(f"it answered {quoted(line.decode(errors='replace').strip())}")


def _interpreter(backend: str) -> tuple[str, str, dict[str, str]]:
    """The Python that runs a back end, the back end's name there, and the environment."""
    if not backend.startswith(_OTHER):
        return sys.executable, backend, dict(os.environ)
    if not (python := shutil.which(os.path.expanduser(backend.removeprefix(_OTHER)))):  # noqa: PTH111
        raise InputError(
            f"--backend={backend}: no such program; name a Python, as .venv/bin/python"
        )
    # These would make it import this benchpy, not its own.
    own = ("PYTHONPATH", "PYTHONHOME")
    return python, "native", {name: text for name, text in os.environ.items() if name not in own}


def _thread_limits(threads: int) -> dict[str, str]:
    """Each of these libraries has a variable of its own. A lower limit that the user set stays."""
    limits = {"OMP_NUM_THREADS": str(threads)}
    for library in ("OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR", "RAYON"):
        given = os.environ.get(name := f"{library}_NUM_THREADS", "")
        limits[name] = given if given.isdecimal() and 0 < int(given) < threads else str(threads)
    # OpenMP would otherwise be free to use fewer.
    return limits | {"OMP_DYNAMIC": "false", "OMP_THREAD_LIMIT": str(MOST_THREADS)}


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"crashed: exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"crashed: {names.get(-status, f'signal {-status}')}"
