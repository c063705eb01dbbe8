"""Pooling."""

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
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, conversion_error, flushable
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.reference import pool as reference
from benchpy.reference.window import Axis
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import FLOATS, Array, largest_finite, numpy_type
from benchpy.tensors.spec import Role, TensorSpec

_ALGORITHMS = choice(
    "max",
    "avg_np",
    "avg_p",
    aliases={"avg_exclude_padding": "avg_np", "avg_include_padding": "avg_p"},
    prefix="pooling_",
)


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
        return self.dir != "BWD_D" or all(each in FLOATS for each in self.dt)

    @property
    def lowest(self) -> float:
        """The maximum of a window that lies wholly in padding: the lowest finite value of dst."""
        dtype = self.dt[1]
        return -largest_finite(dtype) if dtype in FLOATS else float(np.iinfo(numpy_type(dtype)).min)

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
        if self.alg != "max":
            return DataSets()
        ties = DataSet(own_fills={"src": fills.negative_ties})
        return DataSets([DataSet(), ties], special=self._special_for_max())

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
        for images in chunks(self.shape.mb, image):
            src = inputs["src"][images] if "src" in inputs else None
            operand = inputs["diff_dst" if backward else "src"][images]
            values = self._pool(operand, src)
            if self.alg == "max" and not backward:
                # A maximum is one of the inputs.
                bound = flushable(values, conversion_error(values) if self.dt[0] == "s32" else 0)
            else:
                bound = self._bound(values, self._pool(np.abs(operand), src))
            yield Expectation("diff_src" if backward else "dst", values, bound, images.start)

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

    def _bound(self, values: Array, magnitude: Array) -> Array:
        """Bound the error by counting roundings, each of at most u * sum(|term|).

        A sum of K terms has K - 1 roundings, and scaling by a rounded reciprocal per axis adds up
        to 6. That worst case is used up to K = 16. Beyond it the errors add like a random walk over
        partial sums that grow like sqrt(k), so their standard deviation stays near u * sum(|term|)
        / 3. Terms of one sign make partial sums grow like k; `bounds.sum_bound` derives that term.
        """
        terms = prod(self.kernel)
        if self.dir == "BWD_D":
            terms = prod(min(a.kernel, a.output, -(-a.extent // a.stride)) for a in self.shape.axes)
        roundings = min(terms, 16) - 1 + (0 if self.alg == "max" else 6)
        drift = min(max(terms - 16, 0), 4 * sqrt(terms)) * np.abs(values)
        flushed = terms * SMALLEST_NORMAL * (magnitude > 0)
        return np.asarray(UNIT_ROUNDOFF * (roundings * magnitude + drift) + flushed)


def _has_divisors(axis: Axis) -> bool:
    """Whether avg_np is defined: padding is smaller than the kernel, and no window is empty.

    The first is benchdnn's rule. A dilated window can still be empty, by stepping over the input.
    """
    if max(axis.padding, axis.right_padding) >= axis.kernel:
        return False
    if axis.dilation < axis.input:
        return True
    return sum(len(axis.reach(tap)[0]) for tap in range(axis.kernel)) == axis.output
