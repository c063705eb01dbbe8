"""The multiply-add instructions, and which one suits a problem."""

from typing import NamedTuple

from benchpy.backends.native.common.kernels import kernels_for
from benchpy.backends.protocol import Context
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.tensors.dtypes import DATA_TYPES, is_integer, largest_finite, lowest
from benchpy.tensors.named_fills import largest

DWORD_BITS = 32


class Instruction(NamedTuple):
    name: str
    products: str
    data_type: str
    weights_type: str

    @property
    def per_dword(self) -> int:
        """How many values fit in a dword, the 32 bits of one lane."""
        return DWORD_BITS // DATA_TYPES[self.weights_type].bits

    @property
    def sums_integers(self) -> bool:
        return is_integer(self.weights_type)

    def shift_and_zero_point(self, dtype: str, zero_point: int) -> tuple[int, int]:
        """What turns integer data into this instruction's type, and the zero point that is left."""
        if self.data_type == "s16":
            return -zero_point, 0
        shift = 0 if dtype == self.data_type else 128 if dtype == "s8" else -128
        return shift, zero_point + shift

    def suits_weights(self, problem: Problem, context: Context) -> bool:
        """Byte pairs must not saturate. That is known only for weights that are packed once."""
        if self is not BYTE_PAIRS:
            return True
        if problem.tensors()["weights"].layout:
            return False
        limit: int = kernels_for(context.isa).lib.LARGEST_PAIRED_WEIGHT
        return largest(context.tensor("weights").logical()) <= limit


FLOATS = Instruction("floats", "FLOATS", "f32", "f32")
WORDS = Instruction("words", "WORDS", "s16", "s16")
BF16_PAIRS = Instruction("bf16_pairs", "BF16_PAIRS", "bf16", "bf16")
_WIDENED = Instruction("words", "WIDENED", "u8", "s16")
BYTE_PAIRS = Instruction("byte_pairs", "BYTE_PAIRS", "u8", "s8")
_X86_DOTS = Instruction("vnni", "BYTE_DOTS", "u8", "s8")
_ARM_DOTS = Instruction("sdot", "BYTE_DOTS", "s8", "s8")


def has_bf16_pairs(problem: Problem, context: Context) -> bool:
    """Whether both factors are bf16 as they lie, and the CPU multiplies those."""
    scaled = {each.spec.belongs_to for each in problem.operands.values()} & {"src", "weights"}
    a_type, b_type = problem.product_types()
    return for_floats(context, a_type, b_type, not scaled) is BF16_PAIRS


def for_floats(context: Context, a_type: str, b_type: str, may_pair: bool = True) -> Instruction:
    lib = kernels_for(context.isa).lib
    suits = a_type == b_type == "bf16" and may_pair and lib.has_products(lib.BF16_PAIRS)
    return BF16_PAIRS if suits and context.accepts(f"{context.isa}:direct_bf16_pairs") else FLOATS


def for_groups(context: Context, bits: int) -> list[Instruction]:
    """Those that multiply s8 by any weights of so many bits exactly, the fastest first."""
    lib, dots = kernels_for(context.isa).lib, _ARM_DOTS if context.isa == "neon" else _X86_DOTS
    found = [dots, BYTE_PAIRS, WORDS] if bits == 4 else [dots, WORDS]
    return [each for each in found if lib.has_products(getattr(lib, each.products))]


def for_integers(problem: Problem, context: Context, prefix: str = "") -> Instruction:
    """The fastest that `--impl` and `--skip-impl` allow under its name after this prefix."""
    for each in supporting(problem, context):
        is_allowed = context.accepts(f"{context.isa}:{prefix}{each.name}")
        if is_allowed and each.suits_weights(problem, context):
            return each
    raise Unsupported("Skip-impl option hit")


def supporting(problem: Problem, context: Context, is_depthwise: bool = False) -> list[Instruction]:
    """The instructions that support this problem's types, the fastest first."""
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
            found.append(BYTE_PAIRS)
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
