"""Matrix multiplication."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

from benchpy.drivers.base.common_options import attribute_options, tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.drivers.matmul import bounds, samples
from benchpy.drivers.matmul.groups import GROUPED, ROWS, TERMS, Groups
from benchpy.drivers.matmul.shape import MatmulShape
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import lacking_option, option
from benchpy.grammar.values import (
    DATA_TYPE,
    OPTIONAL_DATA_TYPE,
    STRIDES,
    Grammar,
    integer,
    matching,
    per_tensor,
)
from benchpy.numerics.bounds import OPERAND_ERRORS
from benchpy.numerics.contraction import GROUP_AXIS, Contraction, Factor
from benchpy.numerics.data_sets import DataSets
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import ANY_MASK, Quantizable
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.reference import matmul as reference
from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES, SUPPORTED_TYPES, is_integer, is_packed
from benchpy.tensors.spec import Kind, Role, TensorSpec


def _read_masks(text: str) -> tuple[int, ...]:
    """A missing mask is 0."""
    first, _, second = text.partition(":")
    return tuple(integer().read(each or "0") for each in (first, second))


_MASKS = Grammar("SRC:WEI", _read_masks, lambda masks: ":".join(map(str, masks)))
_ENCODINGS = matching(
    "SRC:WEI:DST", r"((csr|coo|packed)(\+[0-9.]+)?)?(:((csr|coo|packed)(\+[0-9.]+)?)?){0,2}"
)


class Matmul(Problem):
    """A batch of matrix products, with operands down to 4 bits."""

    driver = "matmul"
    descriptor_help = (
        "SRC:WEIGHTS, as in 8x128x768:1x768x3072, which is BxMxK:BxKxN. There may be up to ten "
        "batch sizes, each equal on both sides or 1 on either. _nNAME ends it with a name."
    )
    examples = (
        "128x768:768x3072",
        "--wtag=abc,acb --dt=f32,bf16 12x384x64:12x64x384",
        "--dt=f32:u4:f32 --attr-scales=wei:per_ocic:f16:128x1 1x4096:4096x4096",
        "--grouped=0:4:8+0+20+4 32x512:4x512x256",
    )
    data_types = SUPPORTED_TYPES
    takes_post_ops = True
    shape_dependent_options = ("grouped",)

    shape: MatmulShape
    dt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "SRC", "WEI", "DST"), ("f32",) * 3, "Data types; one stands for all."
    )
    stag: str = tag_option("any", "the source")
    encoding: str = lacking_option(_ENCODINGS, "", "makes a tensor sparse")
    grouped: str = option(
        GROUPED,
        "",
        "A product for each expert. Axis 0 splits M, with weights of GxKxN. Axis 1 splits K, and "
        "dst is GxMxN. balanced or decode may stand for the sizes.",
    )
    wtag: str = tag_option("any", "the weights")
    dtag: str = tag_option("any", "the destination")
    tensor_strides: tuple[tuple[int, ...], ...] = option(
        per_tensor(STRIDES, "SRC", "WEI", "DST"), ((),) * 3, "AxBx.. in place of a tag.", "strides"
    )
    runtime_dims_masks: tuple[int, ...] = option(
        _MASKS, (0, 0), "The sizes that a library learns only at run time.", "runtime_dims_masks"
    )
    attributes: Attributes = attribute_options()
    bia_dt: str = option(OPTIONAL_DATA_TYPE, "undef", "Adds a bias of this type.")
    bia_mask: int = option(
        integer(), 2, "A bit for each dimension of dst along which the bias varies.", "bia_mask"
    )

    @classmethod
    def read_shape(cls, descriptor: str) -> MatmulShape:
        return MatmulShape.of(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        return samples.sample(choices)

    @cached_property
    def groups(self) -> Groups | None:
        return Groups.of(self.grouped, self.shape) if self.grouped else None

    @property
    def dst_shape(self) -> tuple[int, ...]:
        if self.groups and self.groups.axis == TERMS:
            return (len(self.groups.sizes), *self.shape.dst)
        return self.shape.dst

    def require_fit(self) -> None:
        if not self.groups and len(self.shape.weights) > len(self.shape.src):
            raise InputError(
                "the weights have more dimensions than src, which needs --grouped=0:.."
            )

    def idle_options(self) -> tuple[str, ...]:
        return ("bia_mask",) if self.bia_dt == "undef" or self.grouped else ()

    def product_types(self) -> tuple[str, ...]:
        return self.factor_types

    @property
    def factor_types(self) -> tuple[str, ...]:
        return self.dt[:2]

    @cached_property
    def sums_integers(self) -> bool:
        """Whether the products add up exactly in s32, and any scales apply to the finished sums."""
        scales = (("src_scales", -1), ("wei_scales", -2))
        if self.groups and (self.groups.axis == TERMS or self._has_values_for_each_expert):
            return False
        return all(is_integer(each) and each != "s32" for each in self.factor_types) and all(
            operand.spec.shape[depth_axis] == 1 and not self._has_groups(name)
            for name, depth_axis in scales
            if (operand := self.operands.get(name))
        )

    @property
    def hidden_dims(self) -> dict[str, int]:
        """For each tensor, a bit for each of its sizes that `--runtime_dims_masks` hides."""
        rank = len(self.shape.dst)
        src, weights = (each % (1 << rank) for each in self.runtime_dims_masks)
        columns, rows = 1 << rank - 1, 1 << rank - 2
        return {"src": src, "weights": weights, "dst": src & ~columns | weights & ~rows}

    def why_invalid(self) -> str:
        if self.grouped or not any(self.runtime_dims_masks):
            return ""
        hidden, specs, batch = self.hidden_dims, self.own_tensors(), len(self.shape.batch)
        src, weights = hidden["src"], hidden["weights"]
        return first_that_holds(
            {
                "a tensor with sizes that are given at run time needs a layout": any(
                    mask and not specs[name].layout for name, mask in hidden.items()
                ),
                "K is given at run time on one side only": (src >> batch + 1 ^ weights >> batch)
                & 1,
                "a batch size is given at run time on one side only": (src ^ weights)
                % (1 << batch),
            }
        )

    def has_types(self) -> bool:
        is_bias_usual = self.bia_dt == "undef" or not is_packed(self.bia_dt)
        return is_bias_usual and "e8m0" not in self.dt and self.dt[2] not in ("s4", "u4")

    def unsupported_feature(self) -> str:
        operands = (n for n, each in self.operands.items() if each.spec.belongs_to == "dst")
        if any(map(self._has_groups, operands)):
            return "groups of dst"
        return self._unsupported_with(self.groups) if self.groups else ""

    def own_tensors(self) -> dict[str, TensorSpec]:
        shapes = {"src": self.shape.src, "weights": self.shape.weights, "dst": self.dst_shape}
        batch = [f"batch {n}" for n in range(len(self.shape.batch))]
        outer = ["group"] if self.groups else ["batch"] if len(batch) == 1 else batch
        specs = {
            name: TensorSpec(
                Role.INPUT,
                shape,
                dtype,
                getattr(self, tag),
                strides,
                tag_option=tag,
                axis_names=(*outer, "row", "column")[-len(shape) :],
            )
            for (name, shape), dtype, tag, strides in zip(
                shapes.items(), self.dt, ("stag", "wtag", "dtag"), self.tensor_strides, strict=True
            )
        }
        specs["weights"] = specs["weights"]._replace(kind=Kind.WEIGHTS)
        sizes = [size if self.bia_mask >> n & 1 else 1 for n, size in enumerate(shapes["dst"])]
        if self.groups:
            specs["offsets"] = TensorSpec(Role.INPUT, (len(self.groups.sizes),), "s32")
            sizes = [len(self.groups.sizes), self.shape.n]
        if self.bia_dt != "undef":
            specs["bias"] = TensorSpec(Role.INPUT, tuple(sizes), self.bia_dt, kind=Kind.BIAS)
        return specs | {"dst": specs["dst"].as_output()}

    def quantizable(self) -> dict[str, Quantizable]:
        tensors = {"src": "src", "wei": "weights", "dst": "dst"}
        return {name: Quantizable(each, ANY_MASK, ANY_MASK, True) for name, each in tensors.items()}

    def steps_before_post_ops(self) -> list[Step]:
        """With float sums, the scales and the bias may come earlier, so `expect` has them."""
        steps = Step("mul", "src_scales"), Step("mul", "wei_scales"), Step("add", "bias")
        return [each for each in steps if self.sums_integers and each.operand in self._tensors]

    def ops(self) -> int:
        return 2 * self.shape.k * prod(self.shape.dst)

    def working_bytes(self, plans: int) -> int:
        """The reference has the inputs in f32, and parts of them in float64.

        A library's plan may hold both inputs and the sums in f32, whatever their types.
        """
        inputs, shape = prod(self.shape.src) + prod(self.shape.weights), self.shape
        narrow = sum(
            prod(spec.shape) for spec in self._tensors.values() if DATA_TYPES[spec.dtype].bits < 32
        )
        if self.groups:  # The reference takes one group at a time.
            inputs, shape = (
                inputs + 3 * prod(shape.dst),
                MatmulShape((shape.src, shape.weights[-2:])),
            )
        return 8 * inputs + 4 * plans * narrow + bounds.working_bytes(shape)

    def perf_columns(self) -> dict[str, str]:
        specs = (self._tensors[name] for name in ("src", "weights", "dst"))
        layouts = {each.tag_option: tags.expand(each.tag, len(each.shape)) for each in specs}
        return {"sdt": ":".join(self.dt)} | layouts

    def data_sets(self) -> DataSets:
        sets = bounds.data_sets(self._contraction(), self.operands, self._tensors)
        return self.groups.with_offsets(sets) if self.groups else sets

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        expectations = self.groups.expectations if self.groups else bounds.expectations
        return expectations(self._contraction(), self.shape, self.operands, inputs, exact)

    @property
    def _has_values_for_each_expert(self) -> bool:
        """An epilogue could not apply those, because dst has no dimension for the experts."""
        return self.bia_dt != "undef" or "wei_scales" in self.operands

    def _unsupported_with(self, groups: Groups) -> str:
        factors = [x for x in self.operands.values() if x.spec.belongs_to in ("src", "weights")]
        if groups.axis == ROWS:
            is_cut = any(x.spec.belongs_to == "src" and x.block[0] > 1 for x in factors)
        else:
            is_cut = any(x.mask >> (x.spec.belongs_to == "src") & 1 for x in factors)
        return first_that_holds(
            {
                f"the sizes {groups.unknown_word} of --grouped": groups.unknown_word,
                "--grouped with --runtime_dims_masks": any(self.runtime_dims_masks),
                "scales or zero points in blocks that --grouped would cut": is_cut,
            }
        )

    def _has_groups(self, name: str) -> bool:
        operand = self.operands[name]
        return any(n > 1 < size for n, size in zip(operand.block, operand.spec.shape, strict=True))

    def _contraction(self) -> Contraction:
        batch = tags.LETTERS[: len(self.shape.batch)].upper()

        def factor(name: str, axes: str, zero_points: str = "") -> Factor:
            given = zero_points if zero_points in self.operands else ""
            spec = self._tensors[name]
            group = GROUP_AXIS * (len(spec.shape) - 2) if self.groups else ""
            return Factor(name, spec, group + batch + axes, given)

        splits_terms = self.groups and self.groups.axis == TERMS
        terms = max(self.groups.sizes) if self.groups and splits_terms else self.shape.k
        has_bias = "bias" in self._tensors and not self.sums_integers
        return Contraction(
            factor("src", "mk", "src_zero_points"),
            factor("weights", "kn", "wei_zero_points"),
            factor("dst", "mn"),
            reference.forward,
            terms + 1,
            bias=factor("bias", "mn") if has_bias else None,
            sums_integers=self.sums_integers,
            operand_error=OPERAND_ERRORS[self.fpmath],
            tensor_cores=TensorCores.of(self.factor_types, self.attributes),
        )
