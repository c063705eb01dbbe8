"""A relu with learnt slopes."""

from collections.abc import Iterator
from math import prod
from typing import Self

import numpy as np

from benchpy.drivers.base.broadcasts import BROADCAST_HELP, Pair, described, part
from benchpy.drivers.base.common_options import operand_tags_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.reduced_lines import ReducedLines
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice, per_tensor
from benchpy.numerics import binary_bounds, drift
from benchpy.numerics.bounds import SMALLEST_NORMAL
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT, balanced
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import prelu as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer, is_signed
from benchpy.tensors.spec import Kind, Role, TensorSpec

_DIRECTIONS = choice(
    *("FWD_D", "FWD_I", "BWD_DW", "BWD_D", "BWD_W", "BWD_WB"), aliases={"fwd_b": "FWD_D"}
)
# Dense data shows a missing term in a sum of this many, also in bf16.
_SHORT_SUM = 16
_ZEROS_HINT = "A quarter of src is zero in this data. There the gradient is weights * diff_dst."


class Prelu(Problem):
    """A relu whose slopes for negative values are a tensor."""

    driver = "prelu"
    descriptor_help = f"SRC:WEIGHTS, as in 8x64x56x56:1x64. Sizes are equal, or 1. {BROADCAST_HELP}"
    examples = ("8x64x56x56:1x64", "--dir=FWD_D,BWD_DW --sdt=f32,bf16 --stag=axb:any 2x19x7x7:1")

    shape: Pair
    dir: str = option(_DIRECTIONS, "FWD_D", "The pass. Every backward one gives both gradients.")
    sdt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "SRC", "WEI"), ("f32", "f32"), "Data types; dst has that of src."
    )
    stag: tuple[str, ...] = operand_tags_option("SRC", "WEI")

    @classmethod
    def read_shape(cls, descriptor: str) -> Pair:
        shape = Pair.read(descriptor, "SRC", "WEIGHTS")
        shape.require_second_broadcasts("src", "the weights' shape")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        direction = choices.word("dir", "FWD_D FWD_I BWD_DW BWD_DW")
        integers = () if direction == "BWD_DW" else ("s8", "u8")
        dtype = choices.data_type("sdt", *integers)
        options = {
            "dir": direction,
            "sdt": f"{dtype}:{choices.pick('weights', (dtype, dtype, 'f32'))}",
            "stag": f"{choices.tag('stag')}:{choices.tag('wtag', 'any')}",
        }
        return Sample(options, described(*Pair.sample(choices)))

    @property
    def is_backward(self) -> bool:
        return self.dir.startswith("BWD")

    def has_types(self) -> bool:
        return not (self.is_backward and any(map(is_integer, self.sdt)))

    def own_tensors(self) -> dict[str, TensorSpec]:
        described = zip(self.shape.operands, self.sdt, self.stag, strict=True)
        src, weights = (TensorSpec(Role.INPUT, *each, tag_option="stag") for each in described)
        weights = weights._replace(kind=Kind.WEIGHTS)
        if not self.is_backward:
            return {"src": src, "weights": weights, "dst": src.as_output()}
        return {
            "src": src,
            "weights": weights,
            "diff_dst": src.as_gradient("dst", Role.INPUT),
            "diff_src": src.as_gradient("src", Role.OUTPUT),
            "diff_weights": weights.as_gradient("weights", Role.OUTPUT),
        }

    def data_pass(self) -> Self:
        return self.replaced(dir="BWD_DW")

    def ops(self) -> int:
        """Count a comparison and a product per element, and backward a product and a sum more."""
        return self.shape.size * (4 if self.is_backward else 2)

    def perf_columns(self) -> dict[str, str]:
        stag = ":".join(tags.expand(each, len(self.shape.dims)) for each in self.stag)
        return {"dir": self.dir, "sdt": ":".join(self.sdt), "stag": stag}

    def working_bytes(self, plans: int) -> int:
        largest_chunk = self._lines.chunk_sizes[1] if self.is_backward else 0
        return super().working_bytes(plans) + 6 * 8 * largest_chunk

    def data_sets(self) -> DataSets:
        usual = DataSet()
        if not self.is_backward:
            # Over an integer type's whole range, most products saturate.
            sources = zip(("src", "weights"), self.sdt, strict=True)
            small = {name: fills.whole(9, is_signed(dtype)) for name, dtype in sources}
            special = usual.changed("src", named_fills.every_magnitude)
            return DataSets([usual, DataSet(own_fills=small)], special=[special])
        default = [usual, usual._replace(hint=_ZEROS_HINT).changed("src", named_fills.zeros)]
        if self._lines.length > _SHORT_SUM:
            signs = {"src": _minus_one, "diff_dst": balanced(self.shape.differing_axes)}
            is_exact = self._lines.length < 2**24
            default.append(DataSet(own_fills=signs, exact=is_exact, hint=MISSING_TERM_HINT))
        changes = (named_fills.few_non_finite, named_fills.huge)
        special_sets = [usual.changed("diff_dst", each, named_fills.tiny) for each in changes]
        return DataSets(default, "diff_dst", special_sets)

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        def of_elements(chunk: slice) -> Expectation:
            """A positive src passes its value or its gradient on. Otherwise that is one product."""
            src, weights = inputs["src"][chunk], part(inputs["weights"], chunk)
            if self.is_backward:
                given = inputs["diff_dst"][chunk]
                values = reference.backward_data(src, weights, given)
            else:
                given, values = src, reference.forward(src, weights)
            factors = (
                binary_bounds.scaled(x, None) for x in (given, np.where(src > 0, 1, weights))
            )
            found = binary_bounds.of_result(values, "mul", *factors)._replace(first=chunk.start)
            if not self.is_backward:
                return found
            # A denormal src may count as zero.
            is_unknown = np.isnan(src) | ((src > 0) & (src < SMALLEST_NORMAL))
            return found._replace(output="diff_src").open_at(is_unknown)

        yield from each_chunk(of_elements, self.shape.dims[0], prod(self.shape.dims[1:]))
        if self.is_backward:
            yield from each_chunk(
                lambda chunk: self._weights_gradient(inputs, chunk, exact), *self._lines.chunk_sizes
            )

    def _weights_gradient(self, inputs: Tensors, chunk: slice, exact: bool) -> Expectation:
        lines = self._lines
        src, diff_dst = (lines.terms_of(inputs[name], chunk) for name in ("src", "diff_dst"))
        values = reference.backward_weights(src, diff_dst, lines.axes)
        magnitudes = -reference.backward_weights(src, np.abs(diff_dst), lines.axes)
        terms = (src < 0).sum(lines.axes, keepdims=True)
        bound = drift.of_any_sum(values, magnitudes, terms, 1)
        bound += SMALLEST_NORMAL * terms * (1 + named_fills.largest(src) + magnitudes)
        is_finite = np.isfinite(values)
        bound = np.where(is_finite & (not exact), bound, 0)
        found = Expectation(
            "diff_weights", values, bound, chunk.start, lines.chunk_axis, ~is_finite
        )
        # A kernel may leave a term out by multiplying it with zero, and 0 * NaN is NaN.
        return found.open_at(is_finite & ~np.isfinite(diff_dst).all(lines.axes, keepdims=True))

    @property
    def _lines(self) -> ReducedLines:
        return ReducedLines(self.shape.first, self.shape.differing_axes)


def _minus_one(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.full(shape, -1, np.float32)
