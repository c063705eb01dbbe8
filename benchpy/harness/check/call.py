"""A plan together with the memory that it works on."""

from typing import NamedTuple

import numpy as np

from benchpy.backends.protocol import Plan
from benchpy.drivers.base.problem import Problem
from benchpy.harness.check.context import GuardedContext
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.bits import same_bits
from benchpy.tensors.dtypes import numpy_type


class CheckFailed(Exception):
    """The kernel failed. The message is the reason; plain mismatches need none."""


class PreparedCall(NamedTuple):
    problem: Problem
    plan: Plan
    context: GuardedContext

    def load(self, inputs: Tensors) -> None:
        """Give the plan other input values, in the same buffers, and junk in its outputs."""
        self.context.refill(inputs)
        self.context.fill_outputs_with_junk()
        self.plan.reload()

    def outputs(self) -> Tensors:
        """What the latest call left. Raises CheckFailed if it damaged memory or gave no output."""
        for damage in self.context.damage():
            raise CheckFailed(damage)
        given, outputs = self.plan.outputs(), {}
        for name, spec in self.problem.tensors().items():
            if not spec.role.is_written:
                continue
            if name not in given:
                raise CheckFailed(f"the back end gave no {name}")
            got = np.asarray(given[name])
            if (got.shape, got.dtype) != (spec.shape, numpy_type(spec.dtype)):
                raise CheckFailed(
                    f"{name} is {got.dtype} {got.shape}, not {spec.dtype} {spec.shape}"
                )
            # The back end may reuse its own memory for its next plan.
            outputs[name] = got if self.context.holds(got) else got.copy()
        return outputs


def are_identical(first: Tensors, second: Tensors) -> bool:
    return all(same_bits(first[name], second[name]) for name in first)
