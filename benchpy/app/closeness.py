"""`benchpy.assert_close`: derived bounds for one result, in the caller's own process."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import options_of
from benchpy.harness.check.compare import ErrorTally
from benchpy.numerics import epilogue
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.derivation import Derivation
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.reference import Reference, as_numpy, as_real
from benchpy.numerics.derived.trees import leaves, named
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.precision import Excess, Precision, first_passing
from benchpy.numerics.resolution import Resolver, worst
from benchpy.tensors.dtypes import BY_NUMPY_NAME, Array
from benchpy.tensors.torch_arrays import is_module, is_tensor

# The types into which an output is rounded. Any other has to hold the reference's values.
_ROUNDED = {name: BY_NUMPY_NAME[name].name for name in formats.NARROW}


class CannotCheck(InputError, AssertionError):
    """The result may be right or wrong: the reference has no bound, or one that proves nothing."""


class _Mismatch(AssertionError):
    """The results differ in their names, shapes or types."""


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
    PyTorch does, and passes the reference as it runs in its own types. `atol` and `rtol` allow
    that much more error.
    """
    __tracebackhide__ = True
    if not callable(reference):
        raise TypeError(
            "the second argument is the reference function, not its result: "
            "write assert_close(my_kernel(x), reference, x)"
        )
    precision = precision_from(fpmath, acc_mode, atol, rtol)
    given, results = leaves([arguments, options]), leaves(actual)
    precision = precision._replace(
        on_gpu=any(getattr(x, "is_cuda", False) for x in given + results)
    )
    library = "torch" if is_torch(reference, given, results) else "numpy"
    function, outputs = Reference(library, reference, arguments, options), _outputs(actual)
    arrays = (x for x in given if is_tensor(x) or isinstance(x, np.ndarray | np.generic))
    argument_types = {formats.name_of(x.dtype) for x in arrays}
    values = {name: as_real(each) for name, each in outputs.items()}

    @cache
    def derived(setting: Precision) -> Derivation:
        def finish(piece: Expectation) -> Expectation:
            dtype = formats.name_of(outputs[piece.output].dtype)
            return setting.loosened(
                epilogue.stored(piece, _ROUNDED[dtype]) if dtype in _ROUNDED else piece
            )

        def validate(found: Mapping[str, Estimate]) -> None:
            require_alike(found, outputs, argument_types)

        return Derivation(function, setting, finish, outputs, validate, setting != precision)

    try:
        derivation = derived(precision)
    except (_Mismatch, MemoryError):
        raise
    except Untraceable as error:
        raise CannotCheck(f"cannot derive the bounds: {error}") from error
    except Exception as error:
        raise CannotCheck(f"the reference raised {type(error).__name__}: {error}") from error
    tally = ErrorTally(resolver=(resolver := Resolver()))
    with np.errstate(all="ignore"):
        for piece in derivation.pieces:
            tally.add(piece, values[piece.output])
    if tally.errors:
        types = [*argument_types, *(formats.name_of(x.dtype) for x in outputs.values())]
        place_of_relaxed = 0 if formats.coarsest(*types) else 2
        setting = first_passing(
            precision, place_of_relaxed, lambda x: Excess().including(derived(x).pieces, values)
        )
        raise AssertionError(_report(tally, setting))
    for name, why in derivation.ambiguities.items():
        (piece,) = (each for each in derivation.pieces if each.output == name)
        if piece.values.size and np.mean(np.abs(piece.values) <= piece.bound) > 0.5:
            raise CannotCheck(
                f"{name} has no single right value: {why}; check their product instead"
            )
    if not outputs:
        raise CannotCheck("mistrusted: there is no result to check")
    if doubt := worst(resolver.by_output().values()).doubt:
        raise CannotCheck(f"mistrusted: {doubt}")


def precision_from(fpmath: str, acc_mode: str, atol: float, rtol: float) -> Precision:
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


def _outputs(actual: Any) -> dict[str, Array]:
    try:
        outputs = {name: as_numpy(each) for name, each in named(actual).items()}
    except Untraceable as error:
        raise CannotCheck(str(error)) from None
    for name, each in outputs.items():
        if each.dtype.kind not in "biufcV":
            raise CannotCheck(f"{name} has the type {each.dtype}, for which there are no bounds")
    return outputs


def require_alike(
    results: Mapping[str, Estimate], outputs: Mapping[str, Array], argument_types: set[str]
) -> None:
    if results.keys() != outputs.keys():
        raise _Mismatch(
            f"the reference gives {', '.join(results) or 'nothing'}, "
            f"but the actual result has {', '.join(outputs) or 'nothing'}"
        )
    for name, found in results.items():
        got, dtype = outputs[name], formats.name_of(outputs[name].dtype)
        if found.values.shape != got.shape:
            raise _Mismatch(f"{name} has the shape {got.shape}, not {found.values.shape}")
        if formats.is_complex(dtype) != formats.is_complex(found.dtype):
            raise _Mismatch(f"{name} has the type {dtype}, not {found.dtype}")
        if found.is_float and _is_too_narrow(dtype, found, argument_types):
            raise _Mismatch(
                f"{name} has the type {dtype}, which is narrower than the reference's "
                f"{found.dtype} and than every float argument; "
                "if that is meant, cast to it in the reference"
            )


def _is_too_narrow(dtype: str, found: Estimate, argument_types: set[str]) -> bool:
    """Or a kernel could choose its own tolerance. Without float arguments, f32 is wide enough."""
    if not (formats.is_float(dtype) or formats.is_complex(dtype)):
        is_whole = np.array_equal(found.values, np.trunc(found.values))
        return not (is_whole and formats.numpy_type(dtype).itemsize >= 4)
    floats = [x for x in argument_types if formats.is_float(x) or formats.is_complex(x)]
    roundoffs = (
        formats.format_of(each).roundoff for each in (found.dtype, *(floats or ["float32"]))
    )
    return formats.format_of(dtype).roundoff > max(roundoffs)


def is_torch(reference: Any, arguments: list[Any], results: list[Any]) -> bool:
    if is_module(reference):
        return True
    has_arrays = any(isinstance(each, np.ndarray) for each in arguments)
    return any(map(is_tensor, arguments if has_arrays else [*arguments, *results]))


def _report(tally: ErrorTally, setting: dict[str, str]) -> str:
    lines = [f"errors:{tally.errors} total:{tally.total}", tally.report()]
    if setting:
        keywords = (keyword(name, value) for name, value in setting.items())
        lines.append(f"it would pass with {' or '.join(keywords)}")
    return "\n".join(lines)


def keyword(name: str, value: str) -> str:
    return f"{name}={value}" if name.endswith("tol") else f'{name}="{value}"'
