"""Layer normalization, and RMS normalization."""

from math import prod

from benchpy.drivers.base.common_options import attribute_options, norm_pass_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.normalization import (
    Normalization,
    inplace_option,
    tags_option,
    types_option,
)
from benchpy.drivers.base.shapes import Dimensions
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, TAG, Grammar, letters, real, show_real
from benchpy.numerics.bounds import as_f32
from benchpy.tensors import tags
from benchpy.tensors.spec import Role, TensorSpec

_LIKE_SOURCE = "undef"
_STATISTICS_TAG = Grammar("TAG", lambda text: text if text == _LIKE_SOURCE else TAG.read(text))


class Lnorm(Normalization):
    """Layer normalization along the last dimension, or RMS normalization."""

    driver = "lnorm"
    descriptor_help = "2 to 12 sizes joined by x, such as 8x128x768. _nNAME ends it with a name."
    examples = (
        "--flags=CH 4096x768",
        "--dir=FWD_I,BWD_DW --dt=f32,bf16 --flags=CM --eps=1e-6 2x128x4096",
    )
    post_op_channel_axis = -1

    shape: Dimensions
    dir: str = norm_pass_option()
    dt: tuple[str, ...] = types_option()
    tag: tuple[str, ...] = tags_option(one_stands_for_both=False)
    stat_tag: str = option(
        _STATISTICS_TAG, tags.ANY, "The statistics' layout; undef follows src.", "stat_tag"
    )
    ss_dt: str = option(DATA_TYPE, "f32", "The type of scale and shift.", "ss_dt")
    flags: str = option(
        letters("GCHM", aliases={"s": "CH"}),
        "",
        "G given statistics, C scale, H shift, M no mean (RMS normalization).",
    )
    epsilon: float = option(real(0), 1 / 16, "It is added to the variance.", "eps")
    attributes: Attributes = attribute_options()
    inplace: bool = inplace_option()

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        shape = Dimensions.read(descriptor)
        if len(shape.dims) < 2:
            raise InputError(f"it needs two dimensions or more; one row is 1x{shape.dims[0]}")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = cls.sample_options(choices, "GCHM") | {
            "stat_tag": choices.word("stat_tag", "any any undef abx axb"),
            "ss_dt": choices.data_type("ss_dt"),
            "eps": choices.word("eps", "0.0625 1e-5"),
        }
        rank = choices.pick("rank", (2, 2, 3, 4))
        rows = [choices.size(f"size {dim}", (70, 18, 6)[rank - 2]) for dim in range(rank - 1)]
        return Sample(options, "x".join(map(str, [*rows, choices.size("channels", 700)])))

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def grouped_dims(self) -> tuple[int, int, int, int]:
        return prod(self.dims[:-1]), 1, self.dims[-1], 1

    @property
    def eps(self) -> float:
        return as_f32(self.epsilon)

    @property
    def row_order(self) -> str:
        """The plain tag of the dimensions before the last, in the order that src has them."""
        order = tags.resolve(self.tag[0], len(self.dims))[0].lower()
        return order.replace(tags.LETTERS[len(self.dims) - 1], "")

    def statistic_spec(self) -> TensorSpec:
        tag = self.row_order if self.stat_tag == _LIKE_SOURCE else self.stat_tag
        return TensorSpec(Role.INPUT, self.dims[:-1], "f32", tag, tag_option="stat_tag")

    def parameter_spec(self) -> TensorSpec:
        return TensorSpec(Role.INPUT, self.dims[-1:], self.ss_dt)

    def perf_columns(self) -> dict[str, str]:
        own = {"stat_tag": self.stat_tag, "flags": self.flags, "eps": show_real(self.epsilon)}
        return super().perf_columns() | own
