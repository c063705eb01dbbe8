"""`benchpy.assert_close`: derived bounds for one result, in the caller's own process."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import options_of
from benchpy.harness.check.compare import ErrorTally
from benchpy.numerics import epilogue
from benchpy.numerics.derived.estimate import Estimate, NoRule
from benchpy.numerics.derived.evaluation import evaluate, expectation
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.derived.trees import leaves
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.precision import RELAXED_MODES, Excess, Precision, first_passing
from benchpy.tensors.dtypes import DATA_TYPES, Array, numpy_type

_NARROW_TYPES = {DATA_TYPES[name].numpy_name: name for name in ("bf16", "f16")}
_TYPES = {each.numpy_name: name for name, each in DATA_TYPES.items() if each.numpy_name}


class CannotCheck(InputError, AssertionError):
    """The result may be right or wrong: the reference has no bound, or one that proves nothing."""


class _Output(NamedTuple):
    values: Array
    # benchpy's name of its type; empty for one that rounds no more than f32 or s32 do.
    dtype: str


def assert_close(
    actual: Any,
    reference: Callable[..., Any],
    /,
    *arguments: Any,
    acc_mode: str = "strict",
    fpmath: str = "strict",
    atol: float = 0.0,
    rtol: float = 0.0,
    **options: Any,
) -> None:
    """Raise AssertionError unless `actual` is a right result of `reference(*arguments)`.

    The reference is a function on numpy arrays or torch tensors, or an `nn.Module`. It runs in
    float64, and each element's bound is derived from the operations that it performs. `actual` is
    an array, or a tuple, list or dict of them. Other keywords go to the reference.

    `fpmath="tf32"` or `"bf16"` lets the kernel cut the operands of products to that type.
    `acc_mode="relaxed"` lets it round each intermediate tensor to the inputs' type, as eager
    PyTorch does. `atol` and `rtol` allow that much more error.
    """
    __tracebackhide__ = True
    if not callable(reference):
        raise TypeError(
            "the second argument is the reference function, not its result: "
            "write assert_close(my_kernel(x), reference, x)"
        )
    precision = _precision(fpmath, acc_mode, atol, rtol)
    outputs = {name: _output(name, each) for name, each in _named(actual).items()}
    values = {name: each.values for name, each in outputs.items()}
    given = leaves([arguments, options])
    types = [_type_name(each) for each in (*given, *leaves(actual))]
    dtype = next((name for text, name in _NARROW_TYPES.items() if text in types), "f32")
    library = "torch" if _is_torch(reference, given, leaves(actual)) else "numpy"
    on_gpu = any(getattr(each, "is_cuda", False) for each in (*given, *leaves(actual)))

    def expectations(setting: Precision) -> Iterator[Expectation]:
        rules = Rules(dtype, setting.acc_mode in RELAXED_MODES, setting.fpmath, on_gpu)
        results = _named(evaluate(library, reference, arguments, options, rules))
        for name, found in _matched(results, outputs).items():
            piece = expectation(name, found)
            piece = epilogue.stored(piece, outputs[name].dtype) if outputs[name].dtype else piece
            yield setting.loosened(piece)

    tally = ErrorTally()
    try:
        with np.errstate(all="ignore"):
            for piece in expectations(precision):
                tally.add(piece, np.atleast_1d(values[piece.output]))
    except NoRule as error:
        raise CannotCheck(f"cannot derive the bounds: {error}") from error
    if tally.errors:
        setting = first_passing(
            precision, dtype != "f32", lambda each: Excess().including(expectations(each), values)
        )
        raise AssertionError(_report(tally, setting))
    if tally.total and tally.zeros_would_pass:
        raise CannotCheck(
            "mistrusted: an output of zeros would pass too, so this check proves nothing; "
            "use other inputs or a smaller tolerance"
        )


def _precision(fpmath: str, acc_mode: str, atol: float, rtol: float) -> Precision:
    """The keywords take the values of the command's options."""
    grammars = options_of(Attributes)
    try:
        fpmath = grammars["attr-fpmath"].read_one(fpmath or "").partition(":")[0]
        acc_mode = grammars["attr-acc-mode"].read_one(acc_mode or "")
    except InputError as error:
        raise InputError(f"fpmath or acc_mode: {error}") from None
    if acc_mode == "f16":
        raise InputError("acc_mode: sums always accumulate in f32; use relaxed, atol or rtol")
    if not all(0 <= (each or 0) < np.inf for each in (atol, rtol)):
        raise InputError("atol and rtol are finite numbers from 0 up")
    return Precision(fpmath, acc_mode, atol or 0, rtol or 0)


def _named(result: Any) -> dict[str, Any]:
    """A single result is dst. Several have their keys, or their places, as names."""
    if isinstance(result, dict):
        named = {str(name): each for name, each in result.items()}
    elif isinstance(result, list | tuple) and not isinstance(result, Estimate):
        named = {f"result_{n}": each for n, each in enumerate(leaves(result))}
    else:
        return {"dst": result}
    return {name: each for name, each in named.items() if each is not None}


def _matched(results: dict[str, Any], outputs: dict[str, _Output]) -> dict[str, Estimate]:
    if results.keys() != outputs.keys():
        raise AssertionError(
            f"the reference gives {', '.join(results) or 'nothing'}, "
            f"but the actual result has {', '.join(outputs) or 'nothing'}"
        )
    for name, found in results.items():
        if not isinstance(found, Estimate):
            raise CannotCheck(
                f"the reference gives {type(found).__name__} for {name}, not an array"
            )
        if found.values.shape != (shape := outputs[name].values.shape):
            raise AssertionError(f"{name} has the shape {shape}, not {found.values.shape}")
    return results


def _output(name: str, actual: Any) -> _Output:
    dtype = _TYPES.get(_type_name(actual), "")
    if _is_tensor(actual):
        actual = actual.detach().cpu()
        actual = (
            actual.float().numpy().astype(numpy_type(dtype)) if dtype == "bf16" else actual.numpy()
        )
    values = np.asarray(actual)
    if values.dtype.kind not in "biuf" and not dtype:
        raise CannotCheck(f"{name} has the type {values.dtype}, for which there are no bounds")
    return _Output(values, dtype)


def _type_name(value: Any) -> str:
    return str(getattr(value, "dtype", "")).removeprefix("torch.")


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_torch(reference: Any, arguments: list[Any], results: list[Any]) -> bool:
    if "torch" in sys.modules and isinstance(reference, sys.modules["torch"].nn.Module):
        return True
    has_arrays = any(isinstance(each, np.ndarray) for each in arguments)
    return any(map(_is_tensor, arguments if has_arrays else [*arguments, *results]))


def _report(tally: ErrorTally, setting: dict[str, str]) -> str:
    lines = [f"errors:{tally.errors} total:{tally.total}", tally.report()]
    if setting:
        keywords = (f"{k}={v}" if k.endswith("tol") else f'{k}="{v}"' for k, v in setting.items())
        lines.append(f"it would pass with {' or '.join(keywords)}")
    return "\n".join(lines)
