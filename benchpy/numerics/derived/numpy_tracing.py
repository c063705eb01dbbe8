"""An array that stands in for numpy's in a reference, and carries the variance of its error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from math import prod
from threading import RLock
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from benchpy.numerics.derived.estimate import DOUBT, Estimate, NoRule
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

# numpy's functions by name. Each takes the rules, then the function's own arguments.
ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {}

_NARROW_NAMES = {"float16": "f16", "bfloat16": "bf16"}
_ALIASES = {"true_divide": "divide", "float_power": "power", "conjugate": "positive"}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any"}
# numpy makes these arrays without asking any argument, so a trace has to replace the functions.
_CREATORS = ("zeros", "ones", "empty", "full", "eye", "arange", "linspace")
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray")
_METHODS = (
    *("sum", "mean", "var", "std", "prod", "max", "min", "argmax", "argmin", "any", "all", "dot"),
    *("cumsum", "cumprod", "clip", "round", "squeeze", "swapaxes", "ravel", "repeat", "take"),
    *("diagonal", "trace", "argsort", "nonzero"),
)
_one_trace_at_a_time = RLock()


class Traced(NDArrayOperatorsMixin):
    """A view's variance is the same view of its base's, so a write through either reaches both."""

    def __init__(self, rules: Rules, values: Any, variance: Any = None) -> None:
        self.rules, self.values = rules, np.asarray(values)
        self.variance: Array | None = None if variance is None else np.asarray(variance)

    @classmethod
    def writable(cls, rules: Rules, values: Array, variance: Array | None = None) -> "Traced":
        """An array that may be written through views, and so needs a variance to share."""
        whole = np.zeros_like(values, np.float64) if rules.tracks_errors else None
        if whole is not None and variance is not None:
            whole[...] = variance
        return cls(rules, values, whole)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.values, self.variance)

    shape = property(lambda self: self.values.shape)
    ndim = property(lambda self: self.values.ndim)
    size = property(lambda self: self.values.size)
    dtype = property(lambda self: self.values.dtype)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))

    def moved(self, move: Callable[[Array], Any]) -> "Traced":
        variance = None if self.variance is None else move(self.variance)
        return Traced(self.rules, move(self.values), variance)

    def reshape(self, *shape: Any, **options: Any) -> "Traced":
        return self.moved(lambda each: each.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> "Traced":
        return self.moved(lambda each: each.transpose(*axes))

    def flatten(self) -> "Traced":
        return self.copy().reshape(-1)

    def copy(self, order: Any = "C") -> "Traced":
        return Traced.writable(self.rules, self.values.copy(order), self.variance)

    def fill(self, value: Any) -> None:
        self[...] = value

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        """Floats stay float64. A narrow type adds the error of its rounding."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return Traced(self.rules, *lifted(self != 0))
        if dtype.kind in "iu":
            whole = lifted(np.trunc(self)) if self.estimate.is_float else self.estimate
            return Traced(self.rules, whole.values.astype(dtype), whole.variance)
        if dtype.kind not in "fV":
            raise NoRule(f"there is no rule for values of type {dtype}")
        values = Estimate(self.values.astype(np.float64), self.variance)
        variance = self.rules.cast(values, _NARROW_NAMES.get(dtype.name, "f32"))
        return Traced(self.rules, values.values, variance)

    def __getitem__(self, index: Any) -> "Traced":
        found = self.moved(lambda each: each[plain(index)])
        return with_doubtful_indices(found, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        given, index = lifted(value), plain(index)
        if given.is_float and not self.estimate.is_float:
            given = Traced(self.rules, *given).astype(self.dtype).estimate
        if self.variance is None and given.variance is not None:
            if self.values.base is not None:
                raise NoRule("a write into a view of an input has no rule; copy the input first")
            self.variance = np.zeros_like(self.values, np.float64)
        self.values[index] = given.values
        if self.variance is not None:
            self.variance[index] = 0 if given.variance is None else given.variance

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.values)

    def __index__(self) -> int:
        return self.values.__index__()

    def __int__(self) -> int:
        return int(self.values)

    def __float__(self) -> float:
        return float(self.item())

    def item(self) -> Any:
        return self._without_error("a Python number").item()

    def tolist(self) -> Any:
        return self._without_error("a list").tolist()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self.estimate.is_float:
            raise NoRule(
                "a tensor became a plain numpy array, whose error cannot be followed; "
                "a function that converts its argument has no rule"
            )
        return self.values if dtype is None else self.values.astype(dtype)

    def __repr__(self) -> str:
        return repr(self.values)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            raise NoRule(f"there is no rule for the array attribute {name}")
        raise AttributeError(name)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if rule := ARRAY_FUNCTIONS.get(function.__name__):
            return rule(self.rules, function, *arguments, **options)
        traced = [each for each in leaves([arguments, options]) if isinstance(each, Traced)]
        if any(each.estimate.is_float or each.estimate.whole_variance.any() for each in traced):
            raise NoRule(f"there is no rule for numpy's {function.__name__}")
        found = function(*plain(arguments), **plain(options))
        return mapped(lambda each: as_traced(self.rules, each), found)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name, (target,) = _ALIASES.get(ufunc.__name__, ufunc.__name__), options.pop("out", [None])
        dtype, where = options.pop("dtype", None), options.pop("where", True)
        if method == "at" and name == "add":
            return _add_at(self.rules, *operands)
        if method == "reduce" and name in _REDUCTIONS and where is True:
            found = getattr(np, _REDUCTIONS[name])(*operands, **{"axis": 0} | options)
        elif method == "accumulate" and name in ("add", "multiply"):
            found = getattr(np, f"cum{_REDUCTIONS[name]}")(*operands, **{"axis": 0} | options)
        elif method == "accumulate" and name in ("maximum", "minimum"):
            apply = partial(ufunc.accumulate, **options)
            values = apply(self.values)
            found = Traced(self.rules, values, self.rules.monotone(apply, values, self.estimate))
        elif method == "reduceat" and name == "add":
            found = _add_segments(self.rules, *operands, **options)
        elif method == "outer":
            left, right = (as_traced(self.rules, each) for each in operands)
            found = ufunc(left.reshape(left.shape + (1,) * right.ndim), right)
        elif method != "__call__" or ufunc.nout != 1:
            raise NoRule(f"there is no rule for numpy's {name}.{method.strip('_')}")
        elif name in ARRAY_FUNCTIONS:
            found = ARRAY_FUNCTIONS[name](self.rules, ufunc, *operands, **options)
        else:
            found = elementwise(self.rules, name, ufunc, *operands)
        found = found if dtype is None else found.astype(dtype)
        if target is None:
            return found
        found = found if where is True else np.where(where, found, target)
        if not isinstance(target, Traced):
            raise NoRule("the result goes into a plain array, whose error cannot be followed")
        target[...] = found
        return target

    def _without_error(self, what: str) -> Array:
        if self.estimate.is_float:
            raise NoRule(f"a tensor became {what}, whose error cannot be followed")
        return self.values


