"""The multiply-adds of dwords: which one suits a problem, and its data in that one's type."""

from typing import NamedTuple

from benchpy.backends.native.common.kernels import kernels_for, scratch, task_size
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.tensors.dtypes import DATA_TYPES, Array, largest_finite, lowest
from benchpy.tensors.layout import Layout
from benchpy.tensors.named_fills import largest

DWORD_BITS = 32
# With fewer rows, packing weights of bf16 in each call costs more than their products gain.
FEWEST_ROWS_TO_PACK = 24
# Two products of such weights and any bytes fit 16 bits: 2 * 255 * 64 < 2^15.
_LARGEST_PAIRED_WEIGHT = 64


class Method(NamedTuple):
    name: str
    products: str
    data_type: str
    weights_type: str

    @property
    def per_dword(self) -> int:
        """How many values fit in a dword, the 32 bits of one lane."""
        return DWORD_BITS // DATA_TYPES[self.weights_type].bits

    def suits_weights(self, problem: Problem, context: Context) -> bool:
        """Byte pairs must not saturate. That is known only for weights that are packed once."""
        if self is not _PAIRS:
            return True
        if problem.tensors()["weights"].layout:
            return False
        return largest(context.tensor("weights").logical()) <= _LARGEST_PAIRED_WEIGHT

    def data(self, program: Program, name: str, layout: Layout) -> tuple[Array, int]:
        """The data in this method's type, and the zero point that is still to be subtracted."""
        own, context = program.specs[name].dtype, program.context
        zero_point, widens = known_zero_point(program.problem), self.data_type == "s16"
        if own not in ("s8", "u8") or zero_point is None:
            arithmetic = program.dequantizing(src_zero_points="src_zero_points")
            return program.buffer(name, layout, self.data_type, arithmetic=arithmetic), 0
        data, flips = program.buffer(name, layout), own != ("u8" if widens else self.data_type)
        if flips:
            zero_point += 128 if own == "s8" else -128
        if flips or widens:
            recoded = scratch(context, 2 * data.size if widens else data.size)
            fields = {
                "threads": context.threads,
                "flips_signs": flips,
                "widens": widens,
                "offset": zero_point,
                "count": data.size,
                "task_size": 4 * task_size(data.size // 4, context.threads),
                "in": data,
                "out": recoded,
            }
            program.add_conversion([kernels_for(context.isa).bind("recode_run", fields)])
            data = recoded
        return data, 0 if widens else zero_point


WORDS = Method("words", "WORDS", "s16", "s16")
BF16_PAIRS = Method("bf16_pairs", "BF16_PAIRS", "bf16", "bf16")
_WIDENED = Method("words", "WIDENED", "u8", "s16")
_PAIRS = Method("byte_pairs", "BYTE_PAIRS", "u8", "s8")
_X86_DOTS = Method("vnni", "BYTE_DOTS", "u8", "s8")
_ARM_DOTS = Method("sdot", "BYTE_DOTS", "s8", "s8")


def has_bf16_pairs(problem: Problem, context: Context) -> bool:
    """Whether both factors are bf16 as they lie, and the CPU multiplies those."""
    lib, scaled = (
        kernels_for(context.isa).lib,
        {x.spec.belongs_to for x in problem.operands.values()},
    )
    is_plain = set(problem.product_types()) == {"bf16"} and not scaled & {"src", "weights"}
    is_wanted = context.accepts(f"{context.isa}:direct_bf16_pairs")
    return is_plain and is_wanted and bool(lib.has_products(lib.BF16_PAIRS))


def supporting(problem: Problem, context: Context, is_depthwise: bool = False) -> list[Method]:
    """The methods that support this problem's types, the fastest first."""
    kernels, (data_type, weights_type) = kernels_for(context.isa), problem.product_types()
    if data_type == "bf16":
        return [BF16_PAIRS]
    points = {name: each for name, each in problem.operands.items() if each.kind == "zero_points"}
    for name, dtype in (("src_zero_points", data_type), ("wei_zero_points", weights_type)):
        if name in points and (dtype == "s16" or abs(points[name].value or 0) >= 2**15 - 2**8):
            raise Unsupported("Case not supported: a zero point that takes values beyond 16 bits")
    zero_point = known_zero_point(problem)
    if data_type not in ("s8", "u8") or zero_point is None:
        return [WORDS]
    if not lowest(data_type) <= zero_point <= largest_finite(data_type):
        return [WORDS]
    found = []
    if weights_type in ("s8", "s4", "u4") and "wei_zero_points" not in points:
        has_room = not is_depthwise or kernels.tile_vectors == 4
        if kernels.lib.has_products(kernels.lib.BYTE_DOTS) and has_room:
            found.append(_ARM_DOTS if context.isa == "neon" else _X86_DOTS)
        if not is_depthwise and kernels.lib.has_products(kernels.lib.BYTE_PAIRS):
            found.append(_PAIRS)
    return [*found, _WIDENED if is_depthwise else WORDS]


def known_zero_point(problem: Problem) -> int | None:
    """The zero point of the data; None if it is not known before the call."""
    if not (operand := problem.operands.get("src_zero_points")):
        return 0
    if operand.value is None or not lowest(
        dtype := operand.spec.dtype
    ) <= operand.value <= largest_finite(dtype):
        return None
    return int(operand.value)
