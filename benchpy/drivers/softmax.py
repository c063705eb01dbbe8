"""Softmax and its logarithm."""

from collections.abc import Iterator
from math import prod, sqrt

import numpy as np

from benchpy.drivers.base.common_options import (
    attribute_options,
    data_pass_option,
    size_option,
    tag_option,
)
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions, require_axis
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, choice, integer
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, conversion_error, sum_bound
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.eltwise_bounds import CALL
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.numerics.operands import Quantizable
from benchpy.reference import softmax as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import FLOATS, Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec

_ALGORITHMS = choice(
    *("SOFTMAX", "LOGSOFTMAX", "SOFTMAX_INF_AS_ZERO"),
    aliases={"softmax_accurate": "SOFTMAX", "softmax_log": "LOGSOFTMAX"},
)
# In f32, exp(200) overflows and exp(-200) is zero.
_FAR = 200


class Softmax(Problem):
    """Softmax along one axis, and its logarithm."""

    driver = "softmax"
    descriptor_help = DIMENSIONS_HELP
    examples = (
        "--axis=1 256x1000",
        "--dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX --axis=3 4x12x128x128",
    )
    takes_post_ops = True
    shape_dependent_options = ("axis",)

    shape: Dimensions
    dir: str = data_pass_option()
    sdt: str = option(DATA_TYPE, "f32", "The source's type.")
    ddt: str = option(DATA_TYPE, "f32", "The destination's type.")
    stag: str = tag_option("abx", "the source")
    dtag: str = tag_option("any", "the destination")
    alg: str = option(_ALGORITHMS, "SOFTMAX", "The last gives zeros for a line of -inf, not NaN.")
    axis: int = option(integer(), 1, "The dimension that sums to one.")
    mb_override: int = size_option("mb", "first size")
    attributes: Attributes = attribute_options()
    inplace: bool = option(BOOLEAN, False, "The output overwrites src, or backward diff_dst.")

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        return Dimensions.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        descriptor, direction = Dimensions.sample(choices), choices.word("dir", "FWD_D FWD_I BWD_D")
        integers = () if direction == "BWD_D" else ("s8", "u8")
        options = {
            "dir": direction,
            "alg": choices.word("alg", "SOFTMAX SOFTMAX LOGSOFTMAX LOGSOFTMAX SOFTMAX_INF_AS_ZERO"),
            "axis": choices.pick("axis", range(descriptor.count("x") + 1)),
            "stag": choices.tag("stag"),
            "dtag": choices.word("dtag", "any any any abx axb"),
            "inplace": choices.word("inplace", "false false true"),
        }
        if choices.pick("types", (False, False, True)):
            options |= {name: choices.data_type(name, *integers) for name in ("sdt", "ddt")}
            scales = ("", "src:common:64+dst:common:0.3")
            options["attr_scales"] = choices.pick("scales", scales if integers else scales[:1])
        return Sample(options | (choices.post_ops() if integers else {}), descriptor)

    @property
    def is_log(self) -> bool:
        return self.alg == "LOGSOFTMAX"

    def require_fit(self) -> None:
        require_axis(self.axis, self.shape.dims)

    def why_invalid(self) -> str:
        if self.inplace and (self.sdt != self.ddt or self.dtag not in (tags.ANY, self.stag)):
            return "in place, src and dst need the same type and layout"
        return ""

    def has_types(self) -> bool:
        return self.dir != "BWD_D" or (self.sdt in FLOATS and self.ddt in FLOATS)

    def quantizable(self) -> dict[str, Quantizable]:
        return {"src": Quantizable("src"), "dst": Quantizable("dst")}

    def own_tensors(self) -> dict[str, TensorSpec]:
        src = TensorSpec(Role.INPUT, self.shape.dims, self.sdt, self.stag, tag_option="stag")
        dst = src._replace(dtype=self.ddt)
        if not self.inplace:
            dst = dst._replace(tag=self.dtag, tag_option="dtag")
        if self.dir != "BWD_D":
            return {"src": src, "dst": dst.as_output("src" if self.inplace else "")}
        return {
            "dst": dst,
            "diff_dst": dst.as_gradient("dst", Role.INPUT),
            "diff_src": src.as_gradient("src", Role.OUTPUT, "diff_dst" if self.inplace else ""),
        }

    def ops(self) -> int:
        """Count 5 per element (maximum, subtraction, exp, sum, division), or 4 if backward."""
        return self.shape.size * (4 if self.dir == "BWD_D" else 5)

    def perf_columns(self) -> dict[str, str]:
        stag, dtag = (tags.expand(tag, len(self.shape.dims)) for tag in (self.stag, self.dtag))
        columns = {"dir": self.dir, "sdt": self.sdt, "ddt": self.ddt, "stag": stag, "dtag": dtag}
        return columns | {"alg": self.alg, "axis": str(self.axis)}

    def data_sets(self) -> DataSets:
        if self.dir == "BWD_D":
            default = [DataSet(own_fills={"dst": fills.scaled(2)}, derive=self._derive)]
            if self.shape.dims[self.axis] == 1:
                # The true gradient of a line of one element is 0. The formula holds for any dst.
                default.append(DataSet(own_fills={"dst": fills.scaled(1 / 4, signed=False)}))
            return DataSets(default, "diff_dst")
        # Over an integer type's whole range one element dominates each line, so small values are
        # checked too.
        if is_integer(self.sdt):
            small = DataSet(own_fills={"src": fills.whole(4, self.sdt != "u8")})
            return DataSets([small, DataSet()])
        default = [
            DataSet(own_fills={"src": each}) for each in (fills.scaled(2), self._far_from_zero)
        ]
        return DataSets(default, special=self._special_forward(default[0]))

    def _special_forward(self, usual: DataSet) -> list[DataSet]:
        def masked(rng: np.random.Generator, values: Array) -> Array:
            """Mask the first line and a quarter of the others with -inf, as attention does."""
            fills.sprinkled(rng, values, [-np.inf])
            np.moveaxis(values, self.axis, -1)[(slice(1),) * (values.ndim - 1)] = -np.inf
            return values

        changes = (masked, named_fills.few_non_finite, named_fills.huge)
        return [usual.changed("src", named_fills.tiny, each) for each in changes]

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        dims, chunk_axis = self.shape.dims, int(self.axis == 0 and len(self.shape.dims) > 1)
        parts = (
            chunks(dims[chunk_axis], prod(dims) // max(1, dims[chunk_axis]))
            if dims[1:]
            else [slice(0, None)]
        )
        for chunk in parts if prod(dims) else ():
            part = (*[slice(None)] * chunk_axis, chunk)
            if self.dir == "BWD_D":
                found = self._backward(inputs["dst"][part], inputs["diff_dst"][part])
            else:
                found = self._forward(inputs["src"][part])
            yield found._replace(first=chunk.start, axis=chunk_axis)

    def _forward(self, src: Array) -> Expectation:
        """Return the forward pass's values and bounds.

        With z = x - max, a term exp(z) errs by CALL + 2 |z| roundings, as in eltwise. The sum of
        the terms errs by the mean of that, weighted by the probabilities, plus 4 sqrt(K) for its K
        additions.
        """
        axis, logs = self.axis, reference.forward(src, self.axis, log=True)
        probabilities = np.exp(logs)
        top = np.nan_to_num(logs.max(axis, keepdims=True))
        roundings = CALL + 2 * np.where(np.isfinite(logs), top - logs, 0)
        if self.sdt == "s32":
            roundings += 2 * conversion_error(src).max(axis, keepdims=True) / UNIT_ROUNDOFF
        sum_error = np.nansum(probabilities * roundings, axis, keepdims=True) + 4 * sqrt(
            src.shape[axis]
        )
        if self.is_log:  # The logarithm of the sum is -top, and errs by CALL roundings of its own.
            return Expectation(
                "dst", logs, UNIT_ROUNDOFF * (roundings + sum_error + CALL * (1 - top))
            )
        if self.alg == "SOFTMAX_INF_AS_ZERO":
            probabilities = np.where(np.isneginf(src).all(axis, keepdims=True), 0, probabilities)
        bound = UNIT_ROUNDOFF * np.nan_to_num(probabilities) * (roundings + sum_error + 2)
        # As in eltwise, exp may flush to zero a little above the denormals.
        return Expectation("dst", probabilities, bound + 4 * SMALLEST_NORMAL)

    def _backward(self, dst: Array, diff_dst: Array) -> Expectation:
        """Return the gradient and its bounds.

        The error of the sum along a line enters each element, multiplied by its probability.
        """
        dst = dst.astype(np.float64)
        probabilities, terms = (np.exp(dst), diff_dst) if self.is_log else (dst, dst * diff_dst)
        total, magnitude = (
            each.sum(self.axis, np.float64, keepdims=True) for each in (terms, np.abs(terms))
        )
        roundings = np.abs(total) * (2 + (CALL + 2 * np.abs(dst) if self.is_log else 0))
        sum_error = sum_bound(total, magnitude, dst.shape[self.axis]) + UNIT_ROUNDOFF * roundings
        bound = probabilities * sum_error + 2 * UNIT_ROUNDOFF * np.abs(terms)
        flushed = SMALLEST_NORMAL * (dst.shape[self.axis] + np.abs(diff_dst) + magnitude)
        values = reference.backward(dst, diff_dst, self.axis, self.is_log)
        return Expectation("diff_src", values, bound + flushed)

    def _far_from_zero(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return lines that are far from zero, each dominated by a few elements.

        exp overflows or underflows on these unless the kernel subtracts the line's maximum.
        """
        lines = [1 if dim == self.axis else size for dim, size in enumerate(shape)]
        return np.asarray(fills.spread(rng, shape, -2, 6) + fills.scaled(_FAR)(rng, tuple(lines)))

    def _derive(self, drawn: Tensors) -> Tensors:
        """Make a valid dst for a backward pass, by applying softmax to the random data."""
        return {"dst": reference.forward(drawn["dst"], self.axis, self.is_log)}
