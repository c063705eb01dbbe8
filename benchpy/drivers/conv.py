"""Convolution."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from benchpy.drivers import conv_bounds
from benchpy.drivers.bounds import OPERAND_ERRORS, SMALLEST_NORMAL, UNIT_ROUNDOFF, sum_bound
from benchpy.drivers.data import DataSet, Expectation, Tensors
from benchpy.drivers.dice import Dice, Sample
from benchpy.drivers.problem import (
    DEFAULT_BATCH,
    attribute_options,
    chunks,
    size_option,
    tag_option,
)
from benchpy.drivers.window import (
    AXIS_HELP,
    AXIS_KEYS,
    WindowProblem,
    WindowShape,
    read_axes,
    sample_axes,
)
from benchpy.errors import InputError
from benchpy.reference import conv as reference
from benchpy.syntax.attributes import Attributes
from benchpy.syntax.descriptor import read_keyed, require_positive
from benchpy.syntax.options import option
from benchpy.syntax.values import DATA_TYPE, OPTIONAL_DATA_TYPE, STRIDES, choice, per_tensor
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array
from benchpy.tensors.spec import Role, TensorSpec

# On dense data one missing term moves a sum by at least 1/4, and the bound is about 2e-6 per
# term. From here on the margin is under four, so a second, exact data set counts the terms.
_LONGEST_SHARP_SUM = 1 << 15
# The errors of narrowed operands grow like sqrt(K), and the bound like K. So a long sum is also
# checked with all but about this many of its terms zero.
_THINNED_TERMS = 256


@dataclass(frozen=True, kw_only=True)
class Conv(WindowProblem):
    """Convolution in 1D to 3D, with groups, dilation and uneven padding."""

    driver = "conv"
    descriptor_help = f"g groups, mb batch (2), ic and oc channels over all groups. {AXIS_HELP}"
    descriptor_keys = ("g", "mb", "ic", "oc", *AXIS_KEYS)
    examples = (
        "mb8ic3ih227oc96kh11sh4",
        "--dir=BWD_D,BWD_WB --stag=axb --dtag=axb g32ic32ih56oc32kh3ph1",
        "--backend=native,onednn --csv=perf.csv resnet50",
    )

    dir: str = option(
        choice("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"), "FWD_B", "The pass."
    )
    dt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "SRC", "WEI", "DST"), ("f32",) * 3, "Data types; one stands for all."
    )
    bia_dt: str = option(OPTIONAL_DATA_TYPE, "undef", "Adds a bias; FWD_B and BWD_WB have one.")
    stag: str = tag_option("any", "the source")
    wtag: str = tag_option("any", "the weights")
    dtag: str = tag_option("any", "the destination")
    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC", "WEI", "DST"), ((),) * 3, "AxBx.. in place of a tag.", "strides"
    )
    alg: str = option(
        choice("direct", "wino", "auto", prefix="convolution_"),
        "direct",
        "wino is Winograd's algorithm; auto lets the back end choose.",
    )
    attributes: Attributes = attribute_options()
    mb_override: int = size_option("mb")

    @classmethod
    def read_shape(cls, descriptor: str) -> WindowShape:
        numbers, name = read_keyed(descriptor, cls.descriptor_keys)
        ic = require_positive(numbers, "ic", "the number of input channels")
        oc = require_positive(numbers, "oc", "the number of output channels")
        groups = require_positive(numbers, "g", "the number of groups") if "g" in numbers else None
        for key in ("ic", "oc"):
            if groups and numbers[key] % groups:
                raise InputError(
                    f"channels {key}{numbers[key]} are not divisible by g{groups} groups"
                )
        mb = numbers.get("mb", DEFAULT_BATCH)
        return WindowShape(mb, ic, read_axes(numbers), oc, groups, name)

    @classmethod
    def sample(cls, dice: Dice) -> Sample:
        groups = dice.pick("g", (0, 0, 0, 0, 1, 2, 3, 5, 16, 19, 24, 33))
        ic, oc = (dice.size(key, 70 if groups < 4 else 3) for key in ("ic", "oc"))
        if groups > 1 and dice.flag("square groups"):
            ic = oc = dice.pick("group size", (1, 1, 1, 2, 4, 8))
        options = {
            "dir": dice.word("dir", "FWD_B FWD_B FWD_D FWD_I BWD_D BWD_D BWD_W BWD_WB"),
            "alg": dice.word("alg", "direct direct direct auto wino"),
        }
        if dice.flag("layouts"):
            options |= {name: dice.tag(name, tags.ANY) for name in ("stag", "dtag")}
            options["wtag"] = dice.word("wtag", "any any any abx xba ABx2a3b")
        sizes = f"mb{dice.size('mb', 3)}ic{ic * (groups or 1)}oc{oc * (groups or 1)}"
        return Sample(options, f"g{groups}" * bool(groups) + sizes + sample_axes(dice))

    @property
    def groups(self) -> int:
        return self.shape.groups or 1

    @property
    def is_for_weights(self) -> bool:
        return self.dir in ("BWD_W", "BWD_WB")

    @property
    def data_names(self) -> tuple[str, str]:
        """What the forward pass, or the backward pass for data, reads and writes."""
        return ("diff_dst", "diff_src") if self.dir == "BWD_D" else ("src", "dst")

    @property
    def group_channels(self) -> tuple[int, int]:
        """The channels of one group in each of `data_names`."""
        ic, oc = self.shape.ic // self.groups, self.shape.dst[1] // self.groups
        return (oc, ic) if self.dir == "BWD_D" else (ic, oc)

    @property
    def allows_winograd(self) -> bool:
        return self.alg != "direct" and conv_bounds.sharing_axes(self.shape.axes) > 0

    @property
    def bias_type(self) -> str | None:
        if self.dir in ("FWD_B", "BWD_WB"):
            return "f32"
        return None if self.dir == "BWD_D" or self.bia_dt == "undef" else self.bia_dt

    @property
    def weights_shape(self) -> tuple[int, ...]:
        channels = (self.shape.dst[1] // self.groups, self.shape.ic // self.groups)
        return (*([self.groups] if self.shape.groups else []), *channels, *self.kernel)

    def tensors(self) -> dict[str, TensorSpec]:
        shapes = (self.shape.src, self.weights_shape, self.shape.dst)
        layouts = zip(
            shapes, self.dt, (self.stag, self.wtag, self.dtag), self.tensor_strides, strict=True
        )
        if self.dir == "BWD_D":
            names, output, bias = ("diff_src", "weights", "diff_dst"), "diff_src", ""
        elif self.is_for_weights:
            names, output, bias = ("src", "diff_weights", "diff_dst"), "diff_weights", "diff_bias"
        else:
            names, output, bias = ("src", "weights", "dst"), "dst", "bias"
        specs = {
            name: TensorSpec(Role.OUTPUT if name == output else Role.INPUT, *layout)
            for name, layout in zip(names, layouts, strict=True)
        }
        if self.bias_type:
            role = Role.INPUT if bias == "bias" else Role.OUTPUT
            specs[bias] = TensorSpec(role, self.shape.dst[1:2], self.bias_type)
        return specs

    def ops(self) -> int:
        """A multiplication and an addition for each term inside the input, as in benchdnn."""
        mb, oc = self.shape.dst[:2]
        return 2 * mb * oc * (self.shape.ic // self.groups) * self.shape.links

    def reference_bytes(self) -> int:
        return super().reference_bytes() + 3 * 8 * prod(self.weights_shape)

    def memory_needed(self, timed_copies: int) -> int:
        """Winograd's weights are up to eight times as large, and a run may hold two sets."""
        transformed = self.allows_winograd * 8 * 4 * prod(self.weights_shape)
        return super().memory_needed(timed_copies) + (2 + timed_copies) * transformed

    def perf_columns(self) -> dict[str, str]:
        rank = len(self.shape.src)
        return {
            "dir": self.dir,
            "sdt": ":".join(self.dt),
            "stag": tags.expand(self.stag, rank),
            "wtag": tags.expand(self.wtag, len(self.weights_shape)),
            "dtag": tags.expand(self.dtag, rank),
            "alg": self.alg,
        }

    def data_sets(self) -> list[DataSet]:
        terms = self._terms()
        if OPERAND_ERRORS[self.fpmath] and not self.allows_winograd:
            return [DataSet(), DataSet(fills.signs, exact=terms < 2**24)]
        if terms < _LONGEST_SHARP_SUM or OPERAND_ERRORS[self.fpmath]:
            return [DataSet()]
        # Winograd's errors stay far below one half only in sums of a few million terms.
        longest = 2**22 if self.allows_winograd else 2**24
        thinned = {self._filter_name: fills.thinned(_THINNED_TERMS / terms)}
        return [DataSet(), DataSet(fills.signs, exact=terms < longest), DataSet(own_fills=thinned)]

    def spreads_nan(self) -> bool:
        return self.allows_winograd

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        if self.dir == "BWD_D":
            sums = self._backward_data(inputs["diff_dst"], inputs["weights"])
        elif self.is_for_weights:
            sums = self._backward_weights(inputs["src"], inputs["diff_dst"])
        else:
            sums = self._forward(inputs["src"], inputs["weights"], inputs.get("bias"))
        terms, narrowing = self._live_terms(inputs), OPERAND_ERRORS[self.fpmath]
        spread = self._winograd_bound(inputs, terms, narrowing) if self.allows_winograd else None
        for output, values, magnitude, first in sums:
            bound = 0.0 if exact else sum_bound(values, magnitude, terms)
            if narrowing and not exact:  # Of both operands of each product.
                bound = bound + narrowing * (2 + narrowing) * magnitude
            if spread is not None and output != "diff_bias":
                # Exact sums are whole numbers, which a missing term moves by 1.
                bound = np.minimum(spread, 0.5) if exact else np.maximum(spread, bound)
            yield Expectation(output, values, bound, first)

    def _winograd_bound(self, inputs: Tensors, terms: int, narrowing: float) -> Array:
        """One bound for each output channel, shaped to broadcast against the output."""
        axes, groups = self.shape.axes, self.groups
        if self.is_for_weights:
            bound = conv_bounds.for_weights(
                inputs["src"], inputs["diff_dst"], axes, terms, narrowing
            )
            return bound.reshape(*self.weights_shape[: -len(axes) - 1], 1, *[1] * len(axes))
        filters = inputs["weights"].reshape(groups, *self.weights_shape[-len(axes) - 2 :])
        filters = filters.swapaxes(1, 2) if self.dir == "BWD_D" else filters
        bound = conv_bounds.for_data(inputs[self.data_names[0]], filters, axes, narrowing)
        return bound.reshape(-1, *[1] * len(axes))

    # Each pass yields its sums with an upper bound on the sum of their terms' magnitudes. That
    # is the same pass on one plane of the largest activation and the other operand's summed
    # magnitudes, which costs next to nothing and still knows which taps fall on padding.

    def _forward(self, src: Array, weights: Array, bias: Array | None) -> "_Sums":
        axes, weights = self.shape.axes, weights.astype(np.float64)
        summed = np.abs(weights).sum(axis=-len(axes) - 1, keepdims=True)
        offset = None if bias is None else np.abs(bias)
        magnitude = reference.forward(self._largest(src), summed, offset, axes)
        for images in self._chunks():
            yield (
                "dst",
                reference.forward(src[images], weights, bias, axes),
                magnitude,
                images.start,
            )

    def _backward_data(self, diff_dst: Array, weights: Array) -> "_Sums":
        axes, weights = self.shape.axes, weights.astype(np.float64)
        summed = np.abs(weights).sum(axis=-len(axes) - 2, keepdims=True)
        magnitude = reference.backward_data(self._largest(diff_dst), summed, axes)
        for images in self._chunks():
            values = reference.backward_data(diff_dst[images], weights, axes)
            yield "diff_src", values, magnitude, images.start

    def _backward_weights(self, src: Array, diff_dst: Array) -> "_Sums":
        axes, groups = self.shape.axes, self.shape.groups
        values = np.zeros(self.weights_shape)
        summed = np.zeros((1, *diff_dst.shape[1:]))
        for images in self._chunks():
            values += reference.backward_weights(src[images], diff_dst[images], axes, groups)
            summed += np.abs(diff_dst[images]).sum(axis=0, dtype=np.float64)
        magnitude = reference.backward_weights(self._largest(src), summed, axes, groups)
        yield "diff_weights", values, magnitude, 0
        if self.bias_type:
            yield "diff_bias", reference.backward_bias(diff_dst), reference.backward_bias(summed), 0

    def _largest(self, tensor: Array) -> Array:
        """One image with a plane per group, holding the tensor's largest magnitude."""
        # At least so large that the bound covers denormals taken for zero.
        largest = max(named_fills.largest(tensor), SMALLEST_NORMAL / UNIT_ROUNDOFF)
        return np.broadcast_to(largest, (1, self.groups, *tensor.shape[2:]))

    def _chunks(self) -> Iterator[slice]:
        return chunks(self.shape.mb, max(prod(self.shape.src[1:]), prod(self.shape.dst[1:])))

    def _terms(self) -> int:
        """The most terms in one output element."""
        if self.is_for_weights:
            return self.shape.mb * prod(self.shape.dst[2:])
        return self.group_channels[0] * prod(self.kernel) + 1

    @property
    def _filter_name(self) -> str:
        """The operand that slides over the other."""
        return "diff_dst" if self.is_for_weights else "weights"

    def _live_terms(self, inputs: Tensors) -> int:
        """The most terms that are not zero, since adding a zero rounds nothing."""
        if self._terms() < _LONGEST_SHARP_SUM:
            return self._terms()
        filters = inputs[self._filter_name]
        axis = 1 if self.is_for_weights else -len(self.kernel) - (1 if self.dir == "BWD_D" else 2)
        most = max(int(np.count_nonzero(each)) for each in filters.swapaxes(0, axis))
        return min(self._terms(), most + 1)


# An output's name, its sums, the magnitudes of their terms, and the index of the first.
_Sums = Iterator[tuple[str, Array, Array, int]]
