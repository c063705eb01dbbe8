"""The own error of elementwise functions, casts, selections and operations without a rule.

A rule evaluates an operation on the exact values and on the runs, and then says how much a kernel
may err in that one operation. `sums` has the rules of sums and products.
"""

from collections.abc import Callable, Sequence
from math import frexp, sqrt
from typing import Any

import numpy as np

from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.derived import formats, rare_events
from benchpy.numerics.derived.blocks import blockwise
from benchpy.numerics.derived.estimate import Estimate, Origin
from benchpy.numerics.derived.forks import Order
from benchpy.numerics.derived.functions import FUNCTIONS, SUM, UNKNOWN, Curve, in_context
from benchpy.numerics.derived.noise import FLUSH, ROUNDING, RUNS, spread
from benchpy.numerics.derived.trace import Operation, Trace
from benchpy.tensors.dtypes import Array, largest_finite

# Arithmetic on whole numbers up to this, such as on masks, is exact in every type.
_LARGEST_EXACT = 256
_EXACT_ON_WHOLE_NUMBERS = ("add", "subtract", "multiply", "square")
_POWERS = {1: "positive", 2: "square", 0.5: "sqrt", -1: "reciprocal", -0.5: "rsqrt"}
_WITH_A_DOMAIN = ("sqrt", "power", "arcsin", "arccos", "arccosh", "arctanh", "erfinv", "logit")
_DIVIDING_STEPS = ("floor_divide", "remainder", "fmod")


def move(trace: Trace, operation: Operation) -> list[Estimate]:
    """An operation that only moves elements, or makes them from nothing, has no error."""
    results = trace.evaluate(operation)
    for each in results if operation.operands else ():
        each.contents.origin = operation.operands[0].contents.origin
    return results


def elementwise(trace: Trace, operation: Operation) -> list[Estimate]:
    """The operation's name is numpy's or scipy's."""
    name, operands = _plain_name(operation), operation.operands
    if not trace.is_noisy:
        results = trace.evaluate(operation)
        trace.operations += results[0].values.size * any(each.is_float for each in operands)
        return [_stored(trace, each) for each in results]
    if name not in FUNCTIONS or _is_complex_function(name, operands):
        return _unknown_elementwise(trace, operation)
    operation = operation._replace(operands=_as_a_kernel_has_them(trace, name, operands))
    y, *others = trace.evaluate(operation)
    adds_one = name == "add" and any(x.values.size == 1 and x.values == 1 for x in operands)
    function, origin = in_context(name, [each.contents.origin for each in operands], adds_one)
    if name in _WITH_A_DOMAIN:
        rare_events.back_into_domain(operation, y)
    rare_events.of_elementwise(trace, operation, y, function.curve)
    if function.variance and y.is_float:
        if _is_exact(name, y, operands):
            trace.allow(y, None)
            if name == "divide" and operands[0].contents.origin.kind == SUM:
                y.contents.origin = Origin(SUM)
        else:
            given = operation.values[:1] if name != operation.name else operation.values
            trace.allow(y, blockwise(_flushing(function.variance), y.values, *given))
            y.contents.origin = origin._replace(shift=_shift(name, operands))
    if function.pole is not None:
        rare_events.at_pole(y, operation.operands[function.pole])
    return [_stored(trace, y), *others]


