"""What a solution may rely on in its inputs, because the problem always draws them so."""

from collections.abc import Callable

import numpy as np

from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array, widened

# A smaller matrix may have a form by chance, and so may a few values.
_SMALLEST_SIDE, _FEWEST_VALUES = 3, 8


def tables(first: Tensors, second: Tensors) -> frozenset[str]:
    """The inputs that two draws have in common, or that hold only whole numbers, as a mask does."""

    def is_table(name: str) -> bool:
        values = widened(first[name])
        are_whole = values.size >= _FEWEST_VALUES and np.array_equal(values, np.rint(values))
        return are_whole or np.array_equal(values, widened(second[name]))

    return frozenset(filter(is_table, first))


def of_matrices(inputs: Tensors) -> dict[str, Callable[[Array], Array]]:
    """For each triangular, diagonal or symmetric input, what gives other values that form."""
    found = {}
    for name, values in inputs.items():
        if values.ndim > 1 and values.shape[-1] == values.shape[-2] >= _SMALLEST_SIDE:
            forms = (each for each in _FORMS if np.array_equal(each(values), values))
            if form := next(forms, None):
                found[name] = form
    return found


def _symmetric(values: Array) -> Array:
    return np.where(np.tri(values.shape[-1], dtype=bool), values, values.swapaxes(-1, -2))


_FORMS: tuple[Callable[[Array], Array], ...] = (
    lambda values: np.triu(np.tril(values)),
    np.triu,
    np.tril,
    _symmetric,
)
