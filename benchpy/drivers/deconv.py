"""Deconvolution."""

from benchpy.drivers.base.common_options import attribute_options, size_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.weighted import Math, Weighted
from benchpy.drivers.base.window import (
    WindowShape,
    read_axes,
    read_channels,
    sample_axes,
    sample_channels,
)
from benchpy.drivers.conv import Conv
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.descriptor import read_keyed
from benchpy.grammar.options import option
from benchpy.grammar.values import choice
from benchpy.reference import deconv as reference


class Deconv(Weighted):
    """Transposed convolution: each input spreads over a window of the output."""

    driver = "deconv"
    descriptor_help = Conv.descriptor_help
    descriptor_keys = Conv.descriptor_keys
    examples = (
        "mb8ic256ih16oc128kh4sh2ph1",
        "--dir=BWD_D,BWD_WB --stag=axb --dtag=axb ic64ih28oc32kh2sh2",
    )

    alg: str = option(
        choice("direct", "wino", prefix="deconvolution_"), "direct", "wino is Winograd's algorithm."
    )
    attributes: Attributes = attribute_options()
    mb_override: int = size_option("mb")

    @classmethod
    def read_shape(cls, descriptor: str) -> WindowShape:
        numbers, name = read_keyed(descriptor, cls.descriptor_keys)
        mb, ic, oc, groups = read_channels(numbers)
        axes = read_axes(numbers, is_reversed=True)
        return WindowShape(mb, ic, axes, oc, groups, name, is_reversed=True)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        channels, options = sample_channels(choices), cls.sample_options(choices)
        wino = "" if "s" in options["dt"] else " wino"  # Integer types have no Winograd.
        options["alg"] = choices.word("alg", "direct direct direct" + wino)
        return Sample(options, channels + sample_axes(choices, keys="oikspd"))

    def math(self) -> Math:
        return Math.of_windows(reference, self.shape)
