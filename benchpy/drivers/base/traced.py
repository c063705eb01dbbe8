"""A problem whose bounds are derived from its reference: a user's op, or a recurrent network."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.numerics import epilogue
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.derived.derivation import Derivation
from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.reference import Reference, as_real
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.expectation import Expectation, Tensors, non_finite_as, under_nan_policy
from benchpy.numerics.precision import Precision
from benchpy.numerics.resolution import GROSS, typical_size
from benchpy.tensors.dtypes import SUPPORTED_TYPES, Array, numpy_type

# If one of eight runs is off by a whole value, the bound is 2.8 times that value.
_DIVERGED = 2


class TracedProblem(Problem):
    @abstractmethod
    def reference(self, inputs: Tensors) -> Reference:
        """The function that gives the outputs by name. The inputs have their own types."""

    def blaming(self) -> AbstractContextManager[None]:
        """The reference runs within this, which may say where it has gone wrong."""
        return nullcontext()

    def sequence_axis(self, output: str) -> int | None:
        """The axis of an output that counts sequences, each of which feeds its errors back."""
        return None

    def exact_results(self, inputs: Tensors) -> Tensors:
        """In float64, for inputs that may have been widened."""
        typed = {n: x.astype(numpy_type(self._tensors[n].dtype)) for n, x in inputs.items()}
        with self.blaming():
            return {name: x.values for name, x in self.reference(typed).traced(Trace()).items()}

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        precision = Precision(self.fpmath, self.attributes.acc_mode)
        with self.blaming():
            return iter(Derivation(self.reference(self._typed(inputs)), precision).pieces)

    def stored_outputs(
        self, data_set: DataSet, inputs: Tensors, precision: Precision, outputs: Tensors
    ) -> list[Expectation]:
        """What the outputs may hold. Where a selection has several answers, that depends on which
        one the kernel's `outputs` show."""
        specs, true, marked = self.tensors(), dict[str, Estimate](), dict[str, Estimate]()

        diverged: set[int] = set()

        def in_diverged_sequence(piece: Expectation) -> Array | bool:
            """Where the runs of a sequence part ways, any of its gates may flip in a kernel, though
            it does so in none of them. What one output shows of that holds for the later ones."""
            if (axis := self.sequence_axis(piece.output)) is None:
                return False
            diverged.update(np.nonzero(_is_ill_posed(piece, _DIVERGED))[axis].tolist())
            numbers: Array = np.indices(piece.values.shape, sparse=True)[axis]
            return np.isin(numbers, list(diverged))

        def validate(results: Mapping[str, Estimate]) -> None:
            for name, each in results.items():
                if each.values.shape != specs[name].shape:
                    raise InputError(f"the shape of {name} depends on the inputs' values")

        def finish(piece: Expectation) -> Expectation:
            if true:
                values, reached = (as_real(x[piece.output].values) for x in (true, marked))
                piece = under_nan_policy(piece, values, np.isnan(reached), data_set.spreads_nan)
            if data_set.may_be_ill_posed:
                piece = piece.open_at(_is_ill_posed(piece) | in_diverged_sequence(piece))
            if (dtype := specs[piece.output].dtype) in SUPPORTED_TYPES:  # The others round nothing.
                piece = epilogue.stored(piece, dtype)
            return precision.loosened(piece)

        with self.blaming():
            if data_set.has_non_finite:
                true |= self.reference(inputs).traced(Trace())
                marked |= self.reference(non_finite_as(np.nan, inputs)).traced(Trace())
                validate(true)
                validate(marked)
                inputs = non_finite_as(0, inputs)
            is_for_hint = precision[:2] != (self.fpmath, self.attributes.acc_mode)
            reference = self.reference(inputs)
            return Derivation(reference, precision, finish, outputs, validate, is_for_hint).pieces

    def _typed(self, inputs: Tensors) -> Tensors:
        """`expect` gets narrow floats as f32. Inputs in float64 stay as exact as they are."""
        specs = self.tensors()
        return {
            name: x.astype(numpy_type(specs[name].dtype)) if x.dtype == np.float32 else x
            for name, x in inputs.items()
        }


def _is_ill_posed(piece: Expectation, share: float = GROSS) -> Array:
    """Where errors are as large as the values, a few runs do not tell how large they may get."""
    sizes = np.maximum(np.abs(piece.values), typical_size(piece.values))
    return np.asarray(~np.isfinite(sizes) | (piece.bound > share * sizes) & (sizes > 0))
