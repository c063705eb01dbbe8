"""What conv, deconv and ip share: sums of products of data and weights, in three passes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from types import ModuleType
from typing import NamedTuple, Self

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.problem import tag_option
from benchpy.drivers.base.window import WindowProblem, WindowShape
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, OPTIONAL_DATA_TYPE, choice, per_tensor
from benchpy.numerics import contraction_data as weighted_data
from benchpy.numerics import winograd_bounds
from benchpy.numerics.contraction import Sums
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import DataSet, Expectation, Tensors
from benchpy.numerics.operands import COMMON, PER_CHANNEL
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec

_SAMPLE_FLOATS = ("bf16", "f16", "bf16:bf16:f32", "f32:f16:f32", "f16:f16:s8")
_SAMPLE_INTEGERS = ("u8:s8:u8", "u8:s8:s32", "s8:s8:s8", "s8:s8:f32", "u8:s8:bf16", "s16:s16:s32")
_SAMPLE_SCALES = ("", "", "src:common:0.3", "wei:per_oc", "src:common:0.25+wei:per_oc+dst:common:3")
_SAMPLE_ZERO_POINTS = ("", "", "", "src:common:3", "src:per_dim_1", "src:common:-2+wei:common:1")


class Math(NamedTuple):
    """A driver's references, with its geometry bound."""

    forward: Callable[[Array, Array, Array | None], Array]
    backward_data: Callable[[Array, Array], Array]
    backward_weights: Callable[[Array, Array], Array]

    @classmethod
    def of_windows(cls, reference: ModuleType, shape: WindowShape) -> Self:
        return cls(
            partial(reference.forward, axes=shape.axes),
            partial(reference.backward_data, axes=shape.axes),
            partial(reference.backward_weights, axes=shape.axes, groups=shape.groups),
        )


