"""The driver of a user's op. Its outputs, its operation count and its bounds come from traces."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.traced import TracedProblem
from benchpy.drivers.ops import unused
from benchpy.drivers.ops.calling import (
    blaming,
    call_with_sizes,
    forward_function,
    gradient_function,
)
from benchpy.drivers.ops.data import Traits, data_sets_for, main_input, usual_data
from benchpy.drivers.ops.declaration import Declaration
from benchpy.drivers.ops.making import makers
from benchpy.drivers.ops.shape import OpShape
from benchpy.drivers.ops.sizes import Size
from benchpy.errors import InputError, quoted
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.reference import Reference, writes_to
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.precision import RELAXED_MODES
from benchpy.tensors.dtypes import BY_NUMPY_NAME, FLOATS, SUPPORTED_TYPES
from benchpy.tensors.spec import Role, TensorSpec
from benchpy.tensors.torch_arrays import from_numpy

# A trace holds about this many bytes for each element of its inputs, and of its largest tensor.
_TRACE_BYTES_PER_ELEMENT = 360
# A fuzzed problem's largest input has about this many elements at most.
_MOST_FUZZED_ELEMENTS = 20_000
_LONGEST_FUZZED_AXIS = 4500


class _Trace(NamedTuple):
    """What one run of the reference, without bounds, has shown."""

    # The shape of each result, and its type; empty for a float.
    results: dict[str, tuple[tuple[int, ...], str]]
    operations: int
    longest_product: int
    largest_tensor: int
    # The inputs that the reference writes into.
    written: tuple[str, ...] = ()


class OpProblem(TracedProblem):
    declaration: ClassVar[Declaration]
    data_types = SUPPORTED_TYPES

    shape: OpShape
    dir: str = option(
        choice("FWD_D", "FWD_I", "BWD_D", aliases={"fwd_b": "FWD_D"}),
        "FWD_D",
        "The pass. BWD_D checks the gradients of a PyTorch reference.",
    )
    dt: str = option(DATA_TYPE, "f32", "The type of every float tensor that declares none.")

    @classmethod
    def read_shape(cls, descriptor: str) -> OpShape:
        return OpShape.read(descriptor, cls.declaration.axes)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        """One axis may be long. The others share what is left of the elements."""
        declaration = cls.declaration
        options: dict[str, object] = {"dt": choices.data_type("dt")}
        if declaration.library == "torch":
            options["dir"] = choices.word("dir", "FWD_D FWD_D BWD_D")
        for name, default in declaration.options.items():
            if isinstance(default, bool):
                options[name] = choices.pick(f"option {name}", (default, not default))
        axes, sizes = declaration.axes, dict.fromkeys(declaration.axes, 1)
        first = choices.pick("first axis", range(len(axes)))
        for number, axis in enumerate(axes[first:] + axes[:first]):
            largest = max(
                prod(max(1, s.of(sizes)) for s in each.sizes)
                for each in declaration.inputs.values()
            )
            room = max(1, _MOST_FUZZED_ELEMENTS // largest)
            longest = choices.pick(
                f"limit of {axis}", (9, 70, 70, 300, _LONGEST_FUZZED_AXIS)[: 3 if number else 5]
            )
            repeats = max(
                sum(s.axes.count(axis) for s in each.sizes) for each in declaration.inputs.values()
            )
            sizes[axis] = choices.size(axis, max(2, min(longest, int(room ** (1 / repeats)))))
        return Sample(options, "".join(f"{axis}{size}" for axis, size in sizes.items()))

    @property
    def option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.declaration.options}

    def forward_function(self) -> Callable[..., dict[str, Any]]:
        """The reference, which takes the inputs by name and returns the results by name."""
        copied = self.written if self.dir == "BWD_D" else ()
        return forward_function(self.declaration, self.shape.sizes, self.option_values, copied)

    @property
    def written(self) -> tuple[str, ...]:
        """The inputs that the reference writes into. In the forward pass they are outputs too."""
        return self._trace("FWD_D").written

    def usual_data(self) -> DataSet:
        declaration, sizes = self.declaration, self.shape.sizes
        return usual_data(declaration.inputs, sizes, makers(declaration, sizes, self.option_values))

    def require_fit(self) -> None:
        with self.blaming():
            where = self.declaration.where
            is_allowed = not where or call_with_sizes(where, self, self.option_values)
        if not is_allowed:
            raise InputError(f"these sizes do not satisfy where= of {self.driver}")
        for name, each in self.declaration.inputs.items():
            for size in (size for size in each.sizes if size.of(self.shape.sizes) < 1):
                raise InputError(f"the axis {size.text} of {name} would be below 1")
            low, high = each.range(self.shape.sizes)
            if low is not None and high is not None and low >= high:
                raise InputError(f"{name} has no value from {low:g} to below {high:g}")
        self.ops()

    def has_types(self) -> bool:
        return self.dt in FLOATS

    def unsupported_feature(self) -> str:
        if self.dir == "BWD_D" and self.declaration.library != "torch":
            return 'gradients need a reference with arrays="torch"'
        return ""

    def own_tensors(self) -> dict[str, TensorSpec]:
        inputs = self._input_specs()
        results = {
            name: TensorSpec(Role.OUTPUT, shape, dtype or self.dt, axis_names=self._names_of(shape))
            for name, (shape, dtype) in self._trace("FWD_D").results.items()
        }
        if self.dir != "BWD_D":
            updated = {name: inputs[name]._replace(role=Role.ACCUMULATOR) for name in self.written}
            return inputs | updated | results
        return inputs | {
            f"diff_{name}": spec.as_gradient(name, role)
            for specs, role in ((results, Role.INPUT), (inputs, Role.OUTPUT))
            for name, spec in specs.items()
            if spec.dtype in FLOATS or spec.dtype == self.dt
        }

    def ops(self) -> int:
        traced, count = self._trace(self.dir), self.declaration.ops
        if count is None or self.dir == "BWD_D":
            return traced.operations
        if isinstance(count, Size):
            return count.of(self.shape.sizes)
        with self.blaming():
            return int(call_with_sizes(count, self, self.option_values))

    def perf_columns(self) -> dict[str, str]:
        return {"dir": self.dir, "dt": self.dt}

    def working_bytes(self, plans: int) -> int:
        inputs = sum(prod(spec.shape) for spec in self._input_specs().values())
        return _TRACE_BYTES_PER_ELEMENT * max(inputs, self._trace(self.dir).largest_tensor)

    def data_sets(self) -> DataSets:
        longest_product = self._trace("FWD_D").longest_product
        in_f16 = self.dt == "f16" and self.attributes.acc_mode in RELAXED_MODES
        traits = Traits(self.dt, longest_product, self.dir == "BWD_D", in_f16)
        usual, specs, with_unused = self.usual_data(), self._input_specs(), None
        if unused.may_have_unused(specs):
            with_unused = partial(unused.with_unused, specs, usual.made, self.exact_results)
        return data_sets_for(usual, main_input(self.declaration.inputs), traits, with_unused)

    def reference(self, inputs: Tensors, written: list[str] | None = None) -> Reference:
        """A first trace does not know yet which inputs are written, and adds them to `written`.

        Integers go in as int64, which is what both libraries want for indices.
        """
        declaration, function = self.declaration, self.forward_function()
        given = {
            name: each.astype(np.int64) if each.dtype.kind in "iu" else np.asarray(each)
            for name, each in inputs.items()
        }
        if declaration.library == "torch":
            given = {name: from_numpy(np.array(each, order="C")) for name, each in given.items()}
        outputs = list(self.written) if written is None else written

        def forward(**tensors: Any) -> dict[str, Any]:
            found = function(**tensors)
            if written is not None:
                written[:] = [name for name, each in tensors.items() if writes_to(each)]
            if not (found or outputs):
                raise InputError("the reference returns no result, and writes into no argument")
            return _valid_results(found, declaration) | {name: tensors[name] for name in outputs}

        def backward(**tensors: Any) -> dict[str, Any]:
            forward_inputs = {name: tensors[name] for name in declaration.inputs}
            return gradient_function(function, forward_inputs)(tensors)

        return Reference(
            declaration.library, backward if self.dir == "BWD_D" else forward, (), given
        )

    def _input_specs(self) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(
                Role.INPUT,
                tuple(size.of(self.shape.sizes) for size in each.sizes),
                each.dtype or self.dt,
                axis_names=tuple(size.text for size in each.sizes),
            )
            for name, each in self.declaration.inputs.items()
        }

    def _names_of(self, shape: tuple[int, ...]) -> tuple[str, ...]:
        """A result's axes: those of an input with its shape, or else those that the sizes tell."""
        inputs = self._input_specs().values()
        for spec in inputs:
            if spec.shape == shape:
                return spec.axis_names
        pairs = {pair for spec in inputs for pair in zip(spec.shape, spec.axis_names, strict=True)}
        names = ([name for size, name in pairs if size == wanted] for wanted in shape)
        return tuple(each[0] if len(each) == 1 else f"axis {n}" for n, each in enumerate(names))

    def _trace(self, direction: str) -> _Trace:
        """Types and attributes change nothing in a trace, so those problems share one."""
        has_gradients = direction == "BWD_D" and self.declaration.library == "torch"
        options: dict[str, Any] = self.option_values | {
            "dir": "BWD_D" if has_gradients else "FWD_D"
        }
        return _traced(type(self)(shape=OpShape(self.shape.items), **options))

    def blaming(self) -> Any:
        declaration = self.declaration
        return blaming(declaration.file, declaration.line, f" (in --{self.driver} {self.shape})")


