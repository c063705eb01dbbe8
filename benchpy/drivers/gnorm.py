"""Group normalization."""

from dataclasses import dataclass
from math import prod

from benchpy.drivers.base.common_options import attribute_options, norm_pass_option, size_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.normalization import (
    Normalization,
    inplace_option,
    tags_option,
    types_option,
)
from benchpy.drivers.base.shapes import IMAGE_HELP, ImageShape
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import letters
from benchpy.numerics.bounds import as_f32
from benchpy.tensors.spec import Role, TensorSpec


@dataclass(frozen=True)
class GnormShape(ImageShape):
    g: int = 0
    eps: float = 1 / 16

    def __str__(self) -> str:
        """benchdnn prints g before ic."""
        text = super().__str__().replace(f"g{self.g}", "", 1)
        return text.replace("ic", f"g{self.g}ic", 1)


class Gnorm(Normalization):
    """Group normalization: each image has statistics for each group of channels."""

    driver = "gnorm"
    descriptor_help = f"g groups, {IMAGE_HELP} eps is added to the variance (0.0625)."
    descriptor_keys = GnormShape.keys()
    examples = (
        "--flags=CH g32ic320ih64eps1e-5",
        "--dir=FWD_D,BWD_DW --tag=abx,axb --flags=,CH mb4g3ic18ih7",
    )

    shape: GnormShape
    dir: str = norm_pass_option()
    dt: tuple[str, ...] = types_option()
    tag: tuple[str, ...] = tags_option(one_stands_for_both=True)
    flags: str = option(
        letters("GCH", aliases={"s": "CH"}), "", "G given statistics, C scale, H shift."
    )
    mb_override: int = size_option("mb")
    attributes: Attributes = attribute_options()
    inplace: bool = inplace_option()

    @classmethod
    def read_shape(cls, descriptor: str) -> GnormShape:
        shape = GnormShape.read(descriptor)
        if not shape.g:
            raise InputError("g (the number of groups) is missing, or 0")
        if shape.ic % shape.g:
            raise InputError(f"g{shape.g} does not divide ic{shape.ic}")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        image = ImageShape.read(ImageShape.sample(choices))
        groups = choices.size("g", 9)
        channels = groups * -(-image.ic // groups)
        eps = choices.pick("eps", (1 / 16, 1e-5))
        shape = GnormShape(image.mb, channels, image.spatial, "", groups, eps)
        return Sample(cls.sample_options(choices, "GCH"), str(shape))

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def grouped_dims(self) -> tuple[int, int, int, int]:
        shape = self.shape
        return shape.mb, shape.g, shape.ic // shape.g, prod(shape.spatial)

    @property
    def eps(self) -> float:
        return as_f32(self.shape.eps)

    def statistic_spec(self) -> TensorSpec:
        return TensorSpec(Role.INPUT, self.grouped_dims[:2], "f32", axis_names=("image", "group"))

    def parameter_spec(self) -> TensorSpec:
        return TensorSpec(Role.INPUT, (self.shape.ic,), "f32")

    def perf_columns(self) -> dict[str, str]:
        return super().perf_columns() | {"flags": self.flags}
