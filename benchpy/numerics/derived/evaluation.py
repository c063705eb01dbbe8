"""From a reference and its arguments to what a kernel's outputs may hold."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from benchpy.numerics.bounds import flushable
from benchpy.numerics.derived.estimate import LARGEST_F32, Estimate
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.expectation import Expectation

_MODULES = {"numpy": "numpy_functions", "torch": "torch_tracing"}


def evaluate(
    library: str,
    reference: Callable[..., Any],
    arguments: Any,
    options: Mapping[str, Any],
    rules: Rules,
) -> Any:
    """Call a numpy or torch reference in float64. Each array comes back as an `Estimate`."""
    module = import_module(f"{__package__}.{_MODULES[library]}")
    return module.evaluate(reference, arguments, options, rules)


def expectation(output: str, found: Estimate) -> Expectation:
    """What an f32 output may hold. A tensor of rank 0 becomes a vector of one element."""
    values, bound = np.atleast_1d(found.values.astype(np.float64, copy=False)), found.bound
    if not found.is_float:
        return Expectation(output, values, np.broadcast_to(bound, values.shape))
    if found.variance is None:
        bound = flushable(values, 0)
    piece = Expectation(output, values, np.broadcast_to(bound, values.shape))
    if not values.size or max(values.max(), -values.min()) + bound.max() < LARGEST_F32:
        return piece
    # Whether a sum of infinities is one too, or NaN, depends on the order of its terms.
    is_extreme = ~(np.abs(values) + bound < LARGEST_F32)
    values = np.where(np.abs(values) > LARGEST_F32, values * np.inf, values)
    return piece._replace(values=values, may_be_non_finite=is_extreme).open_at(
        np.isinf(piece.bound)
    )
