"""Fits the weights of the cost model that chooses a Winograd convolution's scheme.

python -m benchmarks.winograd_fit [LAYERS] times random schemes on random layers. It prints the
fitted weights, and how much time each set of weights loses against the best scheme that was timed.
"""

import sys
from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice
from random import Random
from statistics import geometric_mean
from timeit import repeat

import numpy as np
from scipy.optimize import nnls

import benchpy
from benchmarks.command import print_table
from benchmarks.draws import Draw
from benchpy.backends.native.conv import winograd
from benchpy.backends.native.conv.winograd_costs import CYCLES_PER_UNIT, Estimator, Scheme, Work
from benchpy.devices import machine
from benchpy.devices.device import Placement
from benchpy.drivers.base.inputs import data_sets
from benchpy.drivers.conv import Conv
from benchpy.harness.check.context import GuardedContext, Resources
from benchpy.kernels.isa import supported
from benchpy.tensors.dtypes import Array

_TILINGS, _SCHEMES = 8, 12


def _layers() -> Iterator[Conv]:
    draw = Draw(0)
    while True:
        (problem,) = benchpy.cases(draw.conv())
        assert isinstance(problem, Conv)
        if problem.allows_winograd and problem.dt[0] == "f32" and problem.groups == 1:
            yield problem


def _measure(problem: Conv, resources: Resources, random: Random) -> tuple[Array, Array]:
    """The work and the seconds of some schemes: random blockings of the likeliest tilings."""
    estimator = Estimator(problem, resources.isa, resources.threads)
    inputs = data_sets(problem)[0].inputs(problem.tensors(), 0, 0)

    def seconds(scheme: Scheme) -> float:
        context = GuardedContext(problem, inputs, resources, Placement.TIMING)
        return min(repeat(winograd.prepare(problem, scheme, context).run, number=1, repeat=6))

    tilings = nsmallest(_TILINGS, estimator.tilings(), estimator.first_guess)
    schemes = [random.choice(estimator.blockings(random.choice(tilings))) for _ in range(_SCHEMES)]
    return np.array([*map(estimator.work, schemes)]), np.array([*map(seconds, schemes)])


def report(count: int = 150) -> None:
    random, isas, threads = Random(0), supported()[:-1] or supported(), machine.default_threads()
    layers = [
        _measure(problem, Resources(threads, random.choice(isas)), random)
        for problem in islice(_layers(), count)
    ]
    # Each layer counts alike if the errors are relative. Every second one is kept for the test.
    rows = np.concatenate([work / seconds[:, None] for work, seconds in layers[::2]])
    fitted = nnls(rows, np.ones(len(rows)))[0]
    fitted *= CYCLES_PER_UNIT.multiplying / fitted[0]

    def row(name: str, weights: Array) -> dict[str, str]:
        losses = [time[(work @ weights).argmin()] / time.min() for work, time in layers[1::2]]
        cells = {field: f"{each:.3g}" for field, each in zip(Work._fields, weights, strict=True)}
        return {"Weights": name} | cells | {"Time over the best": f"{geometric_mean(losses):.3f}"}

    print_table([row("shipped", np.array(CYCLES_PER_UNIT)), row(machine.cpu_name(), fitted)])


if __name__ == "__main__":
    report(*map(int, sys.argv[1:]))
