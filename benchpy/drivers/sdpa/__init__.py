"""Scaled dot-product attention."""

from collections.abc import Iterator
from math import prod

from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.drivers.sdpa import data
from benchpy.drivers.sdpa.bounds import Allowance, Attention
from benchpy.drivers.sdpa.shape import SdpaShape
from benchpy.errors import InputError
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, TAG, choice, per_tensor
from benchpy.numerics.bounds import OPERAND_ERRORS
from benchpy.numerics.data_sets import DataSets
from benchpy.numerics.expectation import CHUNK_ELEMENTS, Expectation, Tensors
from benchpy.numerics.precision import NARROW_ROUNDOFFS, RELAXED_MODES
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.tensors import tags
from benchpy.tensors.dtypes import FLOATS
from benchpy.tensors.spec import Role, TensorSpec

_MASKS = ("none", "buffer", "buffer_2d", "buffer_1d", "causal_top_left", "causal_bottom_right")
_AXES = {
    "query": ("batch", "head", "query", "channel"),
    "key": ("batch", "head", "channel", "key"),
    "value": ("batch", "head", "key", "channel"),
    "dst": ("batch", "head", "query", "channel"),
}


class Sdpa(Problem):
    """Scaled dot-product attention: softmax(Q K / sqrt(D) + mask) V."""

    driver = "sdpa"
    descriptor_help = (
        "Q:K:V, which is BxHxSqxD:BxHkxDxSk:BxHkxSkxDv. K is transposed, so keys that are stored "
        "row by row are --ktag=abdc. Hk divides H. _nNAME ends it with a name."
    )
    examples = (
        "--ktag=abdc 2x12x128x64:2x12x64x128:2x12x128x64",
        "--dir=FWD_I,BWD_D --dt=bf16 --mask=causal_top_left 1x8x256x128:1x2x128x256:1x2x256x128",
    )
    data_types = FLOATS
    relaxes_its_own_bounds = True

    shape: SdpaShape
    dir: str = option(
        choice("FWD_I", "FWD_D", "BWD_D", aliases={"fwd_b": "FWD_D", "bwd_dw": "BWD_D"}),
        "FWD_I",
        "The pass.",
    )
    dt: tuple[str, ...] = option(
        per_tensor(DATA_TYPE, "Q", "K", "V", "DST"), ("f32",) * 4, "Data types; one stands for all."
    )
    qtag: str = option(TAG, "abx", "The layout of the queries.")
    ktag: str = option(TAG, "abx", "The layout of the keys.")
    vtag: str = option(TAG, "abx", "The layout of the values.")
    dtag: str = option(TAG, "abx", "The layout of the destination.")
    mdt: str = option(DATA_TYPE, "f32", "The type of a buffer mask.")
    mask: str = option(choice(*_MASKS), "none", "A buffer is added to the scaled scores.")
    scale: str = option(choice("library", "mul", "div"), "library", "How a library gets 1/sqrt(D).")

    @classmethod
    def read_shape(cls, descriptor: str) -> SdpaShape:
        shape = SdpaShape.read(descriptor, "Q", "K", "V")
        if len(shape.query) < 2:
            raise InputError("expected four dimensions in each, as in 1x2x8x16:1x2x16x8:1x2x8x16")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            "dir": choices.word("dir", "FWD_I FWD_I FWD_D BWD_D BWD_D"),
            "dt": choices.data_type("dt"),
            "mask": choices.pick("mask", ("none", *_MASKS)),
            "scale": choices.word("scale", "library library mul div"),
            "ktag": choices.word("ktag", "abx abdc abdc adbc"),
        }
        options["mdt"] = choices.pick("mdt", ("f32", options["dt"]))
        for name in ("qtag", "vtag", "dtag"):
            options[name] = choices.word(name, "abx abx abx abx acbd abdc")
        batch, key_heads = choices.size("batch", 2), choices.size("key heads", 3)
        heads = key_heads * choices.pick("group", (1, 1, 2, 3, 4))
        queries = choices.size("queries", choices.pick("most queries", (4, 70, 140)))
        keys, depth = (
            choices.size("keys", choices.pick("most keys", (70, 600))),
            choices.size("depth", 70),
        )
        value_depth = choices.size("value depth", 70) if choices.flag("depths differ") else depth
        shapes = (
            (batch, heads, queries, depth),
            (batch, key_heads, depth, keys),
            (batch, key_heads, keys, value_depth),
        )
        return Sample(options, str(SdpaShape(shapes)))

    @property
    def causal_offset(self) -> int | None:
        """With a causal mask, query i sees the keys up to i plus this."""
        offsets = {
            "causal_top_left": 0,
            "causal_bottom_right": self.shape.keys - self.shape.queries,
        }
        return offsets.get(self.mask)

    def words(self, defaults_too: bool = False) -> list[str]:
        """benchdnn loops over mdt before mask, but prints it after."""
        words = super().words(defaults_too)
        places = [n for n, each in enumerate(words[:-1]) if each.startswith(("--mdt=", "--mask="))]
        if places[1:]:
            words[places[0]], words[places[1]] = words[places[1]], words[places[0]]
        return words

    def product_types(self) -> tuple[str, ...]:
        """A buffer mask may hide any share of the products."""
        return self.dt[:3] if self.mask == "none" else ()

    def why_invalid(self) -> str:
        query, key, value = self.shape.operands
        if len(query) < 4:
            return "the tensors need a batch and heads, as in 1x2x8x16:1x2x16x8:1x2x8x16"
        return first_that_holds(
            {
                "Q and K differ in D; K is given as D x Sk": query[-1] != key[-2],
                "K and V differ in the number of keys": key[-1] != value[-2],
                "the batch sizes differ": not query[0] == key[0] == value[0],
                "K and V differ in their heads": key[1] != value[1],
                "the key heads do not divide the query heads": not key[1] or query[1] % key[1],
                "D is 0, so the scale is infinite": not query[-1],
            }
        )

    def unsupported_feature(self) -> str:
        return "more than four dimensions" if len(self.shape.query) > 4 else ""

    def own_tensors(self) -> dict[str, TensorSpec]:
        shape, options = self.shape, ("qtag", "ktag", "vtag", "dtag")
        specs = {
            name: TensorSpec(
                Role.INPUT, dims, dtype, getattr(self, tag), tag_option=tag, axis_names=axes
            )
            for (name, axes), dims, dtype, tag in zip(
                _AXES.items(), (*shape.operands, shape.dst), self.dt, options, strict=True
            )
        }
        dst, scores = specs.pop("dst"), (*shape.query[:-1], shape.keys)
        mask = {}
        if varying := {"buffer": len(scores), "buffer_2d": 2, "buffer_1d": 1}.get(self.mask):
            dims = (*[1] * (len(scores) - varying), *scores[-varying:])
            mask["mask"] = TensorSpec(Role.INPUT, dims, self.mdt)
        if self.dir != "BWD_D":
            return specs | mask | {"dst": dst.as_output()}
        forward = specs | mask | {"dst": dst}
        return {
            **{name: spec._replace(role=Role.FORWARD_INPUT) for name, spec in forward.items()},
            "diff_dst": dst.as_gradient("dst", Role.INPUT),
            **{f"diff_{name}": spec.as_gradient(name, Role.OUTPUT) for name, spec in specs.items()},
        }

    def ops(self) -> int:
        """As in benchdnn, a causal mask halves it, and a backward pass has 2.5 times as many."""
        shape = self.shape
        count = prod(shape.query[:-1]) * shape.keys * (shape.query[-1] + shape.value[-1])
        count *= 2 if self.causal_offset is None else 1
        return count * 5 // 2 if self.dir == "BWD_D" else count

    def working_bytes(self, plans: int) -> int:
        """The reference has every tensor's values and bounds, and some blocks of scores."""
        elements = sum(prod(spec.shape) for spec in self._tensors.values())
        return (32 + 4 * plans) * elements + 16 * 8 * max(CHUNK_ELEMENTS, 64 * self.shape.keys)

    def perf_columns(self) -> dict[str, str]:
        stag, dtag = (tags.expand(each, len(self.shape.query)) for each in (self.qtag, self.dtag))
        return {"sdt": ":".join(self.dt), "stag": stag, "dtag": dtag}

    def data_sets(self) -> DataSets:
        return data.data_sets(self._with_dst if self.dir == "BWD_D" else None, "f16" in self.dt)

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        roundoffs = [NARROW_ROUNDOFFS.get(each, 0) for each in self.dt]
        allowance = Allowance(
            OPERAND_ERRORS[self.fpmath],
            max(roundoffs) if self.attributes.acc_mode in RELAXED_MODES else 0,
            roundoffs[2],
            roundoffs[3],
            TensorCores.of(self.dt[:3], self.attributes),
        )
        attention = Attention(inputs, self.causal_offset, allowance)
        return attention.gradients() if self.dir == "BWD_D" else attention.results()

    def _with_dst(self, inputs: Tensors) -> Tensors:
        return {"dst": Attention(inputs, self.causal_offset, Allowance()).values()}
