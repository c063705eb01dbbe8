"""Chooses the kernel for a convolution."""

from benchpy.backends.native.conv import depthwise as conv_depthwise
from benchpy.backends.native.conv import direct as conv_direct
from benchpy.backends.native.conv import integers as conv_integers
from benchpy.backends.native.conv import planar as conv_planar
from benchpy.backends.native.conv import weights as conv_weights
from benchpy.backends.native.conv import winograd, winograd_costs
from benchpy.backends.native.conv.panels import Panels
from benchpy.backends.native.conv.winograd_costs import Scheme
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import is_integer


def prepare(problem: Weighted, _: Tensors, context: Context) -> Plan:
    if problem.algorithm == "wino":
        return winograd.prepare(problem, _any_scheme(problem, context), context)
    if problem.sums_integers:
        return conv_integers.prepare(problem, context)
    if conv_depthwise.serves(problem, context):
        return conv_depthwise.prepare(problem, context)
    if conv_planar.serves(problem):
        return conv_planar.prepare(problem, context)
    if scheme := _faster_scheme(problem, context):
        return winograd.prepare(problem, scheme, context)
    if problem.is_for_weights:
        return conv_weights.prepare(problem, context)
    return conv_direct.prepare(problem, context)


def _any_scheme(problem: Weighted, context: Context) -> Scheme:
    if any(map(is_integer, problem.factor_types)):
        raise Unsupported("Case not supported: --alg=wino on integers")
    if not problem.allows_winograd:
        raise Unsupported("Case not supported: --alg=wino needs windows that overlap")
    if found := winograd_costs.cheapest(problem, context.isa, context.threads):
        return found[0]
    raise Unsupported("Case not supported: --alg=wino on an empty batch or an axis this long")


def _faster_scheme(problem: Weighted, context: Context) -> Scheme | None:
    """`--impl` and `--skip-impl` overrule the estimates."""
    found = problem.allows_winograd and winograd_costs.cheapest(
        problem, context.isa, context.threads
    )
    if not found or not context.accepts(f"{context.isa}:{found[0].name}"):
        return None
    is_forced = not context.accepts(f"{context.isa}:direct")
    return found[0] if is_forced or found[1] < Panels(problem, context).cycles() else None
