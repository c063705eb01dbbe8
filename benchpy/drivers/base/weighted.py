"""What conv, deconv and ip share: sums of products of data and weights, in three passes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from types import ModuleType
from typing import ClassVar, NamedTuple, Self

import numpy as np

from benchpy.drivers.base.common_options import tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.window import WindowProblem, WindowShape
from benchpy.grammar.options import option, option_text
from benchpy.grammar.values import DATA_TYPE, OPTIONAL_DATA_TYPE, choice, per_tensor
from benchpy.numerics import drift, winograd_bounds
from benchpy.numerics.bounds import OPERAND_ERRORS
from benchpy.numerics.contraction import (
    LONG_SUM,
    WINDOW_AXIS,
    Contraction,
    Factor,
    summed_magnitudes,
)
from benchpy.numerics.contraction_data import data_sets_for, is_exact_on_signs
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT, balanced
from benchpy.numerics.operands import COMMON, PER_CHANNEL, Quantizable
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.reference.conv import backward_bias
from benchpy.tensors import fills, tags
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import Kind, Role, TensorSpec

_SAMPLE_FLOATS = ("bf16", "f16", "bf16:bf16:f32", "f32:f16:f32", "f16:f16:s8")
_SAMPLE_INTEGERS = ("u8:s8:u8", "u8:s8:s32", "s8:s8:s8", "s8:s8:f32", "u8:s8:bf16", "s16:s16:s32")
_SAMPLE_SCALES = ("", "", "src:common:0.3", "wei:per_oc", "src:common:0.25+wei:per_oc+dst:common:3")
_SAMPLE_ZERO_POINTS = ("", "", "", "src:common:3", "src:per_dim_1", "src:common:-2+wei:common:1")


class Math(NamedTuple):
    """A driver's reference functions, with the problem's geometry already bound."""

    forward: Callable[..., Array]
    backward_data: Callable[[Array, Array], Array]
    backward_weights: Callable[[Array, Array], Array]

    @classmethod
    def of_windows(cls, reference: ModuleType, shape: WindowShape) -> Self:
        return cls(
            partial(reference.forward, axes=shape.axes),
            partial(reference.backward_data, axes=shape.axes),
            partial(reference.backward_weights, axes=shape.axes, groups=shape.groups),
        )


class Weighted(WindowProblem):
    """Describes each pass as a convolution pass, so the drivers share bounds and kernels."""

    takes_post_ops = True
    # A larger problem has no data set for lost bits in its default fill. That set takes about four
    # calls of the kernel, and a check of a large convolution is held to 25 in all.
    most_cheap_ops: ClassVar[float] = 2**29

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

    @classmethod
    def sample_options(cls, choices: FuzzChoices) -> dict[str, str]:
        options = {"dir": choices.word("dir", "FWD_B FWD_B FWD_D FWD_I BWD_D BWD_D BWD_W BWD_WB")}
        if choices.flag("layouts"):
            options |= {name: choices.tag(name, tags.ANY) for name in ("stag", "dtag")}
            options["wtag"] = choices.word("wtag", "any any any abx xba ABx2a3b")
        is_forward = options["dir"].startswith("FWD")
        integers = _SAMPLE_INTEGERS * (2 if is_forward else 1)
        options["dt"] = choices.pick("dt", ("f32",) * 24 + _SAMPLE_FLOATS + integers)
        options["bia_dt"] = choices.word("bias", "undef undef undef undef f32 bf16 s32")
        if is_forward and options["dt"] in integers:
            options["attr_scales"] = choices.pick("scales", _SAMPLE_SCALES)
            last = choices.pick("dst zero point", ("", "", "dst:common:5", "dst:per_dim_1"))
            entries = choices.pick("zero points", _SAMPLE_ZERO_POINTS), last
            options["attr_zero_points"] = "+".join(filter(None, entries))
            options["attr_rounding_mode"] = choices.pick("rounding", ("",) * 7 + ("dst:down",))
        return options | (choices.post_ops() if is_forward else {})

    @abstractmethod
    def math(self) -> Math: ...

    @property
    def algorithm(self) -> str:
        return option_text(self, "alg") or "direct"

    @property
    def groups(self) -> int:
        return self.shape.groups or 1

    @property
    def is_for_weights(self) -> bool:
        return self.dir in ("BWD_W", "BWD_WB")

    @property
    def is_transposed(self) -> bool:
        """Whether this pass scatters each input over a window, as conv's backward data does."""
        return not self.is_for_weights and (self.dir == "BWD_D") != self.shape.is_reversed

    @property
    def swaps_channels(self) -> bool:
        """Whether the channels of `data_names[1]` are the weights' input channels."""
        return self.dir == "BWD_D" or (self.is_for_weights and self.shape.is_reversed)

    @property
    def data_names(self) -> tuple[str, str]:
        """The names of the pass's two activation tensors.

        For a forward or backward-data pass, these are its input and its output. For backward
        weights, they are the tensor that the windows slide over and the one with an element per
        window.
        """
        if self.is_for_weights:
            return ("diff_dst", "src") if self.shape.is_reversed else ("src", "diff_dst")
        return ("diff_dst", "diff_src") if self.dir == "BWD_D" else ("src", "dst")

    @property
    def factor_names(self) -> tuple[str, str]:
        """The factors of each product: the data, and the filter that slides over it."""
        return self.data_names if self.is_for_weights else (self.data_names[0], "weights")

    @property
    def output_name(self) -> str:
        return "diff_weights" if self.is_for_weights else self.data_names[1]

    @property
    def group_channels(self) -> tuple[int, int]:
        """The number of channels per group in each tensor of `data_names`."""
        ic, oc = self.shape.ic // self.groups, self.shape.dst[1] // self.groups
        return (oc, ic) if self.swaps_channels else (ic, oc)

    @property
    def factor_types(self) -> tuple[str, ...]:
        return tuple(self._tensors[name].dtype for name in self.factor_names)

    @property
    def sums_integers(self) -> bool:
        """Whether the products are accumulated in s32, which is exact."""
        narrow = all(each in ("s8", "u8", "s16") for each in self.factor_types)
        return narrow and not self.is_for_weights

    @property
    def allows_winograd(self) -> bool:
        if self.algorithm == "direct" or any(map(is_integer, self.factor_types)):
            return False
        return winograd_bounds.sharing_axes(self.shape.axes) > 0

    @property
    def bias_type(self) -> str | None:
        if self.dir in ("FWD_B", "BWD_WB"):
            return "f32"
        return None if self.dir == "BWD_D" or self.bia_dt == "undef" else self.bia_dt

    @property
    def sums_start_from_bias(self) -> bool:
        """Whether the accumulators can start from the bias.

        They cannot if the sums are scaled or are integers. Any bias is then an epilogue step.
        """
        return not self.sums_integers and not {"src_scales", "wei_scales"} & self.operands.keys()

    @property
    def weights_shape(self) -> tuple[int, ...]:
        channels = (self.shape.dst[1] // self.groups, self.shape.ic // self.groups)
        return (*([self.groups] if self.shape.groups else []), *channels, *self.kernel)

    @property
    def terms(self) -> int:
        """The largest number of terms in one output element."""
        if self.is_for_weights:
            return self.shape.mb * prod(axis.output for axis in self.shape.axes)
        return self.group_channels[0] * prod(self.kernel) + 1

    def strides_of_tensors(self) -> tuple[tuple[int, ...], ...]:
        return ((),) * 3

    def own_tensors(self) -> dict[str, TensorSpec]:
        strides, tag_options = self.strides_of_tensors(), ("stag", "wtag", "dtag")
        shapes = {"src": self.shape.src, "weights": self.weights_shape, "dst": self.shape.dst}
        forward = {
            name: TensorSpec(Role.INPUT, shape, dtype, getattr(self, tag), each, tag_option=tag)
            for (name, shape), dtype, tag, each in zip(
                shapes.items(), self.dt, tag_options, strides, strict=True
            )
        }
        forward["weights"] = forward["weights"]._replace(kind=Kind.WEIGHTS)
        if self.bias_type:
            channels = self.shape.dst[1:2]
            forward["bias"] = TensorSpec(Role.INPUT, channels, self.bias_type, kind=Kind.BIAS)
        if self.dir.startswith("FWD"):
            return forward | {"dst": forward["dst"].as_output()}
        wanted = ("weights", "bias") if self.is_for_weights else ("src",)
        gradients = dict.fromkeys(wanted, Role.OUTPUT) | {"dst": Role.INPUT}
        specs = {}
        for name, spec in forward.items():
            if name in gradients:
                specs[f"diff_{name}"] = spec.as_gradient(name, gradients[name])
            else:
                specs[name] = spec
        return specs

    def data_pass(self) -> Self:
        return self.replaced(dir="BWD_D", bia_dt="undef")

    def parameter_pass(self) -> Self:
        return self.replaced(dir="BWD_WB" if self.dir == "FWD_B" else "BWD_W")

    def quantizable(self) -> dict[str, Quantizable]:
        per_oc = 3 if self.shape.groups else 1
        return {
            "src": Quantizable("src", COMMON, PER_CHANNEL),
            "wei": Quantizable("weights", per_oc, per_oc),
            "dst": Quantizable("dst", PER_CHANNEL, PER_CHANNEL),
        }

    def steps_before_post_ops(self) -> list[Step]:
        steps = super().steps_before_post_ops()
        if "wei_scales" in self.operands:
            steps.append(Step("mul", "wei_scales", axis=1))
        if "bias" in self._tensors and not self.sums_start_from_bias:
            steps.append(Step("add", "bias", axis=1))
        return steps

    def product_types(self) -> tuple[str, ...]:
        return self.factor_types

    def ops(self) -> int:
        """Count a multiply and an add for each tap inside the input, as benchdnn does."""
        mb, oc = self.shape.dst[:2]
        return 2 * mb * oc * (self.shape.ic // self.groups) * self.shape.valid_taps

    def working_bytes(self, plans: int) -> int:
        """Add the weights: the reference holds three float64 copies of them.

        A Winograd plan also holds transformed f32 weights, which are up to eight times as many.
        """
        per_weight = 3 * 8 + (plans * 8 * 4 if self.allows_winograd else 0)
        return super().working_bytes(plans) + per_weight * prod(self.weights_shape)

    def perf_columns(self) -> dict[str, str]:
        columns = {
            "dir": self.dir,
            "sdt": ":".join(self.dt),
            "stag": tags.expand(self.stag, len(self.shape.src)),
            "wtag": tags.expand(self.wtag, len(self.weights_shape)),
            "dtag": tags.expand(self.dtag, len(self.shape.dst)),
        }
        return columns | ({"alg": self.algorithm} if option_text(self, "alg") else {})

    def data_sets(self) -> DataSets:
        sums = self.contraction()
        sets = data_sets_for(sums, self.operands, self._tensors, self.ops() > self.most_cheap_ops)
        return sets._replace(default=[*sets.default, *self._sets_for_bias_gradient(sums)])

    def _sets_for_bias_gradient(self, sums: Contraction) -> list[DataSet]:
        """A deconvolution sums diff_dst into diff_bias over more terms than into diff_weights."""
        if "diff_bias" not in self._tensors or sums.right.name == "diff_dst":
            return []
        batch, _, *spatial = self.shape.dst
        terms = batch * prod(spatial)
        if (terms < LONG_SUM and self.bias_type == "f32") or self.dt[2] == "u8":
            return []
        own_fills = {"diff_dst": balanced((0, *range(2, 2 + len(spatial))))}
        exact = is_exact_on_signs(sums, max(terms, sums.terms))
        return [DataSet(fills.signs, own_fills, exact, hint=MISSING_TERM_HINT)]

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        sums = self.contraction()
        yield from sums.expectations(inputs, exact)
        if "diff_bias" in self._tensors:
            diff_dst = inputs["diff_dst"]
            values = backward_bias(diff_dst)
            magnitudes = backward_bias(summed_magnitudes(diff_dst, (0,)))
            # In a deconvolution the bias gradient has more terms than the weights' gradient: one
            # for each position of dst.
            is_right = sums.right.name == "diff_dst"
            terms = sums.nonzero_terms(diff_dst) if is_right else diff_dst.size // len(values)
            bound = sums.bound(values, magnitudes, terms)
            bound += sums.operand_error * magnitudes
            bound += np.where(bound > 0, drift.of_signed_terms(values, magnitudes, terms), 0)
            yield Expectation("diff_bias", values, 0.0 if exact else bound)

    def contraction(self) -> Contraction:
        """This pass as a sum of products. The axes are batch n, group g, and channels i and o."""
        math, operand_error = self.math(), OPERAND_ERRORS[self.fpmath]
        multiply: Callable[[Array, Array], Array] = partial(math.forward, bias=None)
        if self.dir == "BWD_D":
            multiply = math.backward_data
        elif self.is_for_weights and self.shape.is_reversed:
            multiply = lambda diff_dst, src: math.backward_weights(src, diff_dst)  # noqa: E731
        elif self.is_for_weights:
            multiply = math.backward_weights
        left, right = map(self._factor, self.factor_names)
        has_bias = "bias" in self._tensors and self.sums_start_from_bias
        return Contraction(
            left,
            right,
            self._factor(self.output_name),
            multiply,
            self.terms,
            {"i": self.shape.ic // self.groups, "o": self.shape.dst[1] // self.groups},
            self._factor("bias") if has_bias else None,
            self.sums_integers,
            operand_error,
            partial(self._winograd_bound, operand_error) if self.allows_winograd else None,
            TensorCores.of(self.factor_types, self.attributes),
        )

    def _factor(self, name: str) -> Factor:
        spec = self._tensors[name]
        weights = "goi" if self.shape.groups else "oi"
        letters = {"src": "ni", "weights": weights, "bias": "o", "dst": "no"}
        axes = letters[spec.gradient_of or name].ljust(len(spec.shape), WINDOW_AXIS)
        zero_points = (
            each
            for each, other in self._tensors.items()
            if other.kind is Kind.ZERO_POINTS and other.belongs_to == name
        )
        return Factor(name, spec, axes, next(zero_points, ""))

    def _winograd_bound(
        self, operand_error: float, data: Array, filters: Array, terms: int
    ) -> Array:
        """Return one bound for each channel of `data_names[1]`, shaped to broadcast."""
        axes = self.shape.axes
        taps, first_channel_axis = [1] * len(axes), -len(axes) - 2
        if self.is_for_weights:
            bound = winograd_bounds.for_weights(data, filters, axes, terms, operand_error)
            channels = (1, -1) if self.swaps_channels else (-1, 1)
            return bound.reshape(*self.weights_shape[:first_channel_axis], *channels, *taps)
        filters = filters.reshape(self.groups, *self.weights_shape[first_channel_axis:])
        filters = filters.swapaxes(1, 2) if self.swaps_channels else filters
        return winograd_bounds.for_data(data, filters, axes, operand_error).reshape(-1, *taps)