def cast(
    trace: Trace,
    x: Estimate,
    dtype: str,
    convert: Callable[[Array], Array] | None = None,
    is_internal: bool = False,
) -> Estimate:
    """`convert` is the library's own conversion to an integer type or to a float of 8 bits or less.

    Those are part of the formula. At a cast to or from 16 bits, a kernel may round, or keep the f32
    value as compilers do. A cast inside a library's operator `is_internal`, and allows nothing.
    """
    if convert:
        operation = Operation("cast", lambda each: [convert(each)], [x], [dtype], True)
        if dtype == "bool" and x.values.dtype.kind != "c":
            return _compared_with_zero(trace, x)
        (y,) = trace.evaluate(operation)
        rare_events.of_elementwise(
            trace, operation, y, Curve.STEPPED if x.is_float else Curve.GENTLE
        )
        return y
    wide = np.complex128 if formats.is_complex(dtype) else np.float64

    def widen(each: Array) -> list[Array]:
        return [(each if wide is np.complex128 else each.real).astype(wide)]

    (y,) = move(trace, Operation("cast", widen, [x], [dtype], True))
    if not (trace.is_noisy and y.values.size and wide is np.float64):
        return y
    narrow = "" if is_internal else formats.coarsest(dtype) or formats.coarsest(x.dtype)
    y.contents.rounded_to = x.contents.rounded_to
    if not x.is_float and np.abs(y.values).max() > 1 / UNIT_ROUNDOFF:
        y.contents.variance = np.asarray(ROUNDING * np.square(y.values))
    if narrow and formats.coarsest(narrow, x.contents.rounded_to) != x.contents.rounded_to:
        is_moved = x.is_exact and formats.rounded(y.values, narrow) != y.values
        if not x.is_exact or np.any(is_moved):
            trace.allow_rounding(y, narrow)
            if x.is_exact and y.contents.rounding is not None:
                y.contents.rounding *= is_moved
            y.contents.is_cast = True
            trace.allow_overflow(y, formats.format_of(narrow).largest)
    return y


def reinterpreted(
    trace: Trace, x: Estimate, dtype: str, convert: Callable[[Array], Array]
) -> Estimate:
    """The bits of a tensor, as its own type holds them, read as another type."""
    return trace.evaluate(Operation("view", lambda each: [convert(each)], [x], [dtype]))[0]


def may_be_rounded(trace: Trace, x: Estimate, narrow: str) -> Estimate:
    """A tensor that a kernel may hold in a narrow type, though the reference does not."""
    found = cast(trace, x, narrow)
    return found.view(found.values, x.dtype)


def made(trace: Trace, values: Array, dtype: str, is_spaced: bool = False) -> Estimate:
    """A tensor from numbers in the reference. If it `is_spaced`, it is start + n * step, so that a
    value near 0 has the start's error."""
    if values.dtype.kind not in "fc":
        return trace.exact(values, dtype)
    found = trace.constant(values, "float64" if values.dtype.kind == "f" else dtype)
    if is_spaced and trace.is_noisy and not _is_whole(values, 1 / UNIT_ROUNDOFF):
        sizes = np.abs(values)
        found.contents.variance = 4 * ROUNDING * (np.square(sizes) + np.square(sizes.flat[0]))
    if formats.is_tiny_float(dtype):
        return cast(trace, found, dtype, lambda each: formats.rounded(each, dtype))
    return cast(trace, found, dtype) if dtype in formats.NARROW else found.view(found.values, dtype)


def unwritten(trace: Trace, shape: Sequence[int], dtype: str, wide: np.dtype[Any]) -> Estimate:
    """New memory. What the reference never writes may be anything."""
    runs = None
    if trace.is_noisy and wide.kind in "fc":
        runs = np.full((RUNS, *shape), np.nan, wide)
    return trace.exact(np.zeros(shape, wide), dtype, runs)


def pick(trace: Trace, operation: Operation) -> list[Estimate]:
    """An operation that compares and counts, but does no arithmetic: a maximum, or a search."""
    trace.operations += operation.operands[0].values.size
    results = trace.evaluate(operation)
    rare_events.of_selection(trace, operation, results)
    return results


def select(
    trace: Trace, x: Estimate, indices: Array, order: Order, with_values: bool = True
) -> list[Estimate]:
    """The values and the indices of a sort, a top-k or an argmax, from the exact `indices`.

    All runs take the same indices. Where others would be right too, the values get an error of
    their own, so that a later comparison of x with them is in doubt.
    """
    trace.operations += x.values.size
    indices, open_lines = trace.forks.select(x, indices, order)
    chosen = trace.exact(indices, formats.name_of(indices.dtype))
    if not with_values:
        return [chosen]

    def take(each: Array) -> list[Array]:
        return [np.take_along_axis(each, indices, order.axis)]

    (values,) = trace.evaluate(Operation("select", take, [x], [x.dtype]))
    if not values.is_exact and values.values.dtype.kind == "f" and len(open_lines):
        is_open = np.zeros(np.delete(indices.shape, order.axis), bool)
        is_open.flat[open_lines] = True
        variance = np.square(spread(values.runs, values.values)) / 4
        values = trace.perturbed(values, variance * np.expand_dims(is_open, order.axis))
    return [values, chosen]


