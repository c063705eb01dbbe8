"""`benchpy.bind`: a call of a C function that the timing loop repeats without Python."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import _cffi_backend
import numpy as np

from benchpy.kernels.isa import runtime

MOST_ARGUMENTS = 32
_INTEGER_REGISTERS = 6 if platform.machine() == "x86_64" else 8
_REAL_REGISTERS = 8
_ONLY_SCALARS = "bind passes and returns only integers, floats, doubles and pointers"

_cffi: Any = _cffi_backend
_ffi = _cffi.FFI()


class _Argument(NamedTuple):
    # As ctypes or cffi takes it.
    value: Any
    bits: int
    is_real: bool = False


class BoundCall:
    def __init__(self, function: Any, address: int, arguments: Sequence[_Argument]) -> None:
        self._call: Callable[[], object] = partial(function, *(each.value for each in arguments))
        ffi, self._repeat = runtime().ffi, runtime().lib.call_repeatedly
        self._bound = ffi.new("BoundArguments *", {"function": address})
        reals = ffi.cast("uint64_t *", self._bound.reals)
        real_places = [(reals, i) for i in range(_REAL_REGISTERS)]
        words = [(self._bound.words, i) for i in range(len(self._bound.words))]
        integer_places, stack = words[:_INTEGER_REGISTERS], words[_INTEGER_REGISTERS:]
        for each in arguments:
            array, index = ((real_places if each.is_real else integer_places) or stack).pop(0)
            array[index] = each.bits % (1 << 64)
        # The arrays must live as long as their addresses are in use.
        self.owners: Sequence[object] = ()

    def __call__(self) -> object:
        return self._call()

    def repeat(self, calls: int) -> None:
        self._repeat(self._bound, calls)


def bind(function: Any, *arguments: Any) -> BoundCall:
    """A call of a ctypes or cffi function, for the `run` of a `Plan`. Arrays pass as pointers.

    The timing loop makes the call from C, so the time has none of Python's overhead.
    """
    if len(arguments) > MOST_ARGUMENTS:
        raise TypeError(f"bind takes at most {MOST_ARGUMENTS} arguments, not {len(arguments)}")
    if isinstance(getattr(function, "__self__", None), _cffi.Lib):
        function = _ffi.addressof(function.__self__, function.__name__)
    convert: Callable[[Any, Any], _Argument]
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address, types = _ctypes_signature(function, len(arguments))
        convert = _ctypes_argument
    elif isinstance(function, _ffi.CData) and _ffi.typeof(function).kind == "function":
        address, types = _cffi_signature(function)
        convert = _cffi_argument
    else:
        raise TypeError(f"bind takes a function of ctypes or cffi, not {function!r}")
    if len(types) != len(arguments):
        raise TypeError(f"the function takes {len(types)} arguments, not {len(arguments)}")
    call = BoundCall(function, address, list(_converted(convert, types, arguments)))
    call.owners = arguments
    return call


def _converted(
    convert: Callable[[Any, Any], _Argument], types: Sequence[Any], arguments: Sequence[Any]
) -> Iterator[_Argument]:
    for number, (kind, value) in enumerate(zip(types, arguments, strict=True), 1):
        try:
            # A tensor of `context.tensor` stands for its buffer.
            yield convert(kind, value.data if hasattr(value, "logical") else value)
        except (TypeError, OverflowError) as error:
            raise TypeError(f"argument {number} of the bound function: {error}") from None


def _array_address(value: Any) -> int | None:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return int(value.data_ptr()) if hasattr(value, "data_ptr") else None


def _ctypes_signature(function: Any, count: int) -> tuple[int, Sequence[Any]]:
    result = function.restype
    if isinstance(result, type) and issubclass(
        result, ctypes.Structure | ctypes.Union | ctypes.c_longdouble
    ):
        raise TypeError(_ONLY_SCALARS)
    types = [None] * count if function.argtypes is None else function.argtypes
    return ctypes.cast(function, ctypes.c_void_p).value or 0, types


def _ctypes_argument(kind: Any, value: Any) -> _Argument:
    """`kind` is None if the function has no `argtypes`."""
    address = _array_address(value)
    if kind is None and isinstance(value, ctypes._SimpleCData):
        kind = type(value)
    elif kind is None and isinstance(value, float | np.floating):
        raise TypeError("it may be a float or a double; set argtypes, or pass ctypes.c_float(x)")
    elif kind is None:
        kind = ctypes.c_int64 if isinstance(value, Integral) else ctypes.c_void_p
    if issubclass(kind, ctypes.Structure | ctypes.Union | ctypes.c_longdouble):
        raise TypeError(_ONLY_SCALARS)
    if issubclass(kind, ctypes._SimpleCData) and not issubclass(
        kind, ctypes.c_void_p | ctypes.c_char_p | ctypes.c_wchar_p
    ):
        number: Any = value if isinstance(value, kind) else kind(value)
        is_real = isinstance(number.value, float)
        bits = number.value if isinstance(number.value, int) else _bits(bytes(number))
        return _Argument(number, bits, is_real)
    if address is not None and not hasattr(kind, "_dtype_"):  # numpy's ndpointer takes the array.
        value = ctypes.cast(address, kind)
    try:
        pointer = ctypes.cast(kind.from_param(value), ctypes.c_void_p)
    except ctypes.ArgumentError as error:
        raise TypeError(str(error)) from None
    return _Argument(pointer if kind is ctypes.c_void_p else value, pointer.value or 0)


def _cffi_signature(function: Any) -> tuple[int, Sequence[Any]]:
    kind = _ffi.typeof(function)
    if kind.ellipsis:
        raise TypeError("bind takes no function with a variable number of arguments")
    if kind.result.kind != "void":
        _require_scalar(kind.result)
    return int(_ffi.cast("uintptr_t", function)), kind.args


def _cffi_argument(kind: Any, value: Any) -> _Argument:
    _require_scalar(kind)
    if kind.kind in ("pointer", "function"):
        if isinstance(value, bytes):
            value = np.frombuffer(value, np.uint8)
        if (address := 0 if value is None else _array_address(value)) is not None:
            value = _ffi.cast(kind, address)
    stored = _cffi.newp(_cffi.new_pointer_type(kind), value)
    is_real = kind.cname in ("float", "double")
    bits = stored[0] if isinstance(stored[0], int) else _bits(bytes(_ffi.buffer(stored)))
    return _Argument(stored[0], bits, is_real)


def _require_scalar(kind: Any) -> None:
    if kind.kind in ("struct", "union") or "omplex" in kind.cname or kind.cname == "long double":
        raise TypeError(_ONLY_SCALARS)


def _bits(data: bytes) -> int:
    return int.from_bytes(data, "little")
