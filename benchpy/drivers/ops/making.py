"""Inputs that a user's function makes, as `Input(make=...)` declares."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from benchpy.drivers.ops.calling import blaming
from benchpy.drivers.ops.declaration import Declaration, named_parameters
from benchpy.errors import InputError
from benchpy.numerics.data_sets import Draw, Maker
from benchpy.numerics.derived.reference import as_numpy
from benchpy.tensors.dtypes import Array, is_integer, largest_finite, lowest, widened


def makers(
    declaration: Declaration, sizes: Mapping[str, int], options: Mapping[str, Any]
) -> dict[str, Maker]:
    made = (name for name, each in declaration.inputs.items() if each.make)
    return {name: partial(_made, declaration, name, sizes, options) for name in made}


def _made(
    declaration: Declaration,
    name: str,
    sizes: Mapping[str, int],
    options: Mapping[str, Any],
    draw: Draw,
) -> Array:
    function, spec = declaration.inputs[name].make, draw.spec
    assert function
    offered = {"rng": draw.rng, **options}
    for earlier, values in draw.earlier.items():
        offered[earlier] = np.array(values, np.int64 if values.dtype.kind in "iu" else np.float32)
    wanted = (x for x in named_parameters(function) if x in offered or x.lower() in sizes)
    given = {each: offered[each] if each in offered else sizes[each.lower()] for each in wanted}
    with blaming(declaration.file, declaration.line):
        values = as_numpy(function(**given))
        if values.shape != spec.shape:
            raise InputError(f"make gives {name} the shape {values.shape}, not {spec.shape}")
        if not is_integer(spec.dtype):
            return widened(values)
        fits = lowest(spec.dtype) <= values.min() and values.max() <= largest_finite(spec.dtype)
        if not fits or (values != values.astype(np.int64)).any():
            raise InputError(f"make gives {name} values that are not of its type {spec.dtype}")
        return values.astype(np.int64)
