"""Batch normalization."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod, sqrt
from typing import Self

import numpy as np

from benchpy.drivers.base.common_options import (
    attribute_options,
    norm_pass_option,
    size_option,
    tag_option,
)
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import IMAGE_HELP, ImageShape
from benchpy.drivers.bnorm.bounds import Channels
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import lacking_option, option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, STRIDES, choice, letters, per_tensor
from benchpy.numerics.bounds import SMALLEST_NORMAL, as_f32
from benchpy.numerics.data_sets import DataSets, special_for_sums
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.parallel import each_chunk
from benchpy.numerics.statistics import Bounded
from benchpy.numerics.statistics_data import Data
from benchpy.tensors import named_fills, tags
from benchpy.tensors.dtypes import FLOATS, Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec


@dataclass(frozen=True)
class BnormShape(ImageShape):
    eps: float = 1 / 16


class Bnorm(Problem):
    """Batch normalization, with scale, shift, a fused addition and relu."""

    driver = "bnorm"
    descriptor_help = f"{IMAGE_HELP} eps is added to the variance (0.0625)."
    descriptor_keys = BnormShape.keys()
    takes_post_ops = True
    examples = (
        "--flags=CHR mb8ic64ih56eps1e-5",
        "--dir=FWD_D,BWD_DW --tag=abx,axb --flags=,CH --inplace=true mb4ic19ih7",
    )

    shape: BnormShape
    dir: str = norm_pass_option()
    dt: str = option(DATA_TYPE, "f32", "The data type.")
    tag: str = tag_option("abx", "every tensor")
    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC", "DST"), ((),) * 2, "AxBx.. in place of a tag.", "strides"
    )
    flags: str = option(
        letters("GCHRA", aliases={"s": "CH"}),
        "",
        "G given statistics, C scale, H shift, R relu, A add src_add and then relu.",
    )
    mb_override: int = size_option("mb")
    attributes: Attributes = attribute_options()
    inplace: bool = option(BOOLEAN, False, "The output overwrites the input.")
    check_alg: str = lacking_option(
        choice("alg_auto", "alg_0", "alg_1", "alg_2"), "alg_auto", "picks a fill"
    )
    debug_check_ws: bool = lacking_option(BOOLEAN, False, "checks the relu's workspace")

    @classmethod
    def read_shape(cls, descriptor: str) -> BnormShape:
        return BnormShape.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            "dir": choices.word("dir", "FWD_D FWD_I BWD_D BWD_DW"),
            "tag": choices.tag("tag"),
            "flags": "".join(filter(choices.flag, "GCHR")) + choices.pick("A", ("", "", "", "A")),
            "inplace": choices.word("inplace", "false false true"),
        }
        is_forward = options["dir"].startswith("FWD")
        integers = ["s8"] if is_forward and "G" in options["flags"] else []
        options["dt"] = choices.data_type("dt", *integers)
        options |= choices.post_ops() if is_forward else {}
        return Sample(options, BnormShape.sample(choices) + choices.pick("eps", ("", "eps1e-5")))

    @property
    def eps(self) -> float:
        return as_f32(self.shape.eps)

    @property
    def is_backward(self) -> bool:
        return self.dir.startswith("BWD")

    @property
    def dst_name(self) -> str:
        return "diff_dst" if self.is_backward else "dst"

    @property
    def has_relu(self) -> bool:
        return "R" in self.flags or "A" in self.flags

    def why_invalid(self) -> str:
        if self.inplace and len(set(self.tensor_strides)) > 1:
            return "in place, src and dst need the same strides"
        return ""

    def unsupported_feature(self) -> str:
        return "" if self.shape.mb or self.dir == "FWD_I" else "an empty batch has no statistics"

    def has_types(self) -> bool:
        return self.dt in FLOATS or (
            is_integer(self.dt) and "G" in self.flags and not self.is_backward
        )

    def own_tensors(self) -> dict[str, TensorSpec]:
        src, dst = (
            TensorSpec(Role.INPUT, self.shape.dims, self.dt, self.tag, strides)
            for strides in self.tensor_strides
        )
        vector, flags = TensorSpec(Role.INPUT, (self.shape.ic,), "f32"), self.flags
        specs = {"src": src}
        if "C" in flags:
            specs["scale"] = vector
        if not self.is_backward:
            if "H" in flags:
                specs["shift"] = vector
            if "A" in flags:
                specs["src_add"] = src
            if "G" in flags or self.dir == "FWD_D":
                specs["mean"] = specs["variance"] = vector if "G" in flags else vector.as_output()
            return specs | {"dst": dst.as_output("src" if self.inplace else "")}
        # A backward kernel needs these two only to find where the relu clipped.
        if self.has_relu and "H" in flags:
            specs["shift"] = vector._replace(role=Role.FORWARD_INPUT)
        if "A" in flags:
            specs["src_add"] = src._replace(role=Role.FORWARD_INPUT)
        specs |= {
            "mean": vector,
            "variance": vector,
            "diff_dst": dst.as_gradient("dst", Role.INPUT),
            "diff_src": src.as_gradient("src", Role.OUTPUT, "diff_dst" if self.inplace else ""),
        }
        if "A" in flags:
            specs["diff_src_add"] = src.as_gradient("src_add", Role.OUTPUT)
        for letter, name in (("C", "scale"), ("H", "shift")):
            if self.dir == "BWD_DW" and letter in flags:
                specs[f"diff_{name}"] = vector.as_gradient(name, Role.OUTPUT)
        return specs

    def parameter_pass(self) -> Self | None:
        return self.replaced(dir="BWD_DW") if {"C", "H"} & set(self.flags) else None

    def ops(self) -> int:
        """Count 3 per element to normalize, 4 for the statistics, and 5 more if backward."""
        statistics = 0 if "G" in self.flags else 4
        return prod(self.shape.dims) * (3 + statistics + (5 if self.is_backward else 0))

    def perf_columns(self) -> dict[str, str]:
        tag = tags.expand(self.tag, len(self.shape.dims))
        return {"dir": self.dir, "dt": self.dt, "tag": tag, "flags": self.flags}

    def working_bytes(self, plans: int) -> int:
        return super().working_bytes(plans) + 8 * 8 * self._values_per_channel()

    def data_sets(self) -> DataSets:
        data = Data(self.shape.dims, self.dt, self.eps, self._derive if self.is_backward else None)
        usual = data.usual()
        default, special = [usual, *data.for_eps()], []
        if self.is_backward:
            special = special_for_sums(usual, "diff_dst")
            if "G" not in self.flags or {"diff_scale", "diff_shift"} & self._tensors.keys():
                default += data.for_gradient_sums()
        elif "G" not in self.flags:
            default += data.for_statistics(writes_statistics=self.dir == "FWD_D")
        return DataSets(default, special=special, domains={"variance": self._valid_variance})

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        outputs = [name for name, spec in self.tensors().items() if spec.role.is_written]
        # Any value of a channel may be a denormal that is flushed to zero. That error is then
        # divided by the standard deviation.
        flushed = SMALLEST_NORMAL * 4 * self._values_per_channel() / min(1, sqrt(self.eps) or 1)

        def of_chunk(chunk: slice) -> tuple[slice, dict[str, Bounded]]:
            channels = self._channels(inputs, chunk, exact)
            if self.is_backward:
                return chunk, channels.backward(self.has_relu, constant="G" in self.flags)
            return chunk, channels.forward(self.has_relu)

        for chunk, found in each_chunk(of_chunk, self.shape.ic, self._values_per_channel()):
            for name, (values, bound) in found.items():
                if name in outputs:
                    axis = min(1, values.ndim - 1)
                    yield Expectation(name, values, bound + flushed, chunk.start, axis)

    def _valid_variance(self, rng: np.random.Generator, values: Array) -> Array:
        values = np.abs(values)
        return values if self.eps else named_fills.not_zero(rng, values)

    def _derive(self, drawn: Tensors) -> Tensors:
        """Compute the true statistics for a backward pass.

        Also zero the gradient wherever rounding could change the sign of the relu's input.
        """
        derived = {name: drawn[name].copy() for name in ("mean", "variance", "diff_dst")}
        unknown = () if "G" in self.flags else ("mean", "variance")
        known = {name: values for name, values in drawn.items() if name not in unknown}

        def fill_in(chunk: slice) -> None:
            channels = self._channels(known, chunk)
            derived["mean"][chunk], derived["variance"][chunk] = channels.mean, channels.variance
            if self.has_relu:
                values, bound = channels.before_relu()
                gradient = derived["diff_dst"][:, chunk]
                # A kernel may apply the relu's mask by multiplying, and 0 * NaN is NaN.
                masked = (values < 0) & ~np.isfinite(gradient)
                gradient[masked | (np.abs(values) <= 4 * bound)] = 0

        list(each_chunk(fill_in, self.shape.ic, self._values_per_channel()))
        return derived

    def _channels(self, tensors: Tensors, chunk: slice, exact: bool = False) -> Channels:
        part = {n: each[chunk] if each.ndim == 1 else each[:, chunk] for n, each in tensors.items()}
        return Channels(part, self.eps, exact)

    def _values_per_channel(self) -> int:
        return self.shape.mb * prod(self.shape.spatial)
