"""The reasons for which a problem is skipped on every back end."""

from collections.abc import Mapping

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.grammar.attributes import DYNAMIC_POLICIES
from benchpy.grammar.options import lacking_feature
from benchpy.numerics.operands import ANY_MASK, COMMON, quantization_entries
from benchpy.tensors import tags
from benchpy.tensors.dtypes import COMMON_TYPES, DATA_TYPES, is_integer, is_packed
from benchpy.tensors.layout import Layout

INVALID_CASE = "Invalid case"
NO_SUCH_TYPE = "Data type not supported"
# As in oneDNN.
MOST_POST_OPS = 32


def skip_reason(problem: Problem) -> str:
    """Return the reason for the status line, or an empty string if the problem can run."""
    if limit := problem.exceeded_limit():
        return f"Case not supported: {limit}"
    if why_layout_misfits(problem) or problem.why_invalid():
        return INVALID_CASE
    types = [spec.dtype for spec in problem.tensors().values()]
    types += [step.dtype for step in problem.post_ops if step.kind == "sum"]
    if not problem.has_types() or any(each not in problem.data_types for each in types):
        return NO_SUCH_TYPE
    operands = (problem.operands.get(step.operand) for step in problem.post_ops)
    if any(is_packed(each.spec.dtype) for each in operands if each):
        return NO_SUCH_TYPE
    if why_attributes_are_invalid(problem):
        return INVALID_CASE
    feature = _unsupported_attribute(problem) or problem.unsupported_feature()
    feature = feature or lacking_feature(problem)
    return f"Case not supported: {feature}" if feature else ""


def explained(reason: str, problem: Problem) -> str:
    """Add the cause to `Invalid case`, which a status line has to print bare."""
    if reason != INVALID_CASE:
        return reason
    cause = (
        why_layout_misfits(problem) or problem.why_invalid() or why_attributes_are_invalid(problem)
    )
    return f"{reason}: {cause}" if cause else reason


def why_layout_misfits(problem: Problem) -> str:
    """In oneDNN's own files, one tag may be in force for descriptors of several ranks."""
    for name, spec in problem.tensors().items():
        try:
            if spec.strides:
                Layout.from_strides(spec.strides, spec.shape)
            elif spec.tag != tags.ANY:
                tags.resolve(spec.tag, len(spec.shape))
        except InputError as error:
            return f"{name}: {error}"
    return ""


def first_that_holds(conditions: Mapping[str, object]) -> str:
    """Return the key of the first true condition, or an empty string."""
    return next((text for text, holds in conditions.items() if holds), "")


def why_attributes_are_invalid(problem: Problem) -> str:
    specs = problem.tensors()
    for name, operand in problem.operands.items():
        owner = specs.get(operand.spec.belongs_to)
        # As in benchdnn, a matmul adds dst's zero point whatever its type.
        needs_integers = operand.kind == "zero_points" and not (operand.block and name[:3] == "dst")
        if needs_integers and owner and not is_integer(owner.dtype):
            return f"{operand.spec.belongs_to} has a zero point, but no integer type"
        if operand.groups and operand.block and owner:
            steps = zip(owner.shape, operand.block, strict=True)
            if operand.groups.count("x") != 1 or any(not n or size % n for size, n in steps):
                return f"the groups {operand.groups} do not divide {operand.spec.belongs_to}"
        if name == "dst_scales" and operand.value == 0:
            return "dst is divided by its scale, which is 0"
    for step in problem.post_ops:
        if step.kind == "sum" and specs["dst"].overwrites:
            return "a sum post-op reads the old dst, and in place there is none"
        if (
            step.kind == "sum"
            and DATA_TYPES[step.dtype].bits != DATA_TYPES[specs["dst"].dtype].bits
        ):
            return "a sum post-op reads dst as a type of another size"
        if step.kind.startswith("clip") and step.beta < step.alpha:
            return "a clip post-op has its upper limit below its lower one"
    return ""


def _reads_integers(problem: Problem) -> bool:
    specs = problem.own_tensors().values()
    return any(is_integer(spec.dtype) for spec in specs if spec.role.is_filled)


def _unsupported_attribute(problem: Problem) -> str:
    """Name the first attribute that benchpy cannot run for this problem, if any.

    `--attr-fpmath`, `--attr-scratchpad` and `--attr-deterministic` are left to the back end.
    """
    attributes, operands = problem.attributes, problem.operands
    if not attributes.words():
        return ""
    given = quantization_entries(attributes)
    untaken = {kind for name, (kind, _) in given.items() if name not in operands}
    taken = [operands[name] for name in given if name in operands]
    kinds, modes = [each.kind for each in attributes.post_ops], attributes.rounding_mode
    dst = problem.tensors().get("dst")
    return first_that_holds(
        {
            "--attr-dropout": attributes.dropout,
            "stochastic rounding": any(each.fields[0] == "stochastic" for each in modes),
            "the fused depthwise post-op": "dw" in kinds,
            "a select whose condition has a shape or a tag of its own": any(
                each.kind == "select" and each.fields[3] for each in attributes.post_ops
            ),
            "--attr-precomputed-reductions": attributes.precomputed_reductions,
            "scales that the primitive computes": any(
                entry.fields[0] in DYNAMIC_POLICIES for _, entry in given.values()
            ),
            "--attr-scales": "scales" in untaken,
            "--attr-zero-points": "zero_points" in untaken,
            "--attr-post-ops": kinds and not problem.post_ops,
            f"more than {MOST_POST_OPS} post-ops": len(kinds) > MOST_POST_OPS,
            "grouped scales or zero points": any(each.groups and not each.block for each in taken),
            "scales or zero points of another type or tensor": any(
                is_integer(each.spec.dtype) == (each.kind == "scales") for each in taken
            ),
            "scales or zero points along these dimensions": any(
                each.allowed_mask != ANY_MASK and each.mask not in (COMMON, each.allowed_mask)
                for each in taken
            ),
            "--attr-acc-mode": attributes.acc_mode == "f16"
            or (attributes.acc_mode == "s32" and not _reads_integers(problem)),
            "--attr-rounding-mode": any(each.kind != "dst" for each in modes)
            or (modes and not (problem.is_forward and dst and dst.dtype in COMMON_TYPES)),
            "--ctx-init": attributes.ctx_init != "auto",
            "--ctx-exe": attributes.ctx_exe != "auto",
        }
    )
