"""Resizing images."""

from collections.abc import Iterator
from math import prod

from benchpy.drivers.base.common_options import data_pass_option, size_option, tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.resampling.bounds import Resampler
from benchpy.drivers.resampling.shape import KEYS, ResamplingShape
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.parallel import each_chunk
from benchpy.tensors import named_fills, tags
from benchpy.tensors.dtypes import is_integer
from benchpy.tensors.spec import Role, TensorSpec


class Resampling(Problem):
    """Resizing images, from the nearest input or by linear interpolation."""

    driver = "resampling"
    descriptor_help = (
        "mb batch (2), ic channels, id, ih and iw input sizes, od, oh and ow output sizes: w alone "
        "is 1D, h alone a square, and d alone a cube. nNAME ends the descriptor with a name."
    )
    descriptor_keys = KEYS
    examples = (
        "--alg=nearest,linear mb4ic64ih64oh128",
        "--dir=FWD_D,BWD_D --tag=axb --alg=linear ic19ih9iw7oh4ow18",
    )
    takes_post_ops = True

    shape: ResamplingShape
    dir: str = data_pass_option()
    sdt: str = option(DATA_TYPE, "f32", "The type of src and of its gradient.")
    ddt: str = option(DATA_TYPE, "f32", "The type of dst and of its gradient.")
    tag: str = tag_option("abx", "every tensor")
    alg: str = option(choice("nearest", "linear", prefix="resampling_"), "nearest", "The method.")
    mb_override: int = size_option("mb")

    @classmethod
    def read_shape(cls, descriptor: str) -> ResamplingShape:
        return ResamplingShape.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        direction = choices.word("dir", "FWD_D FWD_I BWD_D BWD_D")
        integers = () if direction == "BWD_D" else ("s8", "u8")
        dtype = choices.data_type("sdt", *integers)
        options = {
            "dir": direction,
            "alg": choices.word("alg", "nearest linear"),
            "tag": choices.tag("tag"),
            "sdt": dtype,
            "ddt": choices.pick("ddt", (dtype, dtype, dtype, "f32", *integers[:1])),
        }
        letters = choices.pick("axes", ("w", "hw", "hw", "dhw"))
        most = (300, 40, 9)[len(letters) - 1]
        sizes = "".join(f"{s}{x}{choices.size(s + x, most)}" for x in letters for s in "io")
        descriptor = f"mb{choices.size('mb', 3)}ic{choices.size('ic', 40)}{sizes}"
        return Sample(options | (choices.post_ops() if integers else {}), descriptor)

    def has_types(self) -> bool:
        return self.dir != "BWD_D" or not (is_integer(self.sdt) or is_integer(self.ddt))

    def own_tensors(self) -> dict[str, TensorSpec]:
        src = TensorSpec(Role.INPUT, self.shape.src, self.sdt, self.tag)
        dst = TensorSpec(Role.OUTPUT, self.shape.dst, self.ddt, self.tag)
        if self.dir != "BWD_D":
            return {"src": src, "dst": dst}
        return {
            "diff_dst": dst.as_gradient("dst", Role.INPUT),
            "diff_src": src.as_gradient("src", Role.OUTPUT),
        }

    @property
    def data_names(self) -> tuple[str, str]:
        """The tensor that is read, and the one that is written."""
        return ("diff_dst", "diff_src") if self.dir == "BWD_D" else ("src", "dst")

    def ops(self) -> int:
        """Count, per element of dst, a product and a sum for each input; or one for the nearest."""
        return prod(self.shape.dst) * (2 << len(self.shape.axes) if self.alg == "linear" else 1)

    def perf_columns(self) -> dict[str, str]:
        tag = tags.expand(self.tag, len(self.shape.src))
        return {"dir": self.dir, "sdt": self.sdt, "ddt": self.ddt, "tag": tag, "alg": self.alg}

    def data_sets(self) -> DataSets:
        changes = (named_fills.few_non_finite, named_fills.huge)
        special = [DataSet().changed(self.data_names[0], x, named_fills.tiny) for x in changes]
        return DataSets(special=special)

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        resampler = Resampler(self.shape, self.alg == "linear", self.dir == "BWD_D")

        def of_images(chunk: slice) -> Expectation:
            found = resampler.expect(inputs[self.data_names[0]][chunk], self.sdt == "s32")
            return found._replace(first=chunk.start)

        image = self.shape.ic * prod(map(max, self.shape.axes))
        return each_chunk(of_images, self.shape.mb, image)
