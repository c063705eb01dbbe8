"""Checks and kernels inside the test's own process, without a worker."""

import numpy as np
from support import ISAS

from benchpy import backends
from benchpy.devices.device import Placement
from benchpy.harness.check.checker import Checker
from benchpy.harness.check.context import GuardedContext, Resources
from benchpy.harness.trial import Trial

NATIVE = backends.load("native", "")


def dense_inputs(problem, seed=0):
    return problem.data_sets().default[0].inputs(problem.tensors(), seed, 0)


def verdict_of(
    problem, backend=NATIVE, isa=ISAS[0], threads=1, seed=0, step=Trial.check, fill="default"
):
    checker = Checker(backend, problem, Resources(threads, isa))
    try:
        step(Trial(checker, seed, [fill]))
    except Exception as error:
        return checker.failure(error)
    return checker.verdict()


def native_outputs(problem, inputs, isa=ISAS[0], threads=2):
    context = GuardedContext(problem, inputs, Resources(threads, isa), Placement.FLUSH_END)
    plan = NATIVE.prepare(problem, inputs, context)
    plan.run()
    return {name: np.array(values) for name, values in plan.outputs().items()}


def expected_outputs(problem, inputs):
    """The reference's values, whole."""
    specs = problem.tensors()
    outputs = {}
    for piece in problem.expect(inputs, exact=False):
        whole = outputs.setdefault(piece.output, np.zeros(specs[piece.output].shape))
        whole[piece.region] = piece.values
    return outputs
