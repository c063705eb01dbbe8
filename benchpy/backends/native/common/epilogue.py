"""Plans epilogue.c: whether the post-ops take its single pass, and each operand's layout."""

from math import prod

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.buffers import Buffers
from benchpy.backends.native.common.kernels import Fields, Structs, kernels_for
from benchpy.backends.protocol import Tensor
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.numerics.epilogue import Step
from benchpy.tensors.dtypes import COMMON_TYPES
from benchpy.tensors.layout import Layout

# The row length for a flat buffer whose channels are not innermost.
_FLAT_ROW = 256
_BEFORE_POST_OPS = ("src_scales", "wei_scales", "bias")
_AFTER_POST_OPS = ("dst_scales", "dst_zero_points")


def is_needed(problem: Problem) -> bool:
    return bool(epilogue_steps(problem)) or problem.attributes.rounds_down


def fits_registers(problem: Problem, name: str) -> bool:
    """Whether the epilogue is at most a sum and a relu."""
    steps = [
        step._replace(alpha=0) if step.kind == "sum" else step for step in epilogue_steps(problem)
    ]
    sum_step, relu = Step("sum", "dst", dtype=problem.tensors()[name].dtype), Step("relu")
    is_plain = not problem.attributes.rounds_down
    return is_plain and steps in ([], [sum_step], [relu], [sum_step, relu])


def fields(
    buffers: Buffers,
    name: str,
    layout: Layout,
    is_flat: bool = False,
    axis: int = 1,
    steps: list[Step] | None = None,
) -> Fields:
    """The Epilogue struct for an output whose channels are along `axis`.

    `is_flat` means that the sums come as a flat buffer, so their channels are known only if those
    are innermost. `steps` are by default the problem's.
    """
    problem, kernels = buffers.problem, kernels_for(buffers.context.isa)
    dtype, steps = buffers.specs[name].dtype, epilogue_steps(problem) if steps is None else [*steps]
    knows_channels = not is_flat or (len(layout.shape) > 1 and layout.matches_tag("axb"))
    channels = max(1, layout.shape[axis]) if knows_channels else _FLAT_ROW
    operands = _EpilogueOperands(buffers, layout, axis if knows_channels else None)
    result: Fields = {
        "dst": buffers.buffer(name, layout, dirties_padding=True),
        "type": kernels.type_of(dtype),
        "has_arithmetic": bool(steps),
        "rounds_down": problem.attributes.rounds_down,
        "channels": channels,
        "table_size": channels + kernels.tile_vectors * kernels.lanes,
    }
    if steps:
        result["tables"] = buffers.zeros(kernels.lib.EPILOGUE_TABLES * result["table_size"])
    # The steps at both ends become tables if they are per channel. All others are post-ops.
    for end, names in ((0, _BEFORE_POST_OPS), (-1, _AFTER_POST_OPS)):
        while steps and steps[end].operand in names and operands.is_per_channel(steps[end]):
            step = steps.pop(end)
            result[step.operand] = operands.of(step)
    rest = list(steps)
    if rest and (rest[0].kind, rest[0].dtype) == ("sum", dtype):
        sum_step = rest.pop(0)
        single_pass = {
            "adds_dst": True,
            "sum_scale": sum_step.alpha,
            "sum_zero_point": sum_step.beta,
        }
    else:
        single_pass = {}
    is_relu = all(each.kind == "relu" and not each.alpha for each in rest)
    if is_relu and not result["rounds_down"] and dtype in COMMON_TYPES:
        return result | single_pass | {"has_relu": bool(rest)}
    post_ops = [_post_op_fields(each, operands) for each in steps]
    return result | {"post_op_count": len(post_ops), "post_ops": Structs("PostOp", post_ops)}


def _post_op_fields(step: Step, operands: "_EpilogueOperands") -> Fields:
    lib, parameters = operands.kernels.lib, {"alpha": step.alpha, "beta": step.beta}
    if not step.operand:
        function = lib.eltwise_find(step.kind.encode(), False)
        return parameters | {"kind": lib.POST_OP_ELTWISE, "function": function}
    kind = getattr(lib, f"POST_OP_{step.kind.upper()}")
    condition = operands.of(Step("select", step.condition)) if step.condition else {}
    return parameters | {"kind": kind, "operand": operands.of(step), "condition": condition}


class _EpilogueOperands:
    """Gives each operand to the kernel as one value, one per channel or one per element. An operand
    of any other shape is first broadcast to one per element."""

    def __init__(self, buffers: Buffers, layout: Layout, axis: int | None) -> None:
        """`axis` is that of the channels, if the kernel knows them."""
        self._buffers, self._layout, self._axis = buffers, layout, axis
        self.kernels = kernels_for(buffers.context.isa)

    def is_per_channel(self, step: Step) -> bool:
        """Whether it has one value for each channel, or one for all."""
        shape = self._buffers.specs[step.operand].shape
        if prod(shape) == 1 or self._axis is None:
            return prod(shape) == 1
        return step.axis == self._axis or shape[self._axis :][:1] == (prod(shape),)

    def of(self, step: Step) -> Fields:
        buffers, lib, name = self._buffers, self.kernels.lib, step.operand
        spec = buffers.specs[name]
        if step.kind == "sum":
            data, granularity = buffers.buffer(name, self._layout), lib.PER_ELEMENT
        elif self.is_per_channel(step):
            data = buffers.buffer(name, buffers.layout(name, "abx"))
            granularity = lib.ONE_VALUE if data.size == 1 else lib.PER_CHANNEL
        elif spec.shape == self._layout.shape:
            data, granularity = buffers.buffer(name, self._layout), lib.PER_ELEMENT
        else:
            data, granularity = self._broadcast(name).data, lib.PER_ELEMENT
        return {
            "data": data,
            "type": self.kernels.type_of(step.dtype or spec.dtype),
            "granularity": granularity,
        }

    def _broadcast(self, name: str) -> Tensor:
        buffers, values = self._buffers, self._buffers.plain(name)
        whole = copies.scratch_like(self._layout, buffers.context, buffers.specs[name].dtype)
        source = copies.repeated(values, self._layout.shape)
        buffers.add_conversion(copies.copy(source, whole, buffers.context))
        return whole
