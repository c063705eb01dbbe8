"""Parses and prints the descriptor of a primitive with a sliding window."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.problem import TOO_LARGE, Problem
from benchpy.drivers.base.shapes import DEFAULT_BATCH, promotion
from benchpy.errors import InputError
from benchpy.grammar.descriptor import require_positive
from benchpy.grammar.values import LARGEST_INTEGER
from benchpy.reference.window import Axis, input_shape, kernel_shape, output_shape

MOST_TAPS = 1 << 20
AXIS_KEYS = tuple(key + letter for key in "iokspd" for letter in "dhw")
# The (kernel size, stride) pairs for which libraries have specialised code.
_USUAL_WINDOWS = ((1, 1), (1, 2), (2, 2), (3, 1), (3, 1), (3, 2), (5, 1), (7, 2))

AXIS_HELP = (
    "For each axis X of d, h, w: iX input, oX output, kX kernel, sX stride (1), pX left padding, "
    "dX dilation (0 is dense). Of oX and pX, the missing one is deduced. w alone is 1D, h alone "
    "a square, d alone a cube. nNAME ends the descriptor with a name."
)


@dataclass(frozen=True)
class WindowShape:
    """The sizes of a sliding-window problem.

    `oc` is None if dst has the same channels as src. `groups` is None unless `g` was given.
    """

    mb: int
    ic: int
    axes: tuple[Axis, ...]
    oc: int | None = None
    groups: int | None = None
    name: str = ""
    # The windows slide over dst, as in a deconvolution. An axis's `input` is then the size of dst.
    is_reversed: bool = False

    def resized(self, key: str, size: int) -> Self:
        return replace(self, mb=size)

    @property
    def src(self) -> tuple[int, ...]:
        return (self.mb, self.ic, *(output_shape if self.is_reversed else input_shape)(self.axes))

    @property
    def dst(self) -> tuple[int, ...]:
        spatial = (input_shape if self.is_reversed else output_shape)(self.axes)
        return (self.mb, self.oc or self.ic, *spatial)

    @cached_property
    def valid_taps(self) -> int:
        """The number of (output, tap) pairs in one plane that fall inside the input."""
        return prod(map(_valid_taps, self.axes))

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        letters = "dhw"[-len(self.axes) :]
        shown = self.axes[:1] if len(set(self.axes)) == 1 else self.axes

        def each_axis(key: str, field: str, default: int | None = None) -> str:
            values = [getattr(axis, field) for axis in shown]
            pairs = (f"{key}{c}{value}" for c, value in zip(letters, values, strict=False))
            return "" if set(values) == {default} else "".join(pairs)

        return "".join(
            [
                f"g{self.groups}" if self.groups else "",
                f"mb{self.mb}" if self.mb != DEFAULT_BATCH else "",
                f"ic{self.ic}",
                each_axis("i", "output" if self.is_reversed else "input"),
                f"oc{self.oc}" if self.oc else "",
                each_axis("o", "input" if self.is_reversed else "output"),
                each_axis("k", "kernel"),
                each_axis("s", "stride", 1),
                each_axis("p", "padding"),
                each_axis("d", "dilation", 0),
                f"n{self.name}" if self.name else "",
            ]
        )


class WindowProblem(Problem):
    """A problem with a sliding window. A user's kernel reads its geometry, one value per axis."""

    shape: WindowShape

    def exceeded_limit(self) -> str:
        if prod(self.kernel) > MOST_TAPS:
            return f"a kernel of more than {MOST_TAPS:,} taps"
        if max(map(max, self.shape.axes), default=0) > LARGEST_INTEGER:
            return TOO_LARGE
        return super().exceeded_limit()

    @property
    def kernel(self) -> tuple[int, ...]:
        return kernel_shape(self.shape.axes)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(axis.stride for axis in self.shape.axes)

    @property
    def padding(self) -> tuple[int, ...]:
        return tuple(axis.padding for axis in self.shape.axes)

    @property
    def right_padding(self) -> tuple[int, ...]:
        return tuple(axis.right_padding for axis in self.shape.axes)

    @property
    def dilation(self) -> tuple[int, ...]:
        return tuple(axis.dilation for axis in self.shape.axes)


def sample_channels(choices: FuzzChoices) -> str:
    """Return a random descriptor's keys g, mb, ic and oc."""
    groups = choices.pick("g", (0, 0, 0, 0, 1, 2, 3, 5, 16, 19, 24, 33))
    ic, oc = (choices.size(key, 70 if groups < 4 else 3) for key in ("ic", "oc"))
    if groups > 1 and choices.flag("square groups"):
        ic = oc = choices.pick("group size", (1, 1, 1, 2, 4, 8))
    sizes = f"mb{choices.size('mb', 3)}ic{ic * (groups or 1)}oc{oc * (groups or 1)}"
    return f"g{groups}{sizes}" if groups else sizes


