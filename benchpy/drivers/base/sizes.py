"""How many bytes a problem moves, and how many it needs."""

from benchpy.drivers.base.problem import Problem
from benchpy.tensors.spec import Role


def bytes_moved(problem: Problem, *roles: Role) -> int:
    """The bytes read (INPUT) and written (OUTPUT). An accumulator counts as both."""
    specs = problem.tensors().values()
    return sum(
        spec.nbytes
        for role in roles or (Role.INPUT, Role.OUTPUT)
        for spec in specs
        if spec.role in (role, Role.ACCUMULATOR)
    )


def memory_needed(problem: Problem, timed_plans: int) -> int:
    """An upper estimate in bytes: the data, the buffers of each plan, and the reference."""
    specs = problem.tensors().values()
    buffers = sum(spec.padded_bytes for spec in specs)
    # A check holds the outputs of up to three plans. A timed plan may also hold converted copies of
    # its tensors.
    outputs = sum(spec.padded_bytes for spec in specs if spec.role.is_written)
    return (3 + 2 * timed_plans) * buffers + outputs + problem.working_bytes(2 + timed_plans)
