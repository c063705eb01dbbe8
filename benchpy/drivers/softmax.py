"""Softmax and its logarithm."""

from collections.abc import Iterator
from functools import partial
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
from benchpy.numerics import drift, ties
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, conversion_error, sum_bound
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.eltwise_bounds import CALL
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.long_sums import PROBE_HINT, Probes, probes
from benchpy.numerics.operands import Quantizable
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import softmax as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec

_ALGORITHMS = choice(
    *("SOFTMAX", "LOGSOFTMAX", "SOFTMAX_INF_AS_ZERO"),
    aliases={"softmax_accurate": "SOFTMAX", "softmax_log": "LOGSOFTMAX"},
)
# In f32, exp(200) overflows and exp(-200) is zero.
_FAR = 200
# A term this far below a line's maximum is zero in f32. Every source type holds the distance.
_NEGLIGIBLE = 120
# Even the logarithm of a sum of this many equal terms shows a missing one in bf16.
_FEW_TERMS = 16
# One of this many equal terms is 512 roundings of their sum, which is twice the bound on its
# logarithm.
_FORWARD_PROBES = 1 << 15
# The relative bound on such a line is less than this.
_PROBE_ERROR = 80 * UNIT_ROUNDOFF
# With this many terms of either sign, the smallest is over ten times the bound on their sum. With
# the second figure, it is also more than the spacing of bf16 at the sum.
_BACKWARD_PROBES, _NARROW_BACKWARD_PROBES = 1 << 15, 256
_PRECISION_HINT = (
    "In this data few terms of each line matter, so the bound is tight. Look for a missing term, "
    "or for an exp with less precision than f32."
)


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
        return self.dir != "BWD_D" or not (is_integer(self.sdt) or is_integer(self.ddt))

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
            return DataSets(default + self._probing_backward(), "diff_dst")
        # Over an integer type's whole range one element dominates each line, so small values are
        # checked too.
        if is_integer(self.sdt):
            small = DataSet(own_fills={"src": fills.whole(4, self.sdt != "u8")})
            return DataSets([small, DataSet(), *self._probing_forward()])
        default = [
            DataSet(own_fills={"src": each}) for each in (fills.scaled(2), self._far_from_zero)
        ]
        default += self._probing_forward()
        return DataSets(default, special=self._special_forward(default[0]))

    def _probing_forward(self) -> list[DataSet]:
        """Return sets in which all but some terms of a line are too small to matter.

        In the first, a few terms vary, so that the bound is tight. In the others the terms that
        matter are exactly 1.
        """
        lines, length = self._lines
        if length <= _FEW_TERMS or not lines:
            return []
        top = _NEGLIGIBLE if is_integer(self.sdt) else 0

        def src(live: Probes, varies: bool, rng: np.random.Generator, _: tuple[int, ...]) -> Array:
            values = top + (2 * fills.dense(rng, (lines, live.live)) if varies else 0)
            placed = self._from_lines(live.placed(values, top - _NEGLIGIBLE))
            return placed.astype(np.int16) if is_integer(self.sdt) else placed

        few = partial(src, Probes(lines, length, _FEW_TERMS), True)
        live = self._most_equal_terms(length)
        return [DataSet(own_fills={"src": few}, hint=_PRECISION_HINT)] + [
            DataSet(own_fills={"src": partial(src, each, False)}, exact=True, hint=PROBE_HINT)
            for each in probes(lines, length, live)
        ]

    def _most_equal_terms(self, length: int) -> int:
        """Return the largest number of equal terms of which dst still shows a missing one."""
        if self.ddt == "f32":
            return _FORWARD_PROBES
        if is_integer(self.ddt) or self.operands or self.post_ops:
            return _FEW_TERMS
        counts = np.arange(_FEW_TERMS, min(length, _FORWARD_PROBES) + 1.0)
        results = [np.log(each) if self.is_log else 1 / each for each in (counts, counts - 1)]
        shows = ties.lie_across(results[0], results[1], self.ddt, _PROBE_ERROR)
        return int(counts[shows].max(initial=_FEW_TERMS))

    def _probing_backward(self) -> list[DataSet]:
        """Return sets in which most of diff_dst is zero. There the gradient shows only the sum."""
        lines, length = self._lines
        live = _BACKWARD_PROBES if self.sdt == "f32" else _NARROW_BACKWARD_PROBES
        if length <= _FEW_TERMS:
            return []

        def diff_dst(live: Probes, rng: np.random.Generator, _: tuple[int, ...]) -> Array:
            return self._from_lines(live.placed(fills.dense(rng, (lines, live.live))))

        # The probabilities are about equal, so that no term is small.
        even = {"dst": fills.scaled(1 / 8)}
        return [
            DataSet(
                own_fills=even | {"diff_dst": partial(diff_dst, each)},
                derive=self._derive,
                hint=PROBE_HINT,
            )
            for each in probes(lines, length, min(live, length // 2))
        ]

    @property
    def _lines(self) -> tuple[int, int]:
        """The number of lines, and their length."""
        length = self.shape.dims[self.axis]
        return self.shape.size // max(1, length), length

    def _from_lines(self, lines: Array) -> Array:
        others = [size for dim, size in enumerate(self.shape.dims) if dim != self.axis]
        return np.ascontiguousarray(np.moveaxis(lines.reshape(*others, -1), -1, self.axis))

    def _special_forward(self, usual: DataSet) -> list[DataSet]:
        def masked(rng: np.random.Generator, values: Array) -> Array:
            """Mask the first line and a quarter of the others with -inf, as attention does."""
            fills.sprinkled(rng, values, [-np.inf])
            np.moveaxis(values, self.axis, -1)[(slice(1),) * (values.ndim - 1)] = -np.inf
            return values

        def filtered(rng: np.random.Generator, values: Array) -> Array:
            """In each line, -inf up to a place or from it on. So whole blocks have no maximum."""
            lines = np.moveaxis(values, self.axis, -1)
            length, shape = lines.shape[-1], (*lines.shape[:-1], 1)
            beyond = np.arange(length) - rng.integers(length // 2, max(1, length), shape)
            hidden = np.where(rng.integers(4, size=shape), beyond < 0, beyond > 0)
            hidden[(slice(1),) * (values.ndim - 1)] = np.arange(length) < length - 1
            lines[hidden] = -np.inf
            return values

        changes = (masked, filtered, named_fills.few_non_finite, named_fills.huge)
        return [usual.changed("src", named_fills.tiny, each) for each in changes]

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        dims, chunk_axis = self.shape.dims, int(self.axis == 0 and len(self.shape.dims) > 1)
        if not prod(dims):
            return iter(())

        def of_chunk(chunk: slice) -> Expectation:
            part = (*[slice(None)] * chunk_axis, chunk)
            if self.dir == "BWD_D":
                found = self._backward(inputs["dst"][part], inputs["diff_dst"][part])
            else:
                found = self._forward(inputs["src"][part], exact)
            return found._replace(first=chunk.start, axis=chunk_axis)

        if not dims[1:]:
            return iter([of_chunk(slice(0, None))])
        return each_chunk(of_chunk, dims[chunk_axis], prod(dims) // dims[chunk_axis])

    def _forward(self, src: Array, exact: bool) -> Expectation:
        """Return the forward pass's values and bounds.

        With z = x - max, a term exp(z) errs by CALL + 2 |z| roundings, as in eltwise. The sum of
        the terms errs by the mean of that, weighted by the probabilities, plus the drift of its
        additions, unless those are `exact`.
        """
        axis, logs = self.axis, reference.forward(src, self.axis, log=True)
        probabilities = np.exp(logs)
        top = np.nan_to_num(logs.max(axis, keepdims=True))
        roundings = CALL + 2 * np.where(np.isfinite(logs), top - logs, 0)
        if self.sdt == "s32":
            roundings += 2 * conversion_error(src).max(axis, keepdims=True) / UNIT_ROUNDOFF
        sum_error = np.nansum(probabilities * roundings, axis, keepdims=True)
        if not exact:
            additions = drift.roundings(np.moveaxis(probabilities, axis, -1))
            sum_error += np.expand_dims(additions, axis)
        # An online softmax rescales its partial sums, and exp(x - log(sum)) rounds the logarithm.
        sum_error += 4 * sqrt(min(src.shape[axis], _FEW_TERMS)) - 2 * top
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
        count = np.count_nonzero(terms, self.axis, keepdims=True)
        sum_error = sum_bound(total, magnitude, count) + UNIT_ROUNDOFF * roundings
        sum_error += drift.of_signed_terms(total, magnitude, count)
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
        data = drawn["dst"]
        if not self.axis:
            return {"dst": reference.forward(data, 0, self.is_log)}
        dst = np.empty(data.shape)

        def fill_in(chunk: slice) -> None:
            dst[chunk] = reference.forward(data[chunk], self.axis, self.is_log)

        list(each_chunk(fill_in, len(data), prod(data.shape[1:])))
        return {"dst": dst}
