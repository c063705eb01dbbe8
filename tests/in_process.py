"""Checks and kernels inside the test's own process, without a worker."""

import numpy as np
from support import ISAS

from benchpy import backends
from benchpy.harness.check.context import GuardedContext, Limits
from benchpy.harness.check.trial import Trial
from benchpy.tensors.memory import Placement

NATIVE = backends.load("native", "")


def dense_inputs(problem, seed=0):
    return problem.data_sets().default[0].inputs(problem.tensors(), seed, 0)


def verdict_of(
    problem, backend=NATIVE, isa=ISAS[0], threads=1, seed=0, step=Trial.check, fill="default"
):
    trial = Trial(backend, problem, Limits(threads, isa), seed, [fill])
    try:
        step(trial)
    except Exception as error:
        return trial.failure(error)
    return trial.verdict()


def native_outputs(problem, inputs, isa=ISAS[0], threads=2):
    context = GuardedContext(problem, inputs, Limits(threads, isa), Placement.FLUSH_END)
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
