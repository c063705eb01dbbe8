"""What a kernel returns, as named outputs of the right type and shape."""

import numpy as np

from benchpy.backends.plain.arrays import AnyArray, is_array, type_name
from benchpy.backends.protocol import KernelMistake
from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.spec import TensorSpec


def output_order(problem: Problem) -> list[str]:
    """The order of a returned tuple. A bundled driver's `dst` comes before its statistics."""
    names = [name for name, spec in problem.tensors().items() if spec.role.is_written]
    if DRIVERS.get(problem.driver) is type(problem):
        names.sort(key=lambda name: name != "dst")
    return names


def named(result: object, specs: dict[str, TensorSpec]) -> dict[str, AnyArray]:
    """`specs` are the outputs that the kernel must return, in order. Raises KernelMistake.

    This runs outside the timed call, so it calls no method that a subclass could put work into.
    """
    wanted = ", ".join(specs)
    if isinstance(result, dict):
        given = dict(dict.items(result))
        for name in (each for each in specs if each not in given):
            keys = ", ".join(map(str, given)) or "nothing"
            raise KernelMistake(f"the kernel returned no {name}: its dict has {keys}")
    elif result is None:
        raise KernelMistake(
            f"the kernel returned nothing; return {wanted}, or take and write it as a parameter"
        )
    else:
        values = [result]
        if isinstance(result, tuple):
            values = list(tuple.__iter__(result))
        elif isinstance(result, list):
            values = list.copy(result)
        if len(values) != len(specs):
            count = "one value" if len(values) == 1 else f"{len(values)} values"
            raise KernelMistake(f"the kernel returned {count} for {wanted}")
        given = dict(zip(specs, values, strict=True))
    return {name: _checked(name, given[name], spec) for name, spec in specs.items()}


def _checked(name: str, value: AnyArray, spec: TensorSpec) -> AnyArray:
    dtype = numpy_type(spec.dtype)
    if not spec.shape and type(value) in (int, float):
        return np.array(value, dtype)
    if not is_array(value):
        raise KernelMistake(
            f"the kernel returned {name} as {type(value).__name__}, "
            "not as a numpy array or a plain torch tensor"
        )
    if tuple(value.shape) != spec.shape:
        raise KernelMistake(
            f"the kernel returned {name} with the shape {tuple(value.shape)}, not {spec.shape}"
        )
    if type_name(value) != dtype.name:
        raise KernelMistake(
            f"the kernel returned {name} as {type_name(value)}, not {dtype.name}; "
            "rounding into the output's type is part of its work"
        )
    return value
