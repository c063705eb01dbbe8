"""Concatenation."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Self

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
from benchpy.drivers.base.shapes import Dimensions, require_axis
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.descriptor import read_dimension_lists
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, integer
from benchpy.numerics import epilogue
from benchpy.numerics.bounds import conversion_error, flushable
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import Quantizable
from benchpy.reference import concat as reference
from benchpy.tensors import named_fills
from benchpy.tensors.spec import Role, TensorSpec


@dataclass(frozen=True)
class ConcatShape:
    sources: tuple[tuple[int, ...], ...]
    name: str = ""

    def resized(self, key: str, size: int) -> Self:
        return self

    def __str__(self) -> str:
        first = (str(Dimensions(dims)) for dims in self.sources[:-1])
        return ":".join([*first, str(Dimensions(self.sources[-1], self.name))])


class Concat(MultiInput):
    """Joins tensors along one axis."""

    driver = "concat"
    descriptor_help = (
        "The shape of each source, joined by colons, such as 2x16x5x5:2x8x5x5. Shorter ones get "
        "trailing 1s. _nNAME ends it with a name."
    )
    examples = (
        "8x64x28x28:8x128x28x28:8x32x28x28",
        "--stag=axb --dtag=undef,aBx16b --attr-scales=,msrc0:common:0.5 2x19x7x7:2x13x7x7",
    )
    shape_dependent_options = ("axis", "stag")

    shape: ConcatShape
    sdt: str = option(DATA_TYPE, "f32", "The type of every source.")
    ddt: str = option(DATA_TYPE, "f32", "The destination's type, if it has a --dtag.")
    stag: tuple[str, ...] = source_tags_option()
    dtag: str = destination_tag_option()
    axis: int = option(integer(), 1, "The dimension along which the sources follow each other.")
    attributes: Attributes = attribute_options()

    def __post_init__(self) -> None:
        self.spell_tags(self.stag)
        if self.dtag == UNDEFINED:  # --ddt has no effect then, and benchdnn does not print it.
            object.__setattr__(self, "ddt", "f32")

    @classmethod
    def read_shape(cls, descriptor: str) -> ConcatShape:
        sources, name = read_dimension_lists(descriptor)
        rank = max(map(len, sources))
        return ConcatShape(tuple(dims + (1,) * (rank - len(dims)) for dims in sources), name)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        sizes, count = Dimensions.sample(choices).split("x"), choices.size("sources", 4)
        axis = int(choices.pick("axis", [*range(len(sizes)), len(sizes) > 1]))
        lengths = (
            choices.size(f"length {number}", 34, int(number == 0)) for number in range(count)
        )
        shapes = ("x".join([*sizes[:axis], str(each), *sizes[axis + 1 :]]) for each in lengths)
        options = {name: choices.data_type(name, "s8", "u8", "s32") for name in ("sdt", "ddt")}
        options["attr_scales"] = choices.pick("scales", ("", "", "", "msrc0:common:0.3"))
        return Sample(
            options | cls.sample_layouts(choices, count) | {"axis": axis}, ":".join(shapes)
        )

    @property
    def source_count(self) -> int:
        return len(self.shape.sources)

    def require_fit(self) -> None:
        first, axis = self.shape.sources[0], self.axis
        require_axis(axis, first)
        self.for_each_source("stag", self.stag)
        for dims in self.shape.sources:
            if dims[:axis] + dims[axis + 1 :] != first[:axis] + first[axis + 1 :]:
                shapes = " and ".join(str(Dimensions(each)) for each in (first, dims))
                raise InputError(f"{shapes} may differ only along --axis={axis}")

    def quantizable(self) -> dict[str, Quantizable]:
        return {f"msrc{number}": Quantizable(name) for number, name in enumerate(self.source_names)}

    def own_tensors(self) -> dict[str, TensorSpec]:
        layouts = zip(self.shape.sources, self.for_each_source("stag", self.stag), strict=True)
        sources = [TensorSpec(Role.INPUT, dims, self.sdt, tag) for dims, tag in layouts]
        dims = tuple(
            sum(sizes) if dim == self.axis else sizes[0]
            for dim, sizes in enumerate(zip(*self.shape.sources, strict=True))
        )
        dst = TensorSpec(Role.OUTPUT, dims, self.ddt, self.dtag)
        if self.dtag == UNDEFINED:
            dst = dst._replace(dtype=self.sdt, tag=leading_tag(sources))
            dst = dst if self.joins_whole_blocks(dst.tag) else dst._replace(tag="abx")
        return dict(zip(self.source_names, sources, strict=True)) | {"dst": dst}

    def joins_whole_blocks(self, tag: str) -> bool:
        """Whether every source starts at a block boundary in a dst with this tag."""
        layout = TensorSpec(Role.INPUT, self.shape.sources[0], self.sdt, tag).layout
        if not layout or self.axis >= len(layout.shape):
            return True
        block = layout.dim_blocks[self.axis][0].unit
        return all(dims[self.axis] % block == 0 for dims in self.shape.sources[:-1])

    def ops(self) -> int:
        """One move per element, and one more where there is a scale."""
        scaled = (f"msrc{number}_scales" in self.operands for number in range(self.source_count))
        pairs = zip(self.shape.sources, scaled, strict=True)
        return sum(prod(dims) * (2 if is_scaled else 1) for dims, is_scaled in pairs)

    def perf_columns(self) -> dict[str, str]:
        return self.layout_columns() | {"axis": str(self.axis)}

    def data_sets(self) -> DataSets:
        if self.sdt != "s32":
            return super().data_sets()
        # A move through f32 would lose the low bits of a large s32.
        large = DataSet(changes=dict.fromkeys(self.source_names, (named_fills.extreme,)))
        return super().data_sets()._replace(default=[DataSet(), large])

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        """Yield one expectation per source, since each fills one range of dst's axis."""
        first, converts = 0, self.tensors()["dst"].dtype != self.sdt
        for number, name in enumerate(self.source_names):
            values, scale = reference.forward([inputs[name]], self.axis), f"msrc{number}_scales"
            is_rounded = self.sdt == "s32" and (converts or scale in inputs)
            bound = flushable(values, conversion_error(values) if is_rounded else np.zeros(()))
            found = Expectation("dst", values, bound, first, self.axis)
            if scale in inputs and values.size:
                found = epilogue.after([epilogue.Step("mul", scale)], found, inputs)
            yield found
            first += values.shape[self.axis]
