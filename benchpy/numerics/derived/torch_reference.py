"""Calls a PyTorch reference, with its operators intercepted or as it is."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchpy.numerics.derived.estimate import Untraceable
from benchpy.numerics.derived.torch_tensors import Tensors, restore
from benchpy.numerics.derived.torch_tracing import Functions, Operators
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.derived.trees import leaves, mapped


class TorchReference:
    """What the function writes to, in its arguments or in tensors that it holds, is put back."""

    def __init__(self, function: Callable[..., Any], arguments: Any, options: Any) -> None:
        self._function, self._given = function, [arguments, options]
        # Copies of the storages that it writes to.
        self._before: dict[Any, Any] = {}

    def traced(self, trace: Trace) -> Any:
        try:
            return self._traced(trace, widens=False)
        except (RuntimeError, ValueError) as error:
            # An f32 module is a fair reference for narrow arguments, though it may refuse them.
            if isinstance(error, Untraceable) or not any(map(_is_narrow, leaves(self._given))):
                raise
            trace.forks.forget()
            return self._traced(trace, widens=True)

    def as_it_runs(self) -> Any:
        with self._undone():
            arguments, options = mapped(_alias, self._given)
            found = _with_own_modules(self._function, None)(*arguments, **options)
            return mapped(lambda each: each.clone() if torch.is_tensor(each) else each, found)

    def _traced(self, trace: Trace, widens: bool) -> Any:
        tensors = Tensors(trace, self._before)

        def result(found: Any) -> Any:
            if torch.is_tensor(found):
                return tensors.estimate(found)
            return trace.constant(found) if isinstance(found, int | float | np.ndarray) else found

        with self._undone(), _without_fused_operators():
            given = mapped(lambda each: _alias(each, "cpu"), self._given)
            for each in filter(torch.is_tensor, leaves(given)):
                tensors.add_argument(each)
            function = _with_own_modules(self._function, "cpu")
            with Functions(tensors), Operators(tensors):
                if widens:
                    given = mapped(lambda x: x.float() if _is_narrow(x) else x, given)
                found = function(*given[0], **given[1])
            return mapped(result, found)

    @contextmanager
    def _undone(self) -> Iterator[None]:
        try:
            with torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            restore(self._before)


def _with_own_modules(function: Any, device: str | None) -> Any:
    """A module may keep state, so each call gets a copy. That shares the parameters' memory."""
    if isinstance(function, partial):
        inner, *given = (_with_own_modules(x, device) for x in (function.func, *function.args))
        return partial(inner, *given, **function.keywords)
    if isinstance(function, MethodType) and isinstance(function.__self__, torch.nn.Module):
        return MethodType(function.__func__, _with_own_modules(function.__self__, device))
    if not isinstance(function, torch.nn.Module):
        return function
    shared = {id(each): _alias(each, device).clone() for each in function.buffers()}
    for each in function.parameters():
        if type(each) is torch.nn.Parameter:
            shared[id(each)] = torch.nn.Parameter(_alias(each, device), each.requires_grad)
    return deepcopy(function, shared)


def _alias(given: Any, device: str | None = None) -> Any:
    """The same memory, unknown to the caller's autograd."""
    if not torch.is_tensor(given):
        return given
    found = given.detach().clone() if given.is_inference() else given.data
    return found if device is None else found.to(device)


def _is_narrow(given: Any) -> bool:
    return torch.is_tensor(given) and given.dtype in (torch.bfloat16, torch.float16)


@contextmanager
def _without_fused_operators() -> Iterator[None]:
    """Those for whole layers have no decompositions, and a compiled function has no operators."""
    with ExitStack() as stack:
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        torch._C._set_mkldnn_enabled(False)
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
