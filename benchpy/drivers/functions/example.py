"""A reference with example arguments, and what one trace of it shows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from benchpy.drivers.functions.arguments import Arguments, results_of
from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.reference import Reference, writes_to
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, is_integer, widened
from benchpy.tensors.torch_arrays import from_numpy

# A trace holds about this many bytes for each element that it reads, and that it computes.
BYTES_PER_INPUT, BYTES_PER_RESULT = 48, 360
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Facts(NamedTuple):
    # Each result, and each argument that the reference writes into, as it is afterwards.
    outputs: dict[str, Estimate]
    written: list[str]
    trace: Trace
    seconds: float


@dataclass(frozen=True, eq=False)
class Example:
    function: Callable[..., Any]
    arguments: Arguments
    library: str
    # The float tensors that keep their values in every data set, as all others do.
    kept: frozenset[str] = frozenset()
    # Draws the arguments from a seed. Without it, seed 0 has the given ones.
    draw: Callable[[int], Tensors] | None = None
    # For some tensors, what gives any values the form that these have, such as a triangle's.
    forms: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    result_names: Sequence[str] = ()
    gives_gradients: bool = False

    @property
    def varying(self) -> list[str]:
        """The tensors that the data sets fill."""
        specs = {name: slot.spec for name, slot in self.arguments.slots.items()}
        floats = (name for name, x in specs.items() if not is_integer(x.dtype) and all(x.shape))
        return [name for name in floats if name not in self.kept]

    def given(self, name: str, seed: int) -> Array:
        """Another seed scales the given values, which keeps their signs, zeros and symmetries."""
        if self.draw:
            return self.draw(seed)[name]
        values = self.arguments.values[name]
        if not seed or name not in self.varying:
            return values
        factor = np.float32(fills.generator(seed, 0, name).uniform(0.5, 1))
        return np.asarray(widened(values) * factor).astype(values.dtype)

    @cached_property
    def facts(self) -> Facts:
        trace, written = Trace(most_elements=MEMORY // BYTES_PER_INPUT), list[str]()
        start, outputs = monotonic(), self.reference(self.arguments.values, written).traced(trace)
        return Facts(outputs, written, trace, monotonic() - start)

    def reference(self, inputs: Tensors, written: list[str] | None = None) -> Reference:
        """The first trace finds which inputs are written, and adds them to `written`."""
        tensors = {}
        for name, slot in self.arguments.slots.items():
            values = np.array(inputs[name], order="C")
            tensors[name] = from_numpy(values).to(slot.device) if slot.device else values
        outputs = self.facts.written if written is None else written

        def call(function: Callable[..., Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
            positional, keywords = self.arguments.bound(tensors)
            found = results_of(function(*positional, **keywords), self.result_names)
            if written is not None:
                written[:] = [name for name, each in tensors.items() if writes_to(each)]
            return found | {name: tensors[name] for name in outputs}

        return Reference(self.library, partial(call, self.function), [tensors])
