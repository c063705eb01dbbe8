"""An array that stands in for numpy's in a reference. It shows the user's type."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from benchpy.numerics.derived import formats, rules
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.trace import Operation, Trace
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

# `numpy_functions` puts here what handles a function, and what handles a method of a ufunc.
HANDLERS: dict[str, Callable[..., Any]] = {}

_ALIASES = {"true_divide": "divide", "float_power": "power", "conjugate": "positive"}
_METHODS = (
    *("sum", "mean", "var", "std", "prod", "max", "min", "argmax", "argmin", "any", "all", "dot"),
    *("cumsum", "cumprod", "clip", "round", "squeeze", "swapaxes", "ravel", "repeat", "take"),
    *("diagonal", "trace", "argsort", "argpartition", "nonzero", "searchsorted", "choose", "put"),
    *("conj", "conjugate"),
)
_BASIC_INDICES = (int, slice, type(None), type(...), np.integer)


class Traced(NDArrayOperatorsMixin):
    def __init__(self, trace: Trace, estimate: Estimate) -> None:
        self.within, self.estimate = trace, estimate

    shape = property(lambda self: self.estimate.values.shape)
    ndim = property(lambda self: self.estimate.values.ndim)
    size = property(lambda self: self.estimate.values.size)
    dtype = property(lambda self: formats.numpy_type(self.estimate.dtype))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(lambda self: self.moved(np.real))
    imag = property(lambda self: self.moved(np.imag))

    def moved(self, move: Callable[[Array], Any]) -> "Traced":
        """A view if numpy gives one, and otherwise a copy."""
        x, values = self.estimate, move(self.estimate.values)
        if isinstance(values, np.ndarray) and np.may_share_memory(values, x.values):
            return Traced(self.within, x.view(values, formats.type_of(values, x.dtype)))
        operation = Operation("move", lambda each: [np.array(move(each))], [x], [x.dtype])
        return Traced(self.within, *rules.move(self.within, operation))

    def reshape(self, *shape: Any, **options: Any) -> "Traced":
        return self.moved(lambda each: each.reshape(*plain(shape), **options))

    def transpose(self, *axes: Any) -> "Traced":
        return self.moved(lambda each: each.transpose(*axes))

    def flatten(self, order: Any = "C") -> "Traced":
        return self.moved(lambda each: each.flatten(order))

    def copy(self, order: Any = "C") -> "Traced":
        return self.moved(np.copy)

    def __deepcopy__(self, _: object) -> "Traced":
        return self.copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *arguments: Any, **options: Any) -> None:
        self[...] = np.sort(self, *arguments, **options)

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = "unsafe", copy: bool = True
    ) -> Any:
        name = formats.name_of(dtype := np.dtype(dtype))
        np.empty(0, self.dtype).astype(dtype, order, casting)
        if name == self.estimate.dtype:
            return self.copy() if copy else self
        if dtype.kind not in "biufcV" or dtype.names:
            raise Untraceable(f"values of the type {dtype} have no bounds")
        convert: Any = partial(np.ndarray.astype, dtype=dtype)
        if formats.is_tiny_float(name):
            convert = partial(formats.rounded, name=name)
        elif formats.is_float(name) or formats.is_complex(name):
            convert = None
        return Traced(self.within, rules.cast(self.within, self.estimate, name, convert))

    def view(self, dtype: Any = None) -> Any:
        """Another type reads the bits of a copy, so that cannot be written to."""
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[...]

        def convert(each: Array) -> Array:
            return formats.widened(np.array(each, self.dtype, order="C").view(dtype))

        found = rules.reinterpreted(self.within, self.estimate, np.dtype(dtype).name, convert)
        return Traced(self.within, found.view(np.broadcast_to(found.values, found.values.shape)))

    def __getitem__(self, index: Any) -> Any:
        if all(isinstance(each, _BASIC_INDICES) for each in leaves(index)):
            return self.moved(lambda each: each[index])
        call = Call(self.within, lambda x, at: x[at], (self, _with_followed_masks(index)), {})
        return call.results(rules.move)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self.estimate.values.flags.writeable:
            raise Untraceable("this view cannot be written to; compute a new array instead")
        index, value = _with_followed_masks(index), as_traced(self.within, value)
        value = value.astype(self.dtype, copy=False)
        if all(each.estimate.is_exact for each in leaves(index) if isinstance(each, Traced)):
            self.estimate.write(value.estimate, plain(index))
        else:
            call = Call(self.within, on_a_copy(np.ndarray.__setitem__), (self, index, value), {})
            self.estimate.write(call.results(rules.move).estimate)

    def __len__(self) -> int:
        return len(self.estimate.values)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(followed(self))

    def __index__(self) -> int:
        return followed(self).__index__()

    def __int__(self) -> int:
        return int(followed(self))

    def __float__(self) -> float:
        return float(followed(self))

    def item(self, *index: Any) -> Any:
        return followed(self).item(*index)

    def tolist(self) -> Any:
        return followed(self).tolist()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self.estimate.is_float and self.ndim:
            raise Untraceable(
                "a function turned a tensor into a plain numpy array, whose error cannot be "
                "followed; write that function out with numpy's own"
            )
        return followed(self).astype(dtype or self.estimate.values.dtype)

    def __repr__(self) -> str:
        return repr(self.estimate.values)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            raise Untraceable(f"an array's {name} cannot be traced; use a function of numpy's")
        raise AttributeError(name)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        return HANDLERS["function"](self.within, function, arguments, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if options or method != "__call__" or ufunc.signature:
            return HANDLERS["ufunc"](self.within, ufunc, method, operands, options)
        return elementwise(self.within, ufunc, operands)


class Call:
    """A numpy function with its arguments. The traced arrays among them are the operands."""

    def __init__(
        self, trace: Trace, function: Callable[..., Any], arguments: Any, options: Any
    ) -> None:
        self.trace, self.function = trace, function
        self.arguments, self.options = arguments, options
        self.operands = [x.estimate for x in leaves([arguments, options]) if isinstance(x, Traced)]

    def results(self, rule: Callable[..., Any], *details: Any, **named: Any) -> Any:
        """Apply a rule. The results come back nested as the function's are."""
        forms = []

        def apply(*arrays: Array) -> list[Array]:
            given = iter(arrays)
            arguments, options = mapped(
                lambda each: next(given) if isinstance(each, Traced) else each,
                [self.arguments, self.options],
            )
            found = self.function(*arguments, **options)
            forms.append(mapped(lambda _: None, found))
            return [_own(each, arrays) for each in leaves(found)]

        dtype = _common_type(*[each.dtype for each in self.operands if each.is_float])
        if formats.is_tiny_float(dtype) and rule not in (rules.move, rules.pick):
            dtype = "float32"
        operation = Operation(self.function.__name__, apply, self.operands, [dtype])
        found = iter(leaves(rule(self.trace, operation, *details, **named)))
        return mapped(lambda _: Traced(self.trace, next(found)), forms[0])


