"""Pooling."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from benchpy.drivers.base.common_options import (
    attribute_options,
    data_pass_option,
    size_option,
    tag_option,
)
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.shapes import DEFAULT_BATCH
from benchpy.drivers.base.window import (
    AXIS_HELP,
    AXIS_KEYS,
    WindowProblem,
    WindowShape,
    read_axes,
    sample_axes,
)
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.descriptor import read_keyed, require_positive
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice, per_tensor
from benchpy.numerics import drift, ties
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, conversion_error, flushable
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT, balanced
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import pool as reference
from benchpy.reference.window import Axis
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer, largest_finite, lowest
from benchpy.tensors.spec import Role, TensorSpec

_ALGORITHMS = choice(
    "max",
    "avg_np",
    "avg_p",
    aliases={"avg_exclude_padding": "avg_np", "avg_include_padding": "avg_p"},
    prefix="pooling_",
)
# Dense data shows a missing term, or a wrong divisor, in sums of up to this many terms.
_SHORT_SUM = 64
# A kernel may scale by a rounded reciprocal along each of three axes.
_SCALING_ROUNDINGS = 6
_DIVISOR_HINT = "In this data each sum has one term that is not zero. Look at the divisor."


class Pool(WindowProblem):
    """Max and average pooling in 1D to 3D, with dilation and uneven padding."""

    driver = "pool"
    descriptor_help = f"mb batch (2), ic channels. {AXIS_HELP}"
    descriptor_keys = ("mb", "ic", *AXIS_KEYS)
    takes_post_ops = True
    examples = (
        "--dir=FWD_D inputs/pool/alexnet",
        "--dir=FWD_D,BWD_D --alg=max,avg_np --tag=abx,axb,aBx16b mb8ic64ih112kh3sh2ph1",
    )

    dir: str = data_pass_option()
    dt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "SRC", "DST"), ("f32",) * 2, "Data types; one stands for both."
    )
    tag: str = tag_option("abx", "every tensor")
    alg: str = option(_ALGORITHMS, "max", "avg_p counts padding in the divisor; avg_np does not.")
    mb_override: int = size_option("mb")
    attributes: Attributes = attribute_options()

    @classmethod
    def read_shape(cls, descriptor: str) -> WindowShape:
        numbers, name = read_keyed(descriptor, cls.descriptor_keys)
        ic = require_positive(numbers, "ic", "the number of channels")
        axes = read_axes(numbers, may_drop_a_window=True)
        return WindowShape(numbers.get("mb", DEFAULT_BATCH), ic, axes, name=name)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            "dir": choices.word("dir", "FWD_D FWD_I BWD_D BWD_D"),
            "alg": choices.word("alg", "max avg_p avg_np"),
            "tag": choices.tag("tag"),
        }
        is_forward = options["dir"] != "BWD_D"
        integers = ("s8", "u8", "s32") if is_forward else ()
        types = [choices.data_type(name, *integers) for name in ("sdt", "ddt")]
        options["dt"] = ":".join(types) if choices.pick("mixed", (False, False, True)) else types[0]
        options |= choices.post_ops() if is_forward else {}
        return Sample(
            options, f"mb{choices.size('mb', 3)}ic{choices.size('ic', 70)}{sample_axes(choices)}"
        )

    def why_invalid(self) -> str:
        if self.alg == "avg_np" and not all(map(_has_divisors, self.shape.axes)):
            return "avg_np needs an input in every window, and padding smaller than the kernel"
        return ""

    def has_types(self) -> bool:
        return self.dir != "BWD_D" or not any(map(is_integer, self.dt))

    @property
    def lowest(self) -> float:
        """The maximum of a window that lies wholly in padding: the lowest finite value of dst."""
        dtype = self.dt[1]
        return lowest(dtype)

    def own_tensors(self) -> dict[str, TensorSpec]:
        src = TensorSpec(Role.INPUT, self.shape.src, self.dt[0], self.tag)
        dst = TensorSpec(Role.OUTPUT, self.shape.dst, self.dt[1], self.tag)
        if self.dir != "BWD_D":
            return {"src": src, "dst": dst}
        forward = {"src": src._replace(role=Role.FORWARD_INPUT)} if self.alg == "max" else {}
        return forward | {
            "diff_dst": dst.as_gradient("dst", Role.INPUT),
            "diff_src": src.as_gradient("src", Role.OUTPUT),
        }

    def ops(self) -> int:
        """One comparison or addition for each tap inside the input."""
        return self.shape.mb * self.shape.ic * self.shape.valid_taps

    def perf_columns(self) -> dict[str, str]:
        tag = tags.expand(self.tag, len(self.shape.src))
        return {"dir": self.dir, "sdt": ":".join(self.dt), "tag": tag, "alg": self.alg}

    def data_sets(self) -> DataSets:
        default = [DataSet(), *self._sets_for_rounding()]
        if self.alg != "max":
            return DataSets(default + self._sets_for_long_sums())
        default.append(DataSet(own_fills={"src": fills.negative_ties}))
        return DataSets(default, special=self._special_for_max())

    def _sets_for_rounding(self) -> list[DataSet]:
        """Return a set whose results are often ties of a narrow dst, if there can be any."""
        (src_type, dst_type), taps = self.dt, prod(self.kernel)
        if self.dir == "BWD_D" or not ties.has_ties(dst_type):
            return []
        can_tie = src_type != dst_type if self.alg == "max" else taps.bit_count() == 1
        if not can_tie or taps > _SHORT_SUM:
            return []
        own_fills = {"src": ties.addends(1, src_type, dst_type)}
        return [DataSet(own_fills=own_fills, exact=True, hint=ties.HINT)]

    def _sets_for_long_sums(self) -> list[DataSet]:
        """Return a set whose terms cancel, and a set with one term in each sum."""
        is_forward, signs = self.dir != "BWD_D", balanced(tuple(range(2, len(self.shape.src))))
        if prod(self.kernel) <= _SHORT_SUM:
            return []
        if is_integer(self.dt[1]):
            return [
                DataSet(
                    own_fills={"src": partial(_beside_a_tie, signs, side)},
                    exact=True,
                    hint=MISSING_TERM_HINT,
                )
                for side in (1, -1)
            ]
        name = "src" if is_forward else "diff_dst"
        sets = [DataSet(own_fills={name: self._one_per_window}, hint=_DIVISOR_HINT)]
        if self._terms() > _SHORT_SUM:
            signs = fills.whole(1, signed=False) if self.dt[0] == "u8" else signs
            sets.append(DataSet(own_fills={name: signs}, exact=is_forward, hint=MISSING_TERM_HINT))
        return sets

    def _one_per_window(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return zeros, except on a grid whose points are a window's extent apart."""
        values = np.zeros(shape, np.float32)
        spans = zip(self.shape.axes, shape[2:], strict=True)
        steps = [slice(rng.integers(min(a.extent, n)), None, a.extent) for a, n in spans]
        grid = (slice(None), slice(None), *steps)
        values[grid] = self._dividends(rng, values[grid].shape)
        return values

    def _dividends(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """For a narrow output, prefer values that a divisor off by one rounds another way."""
        given, output = self.dt[::-1] if self.dir == "BWD_D" else self.dt
        if output == "f32" or is_integer(given):
            return fills.dense(rng, shape)
        taps, values = prod(self.kernel), np.arange(1024, 2048, 1 / 64, dtype=np.float32)
        values = np.unique(fills.as_type(values, given).astype(np.float64))
        margin = _SCALING_ROUNDINGS * UNIT_ROUNDOFF
        picks = [
            rng.choice(values[shows] if shows.any() else values, prod(shape))
            for shows in (
                ties.lie_across(values / taps, values / wrong, output, margin)
                for wrong in (taps - 1, taps + 1)
            )
        ]
        return np.stack(picks, -1).ravel()[: prod(shape)].reshape(shape)

    def _special_for_max(self) -> list[DataSet]:
        # If a window's maximum is NaN, the kernel may give the gradient to any tap. So the backward
        # pass gets no NaN.
        largest = largest_finite(self.dt[0])
        peaks = [np.inf, largest] if self.dir == "BWD_D" else [np.nan, np.inf, np.nan, largest]

        def with_peaks(rng: np.random.Generator, values: Array) -> Array:
            """Put a peak into about half of the windows."""
            count = values.size // (2 * prod(self.kernel) * len(peaks)) + 1
            return named_fills.planted(rng, values, peaks * count)

        def lowest(rng: np.random.Generator, values: Array) -> Array:
            """Fill about half of the windows with -inf, to catch a finite initial maximum."""
            is_minus_infinity = rng.random(values.shape, np.float32) > 0.7 / prod(self.kernel)
            values[is_minus_infinity] = -np.inf
            return named_fills.planted(rng, values, [-np.inf, -largest])

        return [
            DataSet().changed("src", named_fills.tiny, with_peaks),
            DataSet().changed("src", lowest),
        ]

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        backward = self.dir == "BWD_D"
        image = max(prod(self.shape.src[1:]), prod(self.shape.dst[1:]))

        def of_images(images: slice) -> Expectation:
            src = inputs["src"][images] if "src" in inputs else None
            operand = inputs["diff_dst" if backward else "src"][images]
            values = self._pool(operand, src)
            if self.alg == "max" and not backward:
                # A maximum is one of the inputs.
                bound = flushable(values, conversion_error(values) if self.dt[0] == "s32" else 0)
            else:
                magnitude = self._pool(np.abs(operand), src)
                bound = self._bound(values, magnitude, self._nonzero_terms(operand))
                if exact and not backward:
                    bound = self._exact_bound(values, bound)
            return Expectation("diff_src" if backward else "dst", values, bound, images.start)

        return each_chunk(of_images, self.shape.mb, image)

    def _pool(self, operand: Array, src: Array | None) -> Array:
        axes, count_padding = self.shape.axes, self.alg == "avg_p"
        if self.alg != "max":
            average = (
                reference.average_backward if self.dir == "BWD_D" else reference.average_forward
            )
            return average(operand, axes, count_padding)
        if self.dir == "BWD_D":
            assert src is not None
            return reference.max_backward(src, operand, axes)
        return reference.max_forward(operand, axes, self.lowest)

    def _bound(self, values: Array, magnitude: Array, terms: Array | int) -> Array:
        """Bound the error by counting roundings, each of at most u * sum(|term|).

        A sum of K terms has K - 1 roundings, and scaling by a rounded reciprocal per axis adds up
        to 6. That worst case is used up to K = 16. Beyond it the errors add like a random walk over
        partial sums that grow like sqrt(k), so their standard deviation stays near u * sum(|term|)
        / 3. Terms of one sign make partial sums grow like k. `bounds.sum_bound` and `drift` derive
        that part.
        """
        roundings = np.clip(terms, 1, 16) - 1 + (0 if self.alg == "max" else _SCALING_ROUNDINGS)
        growth = np.clip(terms - 16, 0, 4 * np.sqrt(terms)) * np.abs(values)
        bound = UNIT_ROUNDOFF * (roundings * magnitude + growth)
        if self._terms() > 16:
            bound += drift.of_signed_terms(values, magnitude, terms)
        return np.asarray(bound + self._terms() * SMALLEST_NORMAL * (magnitude > 0))

    def _exact_bound(self, values: Array, usual: Array) -> Array:
        """Bound averages of small whole numbers or halves, whose sums are exact.

        Dividing by a power of two is exact too. A kernel that divides each term first has the usual
        errors, but on terms of ±1 that cancel they stay far below a quarter of a term.
        """
        divisors = reference.divisors(self.shape.axes, self.alg == "avg_p")
        bound = np.minimum(
            usual, 0.25 / divisors + _SCALING_ROUNDINGS * UNIT_ROUNDOFF * abs(values)
        )
        # Padding may be accounted for by a second factor, which is not exact.
        is_exact = (divisors == prod(self.kernel)) & (prod(self.kernel).bit_count() == 1)
        return np.where(is_exact, 0, bound)

    def _terms(self) -> int:
        """The largest number of terms in one sum."""
        if self.dir == "BWD_D":
            return prod(min(a.kernel, a.output, -(-a.extent // a.stride)) for a in self.shape.axes)
        return prod(self.kernel)

    def _nonzero_terms(self, operand: Array) -> Array | int:
        """Count the terms of each long average that are not zero. Only those cause roundings."""
        if self.alg == "max" or self._terms() <= _SHORT_SUM or operand.all():
            return self._terms()
        average = reference.average_backward if self.dir == "BWD_D" else reference.average_forward
        return np.rint(average(operand != 0, self.shape.axes, True) * prod(self.kernel))


def _beside_a_tie(
    signs: fills.Fill, side: int, rng: np.random.Generator, shape: tuple[int, ...]
) -> Array:
    """Return two adjacent integers, whose average is less than one term above or below the tie."""
    # The signs add up to at most 2 for each axis, so the sum is at most half of that from the tie.
    lower = 2 ** (len(shape) - 3) + 1
    return np.asarray(lower + (side * signs(rng, shape) > 0))


def _has_divisors(axis: Axis) -> bool:
    """Whether avg_np is defined: padding is smaller than the kernel, and no window is empty.

    The first is benchdnn's rule. A dilated window can still be empty, by stepping over the input.
    """
    if max(axis.padding, axis.right_padding) >= axis.kernel:
        return False
    if axis.dilation < axis.input:
        return True
    return bool(axis.tap_counts().all())
