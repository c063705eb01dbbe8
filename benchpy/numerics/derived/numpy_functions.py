"""numpy's functions on traced arrays. Each takes a rule, or is made of others that do."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from benchpy.numerics.derived.estimate import Estimate, NoRule
from benchpy.numerics.derived.numpy_tracing import (
    ARRAY_FUNCTIONS,
    Traced,
    as_traced,
    axes_of,
    creating_traced,
    elementwise,
    lifted,
    plain,
    terms_of,
    with_doubtful_indices,
)
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array


def evaluate(
    reference: Callable[..., Any], arguments: Any, options: Mapping[str, Any], rules: Rules
) -> Any:
    """Call a reference in float64. Each array in its result comes back as an `Estimate`."""

    def traced(given: Any) -> Any:
        if not isinstance(given, np.ndarray):
            return given
        # The reference gets copies, which it may change.
        return Traced(rules, given.astype(given.dtype if given.dtype.kind in "biu" else np.float64))

    with np.errstate(all="ignore"):
        arguments, options = mapped(traced, arguments), mapped(traced, options)
        with creating_traced(rules):
            found = reference(*arguments, **options)
        is_array = (Traced, np.ndarray, np.number, float, int)
        return mapped(lambda each: lifted(each) if isinstance(each, is_array) else each, found)


def _rule(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        ARRAY_FUNCTIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register


# Functions that move elements.


@_rule(
    "reshape ravel transpose permute_dims matrix_transpose swapaxes moveaxis rollaxis squeeze "
    "expand_dims broadcast_to atleast_1d atleast_2d atleast_3d flip fliplr flipud rot90 roll "
    "repeat tile take take_along_axis delete concatenate stack hstack vstack dstack "
    "column_stack split array_split hsplit vsplit unstack tril triu diag diagonal "
    "sliding_window_view"
)
def _move(rules: Rules, function: Any, data: Any, *arguments: Any, **options: Any) -> Any:
    def apply(part: Callable[[Estimate], Array]) -> Any:
        moved = mapped(lambda each: part(lifted(each)), data)
        return function(moved, *plain(arguments), **plain(options))

    values = apply(lambda each: each.values)
    is_exact = all(lifted(each).variance is None for each in leaves(data))
    options.pop("dtype", None)
    variance = None if is_exact else apply(lambda each: each.whole_variance)
    if isinstance(values, list | tuple):
        return type(values)(map(partial(Traced, rules), values, variance or [None] * len(values)))
    return with_doubtful_indices(Traced(rules, values, variance), [arguments, options])


@_rule("pad")
def _pad(
    rules: Rules, _: Any, x: Traced, pad_width: Any, mode: str = "constant", **options: Any
) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NoRule(f"there is no rule for numpy's pad with the mode {mode}")
    pad: Any = partial(np.pad, pad_width=plain(pad_width), mode=mode)
    return Traced(rules, pad(x.values, **options), None if x.variance is None else pad(x.variance))


@_rule("append")
def _append(rules: Rules, _: Any, first: Any, second: Any, axis: Any = None) -> Any:
    parts = [as_traced(rules, each) for each in (first, second)]
    return np.concatenate(
        [each.reshape(-1) for each in parts] if axis is None else parts, axis or 0
    )


@_rule("copy")
def _copy(_: Rules, __: Any, x: Traced, order: Any = "K") -> Traced:
    return x.copy(order)


@_rule("astype")
def _astype(_: Rules, __: Any, x: Traced, dtype: Any, copy: bool = True) -> Traced:
    return x.astype(dtype)


@_rule("copyto")
def _copy_to(_: Rules, __: Any, target: Any, source: Any, where: Any = True) -> None:
    target[...] = np.where(where, source, target)


@_rule("put_along_axis")
def _put(rules: Rules, _: Any, target: Any, indices: Any, values: Any, axis: int) -> None:
    places: list[Any] = list(np.indices(np.shape(indices), sparse=True))
    places[axis] = indices
    target[tuple(places)] = values


@_rule("zeros_like ones_like empty_like full_like")
def _like(rules: Rules, function: Any, *arguments: Any, **options: Any) -> Traced:
    function = np.zeros_like if function is np.empty_like else function
    values = function(*plain(arguments), **plain(options))
    return Traced.writable(rules, *Estimate.constant(values))


@_rule("shape ndim size result_type nonzero")
def _describe(_: Rules, function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*plain(arguments), **options)


# Elementwise functions that are no ufuncs.


@_rule("where")
def _where(rules: Rules, function: Any, condition: Any, *sides: Any) -> Any:
    if not sides:
        return np.nonzero(plain(condition))
    return elementwise(rules, "where", function, as_traced(rules, condition).astype(bool), *sides)


@_rule("clip")
def _clip(rules: Rules, _: Any, x: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Any:
    low, high = limits.get("min", a_min), limits.get("max", a_max)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@_rule("round around")
def _round(_: Rules, __: Any, x: Any, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


@_rule("nan_to_num")
def _nan_to_num(rules: Rules, function: Any, x: Traced, **options: Any) -> Traced:
    limit = float(np.finfo(np.float32).max)
    values = function(x.values, **{"posinf": limit, "neginf": -limit} | options)
    return Traced(rules, values, x.copy("K").variance)


@_rule("diff")
def _diff(_: Rules, __: Any, x: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):  # type: ignore[assignment]
        x = np.delete(x, 0, axis) - np.delete(x, -1, axis)
    return x


# Reductions.


@_rule("sum count_nonzero")
def _sum(
    rules: Rules, function: Any, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Traced:
    given = lifted(x != 0 if function is np.count_nonzero else x)
    axes = axes_of(axis, given.values.ndim)
    values = np.asarray(given.values.sum(axes, keepdims=keepdims))
    total = Traced(rules, values, rules.sum(values, given, axes))
    return total if dtype is None else total.astype(dtype)


@_rule("mean")
def _mean(
    rules: Rules, _: Any, x: Traced, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Any:
    return np.sum(x, axis, dtype, keepdims=keepdims) / terms_of(x.shape, axes_of(axis, x.ndim))


@_rule("var std")
def _spread(
    rules: Rules,
    function: Any,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Any:
    squares = np.square(x - np.mean(x, axis, keepdims=True))
    count = terms_of(x.shape, axes_of(axis, x.ndim)) - ddof - correction
    variance = np.sum(squares, axis, keepdims=keepdims) / max(count, 0)
    return np.sqrt(variance) if function is np.std else variance


@_rule("norm vector_norm")
def _norm(
    rules: Rules, function: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    is_of_matrix = function is np.linalg.norm and len(axes_of(axis, x.ndim)) > 1
    if is_of_matrix and ord not in (None, "fro"):
        raise NoRule(f"there is no rule for the matrix norm of order {ord}")
    if ord == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims)
    power = 2 if ord in (None, "fro") else ord
    return np.sum(np.abs(x) ** power, axis, keepdims=keepdims) ** (1 / power)


@_rule("trace")
def _trace(_: Rules, __: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    return np.diagonal(x, *arguments, **options).sum(-1)


@_rule("any all")
def _any_or_all(_: Rules, function: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if function is np.any:
        return np.sum(x != 0, axis, keepdims=keepdims) > 0
    return np.sum(x == 0, axis, keepdims=keepdims) == 0


@_rule("cumsum")
def _cumsum(rules: Rules, _: Any, x: Traced, axis: Any = None, dtype: Any = None) -> Traced:
    apply = partial(np.cumsum, axis=axis)
    values, terms = apply(x.values), terms_of(x.shape, axes_of(axis, x.ndim))
    return Traced(rules, values, rules.linear(apply, values, [x.estimate], terms))


@_rule("prod cumprod")
def _prod(rules: Rules, function: Any, x: Traced, axis: Any = None, **options: Any) -> Traced:
    values = np.asarray(function(x.values, axis, **options))
    apply: Any = partial(np.sum if function is np.prod else np.cumsum, axis=axis, **options)
    terms = terms_of(x.shape, axes_of(axis, x.ndim))
    return Traced(rules, values, rules.product(apply, values, x.estimate, terms))


@_rule("bincount")
def _bincount(rules: Rules, _: Any, bins: Any, weights: Any = None, minlength: int = 0) -> Traced:
    counts = np.bincount(plain(bins), minlength=minlength)
    if weights is None:
        return Traced(rules, counts)
    apply, given = partial(np.bincount, plain(bins), minlength=minlength), lifted(weights)
    values = apply(given.values)
    return Traced(rules, values, rules.linear(apply, values, [given], int(counts.max(initial=1))))


@_rule("max min amax amin sort median")
def _select(rules: Rules, function: Any, x: Traced, *arguments: Any, **options: Any) -> Any:
    def apply(each: Array) -> Array:
        return np.asarray(function(each, *arguments, **options))

    values = apply(x.values)
    found = Traced(rules, values, rules.monotone(apply, values, x.estimate))
    # A median may be the mean of two values.
    return (found + found) / 2 if function is np.median else found


@_rule("argmax argmin")
def _arg_extreme(
    rules: Rules, function: Any, x: Traced, axis: Any = None, keepdims: bool = False
) -> Traced:
    values = np.asarray(function(x.values, axis, keepdims=keepdims))
    line = x.reshape(-1) if axis is None else x
    variance = rules.ranks(line.estimate, axis or 0, function is np.argmax, 1)
    return Traced(rules, values, None if variance is None else variance.reshape(values.shape))


@_rule("argsort")
def _argsort(rules: Rules, _: Any, x: Traced, axis: int = -1, **options: Any) -> Traced:
    variance = rules.ranks(x.estimate, axis, False, x.shape[axis])
    return Traced(rules, np.argsort(x.values, axis, **options), variance)


# Sums of products.


def _contract(
    rules: Rules, apply: Callable[[Array, Array], Any], a: Any, b: Any, terms: int, chain: int = 0
) -> Traced:
    left, right = lifted(a), lifted(b)
    values = np.asarray(apply(left.values, right.values))
    return Traced(rules, values, rules.bilinear(apply, values, left, right, terms, chain))


@_rule("matmul dot inner vecdot matvec")
def _dot(rules: Rules, function: Any, a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    return _contract(rules, function, a, b, np.shape(a)[-1])


@_rule("vdot")
def _vdot(rules: Rules, function: Any, a: Any, b: Any) -> Traced:
    return _contract(rules, function, a, b, np.size(a))


@_rule("outer")
def _outer(rules: Rules, _: Any, a: Any, b: Any) -> Any:
    return as_traced(rules, a).reshape(-1, 1) * as_traced(rules, b).reshape(1, -1)


@_rule("tensordot")
def _tensordot(rules: Rules, function: Any, a: Any, b: Any, axes: Any = 2) -> Traced:
    summed = range(-axes, 0) if isinstance(axes, int) else np.atleast_1d(axes[0])
    terms = prod(np.shape(a)[axis] for axis in summed)
    return _contract(rules, partial(function, axes=axes), a, b, terms)


@_rule("convolve correlate")
def _convolve(
    rules: Rules, function: Any, a: Any, b: Any, *arguments: Any, **options: Any
) -> Traced:
    terms = min(np.size(a), np.size(b))
    return _contract(rules, lambda x, y: function(x, y, *arguments, **options), a, b, terms)


@_rule("einsum")
def _einsum(rules: Rules, _: Any, subscripts: Any, *operands: Any, **__: Any) -> Any:
    """Several operands are contracted from left to right."""
    if not isinstance(subscripts, str):
        raise NoRule("there is no rule for einsum with lists of axes; give it a string")
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs, dots = given.split(","), "..." if "..." in given else ""
    if not arrow:
        counts = Counter(re.findall("[a-zA-Z]", given))
        output = dots + "".join(sorted(each for each in counts if counts[each] == 1))
    sizes: dict[str, int] = {}
    for labels, operand in zip(inputs, operands, strict=True):
        head, _, tail = labels.partition("...")
        shape = np.shape(operand)
        for label, size in (
            *zip(head, shape, strict=False),
            *zip(tail[::-1], shape[::-1], strict=False),
        ):
            sizes[label] = max(size, sizes.get(label, 0))
    total, labels = as_traced(rules, operands[0]), inputs[0]
    if len(operands) == 1:
        apply: Any = partial(np.einsum, f"{labels}->{output}")
        terms = prod(size for label, size in sizes.items() if label not in output)
        values = np.asarray(apply(total.values))
        if terms == 1:
            return total.moved(apply)
        return Traced(rules, values, rules.linear(apply, values, [total.estimate], terms))
    chain = 1
    for place in range(1, len(operands)):
        both, later = labels + inputs[place], "".join(inputs[place + 1 :]) + output
        kept = ("..." if "..." in both else "") + "".join(
            x for x in sizes if x in both and x in later
        )
        kept = output if place == len(operands) - 1 else kept
        apply = partial(np.einsum, f"{labels},{inputs[place]}->{kept}", optimize=True)
        terms = prod(size for label, size in sizes.items() if label in both and label not in kept)
        chain *= terms
        total, labels = _contract(rules, apply, total, operands[place], terms, chain), kept
    return total