def elementwise(trace: Trace, function: Any, operands: Any) -> Any:
    given = [lifted(trace, each) for each in operands]
    # Python's numbers stay what they are, because numpy promotes types differently for them.
    types: list[Any] = [
        type(x) if type(x) in (int, float) else e.dtype
        for x, e in zip(operands, given, strict=True)
    ]
    dtypes = result_types(function, *types)
    whole = {place: each for place, each in enumerate(operands) if type(each) is int}
    widens = formats.is_float(dtypes[0]) and not any(each.is_float for each in given)

    def apply(*arrays: Any) -> list[Array]:
        if widens:
            arrays = tuple(each.astype(np.float64) for each in arrays)
        elif whole:
            arrays = tuple(whole.get(place, each) for place, each in enumerate(arrays))
        found = function(*arrays)
        return [np.asarray(each) for each in (found if len(dtypes) > 1 else [found])]

    name = _ALIASES.get(function.__name__, function.__name__)
    found = rules.elementwise(trace, Operation(name, apply, given, dtypes, broadcasts=True))
    return Traced(trace, found[0]) if len(found) == 1 else tuple(Traced(trace, x) for x in found)


@cache
def result_types(function: Any, *types: str | type) -> list[str]:
    """As numpy would have them. Where it lacks a function for a narrow type, that works in f32."""

    def sample(each: str | type, least: str) -> Any:
        if isinstance(each, type):
            return each(1)
        return np.ones(1, formats.numpy_type(least if least and formats.is_float(each) else each))

    try:
        found = function(*(sample(each, "") for each in types))
    except TypeError:
        found = function(*(sample(each, "float32") for each in types))
    return [formats.name_of(np.asarray(each).dtype) for each in leaves(found)]


def lifted(trace: Trace, value: Any) -> Estimate:
    if isinstance(value, Traced):
        return value.estimate
    if isinstance(value, list | tuple) and any(isinstance(x, Traced) for x in leaves(value)):
        return lifted(trace, np.stack([as_traced(trace, each) for each in value]))
    return trace.constant(value)


def as_traced(trace: Trace, value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced(trace, lifted(trace, value))


def followed(x: Traced) -> Array:
    return x.within.forks.follow(x.estimate).values


def plain(tree: Any) -> Any:
    """With each traced array replaced by its values."""
    return mapped(lambda each: each.estimate.values if isinstance(each, Traced) else each, tree)


def on_a_copy(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function that writes into its first argument, as one that returns a changed copy."""

    def changed(target: Array, *arguments: Any, **options: Any) -> Array:
        function(target := target.copy(), *arguments, **options)
        return target

    return changed


def _with_followed_masks(index: Any) -> Any:
    """A mask decides a shape, which all runs must share."""
    return mapped(lambda x: followed(x) if isinstance(x, Traced) and x.dtype == bool else x, index)


def _own(result: Any, operands: tuple[Array, ...]) -> Array:
    found = formats.widened(np.asarray(result))
    if found.dtype.kind not in "biufcV":
        raise Untraceable(f"a function gave {type(result).__name__}, which has no bounds")
    return found.copy() if any(np.may_share_memory(found, each) for each in operands) else found


@cache
def _common_type(*names: str) -> str:
    try:
        return formats.name_of(np.result_type(*map(formats.numpy_type, names or ["float64"])))
    except TypeError:  # bf16 and f16 have none.
        return "float32"
