"""Convolution."""

from benchpy.drivers.base.common_options import attribute_options, size_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.weighted import Math, Weighted
from benchpy.drivers.base.window import (
    AXIS_HELP,
    AXIS_KEYS,
    WindowShape,
    read_axes,
    read_channels,
    sample_axes,
    sample_channels,
)
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.descriptor import read_keyed
from benchpy.grammar.options import option
from benchpy.grammar.values import STRIDES, choice, per_tensor
from benchpy.reference import conv as reference


class Conv(Weighted):
    """Convolution in 1D to 3D, with groups, dilation and uneven padding."""

    driver = "conv"
    descriptor_help = f"g groups, mb batch (2), ic and oc channels over all groups. {AXIS_HELP}"
    descriptor_keys = ("g", "mb", "ic", "oc", *AXIS_KEYS)
    examples = (
        "mb8ic3ih227oc96kh11sh4",
        "--dir=BWD_D,BWD_WB --stag=axb --dtag=axb g32ic32ih56oc32kh3ph1",
        "--dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-post-ops=sum+relu ic64ih56oc64kh3ph1",
        "--backend=native,onednn --csv=perf.csv resnet50",
    )

    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC", "WEI", "DST"), ((),) * 3, "AxBx.. in place of a tag.", "strides"
    )
    alg: str = option(
        choice("direct", "wino", "auto", prefix="convolution_"),
        "direct",
        "wino is Winograd's algorithm; auto lets the back end choose.",
    )
    attributes: Attributes = attribute_options()
    mb_override: int = size_option("mb")

    @classmethod
    def read_shape(cls, descriptor: str) -> WindowShape:
        numbers, name = read_keyed(descriptor, cls.descriptor_keys)
        mb, ic, oc, groups = read_channels(numbers)
        return WindowShape(mb, ic, read_axes(numbers), oc, groups, name)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        channels, options = sample_channels(choices), cls.sample_options(choices)
        wino = "" if "s" in options["dt"] else " wino"  # Integer types have no Winograd.
        options["alg"] = choices.word("alg", "direct direct direct auto" + wino)
        return Sample(options, channels + sample_axes(choices))

    def strides_of_tensors(self) -> tuple[tuple[int, ...], ...]:
        return self.tensor_strides

    def math(self) -> Math:
        return Math.of_windows(reference, self.shape)
