"""A plan together with the memory that it works on. All calls of a plan go through here."""

from math import isfinite
from zlib import crc32

import numpy as np

from benchpy.backends.protocol import Plan
from benchpy.devices import float_mode
from benchpy.devices.clock import perf_counter
from benchpy.drivers.base.problem import Problem
from benchpy.harness.check.context import GuardedContext
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.bits import same_bits
from benchpy.tensors.dtypes import numpy_type

# A plan's own clock is believed while it reads at least this share of the harness's.
_LEAST_SHARE_OF_WALL_TIME = 0.8
# Unlike a plan's own clock on a GPU, the harness's also counts a launch and a synchronisation.
_GPU_LATENCY = 50e-6


class CheckFailed(Exception):
    """The kernel failed. The message is the reason; plain mismatches need none."""


class PreparedCall:
    def __init__(self, problem: Problem, plan: Plan, context: GuardedContext) -> None:
        self.problem, self.plan, self.context = problem, plan, context
        self._written = {n: spec for n, spec in problem.tensors().items() if spec.role.is_written}
        # How long the back end's code took in the latest `reload` and the latest `outputs`.
        self.reload_seconds = self.outputs_seconds = 0.0
        # How many readings the plan's own clock gave, and how many of them were under half.
        self.clock_readings = self.false_clock_readings = 0
        # Whether the latest `run` returned something that looks like outputs.
        self.returns_values = False

    def run(self) -> None:
        result = self.plan.run()
        self.context.device.synchronize()
        self.returns_values = isinstance(result, tuple | list | dict) or hasattr(result, "shape")
        require_default_float_mode()

    def time(self, calls: int) -> float:
        """The seconds that so many calls in a row take."""
        if self.plan.time_calls:
            start = perf_counter()
            reading = self.plan.time_calls(calls)
            seconds = self._believed(reading, perf_counter() - start)
        else:
            seconds = self.context.device.time_calls(self.plan.run, calls)
        require_default_float_mode()
        return seconds

    def reload(self) -> None:
        start = perf_counter()
        self.plan.reload()
        self.reload_seconds = perf_counter() - start
        require_default_float_mode()

    def restore_and_run(self) -> bool:
        """If calls overwrite an input, fill it again and run once. Return whether they do."""
        if overwrites := self.context.restore_overwritten():
            self.reload()
            self.run()
        return overwrites

    def outputs(self) -> Tensors:
        """What the latest call left. Raises CheckFailed if it damaged memory or gave no output."""
        start = perf_counter()
        given = self.plan.outputs()
        # A lazy mapping or array does its work when it is read.
        outputs = {name: np.asarray(given[name]) for name in self._written if name in given}
        is_ours = self.plan.outputs == self.context.outputs
        self.outputs_seconds = 0 if is_ours else perf_counter() - start
        require_default_float_mode()
        for damage in self.context.damage():
            raise CheckFailed(damage)
        for name, spec in self._written.items():
            if (got := outputs.get(name)) is None:
                raise CheckFailed(f"the back end gave no {name}")
            if (got.shape, got.dtype) != (spec.shape, numpy_type(spec.dtype)):
                raise CheckFailed(
                    f"{name} is {got.dtype} {got.shape}, not {spec.dtype} {spec.shape}"
                )
            # The back end may reuse its own memory for its next plan.
            is_safe = is_ours or self.context.gpu or self.context.holds(got)
            outputs[name] = got if is_safe else got.copy("K")
        return outputs

    def _believed(self, reading: object, wall_seconds: float) -> float:
        """The reading of the plan's own clock, or the harness's if that is clearly more."""
        try:
            seconds = float(reading)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise CheckFailed(
                f"time_calls returned {type(reading).__name__}, not seconds"
            ) from None
        if not isfinite(seconds) or seconds <= 0:
            raise CheckFailed(f"time_calls returned {seconds:g} seconds")
        least = wall_seconds - (0 if self.context.engine == "cpu" else _GPU_LATENCY)
        self.clock_readings += 1
        self.false_clock_readings += seconds < least / 2
        return seconds if seconds >= _LEAST_SHARE_OF_WALL_TIME * least else wall_seconds


def require_default_float_mode() -> None:
    if change := float_mode.restore():
        raise CheckFailed(f"the kernel left {change}")


def are_identical(first: Tensors, second: Tensors) -> bool:
    return all(same_bits(first[name], second[name]) for name in first)


def checksum(outputs: Tensors) -> int:
    total = 0
    for values in outputs.values():
        total = crc32(values.ravel("K").view(np.uint8).data, total)
    return total