@lru_cache(maxsize=4096)
def _traced(problem: OpProblem) -> _Trace:
    """A problem that is too large to trace gets no results, and is then skipped for its memory."""
    specs = problem.own_tensors() if problem.dir == "BWD_D" else problem._input_specs()
    elements = sum(prod(spec.shape) for spec in specs.values())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    trace = Trace(most_elements=memory // _TRACE_BYTES_PER_ELEMENT)
    written: list[str] = []
    try:
        trace.note_size(elements)
        with problem.blaming():
            inputs = problem.usual_data().inputs(specs, 0, 0)
            found = problem.reference(inputs, written).traced(trace)
            returned = {name: each for name, each in found.items() if name not in written}
            results = {n: (x.values.shape, _output_type(n, x)) for n, x in returned.items()}
    except MemoryError:
        return _Trace({}, 0, 1, memory)
    # An op that only moves elements counts one operation for each.
    operations = trace.operations or sum(each.values.size for each in found.values())
    return _Trace(results, operations, trace.longest_product, trace.largest_tensor, tuple(written))


def _output_type(name: str, result: Estimate) -> str:
    """Empty for a float of 16 bits or more, which has the problem's type."""
    if formats.is_tiny_float(result.dtype) and result.dtype in BY_NUMPY_NAME:
        return BY_NUMPY_NAME[result.dtype].name
    if formats.is_tiny_float(result.dtype) or formats.is_complex(result.dtype):
        raise InputError(f"{name} has the type {result.dtype}; return its values as real floats")
    return "" if result.is_float else "u8" if result.dtype == "bool" else "s32"


def _valid_results(found: dict[str, Any], declaration: Declaration) -> dict[str, Any]:
    for name, each in found.items():
        if not (hasattr(each, "shape") or isinstance(each, int | float)):
            raise InputError(
                f"the reference returns {type(each).__name__} for {name}; it must return one "
                f"{declaration.library} array, or a dict of them by name"
            )
        if not (isinstance(name, str) and name.isidentifier()) or name in declaration.inputs:
            raise InputError(f"a result cannot be called {quoted(name)}")
    return found