def lifted(value: Any) -> Estimate:
    return value.estimate if isinstance(value, Traced) else Estimate.constant(value)


def as_traced(rules: Rules, value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced(rules, *Estimate.constant(value))


def elementwise(rules: Rules, name: str, function: Callable[..., Any], *operands: Any) -> Traced:
    given = [lifted(each) for each in operands]
    # Python's numbers stay what they are, because numpy promotes types differently for them.
    arguments = (
        x if isinstance(x, int | float) else e.values for x, e in zip(operands, given, strict=True)
    )
    values = np.asarray(function(*arguments))
    values = values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values
    return Traced(rules, values, rules.elementwise(name, values, *given))


def with_doubtful_indices(found: Traced, index: Any) -> Traced:
    """An element that was picked by an index in doubt may be anything."""
    for each in leaves(index):
        if isinstance(each, Traced) and each.dtype != bool and each.estimate.whole_variance.any():
            doubt: Any = each.estimate.whole_variance >= DOUBT
            is_leading = found.shape[: each.ndim] == each.shape
            doubt = (
                doubt.reshape(each.shape + (1,) * (found.ndim - each.ndim)) if is_leading else True
            )
            found = Traced(
                found.rules, found.values, np.where(doubt, np.inf, found.estimate.whole_variance)
            )
    return found


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def plain(tree: Any) -> Any:
    """With each traced array replaced by its values."""
    return mapped(lambda each: each.values if isinstance(each, Traced) else each, tree)


@contextmanager
def creating_traced(rules: Rules) -> Iterator[None]:
    """Make np.zeros, np.arange, np.asarray and their like give traced arrays to a reference.

    Without that, a reference could not write into an array that it has made, and what it computes
    from constants, such as the angles of a rotary embedding, would count as exact.
    """

    def for_references(original: Any, change: Callable[..., Any]) -> Any:
        @wraps(original)
        def replacement(*arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if caller in ("benchpy", "numpy", "scipy") or not _one_trace_at_a_time._is_owned():  # type: ignore[attr-defined]
                return original(*arguments, **options)
            return change(original, *arguments, **options)

        return replacement

    def created(original: Any, *arguments: Any, **options: Any) -> Traced:
        values = original(*plain(arguments), **plain(options))
        if original.__name__ == "empty":
            values[...] = 0
        is_spaced = original.__name__ in ("arange", "linspace")
        estimate = Estimate.evenly_spaced if is_spaced else Estimate.constant
        return Traced.writable(rules, *estimate(values))

    def converted(original: Any, given: Any, dtype: Any = None, **options: Any) -> Any:
        if not any(isinstance(each, Traced) for each in leaves(given)):
            return created(original, given, dtype, **options)
        if not isinstance(given, Traced):
            given = np.stack([converted(original, each) for each in given])
        given = given if dtype is None else given.astype(dtype)
        return given.copy() if original.__name__ == "array" else given

    with _one_trace_at_a_time:
        originals = {name: getattr(np, name) for name in (*_CREATORS, *_CONVERTERS)}
        for name, each in originals.items():
            setattr(np, name, for_references(each, created if name in _CREATORS else converted))
        try:
            yield
        finally:
            vars(np).update(originals)


def _add_at(rules: Rules, target: Any, index: Any, terms: Any) -> None:
    def apply(start: Array, each: Array) -> Array:
        total = start.copy()
        np.add.at(total, plain(index), each)
        return total

    if not isinstance(target, Traced):
        raise NoRule("np.add.at writes into a plain array, whose error cannot be followed")
    given = lifted(terms)
    most = int(apply(np.ones(target.shape), np.ones(())).max(initial=1))
    values = apply(target.values, given.values)
    target[...] = Traced(rules, values, rules.linear(apply, values, [target.estimate, given], most))


def _add_segments(rules: Rules, terms: Any, starts: Any, axis: int = 0) -> Traced:
    given, starts = lifted(terms), np.asarray(plain(starts))
    apply = partial(np.add.reduceat, indices=starts, axis=axis)
    most = int(np.diff(starts, append=given.values.shape[axis]).max(initial=1))
    values = apply(given.values)
    return Traced(rules, values, rules.linear(apply, values, [given], most))


def terms_of(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return prod(shape[axis] for axis in axes)
