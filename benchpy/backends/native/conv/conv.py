"""Chooses the kernel for a convolution."""

from benchpy.backends.native.conv import (
    depthwise,
    direct,
    integers,
    planar,
    weights,
    winograd,
    winograd_costs,
)
from benchpy.backends.native.conv.panels import ConvPanels
from benchpy.backends.native.conv.winograd_costs import Scheme
from benchpy.backends.native.matmul import instructions
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import is_integer

# Products of bf16 pairs run at twice the rate of f32, and need no conversions.
_BF16_GAIN = 2.2


def prepare(problem: Weighted, _: Tensors, context: Context) -> Plan:
    if problem.algorithm == "wino":
        return winograd.prepare(problem, _any_scheme(problem, context), context)
    if problem.sums_integers:
        return integers.prepare(problem, context)
    if depthwise.supports(problem, context):
        return depthwise.prepare(problem, context)
    if planar.supports(problem):
        return planar.prepare(problem, context)
    has_pairs = integers.suits_bf16_pairs(problem, context)
    gains = has_pairs or (problem.is_for_weights and instructions.has_bf16_pairs(problem, context))
    if scheme := _faster_scheme(problem, context, _BF16_GAIN if gains else 1):
        return winograd.prepare(problem, scheme, context)
    if has_pairs:
        return integers.prepare(problem, context)
    if problem.is_for_weights:
        return weights.prepare(problem, context)
    return direct.prepare(problem, context)


def _any_scheme(problem: Weighted, context: Context) -> Scheme:
    if any(map(is_integer, problem.factor_types)):
        raise Unsupported("Case not supported: --alg=wino on integers")
    if not problem.allows_winograd:
        raise Unsupported("Case not supported: --alg=wino needs windows that overlap")
    if found := winograd_costs.cheapest(problem, context.isa, context.threads):
        return found[0]
    raise Unsupported("Case not supported: --alg=wino on an empty batch or an axis this long")


def _faster_scheme(problem: Weighted, context: Context, direct_gain: float) -> Scheme | None:
    """The Winograd scheme, if it is estimated to beat the direct kernel. `--impl` and `--skip-impl`
    overrule the estimate."""
    found = problem.allows_winograd and winograd_costs.cheapest(
        problem, context.isa, context.threads
    )
    if not found or not context.accepts(f"{context.isa}:{found[0].name}"):
        return None
    is_forced = not context.accepts(f"{context.isa}:direct")
    return (
        found[0]
        if is_forced or found[1] * direct_gain < ConvPanels(problem, context).cycles()
        else None
    )
