"""Where the groups of a convolution lie."""

from benchpy.drivers.base.weighted import Weighted

_MANY_GROUPS = 4


def planes(problem: Weighted) -> int:
    """One for each group, if there are many and the layout is free; otherwise one for all.

    With channels last, a narrow group's pixels lie far apart and crowd a few cache sets.
    """
    specs = problem.tensors()
    is_free = not any(specs[name].layout for name in problem.data_names)
    is_free &= not sums_bias_apart(problem)
    return problem.groups if is_free and problem.groups >= _MANY_GROUPS else 1


def tag(problem: Weighted, name: str, planes: int) -> str:
    channels = problem.tensors()[name].shape[1] // problem.groups
    return f"aBx{channels}b" if planes > 1 else "axb"


def sums_bias_apart(problem: Weighted) -> bool:
    """Whether a bias's gradient is no by-product of the weights', and needs diff_dst in axb."""
    return problem.is_for_weights and problem.shape.is_reversed and bool(problem.bias_type)
