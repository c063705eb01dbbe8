"""Why no back end gets to run a problem with the attributes that it has."""

from typing import TYPE_CHECKING

from benchpy.numerics.operands import ANY_MASK, COMMON, quantizing
from benchpy.tensors.dtypes import BITS, NUMPY_NAMES, is_integer

if TYPE_CHECKING:
    from benchpy.drivers.base.problem import Problem

INVALID_CASE = "Invalid case"
NO_SUCH_TYPE = "Data type not supported"
# As in oneDNN.
MOST_POST_OPS = 32

_UNKNOWN_POST_OPS = {"dw": "the fused depthwise post-op", "select": "the select post-op"}


def attribute_skip_reason(problem: "Problem") -> str:
    """A reason to skip the case, or nothing. `--attr-fpmath` only widens some bounds, and
    `--attr-scratchpad` and `--attr-deterministic` leave the math as it is."""
    sums = [step for step in problem.post_ops if step.kind == "sum"]
    if any(step.dtype not in NUMPY_NAMES for step in sums):
        return NO_SUCH_TYPE
    if _is_meaningless(problem):
        return INVALID_CASE
    lacking = _lacking(problem)
    return next((f"Case not supported: {what}" for what, found in lacking.items() if found), "")


def _is_meaningless(problem: "Problem") -> bool:
    dst = problem.tensors().get("dst")
    for name, operand in problem.operands.items():
        if operand.kind == "zero_points" and not is_integer(problem.quantized_spec(name).dtype):
            return True
        if name == "dst_scales" and operand.value == 0:
            return True
    return any(
        (step.kind == "sum" and dst and (BITS[step.dtype] != BITS[dst.dtype] or dst.overwrites))
        or (step.kind.startswith("clip") and step.beta < step.alpha)
        for step in problem.post_ops
    )


def _lacking(problem: "Problem") -> dict[str, object]:
    attributes, operands, masks = problem.given_attributes, problem.operands, problem.quantized()
    given = quantizing(attributes)
    untaken = {name.partition("_")[2] for name in given.keys() - operands.keys()}
    taken = {name: operands[name] for name in given if name in operands}
    kinds, modes = [each.kind for each in attributes.post_ops], attributes.rounding_mode
    return {
        "--attr-dropout": attributes.dropout,
        "stochastic rounding": any(each.fields[0] == "stochastic" for each in modes),
        **{text: kind in kinds for kind, text in _UNKNOWN_POST_OPS.items()},
        "--attr-scales": "scales" in untaken,
        "--attr-zero-points": "zero_points" in untaken,
        "--attr-post-ops": kinds and not problem.post_ops,
        f"more than {MOST_POST_OPS} post-ops": len(kinds) > MOST_POST_OPS,
        "grouped scales or zero points": any(each.groups for each in taken.values()),
        "scales or zero points of another type or tensor": any(
            is_integer(each.spec.dtype) == (each.kind == "scales") for each in taken.values()
        ),
        "scales or zero points along these dimensions": any(
            masks[name] != ANY_MASK and each.mask not in (COMMON, masks[name])
            for name, each in taken.items()
        ),
        "--attr-acc-mode": attributes.acc_mode == "f16",
        "--attr-rounding-mode": any(each.kind != "dst" for each in modes)
        or (modes and not (problem.is_forward and "dst" in problem.tensors())),
        "--ctx-init": attributes.ctx_init != "auto",
        "--ctx-exe": attributes.ctx_exe != "auto",
    }
