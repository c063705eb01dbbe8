"""A program whose kernel is a pass of a convolution."""

from benchpy.backends.native.common import totals as conv_totals
from benchpy.backends.native.common.kernels import Call, Fields
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.conv import groups as conv_groups
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.dtypes import Array


class ConvProgram(Program):
    def __init__(self, problem: Weighted, context: Context) -> None:
        super().__init__(problem, context)
        self._sums_start_from_bias = problem.sums_start_from_bias
        self._sums_bias_apart = conv_groups.sums_bias_apart(problem)

    def bias(self) -> Array | None:
        """Unless the epilogue adds it."""
        return self.data("bias", "a") if self._sums_start_from_bias else None

    def totals(self, diff_weights: Array | None, parts: int) -> Fields:
        return conv_totals.fields(self, diff_weights, parts, not self._sums_bias_apart)

    def plan(self, impl: str, *kernels: Call) -> Plan:
        bias = conv_totals.bias_gradient(self) if self._sums_bias_apart else []
        return super().plan(impl, *kernels, *bias)
