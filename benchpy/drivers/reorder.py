"""Reorder: a copy into another layout and data type."""

import re
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Self

import numpy as np

from benchpy.drivers.base.common_options import attribute_options, tag_option
from benchpy.drivers.base.fuzz_choices import TAGS, FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.errors import InputError, quoted
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, STRIDES, Grammar, choice, integer, per_tensor
from benchpy.numerics import epilogue
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, as_f32, flushable
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import ANY_MASK, Quantizable
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import reorder as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import (
    COMMON_TYPES,
    SUPPORTED_TYPES,
    Array,
    is_integer,
    is_packed,
    is_signed,
    numpy_type,
)
from benchpy.tensors.spec import Role, TensorSpec

# The seven roundings: a subtraction, two products, an addition, a reciprocal, the product with it,
# and a last addition.
_ARITHMETIC_ERROR = 7 * UNIT_ROUNDOFF
# Values halfway between two neighbours of an integer type, of bf16 or of f16, including those at
# the ends of each type's range.
_TIES = [0.5, 1.5, 2.5, 126.5, 127.5, 128.5, 254.5, 255.5, 257, 259, 2049, 2051, 32767.5, 65519]
_SPECIAL_VALUES = [0, 65520, 2**31, *_TIES, *(-each for each in (2**31, *_TIES))]

# The factor by which each compensation multiplies its sum. s8s8_comp undoes the shift of an s8
# source by 128. zp_comp is multiplied by a zero point later.
COMPENSATION_FACTORS = {"s8s8_comp": -128, "zp_comp": -1}

_RARE_TAGS = ("bax", "aBx12b", "Abx8a", "ABx16a16b", "ABx4b16a4b")
_SAMPLE_SCALES = ("", "src:common:0.3", "src:per_dim_1", "dst:per_dim_0", "src:3+dst:per_dim_2")
_SAMPLE_ZERO_POINTS = ("", "", "src:common:3", "src:per_dim_1+dst:per_dim_0")


def _read_compensation(text: str) -> str:
    if not re.fullmatch(r"((s8s8|zp)_comp:[0-9]{1,9}(\+(s8s8|zp)_comp:[0-9]{1,9})?)?", text, re.I):
        raise InputError(f"{quoted(text)} is not s8s8_comp:MASK, zp_comp:MASK or both joined by +")
    return text.lower()


