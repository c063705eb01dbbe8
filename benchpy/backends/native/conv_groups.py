"""Where the groups of a convolution lie."""

from benchpy.drivers.conv import Conv

_MANY_GROUPS = 4


def planes(problem: Conv) -> int:
    """One for each group, if there are many and the layout is free; otherwise one for all.

    With channels last, a narrow group's pixels lie far apart and crowd a few cache sets.
    """
    specs = problem.tensors().items()
    is_free = not any(spec.layout for name, spec in specs if name.endswith(("src", "dst")))
    return problem.groups if is_free and problem.groups >= _MANY_GROUPS else 1


def tag(problem: Conv, name: str) -> str:
    channels = problem.tensors()[name].shape[1] // problem.groups
    return f"aBx{channels}b" if planes(problem) > 1 else "axb"
