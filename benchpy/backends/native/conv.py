"""Chooses between the direct kernels and Winograd's."""

from benchpy.backends.native import conv_depthwise, conv_direct, conv_planar, winograd, winograd_costs
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv
from benchpy.drivers.problem import Tensors
from benchpy.errors import Unsupported


def prepare(problem: Conv, _: Tensors, context: Context) -> Plan:
    if conv_depthwise.serves(problem, context) and problem.alg != "wino":
        return conv_depthwise.prepare(problem, context)
    if problem.allows_winograd and problem.shape.mb:
        scheme, cycles = winograd_costs.cheapest(problem, context.isa, context.threads)
        if problem.alg == "wino" or cycles < conv_direct.cycles(problem, context):
            return winograd.prepare(problem, scheme, context)
    if problem.alg == "wino" and not problem.allows_winograd:
        raise Unsupported("Case not supported: --alg=wino needs windows that overlap")
    if conv_planar.serves(problem):
        return conv_planar.prepare(problem, context)
    return conv_direct.prepare(problem, context)
