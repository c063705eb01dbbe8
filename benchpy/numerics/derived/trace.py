"""One evaluation of a reference: the exact values, and a batch of noisy runs in step with them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

import numpy as np

from benchpy.numerics.derived import formats
from benchpy.numerics.derived.blocks import blockwise
from benchpy.numerics.derived.estimate import Contents, Estimate, Untraceable
from benchpy.numerics.derived.forks import Choice, Forks, Key
from benchpy.numerics.derived.noise import FLUSH, ROUNDING, RUNS, Noise
from benchpy.numerics.precision import RELAXED_MODES, Precision
from benchpy.tensors.dtypes import Array

_F32 = formats.format_of("float32")


class Operation(NamedTuple):
    name: str
    # Takes an array for each operand, in float64, and returns a list of new arrays.
    function: Callable[..., Sequence[Array]]
    operands: Sequence[Estimate]
    # The types of float results, as the reference sees them. The last stands for any further.
    dtypes: Sequence[str]
    # Whether the function broadcasts over a leading axis, so that one call serves all runs.
    broadcasts: bool = False

    @property
    def values(self) -> list[Array]:
        return [each.values for each in self.operands]


class Trace:
    """Without a `precision`, it finds only the exact values and the counts."""

    def __init__(
        self,
        precision: Precision | None = None,
        seed: int = 0,
        choices: Mapping[Key, Choice] = {},
        is_first: bool = False,
        most_elements: float = inf,
    ) -> None:
        self.is_noisy, self.precision = precision is not None, precision or Precision()
        self.is_relaxed = self.precision.acc_mode in RELAXED_MODES
        self.noise, self.forks = Noise(seed), Forks(choices, is_first)
        # The types of the tensors that the reference was given, or holds.
        self.given_types: set[str] = set()
        self.operations = self.largest_tensor = self.largest_result = 0
        # The most terms in a sum of products.
        self.longest_product = 0
        self._most_elements = most_elements
        self._numbers: dict[float, Estimate] = {}

    def note_size(self, elements: int) -> None:
        """Raise MemoryError for a tensor that is too large, before its runs are allocated."""
        self.largest_tensor = max(self.largest_tensor, elements)
        if elements > self._most_elements:
            raise MemoryError

    def exact(self, values: Array, dtype: str, runs: Array | None = None) -> Estimate:
        """A new tensor, without an error of its own. It takes these arrays over."""
        self.note_size(values.size)
        values = _contiguous(values)
        contents = Contents(self.noise, values, None if runs is None else _contiguous(runs))
        return Estimate(contents, values, dtype)

    def argument(self, values: Array, dtype: str) -> Estimate:
        found = self.exact(values, dtype)
        found.contents.narrow = formats.coarsest(dtype)
        self.given_types.add(dtype)
        return found

    def constant(self, value: Any, dtype: str = "") -> Estimate:
        """A number or an array from the reference's source, which a kernel holds as f32."""
        if isinstance(value, float) and value in self._numbers:
            return self._numbers[value]
        values = np.asarray(value)
        dtype = dtype or formats.name_of(values.dtype)
        if values.dtype.kind not in "biufcV" or values.dtype.names:
            raise Untraceable(f"values of the type {values.dtype} have no bounds")
        found = self.exact(formats.widened(values), dtype)
        if self.is_noisy and values.dtype == np.float64:
            is_rounded = (values != values.astype(np.float32)) & (np.abs(values) <= _F32.largest)
            if is_rounded.any():
                found.contents.variance = np.where(is_rounded, ROUNDING * np.square(values), 0)
        if isinstance(value, float) and value:  # A zero has two signs.
            self._numbers[value] = found
        return found

    def perturbed(self, x: Estimate, variance: Array) -> Estimate:
        """A copy with a further error."""
        if not self.is_noisy:
            return x
        (copy,) = self.evaluate(Operation("copy", lambda each: [each.copy()], [x], [x.dtype], True))
        copy.contents.variance = _finite(variance, x.values)
        return copy

    def evaluate(self, operation: Operation) -> list[Estimate]:
        """Apply an operation to the exact values and to each run, and add no error."""
        results = operation.function(*operation.values)
        for each in results:
            self.note_size(each.size)
            self.largest_result = max(self.largest_result, each.size)
        runs: Sequence[Array | None] = [None] * len(results)
        sources = [each.contents for each in operation.operands]
        if not all(each.is_exact for each in sources):
            runs = _runs_of(operation, results)
        narrow = formats.coarsest(*[each.narrow for each in sources])
        coarse = formats.coarsest(*[each.coarse for each in sources])
        ambiguity = max([each.ambiguity for each in sources], default="")
        found = []
        for number, values in enumerate(results):
            dtype = formats.type_of(values, operation.dtypes[: number + 1][-1])
            found.append(y := self.exact(values, dtype, runs[number]))
            y.contents.narrow = dtype if dtype in formats.NARROW else narrow
            y.contents.coarse, y.contents.ambiguity = coarse, ambiguity
        return found

    def storage_type(self, y: Estimate) -> str:
        """The narrow type that a kernel may keep an operation's result in; empty if there is none.

        Under `relaxed`, that is the type of the data that it depends on. So angles that come from
        positions stay f32. A type that the reference has chosen itself always counts.
        """
        if self.is_relaxed:
            return y.contents.narrow
        return y.dtype if y.dtype in formats.NARROW and y.dtype not in self.given_types else ""

    def allow(self, y: Estimate, variance: Array | None) -> None:
        """Give a new result its own error. None is for arithmetic that is exact within range."""
        if not (self.is_noisy and y.is_float and y.values.size):
            return
        narrow, contents = self.storage_type(y), y.contents
        kept_as = formats.format_of(narrow) if narrow else _F32
        if variance is None:
            sizes = np.abs(y.values)
            is_denormal = (sizes < kept_as.smallest_normal) & (sizes > 0)
            if is_denormal.any():
                step = kept_as.roundoff * kept_as.smallest_normal
                contents.variance = is_denormal * max(FLUSH, step**2 / 3)
        else:
            contents.variance = _finite(variance, y.values)
            if narrow:
                self.allow_rounding(y, narrow)
        self.allow_overflow(y, kept_as.largest)

    def allow_rounding(self, y: Estimate, narrow: str) -> None:
        variance = blockwise(formats.format_of(narrow).rounding_variance, y.values)
        y.contents.rounding, y.contents.rounded_to = _finite(variance, y.values), narrow

    def allow_overflow(self, y: Estimate, limit: float) -> None:
        """Where the formula itself overflows, so may a kernel. One run shows what follows."""
        values = y.values
        if values.dtype.kind == "f" and not -limit <= values.min() <= values.max() <= limit:
            overflows = (np.abs(values) > limit) & np.isfinite(values)
            if overflows.any():
                np.copyto(y.runs[0, ...], values * inf, where=overflows)


