"""The process in which kernels run. It answers one JSON line with another.

python -P -m benchpy.app.worker BACKEND THREADS ISA CRASH_RECORD_FD

With `native@PYTHON` another version of benchpy starts it, so this name must not change.
"""

import ctypes
import os
import resource
import signal
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from benchpy import backends
from benchpy.devices import clock, float_mode  # noqa: F401 - before a back end can change them.
from benchpy.errors import InputError
from benchpy.kernels import isa as instruction_sets

if TYPE_CHECKING:
    from benchpy.backends.protocol import Backend

_PR_SET_PDEATHSIG = 1
_MOST_INHERITED_FILES = 1024


def main(name: str, threads: str, isa: str, crash_record: str) -> None:
    _die_with_parent()
    requests, replies = _take_pipes()
    backend = _loaded(name, isa)
    float_mode.restore()  # Loading a library that was built with -ffast-math changes it.
    # These import numpy, which must come after the back end.
    from benchpy.app.service import Service
    from benchpy.harness.process import messages
    from benchpy.harness.process.libraries import loaded_libraries

    def reply(message: object) -> None:
        sys.stdout.flush()
        replies.write(messages.encoded(message))
        replies.flush()

    if isinstance(backend, InputError):
        reply(messages.Greeting(error=str(backend)))
        return
    isas = instruction_sets.supported()
    isa, description, fixed_threads = isa or isas[0], backend.description, backend.fixed_threads
    service = Service(backend, fixed_threads or int(threads), isa, int(crash_record))
    greeting = messages.Greeting(messages.PROTOCOL, isa, isas, description, fixed_threads)
    reply(replace(greeting, declarations=backend.declarations, libraries=loaded_libraries()))
    for line in requests:
        reply(service.answer(messages.read_request(line)))


def _loaded(name: str, isa: str) -> "Backend | InputError":
    try:
        backend = backends.load(name, isa)
    except InputError as error:
        return InputError(f"--backend={name}: {error}")
    if isa and isa not in (isas := instruction_sets.supported()):
        return InputError(f"--isa={isa}: this CPU runs only {', '.join(isas)}")
    return backend


def _die_with_parent() -> None:
    """Leave nothing behind, even if the parent gets SIGKILL: no process and no core file."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    worker = os.getpid()
    if os.getpgrp() != worker or os.fork():
        return
    # This child waits for the worker's end, and then kills the processes that kernels started. It
    # leaves their group, so that it is not paused with them.
    try:
        os.setpgid(0, 0)
        os.closerange(0, _MOST_INHERITED_FILES)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        while os.getppid() == worker:
            signal.sigwait([signal.SIGTERM])
        os.killpg(worker, signal.SIGKILL)
    finally:
        os._exit(0)


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes out of a kernel's way: its stdin is empty, and it prints to stderr."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


if __name__ == "__main__":
    main(*sys.argv[1:])
