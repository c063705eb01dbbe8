"""Calling the functions of an op's file, and saying where in that file something went wrong."""

import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import Any

from benchpy.drivers.ops.declaration import Declaration, named_parameters
from benchpy.errors import InputError, OpError


@contextmanager
def blaming(file: str, line: int = 0, suffix: str = "") -> Iterator[None]:
    """Turn an exception into an OpError at the last line of this file that was running."""
    try:
        yield
    except (OpError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        lines = [n for frame, n in walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == file:
            lines, cause = [error.lineno or 0], f"SyntaxError: {error.msg}"
        place = f"{Path(file).name}:{(lines or [line])[-1]}"
        raise OpError(f"{place}: {cause.strip().removesuffix(':')}{suffix}") from None


def call_with_sizes(function: Callable[..., Any], problem: Any, options: Mapping[str, Any]) -> Any:
    """Call `where` or `ops`. A parameter names an axis or an option, or else takes all sizes."""
    sizes, given = problem.shape.sizes, {}
    for name in named_parameters(function):
        whole = problem if name == "problem" else problem.shape
        given[name] = options[name] if name in options else sizes.get(name.lower(), whole)
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        taken = {name.lower() for name in given}
        given |= {axis.upper(): size for axis, size in sizes.items() if axis not in taken}
    return function(**given)


def forward_function(
    declaration: Declaration,
    sizes: Mapping[str, int],
    options: Mapping[str, Any],
    copied: Container[str] = (),
) -> Callable[..., dict[str, Any]]:
    """The reference as a function of the input tensors alone, which returns its results by name.

    It gets copies of the tensors in `copied`, since autograd lets nothing write into its leaves.
    """
    reference, declared = declaration.reference, [*declaration.inputs, *options]
    wanted = (each for each in named_parameters(reference) if each not in declared)
    constants = {name: sizes[name.lower()] for name in wanted if name.lower() in sizes} | dict(
        options
    )

    def forward(**tensors: Any) -> dict[str, Any]:
        given = {name: each.clone() if name in copied else each for name, each in tensors.items()}
        if (found := reference(**given, **constants)) is None:
            return {}
        return found if isinstance(found, dict) else {"dst": found}

    return forward


def gradient_function(
    forward: Callable[..., dict[str, Any]], inputs: Mapping[str, Any]
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Run a PyTorch function now. Return its backward pass, from diff_ of each float result."""
    import torch

    with torch.enable_grad():
        floats = {
            n: x.detach().requires_grad_() for n, x in inputs.items() if x.is_floating_point()
        }
        results = forward(**{**inputs, **floats})
    ends = {name: each for name, each in results.items() if each.requires_grad}

    def backward(tensors: Mapping[str, Any]) -> dict[str, Any]:
        seeds = [tensors[f"diff_{name}"] for name in ends]
        found = torch.autograd.grad(
            [*ends.values()], [*floats.values()], seeds, retain_graph=True, materialize_grads=True
        )
        return {f"diff_{name}": each for name, each in zip(floats, found, strict=True)}

    return backward
