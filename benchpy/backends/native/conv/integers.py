"""Plans conv.c for integers: which multiply-add to use, and the layouts that it needs."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.copies import PLAIN, Arithmetic
from benchpy.backends.native.common.kernels import (
    Fields,
    ceil_div,
    kernels_for,
    round_up,
    scratch,
    task_size,
)
from benchpy.backends.native.conv import direct
from benchpy.backends.native.conv.panels import ConvPanels
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.tensors.dtypes import DATA_TYPES, Array, numpy_type
from benchpy.tensors.layout import DimBlock, Layout
from benchpy.tensors.named_fills import largest

_DWORD_BITS = 32
# Two products of such weights and any bytes fit 16 bits: 2 * 255 * 64 < 2^15.
_LARGEST_PAIRED_WEIGHT = 64


class _Method(NamedTuple):
    name: str
    products: str
    data_type: str
    weights_type: str

    @property
    def per_dword(self) -> int:
        """How many values fit in a dword, the 32 bits of one lane."""
        return _DWORD_BITS // DATA_TYPES[self.weights_type].bits


_WORDS = _Method("words", "WORDS", "s16", "s16")
_WIDENED = _Method("words", "WIDENED", "u8", "s16")
_PAIRS = _Method("byte_pairs", "BYTE_PAIRS", "u8", "s8")
_X86_DOTS = _Method("vnni", "BYTE_DOTS", "u8", "s8")
_ARM_DOTS = _Method("sdot", "BYTE_DOTS", "s8", "s8")


def prepare(problem: Weighted, context: Context) -> Plan:
    is_depthwise = problem.groups > 1 and problem.group_channels == (1, 1)
    for method in _methods(problem, context, is_depthwise):
        lanewise = is_depthwise and method is not _WORDS
        impl = f"{context.isa}:{'depthwise' if lanewise else 'direct'}_{method.name}"
        if context.accepts(impl) and (method is not _PAIRS or _has_small_weights(problem, context)):
            panels = (_LanewisePanels if lanewise else _IntegerPanels)(problem, context, method)
            return direct.plan(panels, impl)
    raise Unsupported("Skip-impl option hit")


def _methods(problem: Weighted, context: Context, is_depthwise: bool) -> list[_Method]:
    """The methods that support this problem's types, the fastest first."""
    kernels, (data_type, weights_type) = kernels_for(context.isa), problem.factor_types
    points = {name: each for name, each in problem.operands.items() if each.kind == "zero_points"}
    for name, dtype in (("src_zero_points", data_type), ("wei_zero_points", weights_type)):
        if name in points and (dtype == "s16" or abs(points[name].value or 0) >= 2**15 - 2**8):
            raise Unsupported("Case not supported: a zero point that takes values beyond 16 bits")
    zero_point, limits = _zero_point(problem), np.iinfo(numpy_type(data_type))
    if data_type == "s16" or zero_point is None or not limits.min <= zero_point <= limits.max:
        return [_WORDS]
    found = []
    if weights_type == "s8" and "wei_zero_points" not in points:
        has_room = not is_depthwise or kernels.tile_vectors == 4
        if kernels.lib.has_products(kernels.lib.BYTE_DOTS) and has_room:
            found.append(_ARM_DOTS if context.isa == "neon" else _X86_DOTS)
        if not is_depthwise and kernels.lib.has_products(kernels.lib.BYTE_PAIRS):
            found.append(_PAIRS)
    return [*found, _WIDENED if is_depthwise else _WORDS]


def _zero_point(problem: Weighted) -> int | None:
    """The zero point of the data; None if it differs between channels."""
    if "src_zero_points" not in problem.operands:
        return 0
    value = problem.operands["src_zero_points"].value
    return None if value is None else int(value)


def _has_small_weights(problem: Weighted, context: Context) -> bool:
    """Whether byte pairs cannot saturate. That is known only for weights that are packed once."""
    if problem.tensors()["weights"].layout:
        return False
    weights = context.tensor("weights").data
    return largest(weights) <= _LARGEST_PAIRED_WEIGHT


