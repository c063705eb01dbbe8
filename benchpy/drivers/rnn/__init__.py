"""Recurrent networks."""

from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from benchpy.drivers.base.common_options import attribute_options, size_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.drivers.base.traced import TracedProblem
from benchpy.drivers.rnn.shape import RNN_HELP, RNN_KEYS, RnnShape
from benchpy.drivers.rnn.types import (
    CONFIGURATIONS,
    Quantization,
    quantization_of,
    type_of,
)
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, TAG, choice, letters, per_tensor
from benchpy.numerics.data_sets import DataSet, DataSets, special_for_sums
from benchpy.numerics.derived.reference import Reference
from benchpy.numerics.expectation import Tensors
from benchpy.reference import rnn as reference
from benchpy.reference.rnn_cells import WHOLE, Storage
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind, Role, TensorSpec

_GATES = {
    "VANILLA_RNN": 1,
    "VANILLA_LSTM": 4,
    **dict.fromkeys(("VANILLA_GRU", "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU"), 3),
}
_PASSES = choice("FWD_I", "FWD_D", "BWD_DW")
_SCALING = choice("common", "per_oc")
_PRINTING_ORDER = (
    *("rnn", "prop", "cfg", "tag", "alg", "direction", "activation", "skip-nonlinear", "flags"),
    *("with-peephole", "with-projection", "scaling", "scaling-proj", "trivial-strides"),
)
# With its noisy runs, the reference keeps about this many arrays for each gate of each step:
# of one layer in the forward pass, and of all layers in the backward pass.
_FORWARD_ARRAYS, _BACKWARD_ARRAYS = 32, 80


