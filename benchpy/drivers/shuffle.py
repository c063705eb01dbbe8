"""Channel shuffle."""

from collections.abc import Iterator
from math import prod

from benchpy.drivers.base.common_options import attribute_options, data_pass_option, tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions, require_axis
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, integer
from benchpy.numerics.bounds import flushable
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.reference import shuffle as reference
from benchpy.tensors import named_fills, tags
from benchpy.tensors.spec import Role, TensorSpec


class Shuffle(Problem):
    """Channel shuffle: interleaves the groups of one axis."""

    driver = "shuffle"
    descriptor_help = DIMENSIONS_HELP
    examples = (
        "--group=58 8x116x28x28",
        "--dir=FWD_D,BWD_D --tag=abx,axb,aBx16b --group=80 8x240x28x28",
    )
    shape_dependent_options = ("axis", "group")

    shape: Dimensions
    dir: str = data_pass_option()
    dt: str = option(DATA_TYPE, "f32", "The data type.")
    tag: str = tag_option("abx", "every tensor")
    group: int = option(integer(1), 1, "The size of a group, not their number.")
    axis: int = option(integer(), 1, "The dimension that is shuffled.")
    attributes: Attributes = attribute_options()

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        return Dimensions.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        sizes = Dimensions.sample(choices).split("x")
        axis, group = (
            choices.pick("axis", [*range(len(sizes)), len(sizes) > 1]),
            choices.size("group", 20),
        )
        sizes[axis] = str(group * choices.size("groups", 9))
        options = {
            "dir": choices.word("dir", "FWD_D BWD_D"),
            "dt": choices.data_type("dt", "s8", "u8", "s32"),
            "tag": choices.tag("tag"),
            "group": group,
            "axis": int(axis),
        }
        return Sample(options, "x".join(sizes))

    @property
    def data_names(self) -> tuple[str, str]:
        """The names of this pass's input and output."""
        return ("diff_dst", "diff_src") if self.dir == "BWD_D" else ("src", "dst")

    def require_fit(self) -> None:
        require_axis(self.axis, self.shape.dims)
        if (length := self.shape.dims[self.axis]) % self.group:
            raise InputError(f"--group={self.group} does not divide {length}, the size of the axis")

    def own_tensors(self) -> dict[str, TensorSpec]:
        given = TensorSpec(Role.INPUT, self.shape.dims, self.dt, self.tag)
        if self.dir != "BWD_D":
            return {"src": given, "dst": given.as_output()}
        return {
            "diff_dst": given.as_gradient("dst", Role.INPUT),
            "diff_src": given.as_gradient("src", Role.OUTPUT),
        }

    def ops(self) -> int:
        """One move per element."""
        return self.shape.size

    def perf_columns(self) -> dict[str, str]:
        columns = {
            "dir": self.dir,
            "dt": self.dt,
            "tag": tags.expand(self.tag, len(self.shape.dims)),
        }
        return columns | {"group": str(self.group), "axis": str(self.axis)}

    def data_sets(self) -> DataSets:
        name, usual = self.data_names[0], DataSet()
        if self.dt == "s32":  # A move through f32 would lose the low bits of a large s32.
            usual = usual.changed(name, named_fills.extreme)
        return DataSets([usual], special=[usual.changed(name, named_fills.every_magnitude)])

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        (source, target), dims = self.data_names, self.shape.dims
        move = reference.backward if self.dir == "BWD_D" else reference.forward
        for chunk in chunks(dims[0], prod(dims[1:])) if self.axis else [slice(0, None)]:
            values = move(inputs[source][chunk], self.axis, self.group)
            yield Expectation(target, values, flushable(values, 0), chunk.start)