class Reorder(Problem):
    """A copy into another layout and data type, with scales, zero points and a sum."""

    driver = "reorder"
    descriptor_help = DIMENSIONS_HELP
    examples = (
        "--stag=nchw --dtag=nhwc,nChw16c 8x96x55x55",
        "--ddt=s8,bf16 --attr-scales=dst:per_dim_1 --attr-post-ops=,sum:0.5 2x19x7x7",
    )
    data_types = SUPPORTED_TYPES
    takes_post_ops = True
    expects_stored_values = True
    shape_dependent_options = ("attr-scales", "attr-zero-points")

    shape: Dimensions
    sdt: str = option(DATA_TYPE, "f32", "The source's type.", always_printed=True)
    ddt: str = option(DATA_TYPE, "f32", "The destination's type.", always_printed=True)
    stag: str = tag_option("abx", "the source", always_printed=True)
    dtag: str = tag_option("abx", "the destination", always_printed=True)
    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC", "DST"), ((),) * 2, "AxBx.. in place of a tag.", "strides"
    )
    oflag: str = option(
        Grammar("KIND:MASK", _read_compensation),
        "",
        "Also sum the s8 values outside the mask, into a tensor of that name.",
    )
    cross_engine: str = option(
        choice("none", "cpu2gpu", "gpu2cpu"), "none", "Others skip the case."
    )
    attributes: Attributes = attribute_options()
    runtime_dim_mask: int = option(
        integer(), 0, "The sizes that a library learns only at run time."
    )

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        return Dimensions.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            name: choices.pick(name, ("f32", "f32", *COMMON_TYPES)) for name in ("sdt", "ddt")
        }
        options |= {
            name: choices.pick(name, (*TAGS[:2], *TAGS, *_RARE_TAGS)) for name in ("stag", "dtag")
        }
        if choices.pick("attributes", (False, False, True)):
            options |= {
                "attr_scales": choices.pick("scales", _SAMPLE_SCALES),
                "attr_zero_points": choices.pick("zero points", _SAMPLE_ZERO_POINTS),
                "attr_post_ops": choices.pick("sum", ("", "", "sum", "sum:0.5:2")),
                "attr_rounding_mode": choices.pick("rounding", ("", "", "dst:down")),
            }
        if side := choices.pick("narrow side", ("",) * 6 + ("sdt", "ddt")):
            options[side] = choices.pick("narrow type", SUPPORTED_TYPES[len(COMMON_TYPES) :])
        if options["ddt"] == "s8":
            options["oflag"] = choices.pick(
                "oflag", ("", "", "s8s8_comp:1", "s8s8_comp:3+zp_comp:3")
            )
        return Sample(options, Dimensions.sample(choices))

    @property
    def sum(self) -> tuple[float, int] | None:
        """The scale and the zero point of the old dst, if it is added."""
        post_ops = self.attributes.post_ops
        return (as_f32(post_ops[0].fields[0]), post_ops[0].fields[1]) if post_ops else None

    @property
    def compensations(self) -> dict[str, tuple[int, ...]]:
        """For each compensation tensor, the dimensions that it sums over."""
        masks = (each.partition(":")[::2] for each in self.oflag.split("+") if each)
        dims = range(len(self.shape.dims))
        return {
            name: tuple(dim for dim in dims if not int(mask) >> dim & 1) for name, mask in masks
        }

    def data_pass(self) -> Self:
        return self.replaced(sdt=self.ddt, ddt=self.sdt, stag=self.dtag, dtag=self.stag, oflag="")

    def quantizable(self) -> dict[str, Quantizable]:
        return {name: Quantizable(name, ANY_MASK, ANY_MASK) for name in ("src", "dst")}

    def require_fit(self) -> None:
        given = {"scales": self.attributes.scales, "zero-points": self.attributes.zero_points}
        for name, entries in given.items():
            if any(entry.fields[0] == "per_oc" for entry in entries):
                raise InputError(
                    f"--attr-{name}: a reorder has no oc; write per_dim_0 or per_dim_1"
                )

    def why_invalid(self) -> str:
        if "dst_zero_points" in self.operands and self.attributes.post_ops:
            return "a reorder takes a zero point of dst or a sum, not both"
        return ""

    def unsupported_feature(self) -> str:
        post_ops = self.attributes.post_ops
        is_one_sum = len(post_ops) <= 1 and all(
            op.kind == "sum" and op.fields[2] in ("undef", self.ddt) for op in post_ops
        )
        return first_that_holds(
            {
                "--oflag into a type other than s8": self.oflag and self.ddt != "s8",
                "--cross-engine": self.cross_engine != "none",
                "a post-op other than one sum": not is_one_sum,
            }
        )

    def own_tensors(self) -> dict[str, TensorSpec]:
        (src_strides, dst_strides), dims = self.tensor_strides, self.shape.dims
        sums = {
            name: TensorSpec(
                Role.OUTPUT, tuple(1 if i in summed else n for i, n in enumerate(dims)), "s32"
            )
            for name, summed in self.compensations.items()
        }
        return sums | {
            "src": TensorSpec(
                Role.INPUT, dims, self.sdt, self.stag, src_strides, tag_option="stag"
            ),
            "dst": TensorSpec(
                Role.OUTPUT, dims, self.ddt, self.dtag, dst_strides, tag_option="dtag"
            ),
        }

    def ops(self) -> int:
        """Count 1 per element for the conversion and each scale, zero point and compensation.

        A sum post-op counts 2.
        """
        return self.shape.size * (
            1 + len(self.operands) + 2 * len(self.attributes.post_ops) + len(self.compensations)
        )

    def perf_columns(self) -> dict[str, str]:
        stag, dtag = (tags.expand(tag, len(self.shape.dims)) for tag in (self.stag, self.dtag))
        return {"sdt": self.sdt, "ddt": self.ddt, "stag": stag, "dtag": dtag, "flags": self.oflag}

    def data_sets(self) -> DataSets:
        old = {"dst": partial(_usual, dtype=self.ddt)}
        default = [DataSet(partial(fill, dtype=self.sdt), old) for fill in (_usual, _extreme)]
        if self.ddt not in COMMON_TYPES and not is_integer(self.sdt):
            default.append(DataSet(_with_few_bits, old))
        # The largest values would overflow when they are scaled.
        any_size = partial(named_fills.every_magnitude, top=64 if self.operands else 128)
        return DataSets(default, special=[default[0].changed("src", any_size)], uneven=())

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        specs, totals = self.tensors(), dict[str, Array]()
        for piece in self._expected_dst(inputs):
            yield piece
            for name, summed in self.compensations.items():
                total = totals.setdefault(name, np.zeros((2, *specs[name].shape)))
                both = np.stack(np.broadcast_arrays(piece.values, piece.bound))
                total[(slice(None), *piece.region) if 0 not in summed else ...] += both.sum(
                    tuple(dim + 1 for dim in summed), keepdims=True
                )
        for name in self.compensations:
            sums, bound = totals.get(name, np.zeros((2, *specs[name].shape)))
            yield Expectation(
                name, COMPENSATION_FACTORS[name] * sums, -COMPENSATION_FACTORS[name] * bound
            )

    def _expected_dst(self, inputs: Tensors) -> Iterator[Expectation]:
        dims = self.shape.dims
        store = partial(
            reference.store, dtype=numpy_type(self.ddt), down=self.attributes.rounds_down
        )

        def of_chunk(chunk: slice) -> Expectation:
            part = {n: each[chunk] if len(each) > 1 else each for n, each in inputs.items()}
            if self.ddt not in COMMON_TYPES:
                src = part["src"].astype(np.float64)
                real, error = (src, 0.0) if len(part) == 1 else self._arithmetic(part)
                return epilogue.stored(Expectation("dst", real, error, chunk.start), self.ddt)
            if len(part) == 1:
                src = part["src"].astype(np.float64)
                values = src if self.sdt == self.ddt else store(src)
                bound: Array | float = 0.0
                before = None
            else:
                real, error = self._arithmetic(part)
                # Near a tie, an intermediate rounding may move the stored value to either
                # neighbour.
                low, values, high = (store(real + i * error) for i in (-1, 0, 1))
                bound = np.maximum(high - values, values - low)
                before = Expectation("dst", real, error)
            found = Expectation("dst", values, bound, chunk.start, before_store=before)
            if is_integer(self.ddt):  # NaN has no integer value, so any result is allowed there.
                return found.open_at(np.isnan(values))
            return found._replace(bound=flushable(values, bound))

        return each_chunk(of_chunk, dims[0], prod(dims[1:]))

    def _arithmetic(self, part: Tensors) -> tuple[Array, Array]:
        scale, zero_point = self.sum or (0, 0)
        operands = (
            part.get("src_scales", 1),
            part.get("src_zero_points", 0),
            scale * (part["dst"].astype(np.float64) - zero_point) if self.sum else 0,
            part.get("dst_scales", 1),
            part.get("dst_zero_points", 0),
        )
        src, sizes = part["src"].astype(np.float64), [np.abs(np.float64(x)) for x in operands]
        sizes[1] = -sizes[1]
        error = _ARITHMETIC_ERROR * reference.forward(np.abs(src), *sizes)
        # A denormal may be flushed to zero before it is scaled. Infinities get no error margin.
        error += SMALLEST_NORMAL * (1 + sizes[0]) / np.minimum(1, sizes[3])
        return reference.forward(src, *operands), np.where(np.isfinite(error), error, 0)