class Rnn(TracedProblem):
    """Recurrent networks: vanilla, LSTM and four kinds of GRU, stacked, in either direction."""

    driver = "rnn"
    descriptor_help = RNN_HELP
    descriptor_keys = RNN_KEYS
    examples = (
        "--alg=VANILLA_LSTM l2t25mb32sic512",
        "--prop=FWD_I,BWD_DW --alg=VANILLA_GRU,LBR_GRU --direction=concat l2t5mb4sic24",
    )

    shape: RnnShape
    prop: str = option(_PASSES, "FWD_I", "The pass.")
    cfg: str = option(choice(*CONFIGURATIONS), "f32", "The data types.")
    tag: tuple[str, ...] = option(
        per_tensor(TAG, "SRC", "WEI", "DST"),
        (tags.ANY,) * 3,
        "The layouts of src_layer, of both weights, and of dst_layer.",
        always_printed=True,
    )
    alg: str = option(choice(*_GATES), "VANILLA_RNN", "The cell.")
    with_peephole: bool = option(BOOLEAN, False, "LSTM gates see the cell state.")
    with_projection: bool = option(BOOLEAN, False, "An LSTM's output is projected to dic.")
    scaling: str = option(_SCALING, "common", "The scaling policy of int8 weights.")
    scaling_proj: str = option(_SCALING, "common", "The scaling policy of int8 projection weights.")
    direction: str = option(
        choice("left2right", "right2left", "concat", "sum"),
        "left2right",
        "concat and sum run both directions.",
    )
    activation: str = option(
        choice("RELU", "LOGISTIC", "TANH", "UNDEF"),
        "RELU",
        "VANILLA_RNN's activation. RELU has slope 0.9.",
    )
    skip_nonlinear: bool = option(BOOLEAN, False, "true skips the case.")
    trivial_strides: bool = option(BOOLEAN, True, "false leaves gaps in src_layer and dst_layer.")
    flags: str = option(letters("O"), "", "O overwrites the weights' gradients instead of adding.")
    l_override: int = size_option("l")
    t_override: int = size_option("t")
    mb_override: int = size_option("mb")
    attributes: Attributes = attribute_options()

    @classmethod
    def read_shape(cls, descriptor: str) -> RnnShape:
        return RnnShape.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        cell = choices.pick("alg", (*_GATES, "VANILLA_RNN", "VANILLA_LSTM", "VANILLA_LSTM"))
        has_attention, is_lstm = "AUGRU" in cell, cell == "VANILLA_LSTM"
        options: dict[str, object] = {
            "prop": choices.word("prop", "FWD_I FWD_D BWD_DW BWD_DW"),
            "alg": cell,
            "direction": choices.word(
                "direction", "left2right" if has_attention else "left2right right2left concat sum"
            ),
            "tag": choices.word("tag", "any any any tnc:ldigo:tnc ntc:ldgoi:ntc"),
            "flags": choices.pick("flags", ("", "O")),
            "with_peephole": is_lstm and choices.pick("peephole", (False, False, True)),
            "with_projection": is_lstm and choices.pick("projection", (False, False, True)),
        }
        options["cfg"] = choices.pick(
            "cfg",
            ("f32",) * 16 + CONFIGURATIONS[: 5 if options["prop"] == "BWD_DW" else None],
        )
        if "8" in str(options["cfg"]):
            options["scaling"] = options["scaling_proj"] = choices.word("scaling", "common per_oc")
        if cell == "VANILLA_RNN":
            options["activation"] = choices.word("activation", "RELU TANH LOGISTIC")
        if options["tag"] != tags.ANY:
            options["trivial_strides"] = not choices.flag("gaps")
        layers, steps, dic = (
            1 if has_attention else choices.size("l", 3),
            choices.size("t", 5),
            choices.size("dic", 70),
        )
        slc = dic if layers > 1 else choices.size("slc", 70)
        dhc = choices.size("dhc", 70) if options["with_projection"] else dic
        sic = (
            choices.size("sic", 70)
            if steps == 1 and "GRU" not in cell and choices.flag("own sic")
            else dic
        )
        mb = choices.size("mb", 20)
        return Sample(options, f"l{layers}t{steps}mb{mb}sic{sic}slc{slc}dhc{dhc}dic{dic}")

    @property
    def gates(self) -> int:
        return _GATES[self.alg]

    @property
    def directions(self) -> int:
        return 2 if self.direction in ("concat", "sum") else 1

    @property
    def is_backward(self) -> bool:
        return self.prop == "BWD_DW"

    @property
    def quantization(self) -> Quantization | None:
        return quantization_of(self.cfg)

    def weight_scales(self, name: str) -> Array:
        """Return benchdnn's scales for int8 weights, shaped to broadcast against them."""
        is_projection = name == "weights_projection"
        shape = (self.shape.dic,) if is_projection else (self.gates, self.shape.dhc)
        shape = (
            shape if (self.scaling_proj if is_projection else self.scaling) == "per_oc" else (1,)
        )
        return (64 * (1 + np.arange(prod(shape)) / prod(shape))).astype(np.float32).reshape(shape)

    def shifts_in(self, name: str) -> int:
        """Return how many times a quantized tensor includes the quantization shift.

        As in oneDNN, the direction `sum` adds the two int8 states as they are, so it has two.
        """
        return 2 if name == "dst_layer" and self.direction == "sum" else 1

    def why_invalid(self) -> str:
        s, alg = self.shape, self.alg
        return first_that_holds(
            {
                "without a projection, dic must equal dhc": s.dhc != s.dic
                and not self.with_projection,
                "with several layers, slc must equal dic": s.l > 1 and s.slc != s.dic,
                "with several steps or a GRU, sic must equal dic": (s.t > 1 or "GRU" in alg)
                and s.sic != s.dic,
                "an AUGRU has one layer and runs left to right": "AUGRU" in alg
                and (s.l > 1 or self.direction != "left2right"),
                "only an LSTM has peepholes or a projection": alg != "VANILLA_LSTM"
                and (self.with_peephole or self.with_projection),
                "--trivial-strides=false needs tags for src_layer and dst_layer": tags.ANY
                in self.tag[::2]
                and not self.trivial_strides,
                "VANILLA_RNN needs an activation": alg == "VANILLA_RNN"
                and self.activation == "UNDEF",
            }
        )

    def has_types(self) -> bool:
        return not (self.quantization and self.is_backward)

    def unsupported_feature(self) -> str:
        return "--skip-nonlinear" if self.skip_nonlinear else ""

    def forward_tensors(self) -> dict[str, TensorSpec]:
        s, stacks, is_lstm = self.shape, (self.shape.l, self.directions), self.alg == "VANILLA_LSTM"
        src_tag, weights_tag, dst_tag = self.tag
        specs = {}

        def add(
            name: str,
            *shape: int,
            tag: str = "abx",
            kind: Kind = Kind.DATA,
            role: Role = Role.INPUT,
        ) -> None:
            specs[name] = TensorSpec(role, shape, type_of(self.cfg, name), tag, kind=kind)

        add_weights, add_output = partial(add, kind=Kind.WEIGHTS), partial(add, role=Role.OUTPUT)
        add("src_layer", s.t, s.mb, s.slc, tag=src_tag)
        add("src_iter", *stacks, s.mb, s.sic)
        if is_lstm:
            add("src_iter_c", *stacks, s.mb, s.dhc)
        if "AUGRU" in self.alg:
            add("attention", s.t, s.mb, 1)
        add_weights("weights_layer", *stacks, s.slc, self.gates, s.dhc, tag=weights_tag)
        add_weights("weights_iter", *stacks, s.sic, self.gates, s.dhc, tag=weights_tag)
        if self.with_peephole:
            add_weights("weights_peephole", *stacks, 3, s.dhc)
        if self.with_projection:
            add_weights("weights_projection", *stacks, s.dhc, s.dic, tag=tags.ANY)
        biases = self.gates + 1 if self.alg.startswith("LBR") else self.gates
        add("bias", *stacks, biases, s.dhc, kind=Kind.BIAS)
        width = 2 * s.dic if self.direction == "concat" else s.dic
        add_output("dst_layer", s.t, s.mb, width, tag=dst_tag)
        add_output("dst_iter", *stacks, s.mb, s.dic)
        if is_lstm:
            add_output("dst_iter_c", *stacks, s.mb, s.dhc)
        if not self.trivial_strides:
            specs |= {name: _with_gaps(specs[name]) for name in ("src_layer", "dst_layer")}
        return specs

    def own_tensors(self) -> dict[str, TensorSpec]:
        forward = self.forward_tensors()
        if not self.is_backward:
            return forward
        specs = {name: spec for name, spec in forward.items() if spec.role is Role.INPUT}
        for name, spec in forward.items():
            if spec.kind is Kind.DATA:
                role = Role.INPUT if spec.role is Role.OUTPUT else Role.OUTPUT
            else:
                role = Role.OUTPUT if self.flags else Role.ACCUMULATOR
                # As in benchdnn, the weights' tag does not apply to their gradients.
                spec = spec._replace(tag=tags.ANY) if len(spec.shape) == 5 else spec
            specs[f"diff_{name}"] = spec.as_gradient(name, role)._replace(dtype="f32")
        return specs

    def ops(self) -> int:
        """Count the operations of the matrix products, as benchdnn does."""
        s = self.shape
        projected = s.dic if self.with_projection else 0
        cell = 2 * s.mb * s.dhc * (self.gates * (s.sic + s.slc) + projected)
        return self.directions * s.l * s.t * cell * (2 if self.is_backward else 1)

    def words(self, defaults_too: bool = False) -> list[str]:
        def place(word: str) -> int:
            name = word[2:].partition("=")[0]
            return _PRINTING_ORDER.index(name) if name in _PRINTING_ORDER else len(_PRINTING_ORDER)

        *options, descriptor = super().words(defaults_too)
        return [*sorted(options, key=place), descriptor]

    def perf_columns(self) -> dict[str, str]:
        layouts = ":".join(map(tags.expand, self.tag, (3, 5, 3)))
        columns = {"prop": self.prop, "cfg": self.cfg, "stag": layouts, "alg": self.alg}
        return columns | {"activation": self.activation, "direction": self.direction}

    def working_bytes(self, plans: int) -> int:
        s = self.shape
        # A step's Python objects take as much memory as a few hundred elements.
        gates = s.t * self.gates * (s.mb * max(s.dhc, s.dic) + 200)
        arrays = self.directions * s.l * _BACKWARD_ARRAYS if self.is_backward else _FORWARD_ARRAYS
        tensors = sum(prod(spec.shape) for spec in self.tensors().values())
        return 8 * (arrays * gates + 12 * tensors)

    def data_sets(self) -> DataSets:
        """Use dense weights, scaled so that gates span their range but states do not explode."""
        special = {
            "weights_layer": fills.scaled(1 / sqrt(self.shape.slc)),
            "weights_iter": fills.scaled(0.5 / sqrt(self.shape.sic)),
            "weights_projection": fills.scaled(1 / sqrt(self.shape.dhc)),
            "attention": fills.scaled(0.5, signed=False),
        }
        usual = fills.scaled(0.5)
        quantized = {
            name: partial(self._quantized, name, special.get(name, usual))
            for name, spec in self.tensors().items()
            if is_integer(spec.dtype)
        }
        default = DataSet(usual, special | quantized)
        # Large int8 weights saturate some libraries' sums, as in conv.
        weights = {n: x for n, x in quantized.items() if self._tensors[n].kind is Kind.WEIGHTS}
        return DataSets(
            [default],
            special=special_for_sums(default, "diff_dst_layer") if self.is_backward else (),
            domains={"attention": _at_most_one},
            large=named_fills.few_large,
            fits_outputs=True,
            uneven=[DataSet(usual, weights)] if weights else None,
        )

    def reference(self, inputs: Tensors) -> Reference:
        return Reference("numpy", self._outputs, (), inputs)

    def _outputs(self, **inputs: Any) -> dict[str, Any]:
        specs = self.tensors()
        given = {n: self._real(n, x) for n, x in inputs.items() if specs[n].role is Role.INPUT}
        compute = reference.backward if self.is_backward else reference.forward
        outputs = compute(given, self.alg, self.activation, self.direction, self._storage())
        for name, found in outputs.items():
            if name in inputs:
                outputs[name] = found + inputs[name].astype(np.float64)
            elif (quantization := self.quantization) and name != "dst_iter_c":
                shifts = self.shifts_in(name)
                levels = quantization.levels(found, shifts)
                is_quantized = is_integer(specs[name].dtype)
                outputs[name] = levels if is_quantized else quantization.values(levels, shifts)
        return outputs

    def sequence_axis(self, output: str) -> int | None:
        """The gradients of the weights and of the bias add up all sequences."""
        is_own = output.removeprefix("diff_").startswith(("src", "dst", "attention"))
        return -2 if is_own else None

    def _storage(self) -> Storage:
        if quantization := self.quantization:
            return Storage(lambda h: quantization.values(quantization.levels(h)))
        dtype = type_of(self.cfg, "src_layer")
        if dtype == "f32":
            return WHOLE

        def narrowed(values: Any) -> Any:
            return values.astype(numpy_type(dtype)).astype(np.float64)

        return Storage(narrowed, narrowed)

    def _real(self, name: str, values: Any) -> Any:
        """Return the real values that an input represents, dequantizing it if necessary."""
        values, quantization = values.astype(np.float64), self.quantization
        if not quantization:
            return values
        if not is_integer(type_of(self.cfg, name)):
            return self._storage().state(values) if name == "src_iter" else values
        if self._tensors[name].kind is Kind.WEIGHTS:
            return values / self.weight_scales(name)
        return quantization.values(values)

    def _quantized(
        self, name: str, fill: fills.Fill, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> Array:
        assert self.quantization
        if self._tensors[name].kind is Kind.WEIGHTS:
            levels: Array = np.rint(fill(rng, shape) * self.weight_scales(name))
            return levels.clip(-127, 127).astype(np.int8)
        return self.quantization.levels(fill(rng, shape)).astype(np.int16)


def _at_most_one(rng: np.random.Generator, values: Array) -> Array:
    return np.asarray(np.minimum(np.abs(values), 1), values.dtype)


def _with_gaps(spec: TensorSpec) -> TensorSpec:
    """Add one unused element after each slice along the outermost axis in memory."""
    if spec.tag == tags.ANY or (layout := Layout.from_tag(spec.tag, spec.shape)).is_blocked:
        return spec
    strides = [blocks[0].stride for blocks in layout.dim_blocks]
    strides[tags.LETTERS.index(tags.resolve(spec.tag, len(strides))[0][0].lower())] += 1
    return spec._replace(strides=tuple(strides))
