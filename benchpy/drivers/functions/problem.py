"""The problem that an example states: its tensors, its data sets and its bounds."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from math import prod
from typing import NoReturn

import numpy as np

from benchpy.drivers.base.traced import TracedProblem
from benchpy.drivers.functions.arguments import TYPES
from benchpy.drivers.functions.example import BYTES_PER_INPUT, BYTES_PER_RESULT, Example
from benchpy.drivers.ops import unused
from benchpy.drivers.ops.data import Traits, data_sets_for
from benchpy.errors import InputError, Unsupported
from benchpy.numerics.data_sets import DataSet, DataSets, Draw
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.estimate import Untraceable
from benchpy.numerics.derived.reference import Reference
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.precision import RELAXED_MODES, Precision
from benchpy.tensors.dtypes import DATA_TYPES
from benchpy.tensors.spec import Role, TensorSpec

# A dozen data sets, each with batches of noisy runs and their bounds, cost so many exact traces.
_TRACES_PER_CHECK = 600


class ReferenceFailed(Unsupported):
    """The reference has raised, or cannot be traced. That says nothing about the kernel."""


class FunctionProblem(TracedProblem):
    data_types = tuple(DATA_TYPES)
    names_data_sets = True

    @property
    @abstractmethod
    def example(self) -> Example: ...

    @property
    def result_types(self) -> Mapping[str, str]:
        """numpy's names of the types that a kernel gives, where those are not the reference's."""
        return {}

    @classmethod
    def read_shape(cls, descriptor: str) -> NoReturn:
        raise InputError("a function's sizes are those of its arguments")

    @classmethod
    def sample(cls, choices: object) -> NoReturn:
        raise InputError("a function's sizes are those of its arguments")

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, ReferenceFailed):
            raise
        except Untraceable as error:
            raise ReferenceFailed(f"cannot derive the bounds: {error}") from error
        except Exception as error:
            raise ReferenceFailed(
                f"the reference raised {type(error).__name__}: {error}"
            ) from error

    def own_tensors(self) -> dict[str, TensorSpec]:
        with self.blaming():
            outputs, written, *_ = self.example.facts
        specs = {name: slot.spec for name, slot in self.example.arguments.slots.items()}
        for name, found in outputs.items():
            if name in written:
                specs[name] = specs[name]._replace(role=Role.ACCUMULATOR)
            elif name in specs:
                raise ReferenceFailed(f"a result has the name of the argument {name}")
            else:
                dtype = held_as(self.result_types.get(name, found.dtype))
                specs[name] = TensorSpec(Role.OUTPUT, found.values.shape, dtype)
        return specs

    def ops(self) -> int:
        """A function that only moves elements counts one operation for each."""
        outputs, _, trace, _ = self.example.facts
        return trace.operations or sum(each.values.size for each in outputs.values())

    def reference_seconds(self) -> float:
        return _TRACES_PER_CHECK * self.example.facts.seconds

    def working_bytes(self, plans: int) -> int:
        trace = self.example.facts.trace
        return BYTES_PER_INPUT * trace.largest_tensor + BYTES_PER_RESULT * trace.largest_result

    def reference(self, inputs: Tensors) -> Reference:
        return self.example.reference(inputs)

    def stored_outputs(
        self, data_set: DataSet, inputs: Tensors, precision: Precision, outputs: Tensors
    ) -> list[Expectation]:
        try:
            return super().stored_outputs(data_set, inputs, precision, outputs)
        except ReferenceFailed:
            if not data_set.may_be_ill_posed:
                raise
        # Noise may have made a matrix singular, say. Then this data says nothing.
        anything = {name: np.ones(np.atleast_1d(x).shape, bool) for name, x in outputs.items()}
        return [Expectation(n, np.zeros(x.shape), 0).open_at(x) for n, x in anything.items()]

    def data_sets(self) -> DataSets:
        return self._data_sets

    @cached_property
    def _data_sets(self) -> DataSets:
        """The given values come first, and then an op's data sets for the floats."""
        example = self.example

        def given(name: str, draw: Draw) -> np.ndarray:
            return example.given(name, draw.seed)

        made = {name: partial(given, name) for name in example.arguments.slots}
        first = DataSet(made=made, finish=self._valid, name="the given values")
        if not (varying := example.varying):
            return DataSets([first], next(iter(self._tensors)), fits_outputs=True, uneven=())
        kept = {name: each for name, each in made.items() if name not in varying}
        usual = DataSet(made=kept, finish=self._formed, name="values from 0.5 to 2")
        usual = usual._replace(may_be_ill_posed=True)
        # Axes of one size may be the same axis.
        specs = {
            name: slot.spec._replace(axis_names=tuple(map(str, slot.spec.shape)))
            for name, slot in example.arguments.slots.items()
        }
        with_unused = partial(unused.with_unused, specs, kept, self._results_if_any)
        main = max(varying, key=lambda name: prod(specs[name].shape) > 1)
        types = {specs[name].dtype for name in varying}
        in_f16 = "f16" in types and self.attributes.acc_mode in RELAXED_MODES
        longest = example.facts.trace.longest_product
        traits = Traits(specs[main].dtype, longest, example.gives_gradients, in_f16)
        found = data_sets_for(
            usual, main, traits, with_unused if unused.may_have_unused(specs) else None
        )
        return found._replace(default=[first, *found.default], changeable=usual, fits_outputs=True)

    def _results_if_any(self, inputs: Tensors) -> Tensors:
        try:
            return self.exact_results(inputs)
        except ReferenceFailed:
            return dict.fromkeys(self.example.facts.outputs, np.array(np.nan))

    def _formed(self, inputs: Tensors) -> Tensors:
        forms = self.example.forms
        return self._valid({n: forms[n](x) if n in forms else x for n, x in inputs.items()})

    def _valid(self, inputs: Tensors) -> Tensors:
        """The example's own values stand in for any that the reference refuses, or on which its
        results have other shapes."""
        own = self.example.arguments.values
        if all(inputs[name] is each for name, each in own.items()):
            return inputs
        try:
            found = self.reference(inputs).as_it_runs()
        except Exception:  # Its library may only lack an operation in a narrow type.
            found = dict(self._results_if_any(inputs))
            if all(each.ndim == 0 and np.isnan(each) for each in found.values()):
                return own
        shapes = {name: each.values.shape for name, each in self.example.facts.outputs.items()}
        return inputs if {name: each.shape for name, each in found.items()} == shapes else own


def held_as(numpy_name: str) -> str:
    """The harness's type for a result. One that it lacks is held in a wider one."""
    return TYPES.get(numpy_name) or ("f64" if formats.is_float(numpy_name) else "s64")