def _usual(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Return values that fit in 8 bits, and are large enough to stay distinct there."""
    if is_packed(dtype):
        return fills.every_value(dtype)(rng, shape)
    if is_integer(dtype):
        return rng.integers(-127 if is_signed(dtype) else 0, 128, shape, numpy_type(dtype))
    return fills.spread(rng, shape, 1, 7)


def _with_few_bits(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return values of five significant bits: those of the narrowest types, and their ties."""
    values = fills.spread(rng, shape, -3, 5)
    values = np.where(rng.integers(2, size=shape), values, fills.spread(rng, shape, -18, 17))
    return np.asarray((values.view(np.uint32) >> 19 << 19).view(np.float32))


def _extreme(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Return values of every magnitude, beyond each destination's range, and rounding ties."""
    stored = numpy_type(dtype)
    if dtype not in COMMON_TYPES:
        return fills.every_value(dtype)(rng, shape)
    if is_integer(dtype):
        limits = np.iinfo(stored)
        values = rng.integers(limits.min, limits.max, shape, stored, endpoint=True)
        values >>= rng.integers(limits.bits - 7, size=shape, dtype=stored)
        return fills.sprinkled(rng, values, [limits.min, limits.max, 0, 1])
    values = fills.sprinkled(rng, fills.spread(rng, shape, -26, 34), _SPECIAL_VALUES)
    return (values.clip(-65504, 65504) if dtype == "f16" else values).astype(stored)