def _runs_of(operation: Operation, results: Sequence[Array]) -> Sequence[Array]:
    if operation.broadcasts:
        rank = max(each.values.ndim for each in operation.operands)
        return operation.function(*[aligned_runs(each, rank) for each in operation.operands])
    found = [np.empty((RUNS, *each.shape), each.dtype) for each in results]
    given = [None if each.is_exact else each.runs for each in operation.operands]
    for run in range(RUNS):
        noisy = [
            values if runs is None else runs[run, ...]
            for values, runs in zip(operation.values, given, strict=True)
        ]
        for runs, each in zip(found, _one_run(operation, noisy, results), strict=True):
            runs[run] = each
    return found


def _one_run(operation: Operation, noisy: list[Array], results: Sequence[Array]) -> Sequence[Array]:
    """An error can move an index out of range, change a result's shape or make a matrix singular.

    Then the run takes the exact integers. If it still fails, its floats may be anything.
    """
    pairs = zip(noisy, operation.operands, strict=True)
    for arrays in (noisy, [each if x.is_float else x.values for each, x in pairs]):
        with suppress(ArithmeticError, LookupError, RuntimeError, ValueError):
            found = operation.function(*arrays)
            if all(a.shape == b.shape for a, b in zip(found, results, strict=True)):
                return found
    return [each * np.nan if each.dtype.kind in "fc" else each for each in results]


def aligned_runs(x: Estimate, rank: int) -> Array:
    """The runs, or the values of an exact tensor, ready to broadcast against others of a rank."""
    if x.is_exact:
        return x.values
    runs = x.runs
    return runs if x.values.ndim == rank else runs[:, *[None] * (rank - x.values.ndim)]


def _contiguous(values: Array) -> Array:
    is_ready = isinstance(values, np.ndarray) and values.flags.carray
    return values if is_ready else np.array(values, order="C")


def _finite(variance: Array, values: Array) -> Array:
    """An infinity or a NaN has no error, and neither has a finite result of one, as 1 / inf."""
    variance = np.asarray(variance)
    if not np.isfinite(variance.sum()):
        variance = np.where(np.isfinite(variance) & np.isfinite(values), variance, 0)
    return _contiguous(variance)
