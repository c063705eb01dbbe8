"""What oneDNN's CPU runtime, which is chosen when it is built, means for the thread count."""

import os

from benchpy.errors import InputError

# The values of DNNL_RUNTIME_* in dnnl_config.h.
_NONE, _SEQUENTIAL, _OPENMP, _TBB, _THREADPOOL, _SYCL = 0, 1, 2, 4, 8, 512
_REFUSALS = {
    _NONE: "is built without CPU kernels",
    _THREADPOOL: "is built for a thread pool of the caller's, which benchpy does not have",
    _SYCL: "is built for SYCL, whose calls return before their work is done",
}


def fixed_threads(runtime: int) -> int | None:
    """Return the number of threads that the library uses, or None if it obeys OMP_NUM_THREADS.

    Raise InputError for a runtime whose calls benchpy cannot time.
    """
    if runtime == _OPENMP:
        return None
    if runtime == _SEQUENTIAL:
        return 1
    if runtime == _TBB:
        return len(os.sched_getaffinity(0))
    raise InputError(_REFUSALS.get(runtime, f"is built for the unknown CPU runtime {runtime}"))
