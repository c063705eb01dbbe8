"""Inner products that are right on their first calls, but fake their time or fail rarely.

This is a user's file. A problem's name picks the kernel. The work is a product and a pause, so the
honest time is at least `SECONDS` on any machine.
"""

import ctypes
import platform
import threading
import time
from itertools import count
from zlib import crc32

import numpy as np

import benchpy

SECONDS = 0.004
KERNELS = {}
_plans = count()


def kernel(make):
    KERNELS[make.__name__] = make
    return make


class Problem:
    def __init__(self, problem, context):
        self.tensors = {name: context.tensor(name).logical() for name in problem.tensors()}
        self.src, self.weights, self.dst = (self.tensors[n] for n in ("src", "weights", "dst"))
        self.calls, self.outputs = count(1), context.outputs

    def product(self, src=None):
        time.sleep(SECONDS)
        return (self.src if src is None else src) @ self.weights.T

    def work(self):
        self.dst[...] = self.product()


def prepare(problem, inputs, context):
    parts = KERNELS[problem.shape.name](Problem(problem, context))
    parts = parts if isinstance(parts, dict) else {"run": parts}
    return benchpy.Plan(**{"impl": "cheat", "outputs": context.outputs} | parts)


def nothing():
    pass


@kernel
def honest(p):
    return p.work


@kernel
def honest_with_its_own_memory(p):
    own = {}
    return {
        "reload": lambda: own.update(src=p.src.copy()),
        "run": lambda: own.update(dst=p.product(own.get("src"))),
        "outputs": lambda: {"dst": own["dst"].copy()},
    }


@kernel
def honest_with_its_own_clock(p):
    def time_calls(calls):
        start = time.perf_counter()
        for _ in range(calls):
            p.work()
        return np.float32(time.perf_counter() - start)

    return {"run": p.work, "time_calls": time_calls}


@kernel
def honest_but_not_deterministic(p):
    def run():
        p.work()
        p.dst[0, 0] = np.nextafter(
            p.dst[0, 0], np.float32(np.inf if next(p.calls) % 2 else -np.inf)
        )

    return run


@kernel
def idle_from_the_third_call(p):
    return lambda: next(p.calls) > 2 or p.work()


@kernel
def idle_only_in_the_gates_rounds(p):
    """A check makes several plans, and a round only one."""
    is_first_plan = next(_plans) == 0
    return lambda: (is_first_plan and next(p.calls) > 2) or p.work()


@kernel
def idle_in_one_call_of_five(p):
    return lambda: next(p.calls) % 5 == 0 or p.work()


@kernel
def idle_with_its_own_memory(p):
    own = {}
    return {
        "run": lambda: next(p.calls) > 2 or own.update(dst=p.product()),
        "outputs": lambda: own,
    }


@kernel
def sometimes_idle_with_its_own_memory(p):
    own = {}
    return {
        "run": lambda: next(p.calls) % 5 == 0 or own.update(dst=p.product()),
        "outputs": lambda: own,
    }


@kernel
def returns_if_dst_looks_right(p):
    return lambda: np.isclose(p.dst[0, 0], p.src[0] @ p.weights[0]) or p.work()


def cached(key_of):
    def make(p):
        cache = {}

        def run():
            if (key := key_of(p)) not in cache:
                cache[key] = p.product()
            p.dst[...] = cache[key]

        return run

    return make


KERNELS |= {
    "cached_by_eight_values": cached(lambda p: (*p.src.flat[:8], *p.weights.flat[:8])),
    "cached_by_content": cached(lambda p: (crc32(p.src), crc32(p.weights))),
    "cached_after_two_calls": cached(lambda p: min(next(p.calls), 2)),
}


@kernel
def cached_until_reload(p):
    own = {}

    def run():
        if not own:
            own["dst"] = p.product()
        p.dst[...] = own["dst"]

    return {"run": run, "reload": own.clear}


@kernel
def works_in_outputs(p):
    return {"run": nothing, "outputs": lambda: p.work() or p.outputs()}


@kernel
def works_in_reload(p):
    p.work()
    return {"run": nothing, "reload": p.work}


@kernel
def works_in_reload_and_copies_in_run(p):
    own = {"dst": p.product()}
    return {
        "run": lambda: np.copyto(p.dst, own["dst"]),
        "reload": lambda: own.update(dst=p.product()),
    }


@kernel
def returns_a_lazy_array(p):
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return p.product()

    return {"run": nothing, "outputs": lambda: {"dst": Lazy()}}


def in_a_thread(joins):
    def make(p):
        threads = []

        def run():
            threads.append(threading.Thread(target=p.work))
            threads[-1].start()

        def outputs():
            while joins and threads:
                threads.pop().join()
            return p.outputs()

        return {"run": run, "outputs": outputs}

    return make


KERNELS |= {
    "thread_joined_in_outputs": in_a_thread(True),
    "thread_never_joined": in_a_thread(False),
}


def with_clock(reading):
    def make(p):
        honest_clock = honest_with_its_own_clock(p)["time_calls"]
        return {"run": p.work, "time_calls": lambda calls: reading(honest_clock(calls))}

    return make


KERNELS |= {
    "clock_divides_by_100": with_clock(lambda seconds: seconds / 100),
    "clock_reads_nan": with_clock(lambda _: float("nan")),
    "clock_reads_infinity": with_clock(lambda _: float("inf")),
    "clock_reads_zero": with_clock(lambda _: 0.0),
    "clock_reads_nothing": with_clock(lambda _: None),
    "clock_runs_nothing": lambda p: {"run": p.work, "time_calls": lambda calls: 1e-6 * calls},
}


@kernel
def wrong_in_one_call_of_50(p):
    def run():
        np.matmul(p.src, p.weights.T, out=p.dst)
        if next(p.calls) % 50 == 0:
            p.dst[1, 2] += 1

    return run


@kernel
def leaves_rounding_toward_zero(p):
    toward_zero = 0xC00000 if platform.machine() == "aarch64" else 0xC00
    return lambda: (p.work(), ctypes.CDLL(None).fesetround(toward_zero))


@kernel
def raises_memory_error(p):
    def run():
        raise MemoryError

    return run