def opaque(
    trace: Trace,
    operation: Operation,
    norm_axes: Sequence[int] = (-1,),
    is_matrix: bool = False,
    interpolates: bool = False,
) -> list[Estimate]:
    """An operation without a rule. A stable algorithm gives nearly the right result for nearly the
    right operands, so both are perturbed.

    It may sum along its longest axis in one chain. An FFT or a factorization errs relative to a
    norm, so a result's error is too, along `norm_axes`. That holds for a matrix operand as well.
    If it `interpolates`, its weights come from a coordinate that was rounded at the axis's length.
    """
    longest = max((n for each in operation.values for n in each.shape), default=1)
    share = (UNIT_ROUNDOFF * (4 + (longest if interpolates else sqrt(longest)) / 2)) ** 2

    def variance_of(x: Estimate, is_result: bool) -> Array:
        squares = np.square(np.abs(x.values))
        squares = np.where(
            squares < largest_finite("f32") ** 2 / 4, squares, 0
        )  # The others are masks.
        if (is_result or is_matrix) and squares.size:
            rank = squares.ndim
            axes = tuple({each % rank for each in norm_axes if -rank <= each < rank})
            # An operand's zeros may be its structure, as in a triangular matrix.
            squares = squares + squares.mean(axes, keepdims=True) * (is_result or squares > 0)
        narrow = trace.storage_type(x)
        rounding = formats.format_of(narrow).relative_variance if narrow else 0
        return np.asarray((share + rounding) * squares)

    operands = [
        trace.perturbed(x, variance_of(x, False)) if x.is_float and trace.is_noisy else x
        for x in operation.operands
    ]
    results = trace.evaluate(operation._replace(operands=operands))
    for y in results:
        trace.operations += y.values.size
        if trace.is_noisy and y.is_float:
            trace.allow(y, variance_of(y, True))
    return [_stored(trace, each) for each in results]


def with_either_sign(trace: Trace, name: str, columns: Estimate, *rows: Estimate) -> None:
    """The vectors of a factorization may each be negated, so the runs do that at random. What is
    computed from them in pairs keeps its bounds."""
    if not trace.is_noisy:
        return
    count = max([columns.values.shape[-1], *(each.values.shape[-2] for each in rows)])
    signs = np.random.default_rng(trace.noise.random.getrandbits(32)).choice([-1, 1], (RUNS, count))
    signs[0] = -1
    for x in (columns, *(each.view(each.values.swapaxes(-1, -2)) for each in rows)):
        for run, each in zip(x.runs, signs, strict=True):
            run *= each[: x.values.shape[-1]]
        x.contents.ambiguity = f"the vectors of {name} may have either sign"


def counted(trace: Trace, operation: Operation) -> list[Estimate]:
    """A histogram. A kernel finds a value's bin by arithmetic, unless all are whole numbers."""
    x, *others = operation.operands
    if x.is_float and not (x.is_exact and _is_whole(x.values, 1 / UNIT_ROUNDOFF)):
        largest = np.abs(x.values).max(initial=0)
        x = trace.perturbed(x, np.full(x.values.shape, 4 * ROUNDING * largest**2))
    return pick(trace, operation._replace(operands=[x, *others]))


def is_small_and_whole(x: Estimate) -> bool:
    return x.is_exact and _is_whole(x.values, _LARGEST_EXACT)


def _is_whole(values: Array, limit: float) -> bool:
    """The first few elements settle this for nearly all data."""

    def holds(some: Array) -> bool:
        return bool(np.all((np.abs(some) <= limit) & (some == np.trunc(some))))

    if values.dtype.kind in "bc":
        return bool(values.dtype.kind == "b")
    return holds(values.flat[:4]) and holds(values)


