"""Calls a numpy reference, on traced arrays or as it is."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from threading import RLock
from typing import Any

import numpy as np

from benchpy.numerics.derived import formats, rules
from benchpy.numerics.derived.estimate import Untraceable
from benchpy.numerics.derived.numpy_functions import filled
from benchpy.numerics.derived.numpy_tracing import Traced, as_traced, followed, lifted
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.derived.trees import leaves, mapped

_ARRAYS = (Traced, np.ndarray, np.generic, float, int, complex)
_one_trace_at_a_time = RLock()


class NumpyReference:
    """The function gets copies of its arrays, which it may change."""

    def __init__(self, function: Callable[..., Any], arguments: Any, options: Any) -> None:
        self._function, self._given = function, [arguments, options]

    def traced(self, trace: Trace) -> Any:
        def argument(given: Any) -> Any:
            if not isinstance(given, np.ndarray):
                return given
            values = formats.widened(given)
            values = values.copy() if values is given else values
            return Traced(trace, trace.argument(values, formats.name_of(given.dtype)))

        arguments, options = mapped(argument, self._given)
        state = np.random.get_state()
        with _creating_traced(trace):
            found = self._function(*arguments, **options)
        if not all(map(np.array_equal, state, np.random.get_state())):
            raise Untraceable("np.random gives other numbers each time; pass them as an argument")
        return mapped(lambda x: lifted(trace, x) if isinstance(x, _ARRAYS) else x, found)

    def as_it_runs(self) -> Any:
        copies = mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, self._given)
        return self._function(*copies[0], **copies[1])


def _filled(trace: Trace, original: Any, shape: Any, *arguments: Any, **options: Any) -> Traced:
    value = {"zeros": 0, "ones": 1, "empty": None}.get(original.__name__)
    if original.__name__ == "full":
        value, *rest = arguments or [options.pop("fill_value")]
        arguments = tuple(rest)
        if not arguments and options.get("dtype") is None:
            options["dtype"] = as_traced(trace, value).dtype
    model = np.empty(shape, *arguments, **options)
    return filled(trace, model.shape, model.dtype, value)


def _counted(trace: Trace, original: Any, *arguments: Any, **options: Any) -> Any:
    arguments, options = mapped(
        lambda each: followed(each) if isinstance(each, Traced) else each, [arguments, options]
    )
    typed = original(*arguments, **options)
    if isinstance(typed, tuple):
        return typed
    values, name = formats.widened(typed), formats.name_of(typed.dtype)
    if formats.is_float(name) and options.get("dtype") is not None:
        values = original(*arguments, **options | {"dtype": np.float64})
    return Traced(trace, rules.made(trace, values, name, is_spaced=True))


def _converted(trace: Trace, original: Any, given: Any, dtype: Any = None, **options: Any) -> Any:
    if not any(isinstance(each, Traced) for each in leaves(given)):
        given = np.array(given)
        if given.dtype.kind not in "biufcV":
            return original(given, dtype, **options)
    found = as_traced(trace, given)
    copies = options.get("copy", original.__name__ == "array")
    found = found.astype(found.dtype if dtype is None else dtype, copy=bool(copies))
    return found[(*[None] * (options.get("ndmin", 0) - found.ndim), ...)]


# numpy calls these without asking any argument, so a trace has to replace them.
_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _filled),
    **dict.fromkeys(("eye", "arange", "linspace", "logspace", "geomspace"), _counted),
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray"), _converted),
}
# numpy's own refuses bf16, which is an op's type as much as f32 is.
_REPLACEMENTS["finfo"] = lambda _, __, dtype: formats.float_limits(dtype)


@contextmanager
def _creating_traced(trace: Trace) -> Iterator[None]:
    """Make np.zeros, np.arange, np.asarray and their like give traced arrays to a reference.

    Without that, a reference could not write into an array that it has made, and what it computes
    from constants, such as the angles of a rotary embedding, would count as exact.
    """

    def for_references(original: Any, change: Callable[..., Any]) -> Any:
        @wraps(original, updated=())
        def replacement(*arguments: Any, **options: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            is_library = caller in ("benchpy", "numpy", "scipy", "ml_dtypes")
            if is_library or not _one_trace_at_a_time._is_owned():  # type: ignore[attr-defined]
                return original(*arguments, **options)
            return change(trace, original, *arguments, **options)

        return replacement

    with _one_trace_at_a_time:
        originals = {name: getattr(np, name) for name in _REPLACEMENTS}
        for name, change in _REPLACEMENTS.items():
            setattr(np, name, for_references(originals[name], change))
        try:
            yield
        finally:
            vars(np).update(originals)
