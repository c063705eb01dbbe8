"""Inner product."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, prod

from benchpy.drivers.base.common_options import attribute_options, size_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.shapes import IMAGE_HELP, ImageShape
from benchpy.drivers.base.weighted import Math, Weighted
from benchpy.drivers.base.window import WindowShape
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.reference import ip as reference
from benchpy.reference.window import Axis, input_shape


@dataclass(frozen=True)
class _Descriptor(ImageShape):
    oc: int = 0


@dataclass(frozen=True)
class IpShape(WindowShape):
    """A convolution with one window, whose dst has no spatial axes."""

    @property
    def dst(self) -> tuple[int, ...]:
        return super().dst[:2]

    @cached_property
    def valid_taps(self) -> int:
        return prod(input_shape(self.axes))

    def __str__(self) -> str:
        return str(_Descriptor(self.mb, self.ic, input_shape(self.axes), self.name, self.dst[1]))


class Ip(Weighted):
    """Inner product: a fully connected layer."""

    driver = "ip"
    descriptor_help = f"oc outputs, {IMAGE_HELP}"
    descriptor_keys = _Descriptor.keys()
    most_cheap_ops = inf
    examples = (
        "mb32ic2048oc1000",
        "--dir=FWD_B,BWD_D,BWD_WB mb8ic256ih6oc4096",
        "--dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-post-ops=relu mb64ic768oc3072",
    )

    attributes: Attributes = attribute_options()
    mb_override: int = size_option("mb")

    @classmethod
    def read_shape(cls, descriptor: str) -> IpShape:
        given = _Descriptor.read(descriptor)
        if not given.oc:
            raise InputError("oc (the number of outputs) is missing or 0")
        axes = tuple(Axis(size, 1, size) for size in given.spatial)
        return IpShape(given.mb, given.ic, axes, given.oc, name=given.name)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        letters = choices.pick("axes", ("", "", "", "w", "hw", "dhw"))
        spatial = "".join(f"i{x}{choices.size(f'i{x}', 9 - 2 * len(letters))}" for x in letters)
        mb, ic, oc = (
            choices.size("mb", 70),
            choices.size("ic", 70 if letters else 400),
            choices.size("oc", 200),
        )
        return Sample(cls.sample_options(choices), f"mb{mb}ic{ic}{spatial}oc{oc}")

    def math(self) -> Math:
        return Math(reference.forward, reference.backward_data, reference.backward_weights)