def _is_exact(name: str, y: Estimate, operands: Sequence[Estimate]) -> bool:
    """Whether f32 arithmetic makes no error: on small whole numbers, or with powers of two.

    Taking a mean off is never exact, since a kernel may scale both sides first.
    """
    if name == "subtract" and operands[1].contents.origin.kind == SUM:
        return False
    if name in _EXACT_ON_WHOLE_NUMBERS and all(map(is_small_and_whole, (*operands, y))):
        return True
    factors = {"multiply": operands, "divide": operands[1:]}.get(name, ())
    return any(_are_powers_of_two(each.values) for each in factors)


def _shift(name: str, operands: Sequence[Estimate]) -> Array | None:
    if name == "subtract" and operands[1].values.size < operands[0].values.size:
        return operands[1].values
    return operands[0].contents.origin.shift if name in ("exp", "exp2") else None


def _are_powers_of_two(values: Array) -> bool:
    """Or zeros, as in a mask."""
    if values.dtype.kind in "bc" or not values.size:
        return bool(values.dtype.kind == "b")
    if abs(frexp(values.flat[0])[0]) > 0.5 or abs(frexp(values.flat[-1])[0]) > 0.5:
        return False
    return values.size < 3 or bool((np.abs(np.frexp(values)[0]) <= 0.5).all())


def _plain_name(operation: Operation) -> str:
    first, last = operation.operands[0], operation.operands[-1]
    if operation.name == "multiply" and first.values is last.values:
        return "square"
    if operation.name == "power" and last.values.size == 1 and last.is_exact:
        return _POWERS.get(last.values.item(), "power")
    return operation.name


def _as_a_kernel_has_them(trace: Trace, name: str, operands: Sequence[Estimate]) -> list[Estimate]:
    """A quotient is rounded before its floor is taken. Under `relaxed`, a table that was made in
    f32 may be rounded where it meets narrow data."""
    found = list(operands)
    if name in _DIVIDING_STEPS and found[0].is_float and not all(map(is_small_and_whole, found)):
        found[0] = trace.perturbed(found[0], 3 * ROUNDING * np.square(found[0].values))
    if trace.is_relaxed and (narrow := formats.coarsest(*[x.contents.narrow for x in found])):
        for place, x in enumerate(found):
            if x.values.dtype.kind == "f" and x.values.ndim and not x.contents.narrow:
                found[place] = may_be_rounded(trace, x, narrow)
    return found


def _unknown_elementwise(trace: Trace, operation: Operation) -> list[Estimate]:
    """Perturbed operands leave room where a function passes through zero."""
    assert UNKNOWN.variance
    operands = [
        trace.perturbed(x, blockwise(UNKNOWN.variance, x.values))
        if x.is_float and not is_small_and_whole(x)
        else x
        for x in operation.operands
    ]
    operation = operation._replace(operands=operands)
    results = trace.evaluate(operation)
    rare_events.back_into_domain(operation, results[0])
    rare_events.of_elementwise(trace, operation, results[0], UNKNOWN.curve)
    for y in (each for each in results if each.is_float):
        trace.allow(y, blockwise(_flushing(UNKNOWN.variance), y.values))
    return [_stored(trace, each) for each in results]


def _is_complex_function(name: str, operands: Sequence[Estimate]) -> bool:
    """A complex sum errs as two real ones do. The other rules are for real numbers."""
    is_additive = name in ("add", "subtract", "negative", "positive", "where", "equal", "not_equal")
    return not is_additive and any(each.values.dtype.kind == "c" for each in operands)


def _flushing(variance: Callable[..., Any]) -> Callable[..., Any]:
    """A result that is not exactly zero may be a denormal, and be flushed."""
    return lambda y, *operands: variance(y, *operands) + FLUSH * (y != 0)


def _stored(trace: Trace, y: Estimate) -> Estimate:
    """Arithmetic in a type of 8 bits or less rounds its result."""
    if not formats.is_tiny_float(y.dtype):
        return y
    return cast(trace, y, y.dtype, lambda each: formats.rounded(each, y.dtype))


def _compared_with_zero(trace: Trace, x: Estimate) -> Estimate:
    operands = [x, trace.constant(0)]
    operation = Operation("not_equal", lambda a, b: [np.asarray(a != b)], operands, ["bool"], True)
    (y,) = trace.evaluate(operation)
    rare_events.of_elementwise(trace, operation, y, Curve.COMPARISON)
    return y
