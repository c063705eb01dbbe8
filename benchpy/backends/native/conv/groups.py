"""The layout of a grouped convolution's activations."""

from benchpy.drivers.base.weighted import Weighted

_MANY_GROUPS = 4


def planes(problem: Weighted, merged: int = 1) -> int:
    """The planes of an image: one per group if there are many and the layout is free, else 1.

    With channels last, a narrow group's pixels are far apart and conflict in a few cache sets.
    """
    specs = problem.tensors()
    is_free = not any(specs[name].layout for name in problem.data_names)
    is_free &= not has_separate_bias_gradient(problem)
    count = problem.groups // merged
    return count if is_free and count >= _MANY_GROUPS else 1


def tag(problem: Weighted, name: str, planes: int) -> str:
    channels = problem.tensors()[name].shape[1] // planes
    return f"aBx{channels}b" if planes > 1 else "axb"


def has_separate_bias_gradient(problem: Weighted) -> bool:
    """Whether the bias gradient needs a pass of its own, which reads diff_dst in layout axb.

    That is so for a deconvolution, where the weights kernel would sum the wrong tensor.
    """
    return problem.is_for_weights and problem.shape.is_reversed and bool(problem.bias_type)
