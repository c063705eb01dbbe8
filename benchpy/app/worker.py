"""The process in which kernels run. It answers one JSON line with another.

python -P -m benchpy.harness.worker BACKEND THREADS ISA CRASH_RECORD_FD
"""

import ctypes
import json
import os
import resource
import signal
import sys
from operator import attrgetter
from typing import Any, TextIO

from benchpy import backends
from benchpy.errors import InputError
from benchpy.harness import PROTOCOL
from benchpy.kernels import isa as instruction_sets

_PR_SET_PDEATHSIG = 1


def main(name: str, threads: str, isa: str, crash_record: str) -> None:
    _die_with_parent()
    requests, replies = _take_pipes()

    def reply(message: Any) -> None:
        sys.stdout.flush()
        print(json.dumps(message), file=replies, flush=True)

    try:
        backend = backends.load(name, isa)
    except InputError as error:
        return reply({"error": f"--backend={name}: {error}"})
    isas = instruction_sets.supported()
    if isa and isa not in isas:
        return reply({"error": f"--isa={isa}: this CPU runs only {', '.join(isas)}"})

    from benchpy.app.service import Service  # Imports numpy, so after the back end.

    service = Service(backend, int(threads), isa or isas[0], int(crash_record))
    greeting = {"isa": isa or isas[0], "isas": isas, "description": backend.description}
    reply(greeting | {"protocol": PROTOCOL, "runs_nets": True})
    for line in requests:
        method, arguments = json.loads(line)
        reply(attrgetter(method)(service)(**arguments))
    return None


def _die_with_parent() -> None:
    """Leave nothing behind, even if the parent gets SIGKILL: no process and no core file."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def _take_pipes() -> tuple[TextIO, TextIO]:
    """Move the pipes out of a kernel's way: it reads nothing, and what it prints is stderr."""
    pipes = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


if __name__ == "__main__":
    main(*sys.argv[1:])
