"""An op's own PyTorch reference as a kernel: eager, or through torch.compile."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from benchpy.backends.plain.torch_arrays import TorchArrays
from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.ops.calling import gradient_function
from benchpy.drivers.ops.problem import OpProblem
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.torch_arrays import to_numpy


def prepare(problem: OpProblem, context: Context, compiles: bool) -> Plan:
    require(problem.declaration.library == "torch", "runs only a reference with arrays='torch'")
    specs, arrays = problem.tensors(), TorchArrays(problem, context, lambda _: "abx")
    tensors = {name: arrays.tensor(name) for name, spec in specs.items() if spec.role.is_filled}
    inputs = {name: tensors[name] for name in problem.declaration.inputs}
    forward = _compiled(problem) if compiles else _eager(problem)
    backward = gradient_function(forward, inputs) if problem.dir == "BWD_D" else None
    latest: dict[str, Any] = {}

    def run() -> None:
        latest.clear()
        found = backward(tensors) if backward else forward(**inputs)
        # A view of an input, or a broadcast, is not yet a result.
        latest.update({name: _own(each, tensors) for name, each in found.items()})

    def outputs() -> Tensors:
        """Indices are int64 in PyTorch, and a reference may end in f32 whatever its inputs."""
        found = latest | {name: x for name, x in tensors.items() if specs[name].role.is_written}
        types = {name: specs[name].dtype for name in found}
        return {n: to_numpy(x).astype(numpy_type(types[n]), copy=False) for n, x in found.items()}

    return Plan("compiled" if compiles else "eager", run, outputs)


def _eager(problem: OpProblem) -> Callable[..., dict[str, Any]]:
    forward, written = problem.forward_function(), problem.written

    def with_long_indices(**inputs: Any) -> dict[str, Any]:
        given = {n: x if x.is_floating_point() else x.long() for n, x in inputs.items()}
        found = forward(**given)
        for name in (name for name in written if given[name] is not inputs[name]):
            inputs[name].copy_(given[name])
        return found

    return with_long_indices


@lru_cache(maxsize=1)
def _compiled(problem: OpProblem) -> Callable[..., dict[str, Any]]:
    """The plans of one problem share a compilation. After a few, PyTorch would stop compiling."""
    torch.compiler.reset()
    # The backward pass is called many times, so it must leave its saved tensors alone.
    torch._functorch.config.donated_buffer = False
    compiled: Callable[..., dict[str, Any]] = torch.compile(_eager(problem), dynamic=False)
    return compiled


def _own(result: Any, inputs: dict[str, Any]) -> Any:
    storage = result.untyped_storage().data_ptr()
    is_view = any(storage == each.untyped_storage().data_ptr() for each in inputs.values())
    return (
        result.clone(memory_format=torch.contiguous_format)
        if is_view or 0 in result.stride()
        else result
    )
