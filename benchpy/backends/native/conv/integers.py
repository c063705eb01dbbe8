"""Plans conv.c for integers: the products that this CPU has, and the cells that they take."""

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
from benchpy.backends.native.conv import direct as conv_direct
from benchpy.backends.native.conv.panels import Panels
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.tensors.dtypes import DATA_TYPES, Array, numpy_type
from benchpy.tensors.layout import DimBlock, Layout
from benchpy.tensors.named_fills import largest

_CELL_BITS = 32
# Two products of such weights and any bytes fit 16 bits: 2 * 255 * 64 < 2^15.
_LARGEST_PAIRED_WEIGHT = 64


class _Method(NamedTuple):
    name: str
    products: str
    data_type: str
    weights_type: str

    @property
    def cell(self) -> int:
        """The values in 32 bits."""
        return _CELL_BITS // DATA_TYPES[self.weights_type].bits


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
            return conv_direct.plan(panels, impl)
    raise Unsupported("Skip-impl option hit")


def _methods(problem: Weighted, context: Context, is_depthwise: bool) -> list[_Method]:
    """Those that take this problem's types, the fastest first."""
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
    """That of the data, unless it differs between channels."""
    if "src_zero_points" not in problem.operands:
        return 0
    value = problem.operands["src_zero_points"].value
    return None if value is None else int(value)


def _has_small_weights(problem: Weighted, context: Context) -> bool:
    """Known only of weights that are packed once."""
    if problem.tensors()["weights"].layout:
        return False
    weights = context.tensor("weights").data
    return largest(weights) <= _LARGEST_PAIRED_WEIGHT


class _IntegerPanels(Panels):
    """The in channels of a group are whole cells. What fills the last one meets zero weights."""

    def __init__(self, problem: Weighted, context: Context, method: _Method) -> None:
        self.method = method
        super().__init__(problem, context, method.cell)

    def operands(self, is_chunked: bool) -> Fields:
        problem, program, method = self.problem, self.program, self.method
        data, zero_points = self._data()
        less, target = self._less("wei_zero_points"), problem.data_names[1]
        return {
            "products": getattr(self.kernels.lib, method.products),
            "in": data,
            "weights": program.buffer(
                "weights", self._weights_layout(), method.weights_type, arithmetic=less
            ),
            "zero_points": zero_points,
            "epilogue": program.fused_epilogue(target, self.layout(target), takes_integers=True),
        }

    def _data(self) -> tuple[Array, Array | None]:
        """The data in the method's type, and the cells that stand for zero in it, unless 0 does."""
        program, name, layout = self.program, self.problem.data_names[0], self._data_layout()
        own, wanted = self.problem.factor_types[0], self.method.data_type
        zero_point, widens = _zero_point(self.problem), wanted == "s16"
        if own == "s16" or zero_point is None:
            return program.buffer(
                name, layout, wanted, arithmetic=self._less("src_zero_points")
            ), None
        data, flips = program.buffer(name, layout), own != ("u8" if widens else wanted)
        zero_point += flips * (128 if own == "s8" else -128)
        if flips or widens:
            recoded, threads = scratch(self.context, data.size << widens), self.context.threads
            fields = {
                "threads": threads,
                "flips_signs": flips,
                "widens": widens,
                "offset": zero_point,
            }
            fields |= {"count": data.size, "task_size": 4 * task_size(data.size // 4, threads)}
            program.first([self.kernels.bind("recode_run", fields | {"in": data, "out": recoded})])
            data = recoded
        if widens or not zero_point:
            return data, None
        cells = program.floats(self.kernels.lanes)
        cells.view(numpy_type(wanted)).fill(zero_point)
        return data, cells

    def _less(self, name: str) -> Arithmetic:
        if name not in self.problem.operands:
            return PLAIN
        plain = self.program.layout(name, "abx")
        return Arithmetic({"src_zero_points": plain.read(self.program.buffer(name, plain, "s32"))})

    def _data_layout(self) -> Layout:
        name, channels = self.problem.data_names[0], self.problem.group_channels[0]
        padded = self.in_channels * self.method.cell
        if padded == channels:
            return self.layout(name)
        mb, _, *spatial = shape = self.program.specs[name].shape
        wide = Layout.from_tag("axb", (mb, self.groups * padded, *spatial))
        groups = (DimBlock(self.groups, channels, padded),) * (self.groups > 1)
        return Layout(
            shape,
            (wide.dim_blocks[0], (*groups, DimBlock(channels, 1, 1)), *wide.dim_blocks[2:]),
            wide.size,
        )

    def _weights_layout(self) -> Layout:
        """[group][panel][tap][cell][panel_width][place in the cell]"""
        return self.program.layout("weights", self.weights_tag(self.method.cell))


class _LanewisePanels(_IntegerPanels):
    """To the kernel, a group is as many channels as one load of the input has."""

    def __init__(self, problem: Weighted, context: Context, method: _Method) -> None:
        super().__init__(problem, context, method)
        self.arrangement, channels = "LANEWISE", problem.groups
        self.width = self.out_channels = method.cell * self.kernels.lanes
        self.in_channels = self.width * 8 // _CELL_BITS
        self.count = self.groups = ceil_div(channels, self.width)
        self.size = prod(problem.kernel) * self.width
        self.planes = self.groups if round_up(channels, self.width) > channels else 1

    def layout(self, name: str) -> Layout:
        is_whole = self.problem.groups % self.width == 0
        return self.program.layout(name, "axb" if is_whole else f"aBx{self.width}b")

    def _data_layout(self) -> Layout:
        return self.layout(self.problem.data_names[0])

    def _weights_layout(self) -> Layout:
        """A channel's weight is in the vector for its place in a cell, at that place."""
        cell, lanes, shape = self.method.cell, self.kernels.lanes, self.problem.weights_shape
        taps = Layout.from_tag("abx", (self.groups, 1, 1, *shape[3:], cell * self.width))
        (block,), *others, _ = taps.dim_blocks
        channels = (
            block._replace(unit=self.width),
            DimBlock(lanes, cell, cell),
            DimBlock(cell, 1, self.width + 1),
        )
        return replace(
            taps,
            shape=shape,
            dim_blocks=(channels, *others),
            least_size=taps.size,
            zeroes_gaps=True,
        )
