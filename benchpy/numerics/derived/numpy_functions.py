"""Which rule each of numpy's functions takes, and the functions that we take apart ourselves.

A handler takes the trace, the function, and then the function's own arguments. A call with a
keyword that its handler lacks counts as one without a rule, which gives every keyword to numpy.
"""

import inspect
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from benchpy.numerics.derived import formats, rules, sums
from benchpy.numerics.derived.estimate import Untraceable
from benchpy.numerics.derived.forks import Order
from benchpy.numerics.derived.numpy_tracing import (
    HANDLERS,
    Call,
    Traced,
    as_traced,
    elementwise,
    followed,
    lifted,
    on_a_copy,
    plain,
    result_types,
)
from benchpy.numerics.derived.trace import Operation, Trace
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any"}
_WITHOUT_ONE_ANSWER = ("svd", "eig", "eigh")


def _function(trace: Trace, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """`out` and `dtype` mean the same to every function, so they are handled here."""
    name, options = function.__name__, dict(options)
    for place, keyword in reversed(_trailing_keywords(function)[: len(arguments)]):
        if keyword:
            arguments, options[keyword] = arguments[:place], arguments[place]
    target = options.pop("out", None)
    dtype = None if name == "astype" or name.endswith("_like") else options.pop("dtype", None)
    if dtype is not None:
        options.pop("casting", None)
        count = len(arguments) if name == "einsum" else 1
        arguments = (*_as_type(arguments[:count], dtype), *arguments[count:])
    handler: Callable[..., Any] = _FUNCTIONS.get(name, _opaque)
    if options or len(arguments) > 1:
        handler = handler if _takes(handler, len(arguments), *options) else _opaque
    found = handler(trace, function, *arguments, **options)
    return _delivered(found if dtype is None else _stored_as(found, dtype), target)


def _ufunc(trace: Trace, ufunc: Any, method: str, operands: Any, options: dict[str, Any]) -> Any:
    name, targets, dtype = ufunc.__name__, options.pop("out", None), options.pop("dtype", None)
    where = options.pop("where", True) if method in ("__call__", "outer") else True
    if dtype is not None:
        count = len(operands) if method in ("__call__", "outer") else 1
        operands = (*_as_type(operands[:count], dtype), *operands[count:])
    for layout in ("casting", "order", "subok"):  # These change no value.
        options.pop(layout, None)
    if method == "at":
        return _at(trace, ufunc, *operands)
    if method == "reduce" and name in _REDUCTIONS:
        found = getattr(np, _REDUCTIONS[name])(*operands, **{"axis": 0} | options)
    elif method == "accumulate" and name in ("add", "multiply"):
        found = getattr(np, f"cum{_REDUCTIONS[name]}")(*operands, **{"axis": 0} | options)
    elif method in ("accumulate", "reduceat") and name in ("maximum", "minimum"):
        found = Call(trace, getattr(ufunc, method), operands, options).results(rules.pick)
    elif method == "reduceat" and name == "add":
        found = Call(trace, ufunc.reduceat, operands, options).results(_counted_sum)
    elif method == "outer" and not options:
        left, right = (as_traced(trace, each) for each in operands)
        found = ufunc(left.reshape(left.shape + (1,) * right.ndim), right)
    elif method == "__call__" and ufunc.signature:
        found = _function(trace, ufunc, operands, options)
    elif method == "__call__" and not options:
        found = elementwise(trace, ufunc, operands)
    else:
        found = _opaque(trace, getattr(ufunc, method), *operands, **options)
    found = found if dtype is None else _stored_as(found, dtype)
    if not targets:
        return found
    results = [
        _delivered(each if where is True else np.where(where, each, target), target)
        for each, target in zip(leaves(found), targets, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


HANDLERS.update(function=_function, ufunc=_ufunc)


@cache
def _trailing_keywords(function: Any) -> list[tuple[int, str]]:
    """Each place of an argument, with its name from the first `dtype` or `out` on."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    first = min((names.index(x) for x in ("dtype", "out") if x in names), default=len(names))
    first = len(names) if function.__name__ == "astype" else first
    return [(place, name if place >= first else "") for place, name in enumerate(names)]


@cache
def _takes(handler: Callable[..., Any], count: int, *keywords: str) -> bool:
    try:
        inspect.signature(handler).bind(*[None] * (2 + count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _as_type(tree: Any, dtype: Any) -> Any:
    return mapped(lambda x: x.astype(dtype, copy=False) if isinstance(x, Traced) else x, tree)


def _stored_as(found: Traced, dtype: Any) -> Any:
    """A result whose type the reference has named is rounded to that, as by a cast."""
    if found.estimate.dtype in formats.NARROW:
        found = Traced(found.within, found.estimate.view(found.estimate.values, "float32"))
    return found.astype(dtype, copy=False)


def _delivered(found: Any, target: Any) -> Any:
    if target is None:
        return found
    _writable(target)[...] = found
    return target


def _writable(target: Any) -> Traced:
    if not isinstance(target, Traced):
        raise Untraceable(
            "a result goes into an array from outside the reference, whose error cannot be "
            "followed; make that array in the reference, or pass it as an argument"
        )
    return target


def _opaque(trace: Trace, function: Any, *arguments: Any, **options: Any) -> Any:
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    call = Call(trace, function, arguments, options)
    is_matrix = "linalg" in module
    axes = range(-32, 0) if "fft" in module and name[-1] in "2n" else (-2, -1)[not is_matrix :]
    try:
        found = call.results(rules.opaque, options.get("axis") or axes, is_matrix)
    except (TypeError, NotImplementedError) as error:
        raise Untraceable(
            f"numpy's {name} has no rule, and does not run in float64 ({error}); "
            "write it with other functions"
        ) from error
    if name in _WITHOUT_ONE_ANSWER and isinstance(found, tuple):
        columns, *rows = (x.estimate for x in found if x.ndim >= call.operands[0].values.ndim)
        rules.with_either_sign(trace, f"numpy's {name}", columns, *rows)
    return found


def _listed(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _FUNCTIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


# Functions that move elements.


@_listed(
    "reshape ravel transpose permute_dims matrix_transpose swapaxes moveaxis rollaxis squeeze "
    "expand_dims broadcast_to flip fliplr flipud rot90 diagonal sliding_window_view real imag copy"
)
def _view(trace: Trace, function: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    arguments, options = plain([arguments, options])
    return as_traced(trace, x).moved(lambda each: function(each, *arguments, **options))


@_listed("split array_split hsplit vsplit dsplit unstack")
def _views(trace: Trace, function: Any, x: Traced, *arguments: Any, **options: Any) -> Any:
    parts = function(x.estimate.values, *plain(arguments), **plain(options))
    return type(parts)(
        Traced(trace, x.estimate.view(each))
        if isinstance(each, np.ndarray)
        else x.moved(lambda values, n=n: function(values, *arguments, **options)[n])  # type: ignore[misc]
        for n, each in enumerate(parts)
    )


@_listed(
    "atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid roll repeat tile resize take "
    "take_along_axis choose select delete insert append concatenate concat stack hstack vstack "
    "dstack column_stack block tril triu diag diagflat"
)
def _move(trace: Trace, function: Any, *arguments: Any, **options: Any) -> Any:
    return Call(trace, function, arguments, options).results(rules.move)


@_listed("pad")
def _pad(
    trace: Trace, function: Any, x: Any, pad_width: Any, mode: Any = "constant", **options: Any
) -> Any:
    is_move = mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    handler = _move if is_move and options.get("reflect_type") != "odd" else _opaque
    return handler(trace, function, x, plain(pad_width), mode, **options)


@_listed("astype")
def _astype(_: Trace, __: Any, x: Traced, dtype: Any, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@_listed("copyto")
def _copy_to(_: Trace, __: Any, dst: Any, src: Any, casting: str = "", where: Any = True) -> None:
    _writable(dst)[...] = src if where is True else np.where(where, src, dst)


@_listed("put put_along_axis putmask place fill_diagonal")
def _put(trace: Trace, function: Any, target: Any, *arguments: Any, **options: Any) -> None:
    def stored(x: Any) -> Any:
        return x.astype(target.dtype) if isinstance(x, Traced) and x.estimate.is_float else x

    given = _writable(target), *mapped(stored, arguments)
    target[...] = _move(trace, on_a_copy(function), *given, **mapped(stored, options))


@_listed("zeros_like ones_like empty_like full_like")
def _like(trace: Trace, function: Any, x: Any, *arguments: Any, **options: Any) -> Traced:
    model = np.empty_like(
        np.empty(np.shape(x), x.dtype), **{k: v for k, v in options.items() if k != "fill_value"}
    )
    fill = {"zeros_like": 0, "ones_like": 1}.get(function.__name__, options.get("fill_value"))
    return filled(trace, model.shape, model.dtype, arguments[0] if arguments else fill)


def filled(trace: Trace, shape: tuple[int, ...], dtype: np.dtype[Any], value: Any) -> Traced:
    """A new array that has this value throughout, or is unwritten if that is None."""
    if value is None:
        wide = formats.widened(np.empty(0, dtype)).dtype
        return Traced(trace, rules.unwritten(trace, shape, formats.name_of(dtype), wide))
    stored: Traced = as_traced(trace, value).astype(dtype)
    return stored.moved(lambda each: np.broadcast_to(each, shape).copy())


@_listed("shape ndim size result_type can_cast iscomplexobj isrealobj common_type")
def _describe(_: Trace, function: Any, *arguments: Any, **options: Any) -> Any:
    def model(x: Any) -> Any:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Traced) else x

    return function(*mapped(model, arguments), **options)


@_listed("nonzero flatnonzero argwhere")
def _nonzero(trace: Trace, function: Any, x: Any) -> Any:
    return mapped(partial(as_traced, trace), function(followed(x.astype(bool))))


# Elementwise functions that are no ufuncs.


@_listed("where")
def _where(trace: Trace, function: Any, condition: Any, *sides: Any) -> Any:
    condition = as_traced(trace, condition).astype(bool, copy=False)
    return elementwise(trace, function, (condition, *sides)) if sides else np.nonzero(condition)


@_listed("clip")
def _clip(
    trace: Trace,
    _: Any,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = np.copy(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@_listed("round around")
def _round(trace: Trace, function: Any, x: Traced, decimals: int = 0) -> Any:
    if not x.estimate.is_float:
        return _move(trace, function, x, decimals)
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


@_listed("nan_to_num")
def _nan_to_num(
    trace: Trace,
    function: Any,
    x: Traced,
    copy: bool = True,
    nan: Any = 0.0,
    posinf: Any = None,
    neginf: Any = None,
) -> Any:
    limit = formats.format_of(x.estimate.dtype).largest if x.estimate.is_float else 0
    ends = limit if posinf is None else posinf, -limit if neginf is None else neginf
    return _delivered(_move(trace, function, x, True, nan, *ends), None if copy else x)


@_listed("diff")
def _diff(
    trace: Trace,
    _: Any,
    x: Any,
    n: int = 1,
    axis: int = -1,
    prepend: Any = None,
    append: Any = None,
) -> Any:
    edge = [1 if each == axis % np.ndim(x) else size for each, size in enumerate(np.shape(x))]
    parts = [as_traced(trace, each) for each in (prepend, x, append) if each is not None]
    x = np.concatenate([each if each.ndim else np.broadcast_to(each, edge) for each in parts], axis)
    for _ in range(n):
        later, earlier = np.delete(x, 0, axis), np.delete(x, -1, axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


# Reductions.


@_listed("sum count_nonzero")
def _sum(
    trace: Trace,
    function: Any,
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = as_traced(trace, x != 0 if function is np.count_nonzero else x)
    x, axes = x if where is True else np.where(where, x, 0), _axes(axis, x.ndim)
    call = Call(trace, np.ndarray.sum, (x, axes), {"keepdims": keepdims})
    total = call.results(sums.linear, sums.terms_along(x.shape, axes), axes)
    return total if initial is None else total + initial


@_listed("mean")
def _mean(_: Trace, __: Any, x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(x, axis, keepdims=keepdims) / sums.terms_along(x.shape, _axes(axis, x.ndim))


@_listed("var std")
def _spread(
    _: Trace,
    function: Any,
    x: Any,
    axis: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Any:
    centred = x - np.mean(x, axis, keepdims=True)
    squares = np.square(np.abs(centred) if np.iscomplexobj(x) else centred)
    count = sums.terms_along(x.shape, _axes(axis, x.ndim)) - ddof - correction
    variance = np.sum(squares, axis, keepdims=keepdims) / max(count, 0)
    return np.sqrt(variance) if function is np.std else variance


@_listed("norm")
def _norm(
    trace: Trace, function: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    if len(_axes(axis, x.ndim)) > 1 and ord not in (None, "fro"):
        return _opaque(trace, function, x, ord, axis, keepdims)
    return np.linalg.vector_norm(
        x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord
    )


@_listed("vector_norm")
def _vector_norm(
    _: Trace, __: Any, x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Any:
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, keepdims=keepdims).astype(x.dtype)
    return np.sum(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@_listed("any all")
def _any_or_all(trace: Trace, function: Any, x: Any, *arguments: Any, **options: Any) -> Any:
    return _move(trace, function, as_traced(trace, x).astype(bool), *arguments, **options)


@_listed("cumsum")
def _cumsum(trace: Trace, function: Any, x: Traced, axis: Any = None) -> Any:
    terms = sums.terms_along(x.shape, _axes(axis, x.ndim))
    return Call(trace, function, (x, axis), {}).results(sums.linear, terms)


@_listed("prod cumprod")
def _prod(trace: Trace, function: Any, x: Traced, axis: Any = None, **options: Any) -> Any:
    terms = sums.terms_along(x.shape, _axes(axis, x.ndim))
    return Call(trace, function, (x, axis), options).results(sums.product, terms)


@_listed("bincount")
def _bincount(
    trace: Trace, function: Any, bins: Any, weights: Any = None, minlength: int = 0
) -> Any:
    weights = None if weights is None else as_traced(trace, weights).astype(np.float64)
    return Call(trace, function, (bins, weights, minlength), {}).results(_counted_sum)


def _counted_sum(trace: Trace, operation: Operation) -> Any:
    return sums.linear(trace, operation, sums.most_terms(operation))


def _at(trace: Trace, ufunc: Any, target: Any, index: Any, *operand: Any) -> None:
    given = _writable(target), index, *(as_traced(trace, each) for each in operand)
    rule = {np.add: _counted_sum, np.maximum: rules.pick, np.minimum: rules.pick}.get(ufunc)
    target[...] = Call(trace, on_a_copy(ufunc.at), given, {}).results(rule or rules.opaque)


# Selections.


@_listed(
    "max min amax amin nanmax nanmin sort partition searchsorted digitize unique isin lexsort "
    "array_equal nanargmax nanargmin"
)
def _pick(trace: Trace, function: Any, *arguments: Any, **options: Any) -> Any:
    return Call(trace, function, arguments, options).results(rules.pick)


@_listed("argmax argmin")
def _arg_extreme(
    trace: Trace, function: Any, x: Traced, axis: Any = None, *, keepdims: bool = False
) -> Any:
    shape = np.shape(function(x.estimate.values, axis, keepdims=keepdims))
    x, axis = _along(x, axis)
    order = Order(axis, range(1), descending=function is np.argmax, nan_first=True)
    return _indices(x, function(x.estimate.values, axis, keepdims=True), order).reshape(shape)


@_listed("argsort")
def _argsort(
    trace: Trace, _: Any, x: Traced, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    x, axis = _along(x, axis)
    is_stable = bool(stable) or kind in ("stable", "mergesort")
    indices = np.argsort(x.estimate.values, axis, kind, stable=stable)
    return _indices(x, indices, Order(axis, range(x.shape[axis]), is_stable=is_stable))


@_listed("argpartition")
def _argpartition(trace: Trace, _: Any, x: Traced, kth: Any, axis: Any = -1) -> Any:
    x, axis = _along(x, axis)
    places, fixed = np.arange(x.shape[axis]), np.sort(np.ravel(plain(kth)) % x.shape[axis])
    groups = np.searchsorted(fixed, places) + np.searchsorted(fixed, places, "right")
    indices = np.argpartition(x.estimate.values, fixed, axis)
    return _indices(x, indices, Order(axis, range(len(places)), groups=groups))


def _along(x: Traced, axis: int | None) -> tuple[Traced, int]:
    if axis is None or not x.ndim:
        return x.reshape(-1), 0
    return x, normalize_axis_index(axis, x.ndim)


def _indices(x: Traced, exact: Array, order: Order) -> Traced:
    return Traced(x.within, *rules.select(x.within, x.estimate, exact, order, with_values=False))


# Sums of products.


def _contract(
    trace: Trace, apply: Any, a: Any, b: Any, terms: int, chain: int = 0, broadcasts: bool = False
) -> Traced:
    operands = [lifted(trace, a), lifted(trace, b)]
    dtypes = result_types(np.matmul, *[each.dtype for each in operands])

    def function(*arrays: Array) -> list[Array]:
        return [np.asarray(apply(*arrays))]

    operation = Operation("product", function, operands, dtypes, broadcasts)
    return Traced(trace, sums.bilinear(trace, operation, terms, chain))


@_listed("matmul")
def _matmul(trace: Trace, _: Any, a: Any, b: Any) -> Any:
    def apply(a: Array, b: Array) -> Any:
        if b.ndim == 2 and a.ndim > 2 and a.size and a.flags.c_contiguous:  # One larger product.
            return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
        return a @ b

    a, b = as_traced(trace, a), as_traced(trace, b)
    return _contract(trace, apply, a, b, a.shape[-1], broadcasts=min(a.ndim, b.ndim) > 1)


@_listed("dot inner vecdot matvec")
def _dot(trace: Trace, function: Any, a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    return _contract(trace, function, a, b, np.shape(a)[-1])


@_listed("vdot")
def _vdot(trace: Trace, function: Any, a: Any, b: Any) -> Traced:
    return _contract(trace, function, a, b, np.size(a))


@_listed("outer")
def _outer(trace: Trace, _: Any, a: Any, b: Any) -> Any:
    return as_traced(trace, a).reshape(-1, 1) * as_traced(trace, b).reshape(1, -1)


@_listed("tensordot")
def _tensordot(trace: Trace, function: Any, a: Any, b: Any, axes: Any = 2) -> Traced:
    summed = range(-axes, 0) if isinstance(axes, int) else np.atleast_1d(axes[0])
    terms = prod(np.shape(a)[axis] for axis in summed)
    return _contract(trace, partial(function, axes=axes), a, b, terms)


@_listed("convolve correlate")
def _convolve(trace: Trace, function: Any, a: Any, b: Any, *mode: Any, **options: Any) -> Traced:
    terms = min(np.size(a), np.size(b))
    return _contract(trace, lambda x, y: function(x, y, *mode, **options), a, b, terms)


@_listed("einsum")
def _einsum(
    trace: Trace, function: Any, subscripts: Any, *operands: Any, optimize: Any = False
) -> Any:
    """Several operands are contracted from left to right, whatever `optimize` would choose."""
    if not isinstance(subscripts, str):
        return _opaque(trace, function, subscripts, *operands, optimize=optimize)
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
    total, labels = as_traced(trace, operands[0]), inputs[0]
    if len(operands) == 1:
        call = Call(trace, function, (subscripts, total), {})
        terms = prod(size for label, size in sizes.items() if label not in output)
        return call.results(rules.move) if terms == 1 else call.results(sums.linear, terms)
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
        total, labels = _contract(trace, apply, total, operands[place], terms, chain), kept
    if len(operands) > 2 and trace.is_noisy and (narrow := trace.storage_type(total.estimate)):
        # Another order rounds other partial results, which may cancel less.
        squares = (np.square(np.abs(lifted(trace, each).values)) for each in operands)
        terms = np.einsum(subscripts, *squares, optimize=True)
        share = formats.format_of(narrow).relative_variance
        return Traced(trace, trace.perturbed(total.estimate, share * terms))
    return total
