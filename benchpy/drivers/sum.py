"""The weighted sum of several tensors."""

from collections.abc import Iterator
from math import prod

import numpy as np

from benchpy.drivers.base.common_options import attribute_options
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.multi_input import (
    UNDEFINED,
    MultiInput,
    destination_tag_option,
    leading_tag,
    source_tags_option,
)
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, per_input, real
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, as_f32, is_short
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.reference import sum as reference
from benchpy.tensors import tags
from benchpy.tensors.dtypes import is_integer
from benchpy.tensors.spec import Role, TensorSpec


class Sum(MultiInput):
    """The sum of several tensors, each times a scale."""

    driver = "sum"
    descriptor_help = DIMENSIONS_HELP
    examples = (
        "8x256x56x56",
        "--sdt=f32:bf16:s8 --ddt=f32,u8 --dtag=axb --scales=0.25:2:1 2x19x7x7",
    )
    shape_dependent_options = ("sdt", "stag", "scales")

    shape: Dimensions
    sdt: tuple[str, ...] = option(
        per_input(DATA_TYPE), ("f32", "f32"), "A type for each source, which sets their number."
    )
    ddt: str = option(DATA_TYPE, "f32", "The destination's type, if it has a --dtag.")
    stag: tuple[str, ...] = source_tags_option()
    dtag: str = destination_tag_option()
    factors: tuple[float, ...] = option(
        per_input(real()), (1.0,), "One for each source, or for all.", "scales", always_printed=True
    )
    attributes: Attributes = attribute_options()
    inplace: bool = option(BOOLEAN, False, "The output overwrites the first source.")

    def __post_init__(self) -> None:
        self.spell_tags(self.stag)
        if len(set(self.factors)) == 1:
            object.__setattr__(self, "factors", self.factors[:1])

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        return Dimensions.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        count = choices.pick("sources", (1, 2, 2, 2, 3, 4, 9))
        mixes = choices.pick("types", (False, False, True))
        types = [
            choices.data_type(f"type {number}", "s8", "u8", "s32") if mixes else "f32"
            for number in range(count + 1)
        ]
        options = cls.sample_layouts(choices, count) | {
            "sdt": ":".join(types[1:]),
            "ddt": types[0],
            "scales": ":".join(choices.word(f"scale {n}", "1 1 0.25 -2 0.3") for n in range(count)),
            "inplace": choices.word("inplace", "false true"),
        }
        return Sample(options, Dimensions.sample(choices))

    @property
    def source_count(self) -> int:
        return len(self.sdt)

    @property
    def terms(self) -> int:
        return self.source_count

    @property
    def scales(self) -> tuple[float, ...]:
        """The scale of each source."""
        return tuple(map(as_f32, self.for_each_source("scales", self.factors)))

    def require_fit(self) -> None:
        self.for_each_source("stag", self.stag)
        self.for_each_source("scales", self.factors)

    def why_invalid(self) -> str:
        if self.inplace and (self.sdt[0] != self.ddt or self.dtag not in (tags.ANY, self.stag[0])):
            return "in place, dst needs the first source's --ddt, and its --dtag or any"
        return ""

    def own_tensors(self) -> dict[str, TensorSpec]:
        layouts = zip(self.sdt, self.for_each_source("stag", self.stag), strict=True)
        sources = [TensorSpec(Role.INPUT, self.shape.dims, *each) for each in layouts]
        dst = TensorSpec(Role.OUTPUT, self.shape.dims, self.ddt, self.dtag)
        if self.dtag == UNDEFINED:
            dst = dst._replace(dtype=self.sdt[0], tag=leading_tag(sources))
        elif self.inplace:
            dst = dst._replace(tag=self.stag[0], overwrites="src_0")
        return dict(zip(self.source_names, sources, strict=True)) | {"dst": dst}

    def ops(self) -> int:
        """Count a product for each source and the additions between them, per element."""
        return self.shape.size * (2 * self.source_count - 1)

    def perf_columns(self) -> dict[str, str]:
        return self.layout_columns()

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        """Yield the sums and their bounds.

        In any order of summation, a term is rounded by its conversion, by its product, and by at
        most `source_count - 1` additions.
        """
        dims, sizes = self.shape.dims, np.abs(self.scales).tolist()
        has_short_scales = is_short(np.array(self.scales)).all()
        has_integers = all(map(is_integer, self.sdt))
        may_be_exact = has_short_scales and (has_integers or self.tensors()["dst"].dtype != "f32")
        for chunk in chunks(dims[0], prod(dims[1:])):
            sources = [inputs[name][chunk] for name in self.source_names]
            magnitude = reference.forward([np.abs(each) for each in sources], sizes)
            bound = (self.source_count + 1) * UNIT_ROUNDOFF * np.nan_to_num(magnitude, posinf=0)
            bound += SMALLEST_NORMAL * (self.source_count + sum(sizes))
            if may_be_exact:
                is_exact = is_short(magnitude)
                for source, scale in zip(sources, self.scales, strict=True):
                    is_exact &= is_short(source * np.float64(scale))
                bound[is_exact] = 0
            yield Expectation("dst", reference.forward(sources, self.scales), bound, chunk.start)
