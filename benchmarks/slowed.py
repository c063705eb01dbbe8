"""A back end: `native`, but the problem named $SLOWED_NAME takes $SLOWED_PERCENT longer."""

import os
from time import perf_counter

from benchpy import backends
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.problem import Problem
from benchpy.numerics.expectation import Tensors


def prepare(problem: Problem, inputs: Tensors, context: Context) -> Plan:
    plan = backends.load("native", "").prepare(problem, inputs, context)
    factor = 1 + float(os.environ["SLOWED_PERCENT"]) / 100

    def run() -> None:
        start = perf_counter()
        plan.run()
        end = start + (perf_counter() - start) * factor
        while perf_counter() < end:
            pass

    return plan._replace(run=run) if problem.shape.name == os.environ["SLOWED_NAME"] else plan
