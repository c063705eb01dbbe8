"""A program whose kernel is a pass of a convolution."""

from benchpy.backends.native.common import totals
from benchpy.backends.native.common.kernels import Call, Fields
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.conv import groups
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.dtypes import Array


class ConvProgram(Program):
    def __init__(self, problem: Weighted, context: Context) -> None:
        super().__init__(problem, context)
        self._sums_start_from_bias = problem.sums_start_from_bias
        self._has_separate_bias_gradient = groups.has_separate_bias_gradient(problem)

    def bias(self) -> Array | None:
        """The bias for the kernel to start from; None if there is none or the epilogue adds it."""
        return self.data("bias", "a") if self._sums_start_from_bias else None

    def totals(self, diff_weights: Array | None, parts: int) -> Fields:
        return totals.fields(self, diff_weights, parts, not self._has_separate_bias_gradient)

    def plan(self, impl: str, *kernels: Call) -> Plan:
        bias = totals.bias_gradient(self) if self._has_separate_bias_gradient else []
        return super().plan(impl, *kernels, *bias)
