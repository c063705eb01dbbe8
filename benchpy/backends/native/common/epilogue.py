"""Plans epilogue.c: whether the post-ops take its single pass, and each operand's layout."""

from math import prod

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.buffers import Buffers
from benchpy.backends.native.common.kernels import Fields, Structs, kernels_for
from benchpy.backends.protocol import Tensor
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.numerics.epilogue import Step
from benchpy.tensors.layout import DimBlock, Layout

# The row length for a flat buffer whose channels are not innermost.
_FLAT_ROW = 256
_PER_CHANNEL = ("src_scales", "wei_scales", "bias", "dst_scales", "dst_zero_points")


def is_needed(problem: Problem) -> bool:
    return bool(epilogue_steps(problem)) or problem.attributes.rounds_down


def fits_registers(problem: Problem, name: str) -> bool:
    """Whether the epilogue is at most a sum and a relu, on an f32 output."""
    steps = [
        step._replace(alpha=0) if step.kind == "sum" else step for step in epilogue_steps(problem)
    ]
    sum_step, relu = Step("sum", "dst", dtype="f32"), Step("relu")
    is_f32 = problem.tensors()[name].dtype == "f32"
    return is_f32 and steps in ([], [sum_step], [relu], [sum_step, relu])


def fields(buffers: Buffers, name: str, layout: Layout, is_flat: bool = False) -> Fields:
    """The Epilogue struct for an output.

    `is_flat` means that the sums come as a flat buffer, so their channels are known only if those
    are innermost.
    """
    problem, kernels, dtype = (
        buffers.problem,
        kernels_for(buffers.context.isa),
        buffers.specs[name].dtype,
    )
    knows_channels = not is_flat or (len(layout.shape) > 1 and layout.matches_tag("axb"))
    channels = max(1, layout.shape[1]) if knows_channels else _FLAT_ROW
    operands = _EpilogueOperands(buffers, layout, knows_channels)
    result: Fields = {
        "dst": buffers.buffer(name, layout, dirties_padding=True),
        "type": kernels.type_of(dtype),
        "has_arithmetic": bool(epilogue_steps(problem)),
        "rounds_down": problem.attributes.rounds_down,
        "channels": channels,
        "table_size": channels + kernels.lanes,
    }
    if result["has_arithmetic"]:
        result["tables"] = buffers.zeros(kernels.lib.EPILOGUE_TABLES * result["table_size"])
    result |= {
        s.operand: operands.of(s) for s in epilogue_steps(problem) if s.operand in _PER_CHANNEL
    }
    rest = list(problem.post_ops)
    if rest and (rest[0].kind, rest[0].dtype) == ("sum", dtype):
        sum_step = rest.pop(0)
        single_pass = {
            "adds_dst": True,
            "sum_scale": sum_step.alpha,
            "sum_zero_point": sum_step.beta,
        }
    else:
        single_pass = {}
    if all(each.kind == "relu" and not each.alpha for each in rest) and not result["rounds_down"]:
        return result | single_pass | {"has_relu": bool(rest)}
    steps = [_post_op_fields(each, operands) for each in problem.post_ops]
    return result | {"post_op_count": len(steps), "post_ops": Structs("PostOp", steps)}


def _post_op_fields(step: Step, operands: "_EpilogueOperands") -> Fields:
    lib, parameters = operands.kernels.lib, {"alpha": step.alpha, "beta": step.beta}
    if not step.operand:
        function = lib.eltwise_find(step.kind.encode(), False)
        return parameters | {"kind": lib.POST_OP_ELTWISE, "function": function}
    kind = getattr(lib, f"POST_OP_{step.kind.upper()}")
    return parameters | {"kind": kind, "operand": operands.of(step)}


class _EpilogueOperands:
    """Gives each operand to the kernel as one value, one per channel or one per element. An operand
    of any other shape is first broadcast to one per element."""

    def __init__(self, buffers: Buffers, layout: Layout, knows_channels: bool) -> None:
        self._buffers, self._layout, self._knows_channels = buffers, layout, knows_channels
        self.kernels = kernels_for(buffers.context.isa)

    def of(self, step: Step) -> Fields:
        buffers, lib, name = self._buffers, self.kernels.lib, step.operand
        spec = buffers.specs[name]
        is_per_channel = step.axis == 1 or spec.shape[1:2] == (prod(spec.shape),)
        if step.kind == "sum":
            data, granularity = buffers.buffer(name, self._layout), lib.PER_ELEMENT
        elif prod(spec.shape) == 1 or (is_per_channel and self._knows_channels):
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
        buffers, shape = self._buffers, self._layout.shape
        plain = buffers.layout(name, "abx")
        data = buffers.buffer(name, plain)
        dim_blocks = tuple(
            (DimBlock(size, 1, block.stride if block.size > 1 else 0),)
            for size, (block,) in zip(shape, plain.dim_blocks, strict=True)
        )
        whole = copies.scratch_tensor(self._layout, buffers.context, np.dtype(data.dtype))
        buffers.add_conversion(
            copies.copy(Tensor(Layout(shape, dim_blocks), data), whole, buffers.context)
        )
        return whole
