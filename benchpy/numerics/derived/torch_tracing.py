"""Runs a PyTorch reference in float64, and keeps the variance of each tensor's error.

A variance belongs to a tensor's storage, element for element. So views need no rule, and a write
in place reaches every view. An operator without a rule of its own is taken apart by PyTorch's
decompositions, until all its parts have one.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchpy.numerics.derived.estimate import NoRule
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.derived.torch_operators import COMPOSITES, OPERATORS, Call
from benchpy.numerics.derived.torch_variances import (
    copy_variance,
    estimate,
    is_exact_integer,
    with_variance,
)
from benchpy.numerics.derived.trees import leaves, mapped

# These give another view of a storage, although their schemas do not say so.
_ALSO_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_WIDE = {torch.complex64: torch.complex128}


def evaluate(
    reference: Callable[..., Any], arguments: Any, options: Mapping[str, Any], rules: Rules
) -> Any:
    """Call a reference in float64. Each tensor in its result comes back as an `Estimate`."""

    def copied(given: Any) -> Any:
        return _widened(given.detach()).clone() if isinstance(given, torch.Tensor) else given

    if isinstance(reference, torch.nn.Module):
        reference = deepcopy(reference).to("cpu", torch.float64)
    arguments, options = mapped(copied, arguments), mapped(copied, options)
    with _plain_float64(), torch.no_grad(), np.errstate(all="ignore"), _Widening(), _Tracing(rules):
        found = reference(*arguments, **options)
    return mapped(
        lambda each: estimate(_widened(each)) if isinstance(each, torch.Tensor) else each, found
    )


class _Widening(TorchFunctionMode):  # type: ignore[misc]
    """Some functions compare their arguments' types before they reach an operator."""

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        def widened(given: Any) -> Any:
            return _widened(given) if isinstance(given, torch.Tensor) else given

        options = {name: widened(each) for name, each in (options or {}).items()}
        return function(*map(widened, arguments), **options)


class _Tracing(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self._rules = rules

    def __torch_dispatch__(
        self, operator: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        arguments, options = mapped(_widened, arguments), mapped(_widened, options or {})
        name = operator.overloadpacket.__name__
        if name == "view" and isinstance(arguments[-1], torch.dtype):
            raise NoRule("there is no rule for reading a tensor's bits as another type")
        is_view = operator.is_view or name in _ALSO_VIEWS or torch.Tag.inplace_view in operator.tags
        if is_view and name != "lift_fresh":
            return operator(*arguments, **options)
        if (
            operator._schema.is_mutable
            and (found := self._in_place(operator, arguments, options)) is not None
        ):
            return found
        call = Call(self._rules, operator, arguments, options)
        rule = OPERATORS.get(name) if operator.namespace == "aten" else None
        if rule and (found := rule(call)) is not NotImplemented:
            return found
        tensors = [each for each in leaves([arguments, options]) if isinstance(each, torch.Tensor)]
        for parts in _decompositions(operator, name):
            with self:
                found = parts(*arguments, **options)
            if name == "_safe_softmax":
                # Attention may round its probabilities to its values' type, as flash kernels do.
                return with_variance(found, self._rules.cast(estimate(found), self._rules.dtype))
            if found is not NotImplemented:
                return found
        if torch.Tag.nondeterministic_seeded not in operator.tags and all(
            map(is_exact_integer, tensors)
        ):
            found = call.run()
            if all(is_exact_integer(x) for x in leaves(found) if isinstance(x, torch.Tensor)):
                return found
        raise NoRule(f"there is no rule for PyTorch's {name}")

    def _in_place(self, operator: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """Compute a new tensor, and copy that and its variance into the target."""
        name = operator.overloadpacket.__name__
        outs = [each.name for each in operator._schema.arguments if each.is_out]
        if len(outs) != 1 and not name.endswith("_"):
            return None
        options = dict(options)
        target = options.pop(outs[0]) if outs else arguments[0]
        if name == "copy_":
            found = arguments[1]
        elif pure := getattr(torch.ops.aten, name.removesuffix("_"), None):
            with self:
                found = pure(*arguments, **options)
        else:
            return None
        if found.dtype != target.dtype:
            with self:
                found = found.to(target.dtype)
        if outs and not target.numel():
            target.resize_(found.shape)
        copy_variance(target, found)
        return target.copy_(found)


def _decompositions(operator: Any, name: str) -> Iterator[Callable[..., Any]]:
    if operator.namespace == "prims":
        yield operator.impl_aten
        return
    if operator.namespace == "aten" and name in COMPOSITES:
        yield COMPOSITES[name]
    yield operator.decompose
    for table in (_core_decompositions(), decomposition_table):
        if operator in table:
            yield table[operator]


@cache
def _core_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions())


def _widened(given: Any) -> Any:
    """Tensors that the reference holds itself, and devices that it names, come to the CPU too."""
    if isinstance(given, torch.device):
        return torch.device("cpu")
    if not isinstance(given, torch.Tensor):
        return given
    dtype = torch.float64 if given.is_floating_point() else _WIDE.get(given.dtype, given.dtype)
    return given if (given.dtype, given.device.type) == (dtype, "cpu") else given.to("cpu", dtype)


@contextmanager
def _plain_float64() -> Iterator[None]:
    """Attention's fused operators have no decompositions, so PyTorch must not choose them."""
    dtype, is_fast = torch.get_default_dtype(), torch.backends.mha.get_fastpath_enabled()
    torch.set_default_dtype(torch.float64)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.backends.mha.set_fastpath_enabled(is_fast)
