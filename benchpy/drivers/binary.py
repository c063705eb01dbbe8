"""An element-wise operation on two tensors."""

from collections.abc import Iterator
from math import prod

import numpy as np

from benchpy.drivers.base.broadcasts import BROADCAST_HELP, Pair, described, part
from benchpy.drivers.base.common_options import attribute_options, operand_tags_option, tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.errors import InputError
from benchpy.grammar.attributes import BINARY_ALGORITHMS, Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, STRIDES, choice, per_tensor
from benchpy.numerics import binary_bounds, ties
from benchpy.numerics.binary_bounds import COMPARISONS
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import Quantizable
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import binary as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer, is_signed
from benchpy.tensors.spec import Role, TensorSpec

_SOURCES, _SCALES = ("src0", "src1"), ("src_scales", "src1_scales")
_ALGORITHMS = choice(*BINARY_ALGORITHMS, "select", prefix="binary_")
# Among fewer random values, a comparison may never come out one way or the other.
_FEW_VALUES = 64
_SMALL_HINT = "This data has a few small whole numbers, so operands are often equal."
_NEAR_HINT = "These operands differ only in their last bits."


class Binary(Problem):
    """An element-wise operation on two tensors, either of which may broadcast."""

    driver = "binary"
    descriptor_help = f"SRC0:SRC1, as in 8x64x56x56:1x64. Sizes are equal, or 1. {BROADCAST_HELP}"
    examples = (
        "--alg=add,mul 8x256x56x56:1x256",
        "--sdt=u8:s8 --ddt=s8 --stag=axb:axb --attr-scales=src1:common:0.5 2x19x7x7:2x19x7x7",
    )
    takes_post_ops = True

    shape: Pair
    sdt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "SRC0", "SRC1"), ("f32", "f32"), "The sources' types."
    )
    ddt: str = option(DATA_TYPE, "f32", "The destination's type.")
    stag: tuple[str, ...] = operand_tags_option("SRC0", "SRC1")
    dtag: str = tag_option("any", "the destination")
    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC0", "SRC1", "DST"),
        ((),) * 3,
        "AxBx.. in place of a tag.",
        "strides",
    )
    alg: str = option(_ALGORITHMS, "add", "select takes src0 where a condition is not zero.")
    attributes: Attributes = attribute_options()
    inplace: bool = option(BOOLEAN, False, "The output overwrites src0.")

    @classmethod
    def read_shape(cls, descriptor: str) -> Pair:
        shape = Pair.read(descriptor, "SRC0", "SRC1")
        for sizes in zip(shape.first, shape.second, strict=True):
            if sizes[0] != sizes[1] and 1 not in sizes:
                raise InputError(f"the sizes {sizes[0]} and {sizes[1]} differ, and neither is 1")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        first, second = Pair.sample(choices)
        options = {
            "alg": choices.pick("alg", ("add", "mul", *BINARY_ALGORITHMS, "select")),
            "stag": f"{choices.tag('stag')}:{choices.tag('second tag', 'any')}",
            "dtag": choices.word("dtag", "any any any any abx axb"),
        }
        if choices.pick("types", (False, False, True)):
            *sources, dst = (choices.data_type(f"type {n}", "s8", "u8", "s32") for n in range(3))
            scales = choices.pick("scales", ("", "src:common:0.5+src1:common:0.3"))
            options |= {"sdt": ":".join(sources), "ddt": dst, "attr_scales": scales}
        elif choices.pick("src0 broadcasts", (False, False, False, True)):
            first, second = second, first
        else:
            options["inplace"] = choices.word("inplace", "false false true")
        return Sample(options | choices.post_ops(), described(first, second))

    def why_invalid(self) -> str:
        broadcasts, strides = self.shape.first != self.shape.dims, self.tensor_strides
        is_alike = self.dtag in (tags.ANY, self.stag[0]) and strides[2] in ((), strides[0])
        return first_that_holds(
            {
                "in place, src0 and dst need the same type, layout and shape": self.inplace
                and (broadcasts or self.sdt[0] != self.ddt or not is_alike),
                "a sum post-op needs a src0 that does not broadcast": broadcasts
                and any(each.kind == "sum" for each in self.attributes.post_ops),
            }
        )

    def quantizable(self) -> dict[str, Quantizable]:
        return {"src": Quantizable("src0"), "src1": Quantizable("src1")}

    def steps_before_post_ops(self) -> list[Step]:
        return []

    def own_tensors(self) -> dict[str, TensorSpec]:
        described = zip(self.shape.operands, self.sdt, self.stag, self.tensor_strides, strict=False)
        src0, src1 = (TensorSpec(Role.INPUT, *each, tag_option="stag") for each in described)
        specs = {"src0": src0, "src1": src1}
        if self.alg == "select":
            specs["condition"] = src0._replace(dtype="s8", strides=())
        dst = TensorSpec(
            Role.OUTPUT,
            self.shape.dims,
            self.ddt,
            self.dtag,
            self.tensor_strides[2],
            tag_option="dtag",
        )
        if self.inplace:
            dst = dst._replace(tag=src0.tag, strides=src0.strides, overwrites="src0")
        return specs | {"dst": dst}

    def ops(self) -> int:
        return self.shape.size

    def perf_columns(self) -> dict[str, str]:
        *stag, dtag = (tags.expand(tag, len(self.shape.dims)) for tag in (*self.stag, self.dtag))
        types = {"sdt": ":".join(self.sdt), "ddt": self.ddt}
        return types | {"stag": ":".join(stag), "dtag": dtag, "alg": self.alg}

    def data_sets(self) -> DataSets:
        def with_sources(*sources: fills.Fill, hint: str = "") -> DataSet:
            own_fills = dict(zip(_SOURCES, sources, strict=True)) | {"condition": _conditions}
            return DataSet(own_fills=own_fills, hint=hint)

        usual = with_sources(fills.dense, fills.dense)
        small = (fills.whole(3, is_signed(each)) for each in self.sdt)
        default = [usual, with_sources(*small, hint=_SMALL_HINT)]
        if self.alg in ("add", "sub") and ties.has_ties(self.ddt):
            addends = (ties.addends(2, each, self.ddt) for each in self.sdt)
            default.append(with_sources(*addends, hint=ties.HINT))
        if self.alg in COMPARISONS and min(map(prod, self.shape.operands)) < _FEW_VALUES:
            default += [with_sources(_all(a), _all(b)) for a, b in ((0, 0), (0, 1), (1, 0))]
        if self.alg in COMPARISONS and self.sdt == ("f32", "f32"):
            default.append(with_sources(_nearly_equal, _nearly_equal, hint=_NEAR_HINT))
        special = usual
        for name, dtype in zip(_SOURCES, self.sdt, strict=True):
            change = named_fills.extreme if is_integer(dtype) else named_fills.every_magnitude
            special = special.changed(name, change)
        return DataSets(default, special=[special])

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        def of_chunk(chunk: slice) -> Expectation:
            first, second = (
                binary_bounds.scaled(part(inputs[name], chunk), inputs.get(scale))
                for name, scale in zip(_SOURCES, _SCALES, strict=True)
            )
            if self.alg == "select":
                found = binary_bounds.selected(part(inputs["condition"], chunk), first, second)
            else:
                values = reference.forward(self.alg, first[0], second[0])
                found = binary_bounds.of_result(values, self.alg, first, second)
            return found._replace(first=chunk.start)

        return each_chunk(of_chunk, self.shape.dims[0], prod(self.shape.dims[1:]))


def _conditions(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.choice(np.array([0, 0, 0, 1, 2, -1], np.int8), shape)


def _nearly_equal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(2**10 + rng.integers(8, size=shape, dtype=np.int8) * np.float32(2.0**-13))


def _all(value: int) -> fills.Fill:
    return lambda rng, shape: np.full(shape, value, np.int8)
