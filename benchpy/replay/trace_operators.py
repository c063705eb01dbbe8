"""Translates PyTorch's operators into problems.

These are the operators that do the work, such as addmm. Those above them, such as linear, only pass
it on. The positions of the arguments are those of each operator's schema in `torch.ops`.
"""

from functools import lru_cache
from math import prod

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay import trace_elementwise, trace_layers, trace_norms
from benchpy.replay.trace_rules import Operator, plain_name

RULES = trace_layers.rules | trace_norms.rules | trace_elementwise.rules
HAVE_PACKED_WEIGHTS = trace_layers.DYNAMIC_LAYERS


@lru_cache(maxsize=4096)
def has_rule(name: str) -> bool:
    return "::" in name and plain_name(name) in RULES


def problems_of(operator: Operator) -> list[Problem]:
    """Each argument that the rule did not read gets a note."""
    try:
        found, given = RULES[operator.name](operator), operator.given
        problems = found if isinstance(found, list) else [found]
        specs = (spec for each in problems for spec in each.tensors().values())
        sizes = {0, *(prod(spec.shape) for spec in specs if spec.role.is_written)}
        for position in list(given.unread()):
            tensor = given.optional(position)
            is_out = tensor and position == len(given) - 1 and prod(tensor.dims) in sizes
            if not is_out:
                operator.note(f"its argument {position} ({given.shown(position)}) is left out")
    except InputError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise InputError("its arguments are not the usual ones") from None
    return problems