class _IntegerPanels(ConvPanels):
    """A group's input channels are padded to whole dwords. The padding has zero weights."""

    def __init__(self, problem: Weighted, context: Context, method: _Method) -> None:
        self.method = method
        super().__init__(problem, context, method.per_dword)

    def operands(self, is_chunked: bool) -> Fields:
        problem, program, method = self.problem, self.program, self.method
        data, zero_points = self._data()
        arithmetic, target = self._subtracting("wei_zero_points"), problem.data_names[1]
        return {
            "products": getattr(self.kernels.lib, method.products),
            "in": data,
            "weights": program.buffer(
                "weights", self._weights_layout(), method.weights_type, arithmetic=arithmetic
            ),
            "zero_points": zero_points,
            "epilogue": program.fused_epilogue(target, self.layout(target), has_integer_sums=True),
        }

    def _data(self) -> tuple[Array, Array | None]:
        """The data in the method's type, and a vector of its zero point unless that is 0."""
        program, name, layout = self.program, self.problem.data_names[0], self._data_layout()
        own, wanted = self.problem.factor_types[0], self.method.data_type
        zero_point, widens = _zero_point(self.problem), wanted == "s16"
        if own == "s16" or zero_point is None:
            return program.buffer(
                name, layout, wanted, arithmetic=self._subtracting("src_zero_points")
            ), None
        data, flips = program.buffer(name, layout), own != ("u8" if widens else wanted)
        if flips:
            zero_point += 128 if own == "s8" else -128
        if flips or widens:
            threads = self.context.threads
            recoded = scratch(self.context, 2 * data.size if widens else data.size)
            fields = {
                "threads": threads,
                "flips_signs": flips,
                "widens": widens,
                "offset": zero_point,
            }
            fields |= {"count": data.size, "task_size": 4 * task_size(data.size // 4, threads)}
            program.add_conversion(
                [self.kernels.bind("recode_run", fields | {"in": data, "out": recoded})]
            )
            data = recoded
        if widens or not zero_point:
            return data, None
        zero_vector = program.floats(self.kernels.lanes)
        zero_vector.view(numpy_type(wanted)).fill(zero_point)
        return data, zero_vector

    def _subtracting(self, name: str) -> Arithmetic:
        if name not in self.problem.operands:
            return PLAIN
        plain = self.program.layout(name, "abx")
        return Arithmetic({"src_zero_points": plain.read(self.program.buffer(name, plain, "s32"))})

    def _data_layout(self) -> Layout:
        name, channels = self.problem.data_names[0], self.problem.group_channels[0]
        padded = self.in_channels * self.method.per_dword
        if padded == channels:
            return self.layout(name)
        mb, _, *spatial = shape = self.program.specs[name].shape
        wide = Layout.from_tag("axb", (mb, self.groups * padded, *spatial))
        groups = (DimBlock(self.groups, channels, padded),) if self.groups > 1 else ()
        return Layout(
            shape,
            (wide.dim_blocks[0], (*groups, DimBlock(channels, 1, 1)), *wide.dim_blocks[2:]),
            wide.size,
        )

    def _weights_layout(self) -> Layout:
        """[group][panel][tap][dword][panel_width][position in the dword]"""
        return self.program.layout("weights", self.weights_tag(self.method.per_dword))


class _LanewisePanels(_IntegerPanels):
    """For depthwise convolution. The kernel treats the channels of one input load as a group."""

    def __init__(self, problem: Weighted, context: Context, method: _Method) -> None:
        super().__init__(problem, context, method)
        self.arrangement, channels = "LANEWISE", problem.groups
        self.width = self.out_channels = method.per_dword * self.kernels.lanes
        self.in_channels = self.width * 8 // _DWORD_BITS
        self.count = self.groups = ceil_div(channels, self.width)
        self.size = prod(problem.kernel) * self.width
        self.planes = self.groups if round_up(channels, self.width) > channels else 1

    def layout(self, name: str) -> Layout:
        is_whole = self.problem.groups % self.width == 0
        return self.program.layout(name, "axb" if is_whole else f"aBx{self.width}b")

    def _data_layout(self) -> Layout:
        return self.layout(self.problem.data_names[0])

    def _weights_layout(self) -> Layout:
        """Each tap has one vector for each position in a dword.

        The vector for position p has the weights of the channels at p, and zeros elsewhere.
        """
        per_dword, lanes = self.method.per_dword, self.kernels.lanes
        shape = self.problem.weights_shape
        taps = Layout.from_tag("abx", (self.groups, 1, 1, *shape[3:], per_dword * self.width))
        (block,), *others, _ = taps.dim_blocks
        channels = (
            block._replace(unit=self.width),
            DimBlock(lanes, per_dword, per_dword),
            DimBlock(per_dword, 1, self.width + 1),
        )
        return replace(
            taps,
            shape=shape,
            dim_blocks=(channels, *others),
            least_size=taps.size,
            zeroes_gaps=True,
        )
