"""Plans epilogue.c: which steps take its single pass, and how each operand lies."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import Fields, Structs, kernels_for
from benchpy.backends.protocol import Tensor
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.numerics.epilogue import Step
from benchpy.tensors.layout import DimBlock, Layout

if TYPE_CHECKING:
    from benchpy.backends.native.common.program import Program

# Where channels do not repeat at a fixed distance, a flat buffer is taken in rows of this length.
_FLAT_ROW = 256
_PER_CHANNEL = ("src_scales", "wei_scales", "bias", "dst_scales", "dst_zero_points")


def is_needed(problem: Problem) -> bool:
    return bool(epilogue_steps(problem)) or problem.attributes.rounds_down


def fits_registers(problem: Problem, name: str) -> bool:
    """Whether it is no more than a sum and a relu on an f32 output."""
    steps = [
        step._replace(alpha=0) if step.kind == "sum" else step for step in epilogue_steps(problem)
    ]
    total, relu = Step("sum", "dst", dtype="f32"), Step("relu")
    return problem.tensors()[name].dtype == "f32" and steps in ([], [total], [relu], [total, relu])


def fields(program: "Program", name: str, layout: Layout, is_flat: bool = False) -> Fields:
    """`is_flat`: the kernel that calls it does not say which channels it has."""
    problem, kernels, dtype = (
        program.problem,
        kernels_for(program.context.isa),
        program.specs[name].dtype,
    )
    knows_channels = not is_flat or (len(layout.shape) > 1 and layout.matches_tag("axb"))
    channels = max(1, layout.shape[1]) if knows_channels else _FLAT_ROW
    operands = _Operands(program, layout, knows_channels)
    found: Fields = {
        "dst": program.buffer(name, layout, spoils_padding=True),
        "type": kernels.type_of(dtype),
        "computes": bool(epilogue_steps(problem)),
        "rounds_down": problem.attributes.rounds_down,
        "channels": channels,
        "table_size": channels + kernels.lanes,
    }
    if found["computes"]:
        found["tables"] = program.zeros(kernels.lib.EPILOGUE_TABLES * found["table_size"])
    found |= {
        s.operand: operands.of(s) for s in epilogue_steps(problem) if s.operand in _PER_CHANNEL
    }
    rest = list(problem.post_ops)
    if rest and (rest[0].kind, rest[0].dtype) == ("sum", dtype):
        total = rest.pop(0)
        single_pass = {"adds_dst": True, "sum_scale": total.alpha, "sum_zero_point": total.beta}
    else:
        single_pass = {}
    if all(each.kind == "relu" and not each.alpha for each in rest) and not found["rounds_down"]:
        return found | single_pass | {"clips_at_zero": bool(rest)}
    steps = [_step(each, operands) for each in problem.post_ops]
    return found | {"step_count": len(steps), "steps": Structs("PostOp", steps)}


def _step(step: Step, operands: "_Operands") -> Fields:
    lib, parameters = operands.kernels.lib, {"alpha": step.alpha, "beta": step.beta}
    if not step.operand:
        function = lib.eltwise_find(step.kind.encode(), False)
        return parameters | {"kind": lib.STEP_ELTWISE, "function": function}
    kind = getattr(lib, f"STEP_{step.kind.upper()}")
    return parameters | {"kind": kind, "operand": operands.of(step)}


class _Operands:
    """A value for all, for each channel or for each element. Any other is broadcast to the last."""

    def __init__(self, program: "Program", layout: Layout, knows_channels: bool) -> None:
        self._program, self._layout, self._knows_channels = program, layout, knows_channels
        self.kernels = kernels_for(program.context.isa)

    def of(self, step: Step) -> Fields:
        program, lib, name = self._program, self.kernels.lib, step.operand
        spec = program.specs[name]
        is_per_channel = step.axis == 1 or spec.shape[1:2] == (prod(spec.shape),)
        if step.kind == "sum":
            data, spread = program.buffer(name, self._layout), lib.PER_ELEMENT
        elif prod(spec.shape) == 1 or (is_per_channel and self._knows_channels):
            data = program.buffer(name, program.layout(name, "abx"))
            spread = lib.ONE_VALUE if data.size == 1 else lib.PER_CHANNEL
        elif spec.shape == self._layout.shape:
            data, spread = program.buffer(name, self._layout), lib.PER_ELEMENT
        else:
            data, spread = self._broadcast(name).data, lib.PER_ELEMENT
        return {
            "data": data,
            "type": self.kernels.type_of(step.dtype or spec.dtype),
            "spread": spread,
        }

    def _broadcast(self, name: str) -> Tensor:
        program, shape = self._program, self._layout.shape
        plain = program.layout(name, "abx")
        data = program.buffer(name, plain)
        digits = tuple(
            (DimBlock(size, 1, digit.stride if digit.size > 1 else 0),)
            for size, (digit,) in zip(shape, plain.dim_blocks, strict=True)
        )
        whole = copies.scratch_tensor(self._layout, program.context, np.dtype(data.dtype))
        program.first(copies.copy(Tensor(Layout(shape, digits), data), whole, program.context))
        return whole
