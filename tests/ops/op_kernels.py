"""A user's file with every op. OP_KERNELS in the environment says which kernels it runs.

torch     with_torch.py in f32, rounded once; with autograd for gradients
eager     the same in the problem's own type
compiled  the same as torch, through torch.compile
by_hand   by_hand.py in f32, rounded once
bugs      the bug of bugs.py that the problem's name picks
"""

import inspect
import os
from functools import cache

import bugs
import by_hand
import numpy as np
import torch
import with_torch

import benchpy

torch.set_num_threads(1)
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


@cache
def compiled(name, _shape):
    torch.compiler.reset()
    return torch.compile(getattr(with_torch, name), dynamic=False)


def results_of(problem, inputs, kind):
    """The outputs as numpy arrays, before they are rounded to their types."""
    arguments = {n: x if x.dtype.kind == "i" else x.astype(np.float32) for n, x in inputs.items()}
    seeds = {name: arguments.pop(name) for name in inputs if name.startswith("diff_")}
    parameters = inspect.signature(getattr(by_hand, problem.driver)).parameters
    options = problem.option_values | ({"G": problem.shape.G} if "G" in parameters else {})
    if kind == "by_hand":
        with np.errstate(all="ignore"):
            found = getattr(by_hand, problem.driver)(**arguments, **options)
        return found if isinstance(found, dict) else {"dst": found}
    dtype = TYPES[problem.dt if kind == "eager" else "f32"]
    tensors = {name: torch.tensor(each) for name, each in arguments.items()}
    floats = {
        n: x.to(dtype).requires_grad_(bool(seeds))
        for n, x in tensors.items()
        if x.is_floating_point()
    }
    kernel = getattr(with_torch, problem.driver)
    if kind == "compiled":
        kernel = compiled(problem.driver, str(problem))
    elif kind == "bugs":
        kernel = bugs.BUGS[problem.shape.name].kernel
    found = kernel(**tensors | floats, **options)
    found = found if isinstance(found, dict) else {"dst": found}
    if seeds:
        given = [torch.tensor(seeds[f"diff_{name}"]).to(dtype) for name in found]
        gradients = torch.autograd.grad([*found.values()], [*floats.values()], given)
        found = {f"diff_{name}": each for name, each in zip(floats, gradients, strict=True)}
    return {n: (x.float() if x.is_floating_point() else x).numpy() for n, x in found.items()}


def prepare(problem, inputs, context, kind=None):
    kind = kind or os.environ["OP_KERNELS"]
    if kind == "by_hand" and problem.dir == "BWD_D":
        raise benchpy.Unsupported("forward only")
    tensors = {name: context.tensor(name).logical() for name in problem.tensors()}

    def run():
        given = {name: tensors[name] for name in inputs}
        with np.errstate(all="ignore"):
            for name, values in results_of(problem, given, kind).items():
                tensors[name][...] = values

    return benchpy.Plan(kind, run, context.outputs)
