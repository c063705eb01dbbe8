"""Recognises a kernel that returned its result, where it had to write it in place."""

from benchpy.drivers.base.problem import Problem
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.bits import POISON, as_bits, same_bits


def why_dropped(problem: Problem, inputs: Tensors, outputs: Tensors) -> str:
    """The reason of a failed call that returned a value, if it left an output as it found it."""
    specs = problem.tensors()
    for name, values in outputs.items():
        if (before := inputs.get(specs[name].overwrites or name)) is not None:
            is_untouched = same_bits(before, values)
        else:
            is_untouched = bool(
                (as_bits(values) == int.from_bytes([POISON] * values.itemsize)).all()
            )
        if values.size and is_untouched:
            return (
                f"it returned a value and did not write {name}: assign to {name}[...], "
                f"or return it from a function under @benchpy.kernel that does not take {name}"
            )
    return ""
