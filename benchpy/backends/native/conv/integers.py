"""Plans conv.c for integers and pairs of bf16: the layouts that each multiply-add needs."""

from math import gcd, prod

from benchpy.backends.native.common import epilogue
from benchpy.backends.native.common.kernels import (
    Fields,
    ceil_div,
    kernels_for,
    round_up,
)
from benchpy.backends.native.conv import bands, depthwise_bytes, direct, winograd_integers
from benchpy.backends.native.conv.panels import ConvPanels, sums_across_lanes
from benchpy.backends.native.matmul import instructions
from benchpy.backends.native.matmul.instructions import DWORD_BITS, Instruction
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.layout import DimBlock, Layout

# With fewer rows, packing weights of bf16 in each call costs more than their products gain.
_FEWEST_ROWS_TO_PACK = 24


def suits_bf16_pairs(problem: Weighted, context: Context) -> bool:
    if problem.is_for_weights or sums_across_lanes(problem, kernels_for(context.isa).lanes):
        return False
    # Only a single group's odd channel gets a partner that is sure to be zero, and not NaN.
    if problem.group_channels[0] % 2 and problem.groups > 1:
        return False
    # Weights with a layout of their own have to be packed in each call.
    rows = problem.ops() // (2 * prod(problem.weights_shape))
    is_worth = not problem.tensors()["weights"].layout or rows >= _FEWEST_ROWS_TO_PACK
    return is_worth and instructions.has_bf16_pairs(problem, context)


def prepare(problem: Weighted, context: Context) -> Plan:
    is_depthwise = problem.groups > 1 and problem.group_channels == (1, 1)
    has_winograd = winograd_integers.supports(problem) and context.accepts(
        f"{context.isa}:{winograd_integers.NAME}"
    )
    for method in instructions.supporting(problem, context, is_depthwise):
        lanewise = is_depthwise and method is not instructions.WORDS
        impl = f"{context.isa}:{'depthwise' if lanewise else 'direct'}_{method.name}"
        if context.accepts(impl) and method.suits_weights(problem, context):
            if has_winograd and winograd_integers.is_faster(problem, method):
                break
            if lanewise and depthwise_bytes.supports(problem, context):
                return depthwise_bytes.prepare(problem, context, method, impl)
            lanewise = lanewise or _suits_lanes(problem, context, method)
            panels = (_LanewisePanels if lanewise else _IntegerPanels)(problem, context, method)
            return direct.plan(panels, impl)
    if has_winograd:
        return winograd_integers.prepare(problem, context)
    raise Unsupported("Skip-impl option hit")


def _suits_lanes(problem: Weighted, context: Context, method: Instruction) -> bool:
    """Whether narrow groups take no more multiply-adds lanewise than merged."""
    kernels, (size, outputs) = kernels_for(context.isa), problem.group_channels
    has_tile = method.products == "BYTE_DOTS" and kernels.tile_vectors == method.per_dword
    if not has_tile or size != outputs or kernels.lanes % size or problem.groups == 1:
        return False
    vectors = round_up(ceil_div(problem.groups * size, kernels.lanes), method.per_dword)
    merged = _merged_groups(problem, context, method)
    dwords = problem.groups // merged * ceil_div(merged * size, method.per_dword)
    return vectors * ceil_div(size, method.per_dword) <= dwords


