"""A PyTorch function as the function that gives its gradients."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchpy.drivers.functions.arguments import Arguments, results_of
from benchpy.drivers.functions.example import Example
from benchpy.numerics.derived import formats
from benchpy.tensors import fills
from benchpy.tensors.torch_arrays import from_numpy, is_module


def parameters_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that are trained. A compiled module has the ones of the module that it wraps."""
    module: Any = getattr(function, "__self__", function)
    found = getattr(module, "_orig_mod", module).named_parameters() if is_module(module) else ()
    return {name: each for name, each in found if each.requires_grad}


def of_gradients(
    forward: Example, parameters: Collection[str]
) -> tuple[Example, Callable[..., Any]]:
    """The example for the gradients of the varying arguments and of these parameters, and what
    turns a kernel into its function. The gradients of the results are further arguments."""
    arguments, outputs = forward.arguments, forward.facts.outputs
    tensors = {name: _as_placed(arguments, name) for name in arguments.slots}
    rng = np.random.default_rng(0)
    device = next((x.device for x in arguments.slots.values() if x.device), "cpu")
    for name, found in outputs.items():
        if found.is_float:
            seed = torch.from_numpy(np.asarray(fills.dense(rng, found.values.shape)))
            dtype = formats.coarsest(found.dtype, *forward.facts.trace.given_types) or found.dtype
            tensors[f"diff_{name}"] = seed.to(device, getattr(torch, dtype))

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(_gradients, function, forward, sorted(parameters))

    function = wrapped(forward.function)
    with_seeds = Arguments(function, (), tensors)
    return Example(function, with_seeds, "torch", forward.kept, gives_gradients=True), wrapped


def _as_placed(arguments: Arguments, name: str) -> Any:
    """A tensor's given values, with its strides and on its device."""
    slot, values = arguments.slots[name], arguments.values[name]
    if not slot.device:
        return values
    dense = from_numpy(values).to(slot.device)
    strides = slot.spec.strides or dense.stride()
    return dense.new_empty_strided(dense.shape, strides).copy_(dense)


def _gradients(
    function: Callable[..., Any], forward: Example, parameters: Sequence[str], /, **tensors: Any
) -> dict[str, Any]:
    varying = (name for name in forward.varying if torch.is_tensor(tensors[name]))
    written = forward.facts.written
    with torch.enable_grad():
        sources = {name: tensors[name].detach().requires_grad_() for name in varying}
        given = tensors | sources
        given |= {name: given[name].clone() for name in written}
        positional, keywords = forward.arguments.bound(given)
        results = results_of(function(*positional, **keywords)) | {n: given[n] for n in written}
    sources |= {name: each for name, each in parameters_of(function).items() if name in parameters}
    ends = {n: x for n, x in results.items() if getattr(x, "requires_grad", False)}
    if not ends:  # Autograd does not reach the arguments.
        return {f"{name}.grad": torch.zeros_like(each) for name, each in sources.items()}
    seeds = [tensors[f"diff_{name}"].to(each.dtype) for name, each in ends.items()]
    found = torch.autograd.grad(
        [*ends.values()], [*sources.values()], seeds, materialize_grads=True
    )
    return {f"{name}.grad": each for name, each in zip(sources, found, strict=True)}
