"""`--dump`: what a failing case was given, what it should have made, and what it made."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.tensors.dtypes import Array


def save(
    path: Path, problem: Problem, inputs: Tensors, expected: Iterable[Expectation], outputs: Tensors
) -> str:
    """Return a line that says where it is, or why it is not."""
    try:
        arrays = {name: _loadable(values) for name, values in inputs.items()}
        arrays |= _expected(problem, expected)
        arrays |= {f"actual_{name}": _loadable(values) for name, values in outputs.items()}
        np.savez(path, allow_pickle=False, **arrays)
    except (OSError, MemoryError) as error:
        if path.is_file():
            path.unlink()
        return f"--dump: cannot save {path}: {getattr(error, 'strerror', 'not enough memory')}"
    return f"saved {path}"


def _expected(problem: Problem, expected: Iterable[Expectation]) -> dict[str, Array]:
    specs, arrays = problem.tensors(), dict[str, Array]()
    with np.errstate(all="ignore"):
        for piece in expected:
            for kind, values in (("expected", piece.values), ("bound", piece.bound)):
                name = f"{kind}_{piece.output}"
                if name not in arrays:
                    arrays[name] = np.zeros(specs[piece.output].shape)
                np.atleast_1d(arrays[name])[piece.region] = values
    return arrays


def _loadable(values: Array) -> Array:
    """The format has no bf16, and f32 holds it exactly."""
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values