def _merged_groups(problem: Weighted, context: Context, method: Instruction) -> int:
    """How many narrow groups count as one, with weights of zero between them, to fill a vector."""
    (inputs, outputs), per_dword = problem.group_channels, method.per_dword
    count = gcd(problem.groups, max(1, kernels_for(context.isa).lanes // outputs))
    is_aligned = inputs % per_dword == 0 or (
        per_dword % inputs == 0 and count * inputs % per_dword == 0
    )
    return count if is_aligned and problem.sums_integers and inputs * outputs > 1 else 1


class _IntegerPanels(ConvPanels):
    """A group's input channels are padded to whole dwords. The padding has zero weights."""

    def __init__(self, problem: Weighted, context: Context, method: Instruction) -> None:
        self.method = method
        super().__init__(
            problem, context, method.per_dword, _merged_groups(problem, context, method)
        )

    def operands(self, window: Fields) -> Fields:
        problem, program, method = self.problem, self.program, self.method
        target, zero_points = problem.data_names[1], None
        data, zero_point = self._data(window)
        if zero_point:
            zero_points = program.floats(self.kernels.lanes)
            zero_points.view(numpy_type(method.data_type)).fill(zero_point)
        arithmetic = program.dequantizing(src_zero_points="wei_zero_points")
        return {
            "products": getattr(self.kernels.lib, method.products),
            "in": data,
            "weights": program.buffer(
                "weights", self._weights_layout(), method.weights_type, arithmetic=arithmetic
            ),
            "zero_points": zero_points,
            "bias": program.bias(),
            "epilogue": epilogue.fields(program, target, self.layout(target))
            | {"has_integer_sums": problem.sums_integers},
        }

    def _data(self, window: Fields) -> tuple[Fields, int]:
        """The BandedInput struct, and the zero point that is still to be subtracted."""
        program, method, name = self.program, self.method, self.problem.data_names[0]
        own, zero_point = program.specs[name].dtype, instructions.known_zero_point(self.problem)
        source: Fields
        if own in ("s8", "u8") and zero_point is not None:
            source = program.source(name, self._data_layout())
            shift, zero_point = method.shift_and_zero_point(own, zero_point)
        else:
            arithmetic = program.dequantizing(src_zero_points="src_zero_points")
            data = program.buffer(
                name, self._data_layout(), method.data_type, arithmetic=arithmetic
            )
            source, shift, zero_point = (
                {"data": data, "type": self.kernels.type_of(method.data_type)},
                0,
                0,
            )
        fields = bands.banded_input(program, source, window, self.pixel_size, method.data_type)
        return fields | {"shift": shift}, zero_point

    @property
    def converts_input(self) -> bool:
        return self.problem.product_types()[0] != self.method.data_type

    def _data_layout(self) -> Layout:
        name, channels = self.problem.data_names[0], self.problem.group_channels[0] * self.merged
        padded = self.in_channels * self.method.per_dword
        if padded == channels:
            return self.layout(name)
        if not self.problem.sums_integers:
            return self.program.layout(name, f"aBx{padded}b")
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
        per_dword = self.method.per_dword
        if self.merged == 1:
            return self.program.layout("weights", self.weights_tag(per_dword))
        # The merged groups lie on a diagonal, and `sharing` of them have their inputs in one dword.
        (inputs, outputs), shape = self.problem.group_channels, self.problem.weights_shape
        row, sharing = self.width * per_dword, max(1, per_dword // inputs)
        whole = Layout.from_tag("abx", (self.groups, *shape[3:], self.in_channels * row))
        (panel,), *taps, _ = whole.dim_blocks
        groups = (
            panel._replace(unit=self.merged),
            DimBlock(
                self.merged // sharing,
                sharing,
                sharing * (inputs * self.width + outputs * per_dword),
            ),
            DimBlock(sharing, 1, inputs + outputs * per_dword),
        )
        summed = (
            DimBlock(ceil_div(inputs, per_dword), min(inputs, per_dword), row),
            DimBlock(min(inputs, per_dword), 1, 1),
        )
        channels = [(DimBlock(outputs, 1, per_dword),), summed]
        if self.problem.swaps_channels:
            channels.reverse()
        return Layout(shape, (groups, *channels, *taps), whole.size, zeroes_gaps=True)


class _LanewisePanels(_IntegerPanels):
    """For depthwise convolution and narrow groups. The kernel treats the channels of one input load
    as a group."""

    def __init__(self, problem: Weighted, context: Context, method: Instruction) -> None:
        super().__init__(problem, context, method)
        self.arrangement, self.group_size = "LANEWISE", problem.group_channels[0]
        self.group_dwords = ceil_div(self.group_size, method.per_dword)
        self.width = self.out_channels = method.per_dword * self.kernels.lanes
        self.in_channels = self.width * 8 // DWORD_BITS
        self.count = self.groups = ceil_div(problem.shape.ic, self.width)
        self.size = prod(problem.kernel) * self.group_dwords * self.width
        self.planes = self.groups if problem.shape.ic % self.width else 1

    def operands(self, window: Fields) -> Fields:
        return super().operands(window) | {"group_dwords": self.group_dwords}

    def layout(self, name: str) -> Layout:
        is_whole = self.problem.shape.ic % self.width == 0
        return self.program.layout(name, "axb" if is_whole else f"aBx{self.width}b")

    def _data_layout(self) -> Layout:
        return self.layout(self.problem.data_names[0])

    def _weights_layout(self) -> Layout:
        """[block][tap][dword of the group][output's position][output's dword][input's position]"""
        per_dword, size, shape = self.method.per_dword, self.group_size, self.problem.weights_shape
        row, sharing = per_dword * self.width, max(1, per_dword // size)
        whole = Layout.from_tag("abx", (self.groups, *shape[3:], self.group_dwords * row))
        (block,), *taps, _ = whole.dim_blocks
        groups = (
            block._replace(unit=self.width // size),
            DimBlock(self.width // size // sharing, sharing, size * sharing),
            DimBlock(sharing, 1, size * (self.width + 1)),
        )
        in_dword = min(size, per_dword)
        channels = [
            (DimBlock(self.group_dwords, in_dword, per_dword), DimBlock(in_dword, 1, self.width)),
            (DimBlock(self.group_dwords, in_dword, row), DimBlock(in_dword, 1, 1)),
        ]
        if self.problem.swaps_channels:
            channels.reverse()
        return Layout(shape, (groups, *channels, *taps), whole.size, zeroes_gaps=True)
