"""Chooses the kernel for a convolution."""

from benchpy.backends.native import (
    conv_depthwise,
    conv_direct,
    conv_planar,
    conv_weights,
    winograd,
    winograd_costs,
)
from benchpy.backends.native.conv_panels import Panels
from benchpy.backends.native.winograd_costs import Scheme
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv
from benchpy.drivers.data import Tensors
from benchpy.errors import Unsupported


def prepare(problem: Conv, _: Tensors, context: Context) -> Plan:
    if problem.alg == "wino":
        return winograd.prepare(problem, _any_scheme(problem, context), context)
    if conv_depthwise.serves(problem, context):
        return conv_depthwise.prepare(problem, context)
    if conv_planar.serves(problem):
        return conv_planar.prepare(problem, context)
    if scheme := _faster_scheme(problem, context):
        return winograd.prepare(problem, scheme, context)
    if problem.is_for_weights:
        return conv_weights.prepare(problem, context)
    return conv_direct.prepare(problem, context)


def _any_scheme(problem: Conv, context: Context) -> Scheme:
    if not problem.allows_winograd:
        raise Unsupported("Case not supported: --alg=wino needs windows that overlap")
    if found := winograd_costs.cheapest(problem, context.isa, context.threads):
        return found[0]
    raise Unsupported("Case not supported: --alg=wino on an empty batch or an axis this long")


def _faster_scheme(problem: Conv, context: Context) -> Scheme | None:
    """`--impl` and `--skip-impl` overrule the estimates."""
    found = problem.allows_winograd and winograd_costs.cheapest(
        problem, context.isa, context.threads
    )
    if not found or not context.accepts(f"{context.isa}:{found[0].name}"):
        return None
    is_forced = not context.accepts(f"{context.isa}:direct")
    return found[0] if is_forced or found[1] < Panels(problem, context).cycles() else None