def sample_axes(choices: FuzzChoices, keys: str = "iokspd") -> str:
    """Return a random descriptor's spatial keys.

    Each axis is chosen separately, except that all may share one of the usual windows.
    """
    letters = choices.word("axes", "w hw hw hw dhw")
    usual = choices.pick("window", (None, None, None, None, None, None, *_USUAL_WINDOWS))
    text = ""
    for x in letters:
        kernel, stride = usual or (choices.size(f"k{x}", 5), choices.size(f"s{x}", 4))
        dilation = 0 if usual else choices.pick(f"d{x}", (0, 0, 0, 1, 2))
        half = kernel // 2
        padding = choices.pick(f"p{x}", (0, 0, half, half, half, 1 if usual else kernel + 2))
        extent = (kernel - 1) * (dilation + 1) + 1
        least = max(1, extent - 2 * padding)
        size = choices.size(f"i{x}", least + {1: 200, 2: 36, 3: 6}[len(letters)], least)
        # Sometimes add one more window, which overhangs only the right edge.
        output = (size + 2 * padding - extent) // stride + choices.pick(f"o{x}", (1, 1, 1, 1, 1, 2))
        numbers = zip(keys, (size, output, kernel, stride, padding, dilation), strict=True)
        text += "".join(f"{key}{x}{number}" for key, number in numbers)
    return text


def read_channels(numbers: dict[str, int]) -> tuple[int, int, int, int | None]:
    """Validate and return mb, ic, oc and g."""
    ic = require_positive(numbers, "ic", "the number of input channels")
    oc = require_positive(numbers, "oc", "the number of output channels")
    groups = require_positive(numbers, "g", "the number of groups") if "g" in numbers else None
    for key in ("ic", "oc"):
        if groups and numbers[key] % groups:
            raise InputError(f"channels {key}{numbers[key]} are not divisible by g{groups} groups")
    return numbers.get("mb", DEFAULT_BATCH), ic, oc, groups


def read_axes(
    numbers: dict[str, int], may_drop_a_window: bool = False, is_reversed: bool = False
) -> tuple[Axis, ...]:
    """Deduce each axis that the descriptor mentions. h alone becomes 2D, and d alone 3D."""
    letters = "".join(c for c in "dhw" if _is_mentioned(numbers, c))
    if not letters:
        raise InputError("no spatial axis; give at least iw and kw, or ih and kh")
    return promotion(letters) * tuple(
        _deduce_reversed(numbers, c) if is_reversed else _deduce(numbers, c, may_drop_a_window)
        for c in letters
    )


def _valid_taps(axis: Axis) -> int:
    if min(axis.output, axis.kernel) > MOST_TAPS or max(axis) > LARGEST_INTEGER:
        return axis.output * axis.kernel  # The case is skipped, and counting would take too long.
    if axis.output < axis.kernel:
        return int(axis.tap_counts().sum())
    return sum(len(axis.reach(tap)[0]) for tap in range(axis.kernel))


def _is_mentioned(numbers: dict[str, int], letter: str) -> bool:
    return any(numbers.get(key + letter) for key in "iokpd") or numbers.get("s" + letter, 1) != 1


def _as_given(numbers: dict[str, int], x: str) -> Axis:
    stride = require_positive({f"s{x}": 1} | numbers, f"s{x}", "the stride")
    size = require_positive(numbers, f"i{x}", "the input size")
    kernel = require_positive(numbers, f"k{x}", "the kernel size")
    return Axis(
        size,
        numbers.get(f"o{x}", 0),
        kernel,
        stride,
        numbers.get(f"p{x}", 0),
        numbers.get(f"d{x}", 0),
    )


def _deduce_reversed(numbers: dict[str, int], x: str) -> Axis:
    given = _as_given(numbers, x)
    covered = (given.input - 1) * given.stride + given.extent
    size = given.output or covered - 2 * given.padding
    if size <= 0:
        raise InputError(f"p{x}{given.padding} leaves no output: the windows cover only {covered}")
    axis = given._replace(input=size, output=given.input)
    if given.output and f"p{x}" not in numbers:
        axis = axis._replace(padding=_divide_toward_zero(covered - size, 2))
    if axis.padding < 0 or axis.right_padding <= -axis.stride:
        raise InputError(
            f"o{x}{size} is too large: the windows of i{x}{given.input} cover only {covered}"
        )
    return axis


def _deduce(numbers: dict[str, int], x: str, may_drop_a_window: bool) -> Axis:
    axis = _as_given(numbers, x)
    size, kernel, stride = axis.input, axis.kernel, axis.stride
    fitting = _divide_toward_zero(size + 2 * axis.padding - axis.extent, stride) + 1
    if not axis.output:
        if fitting <= 0:
            raise InputError(
                f"the kernel is larger than the input: k{x}{kernel} covers {axis.extent}, "
                f"and i{x}{size} with its padding has {size + 2 * axis.padding}"
            )
        return axis._replace(output=fitting)
    if f"p{x}" not in numbers:
        axis = axis._replace(padding=_divide_toward_zero(axis.right_padding, 2))
    # oneDNN refuses these, and they are nearly always typing errors.
    slack = 1 if may_drop_a_window else 0
    if axis.padding < 0 or axis.right_padding <= -stride - slack:
        raise InputError(
            f"o{x}{axis.output} is too small: i{x}{size} has room for {fitting} windows"
        )
    return axis


def _divide_toward_zero(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)