@dataclass(frozen=True, kw_only=True)
class Weighted(WindowProblem):
    """Each pass is described as one of a convolution, so that they share bounds and kernels."""

    takes_post_ops = True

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
        integers = _SAMPLE_INTEGERS * (1 + is_forward)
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
        return self.option_text("alg") or "direct"

    @property
    def groups(self) -> int:
        return self.shape.groups or 1

    @property
    def is_for_weights(self) -> bool:
        return self.dir in ("BWD_W", "BWD_WB")

    @property
    def is_transposed(self) -> bool:
        """Whether this pass spreads each input over a window, as conv's for data does."""
        return not self.is_for_weights and (self.dir == "BWD_D") != self.shape.is_reversed

    @property
    def swaps_channels(self) -> bool:
        """Whether the second of `data_names` has the weights' input channels."""
        return self.dir == "BWD_D" or (self.is_for_weights and self.shape.is_reversed)

    @property
    def data_names(self) -> tuple[str, str]:
        """What a pass for data reads and writes. For weights: what the windows slide over, and
        what has an element for each window."""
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
        """The channels of one group in each of `data_names`."""
        ic, oc = self.shape.ic // self.groups, self.shape.dst[1] // self.groups
        return (oc, ic) if self.swaps_channels else (ic, oc)

    @property
    def factor_types(self) -> tuple[str, ...]:
        return tuple(self._tensors[name].dtype for name in self.factor_names)

    @property
    def sums_integers(self) -> bool:
        """Whether the products add up in s32, and so exactly."""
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
        """Otherwise any bias is one of the `steps`, because the sums are scaled or are integers."""
        return not self.sums_integers and not {"src_scales", "wei_scales"} & self.operands.keys()

    @property
    def weights_shape(self) -> tuple[int, ...]:
        channels = (self.shape.dst[1] // self.groups, self.shape.ic // self.groups)
        return (*([self.groups] if self.shape.groups else []), *channels, *self.kernel)

    @property
    def terms(self) -> int:
        """The most terms in one output element."""
        if self.is_for_weights:
            return self.shape.mb * prod(axis.output for axis in self.shape.axes)
        return self.group_channels[0] * prod(self.kernel) + 1

    def strides_of_tensors(self) -> tuple[tuple[int, ...], ...]:
        return ((),) * 3

    def own_tensors(self) -> dict[str, TensorSpec]:
        shapes = (self.shape.src, self.weights_shape, self.shape.dst)
        layouts = zip(
            shapes,
            self.dt,
            (self.stag, self.wtag, self.dtag),
            self.strides_of_tensors(),
            strict=True,
        )
        if self.dir == "BWD_D":
            names, bias = ("diff_src", "weights", "diff_dst"), ""
        elif self.is_for_weights:
            names, bias = ("src", "diff_weights", "diff_dst"), "diff_bias"
        else:
            names, bias = ("src", "weights", "dst"), "bias"
        specs = {
            name: TensorSpec(Role.OUTPUT if name == self.output_name else Role.INPUT, *layout)
            for name, layout in zip(names, layouts, strict=True)
        }
        if self.bias_type:
            role = Role.INPUT if bias == "bias" else Role.OUTPUT
            specs[bias] = TensorSpec(role, self.shape.dst[1:2], self.bias_type)
        return specs

    def data_pass(self) -> Self:
        return self._with(dir="BWD_D", bia_dt="undef")

    def parameter_pass(self) -> Self:
        return self._with(dir="BWD_WB" if self.dir == "FWD_B" else "BWD_W")

    def quantized(self) -> dict[str, int]:
        per_oc = 3 if self.shape.groups else 1
        masks = {"src_scales": COMMON, "wei_scales": per_oc, "dst_scales": PER_CHANNEL}
        masks |= dict.fromkeys(("src_zero_points", "dst_zero_points"), PER_CHANNEL)
        return masks | {"wei_zero_points": per_oc}

    def quantized_spec(self, name: str) -> TensorSpec:
        return super().quantized_spec(name.replace("wei_", "weights_"))

    def scaling_steps(self) -> list[Step]:
        late = [("mul", "wei_scales")] + [("add", "bias")] * (not self.sums_start_from_bias)
        own = [Step(*each, lists_channels=True) for each in late if each[1] in self._tensors]
        return super().scaling_steps() + own

    def fixed_inputs(self) -> set[str]:
        fixed = super().fixed_inputs()
        return fixed | ({"wei_zero_points"} & self.operands.keys() if "weights" in fixed else set())

    def ops(self) -> int:
        """A multiplication and an addition for each term inside the input, as in benchdnn."""
        mb, oc = self.shape.dst[:2]
        return 2 * mb * oc * (self.shape.ic // self.groups) * self.shape.valid_taps

    def reference_bytes(self) -> int:
        return super().reference_bytes() + 3 * 8 * prod(self.weights_shape)

    def memory_needed(self, timed_copies: int) -> int:
        """Winograd's weights are up to eight times as large, and a run may hold two sets."""
        transformed = self.allows_winograd * 8 * 4 * prod(self.weights_shape)
        return super().memory_needed(timed_copies) + (2 + timed_copies) * transformed

    def perf_columns(self) -> dict[str, str]:
        columns = {
            "dir": self.dir,
            "sdt": ":".join(self.dt),
            "stag": tags.expand(self.stag, len(self.shape.src)),
            "wtag": tags.expand(self.wtag, len(self.weights_shape)),
            "dtag": tags.expand(self.dtag, len(self.shape.dst)),
        }
        return columns | ({"alg": self.algorithm} if self.option_text("alg") else {})

    def data_sets(self) -> list[DataSet]:
        return weighted_data.usual_sets(self)

    def varied_input(self, fill: str) -> str:
        return self.data_names[0]

    def extreme_sets(self, usual: DataSet, name: str) -> list[DataSet]:
        if self.sums_integers:
            return weighted_data.extreme_sets(self)
        return super().extreme_sets(usual, name)

    def spreads_nan(self) -> bool:
        return self.allows_winograd

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        return Sums(self, inputs).expectations(exact)
