"""What a driver declares. Parsing, option products, REPRO text and help derive from it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from math import prod
from typing import Any, ClassVar, Protocol, Self

from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.skipping import INVALID_CASE, NO_SUCH_TYPE, attribute_skip_reason
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import Option, SameAs, option, option_words, options_of
from benchpy.grammar.values import FIXED_TAG, TAG, choice, integer
from benchpy.numerics import epilogue
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import DataSet, Expectation, Tensors, all_widened, spoiled
from benchpy.numerics.operands import Operand, of_entry, of_post_ops, quantizing
from benchpy.tensors import named_fills, tags
from benchpy.tensors.dtypes import NUMPY_NAMES, is_integer
from benchpy.tensors.spec import Role, TensorSpec

# The values listed for each option that was given, by option name.
Alternatives = Mapping[str, tuple[Any, ...]]

DEFAULT_BATCH = 2

# References run on about this many elements at a time, which bounds their memory.
_CHUNK_ELEMENTS = 1 << 19


class Shape(Hashable, Protocol):
    """What a descriptor says. `str` prints it in benchdnn's form."""

    @property
    def name(self) -> str: ...

    def resized(self, key: str, size: int) -> Self:
        """With the size that an option such as `--mb` replaces."""


def attribute_options() -> Attributes:
    """Declare the place of the attribute options in a driver's loop order."""
    return field(default=Attributes(), metadata={Option: Attributes})


def size_option(key: str, meaning: str = "") -> int:
    """Declare the field KEY_override. The shape includes it, so it is not printed or compared."""
    help = f"Replaces the descriptor's {meaning or key} unless 0."
    return option(integer(), 0, help, key, printed=False)


def tag_option(default: str, tensor: str, always_printed: bool = False) -> str:
    """A back end may choose the layout only where that is the default."""
    grammar = TAG if default == tags.ANY else FIXED_TAG
    return option(grammar, default, f"The layout of {tensor}.", always_printed=always_printed)


def data_pass_option() -> str:
    """Declare `--dir` for a primitive without weights, whose only gradient is that of the data."""
    aliases = {"fwd_b": "FWD_D", "bwd_w": "BWD_D", "bwd_wb": "BWD_D", "bwd_dw": "BWD_D"}
    return option(choice("FWD_D", "FWD_I", "BWD_D", aliases=aliases), "FWD_D", "The pass.")


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """One case of one primitive. Subclasses declare options as fields, in benchdnn's loop order.

    Every subclass also has the fields `attributes` and `shape`.
    """

    driver: ClassVar[str]
    descriptor_help: ClassVar[str]
    descriptor_keys: ClassVar[tuple[str, ...]] = ()
    examples: ClassVar[tuple[str, ...]]
    # Whether the forward pass takes post-ops. See also `quantized` and `has_types`.
    takes_post_ops: ClassVar[bool] = False
    # The options that `require_fit` reads.
    shape_dependent_options: ClassVar[tuple[str, ...]] = ()

    shape: Shape

    @classmethod
    @abstractmethod
    def read_shape(cls, descriptor: str) -> Shape:
        """Parse a descriptor, or raise InputError."""

    @classmethod
    @abstractmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        """A small problem for `benchpy fuzz`, of a shape at which kernels tend to break."""

    @abstractmethod
    def own_tensors(self) -> dict[str, TensorSpec]:
        """Without those that attributes bring."""

    @abstractmethod
    def ops(self) -> int:
        """The operation count behind the GFLOPS figure."""

    @abstractmethod
    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        """Cover every element of every output, a piece at a time. The inputs are f32 or f64, and
        the outputs are those before `steps` and before they are rounded to their types."""

    @abstractmethod
    def perf_columns(self) -> dict[str, str]:
        """The driver's own tokens of `--perf-template`, in the order of its `csv` form."""

    def tensors(self) -> dict[str, TensorSpec]:
        return dict(self._tensors)

    def quantized(self) -> dict[str, int]:
        """The scales and zero points that the forward pass takes, by the names of their tensors,
        each with the mask that it may have beside that of a single value."""
        return {}

    def quantized_spec(self, name: str) -> TensorSpec:
        """The tensor that some scales or zero points belong to."""
        return self.own_tensors()[name.partition("_")[0]]

    @property
    def is_forward(self) -> bool:
        return not any(name.startswith("diff_") for name in self.own_tensors())

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """The tensors that attributes bring, as far as the driver takes those."""
        if not self.given_attributes.words() or not self.is_forward:
            return {}
        masks = self.quantized()
        found = {
            name: of_entry(name, entry, self.quantized_spec(name).shape, masks[name])
            for name, entry in quantizing(self.given_attributes).items()
            if name in masks
        }
        if self.takes_post_ops:
            found |= of_post_ops(self.given_attributes, self.own_tensors()["dst"].shape)
        return found

    @cached_property
    def post_ops(self) -> list[Step]:
        if not (self.given_attributes.post_ops and self.takes_post_ops and self.is_forward):
            return []
        return epilogue.post_op_steps(self.given_attributes, self.own_tensors()["dst"].dtype)

    def scaling_steps(self) -> list[Step]:
        """What comes between the primitive's own math and the post-ops."""
        return [Step("mul", "src_scales")] * ("src_scales" in self.operands)

    def steps(self) -> list[Step]:
        """All that comes between the primitive's own math and the store of dst."""
        last = (Step("div", "dst_scales"), Step("add", "dst_zero_points"))
        given = [step for step in last if step.operand in self.operands]
        return self.scaling_steps() + self.post_ops + given

    @cached_property
    def _tensors(self) -> dict[str, TensorSpec]:
        specs = self.own_tensors() | {name: each.spec for name, each in self.operands.items()}
        if any(step.kind == "sum" for step in self.post_ops):
            specs["dst"] = specs["dst"]._replace(role=Role.ACCUMULATOR)
        return specs

    def data_pass(self) -> Self:
        """Of a forward problem: the one that takes a gradient back to src."""
        return self._with(dir="BWD_D")

    def parameter_pass(self) -> Self | None:
        """Of a forward problem: the one that gives its parameters' gradients, if it has any."""
        return None

    def with_tag(self, tensor: str, tag: str) -> Self:
        """With the option that lays out this tensor, and perhaps others, set to a tag."""
        own = f"{tensor.removeprefix('diff_')[0]}tag"
        return self._with(**{own if own in options_of(type(self)) else "tag": tag})

    def _with(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def data_sets(self) -> list[DataSet]:
        """Those of the default fill. A check runs on each, and timing on the first."""
        return [DataSet()]

    def data_sets_of(self, fill: str) -> list[DataSet]:
        """The other fills change one tensor of the first usual data set."""
        sets, name = self.data_sets(), self.varied_input(fill)
        if fill == "extreme" or (fill == "special" and is_integer(self._tensors[name].dtype)):
            sets = self.extreme_sets(sets[0], name)
        elif fill == "special":
            sets = self.special_sets(sets[0], name)
        elif fill != named_fills.DEFAULT:
            sets = [sets[0].changed(name, named_fills.PLAIN[fill])]
        given = {name: each.fill for name, each in self.operands.items()}
        return [each._replace(own_fills={**given, **each.own_fills}) for each in sets]

    def varied_input(self, fill: str) -> str:
        """The tensor that a named fill changes."""
        return "src" if "src" in self.tensors() else "diff_dst"

    def special_sets(self, usual: DataSet, name: str) -> list[DataSet]:
        """Those of `--fill=special`, for a primitive whose outputs are made of sums."""
        spoilt = usual.changed(name, named_fills.tiny, named_fills.few_non_finite)
        return [
            spoilt._replace(spoils=True),
            usual.changed(name, named_fills.huge, named_fills.tiny),
        ]

    def extreme_sets(self, usual: DataSet, name: str) -> list[DataSet]:
        """Those of `--fill=extreme`. They are an integer type's special values too."""
        return [usual.changed(name, named_fills.extreme)]

    def expectations(self, data_set: DataSet, inputs: Tensors) -> Iterator[Expectation]:
        """What the outputs may hold in the end."""
        expect, wide = partial(self.expect, exact=data_set.exact), all_widened(inputs)
        steps = self.steps()
        for piece in spoiled(expect, wide, self.spreads_nan()) if data_set.spoils else expect(wide):
            is_dst = piece.output == "dst"
            piece = epilogue.after(steps, piece, inputs) if steps and is_dst else piece
            rounds_down = is_dst and self.given_attributes.rounds_down
            yield epilogue.stored(piece, self._tensors[piece.output].dtype, rounds_down)

    def spreads_nan(self) -> bool:
        """Whether a kernel may lose outputs to a NaN that they do not depend on."""
        return False

    def fixed_inputs(self) -> set[str]:
        """What a plan may work on before it is called: the parameters whose layout is its own
        choice, or for a backward pass the inputs of the forward one."""
        inputs = {name: spec for name, spec in self.tensors().items() if spec.role.is_filled}
        if any(name.startswith("diff_") for name in inputs):
            return {name for name in inputs if not name.startswith("diff_")}
        free = {n for n, spec in inputs.items() if n.startswith("weights") and not spec.layout}
        return free | inputs.keys() & {"bias"}

    def require_fit(self) -> None:  # noqa: B027
        """Raise InputError if the options in `shape_dependent_options` do not fit the shape."""

    def is_valid(self) -> bool:
        """False for a combination of valid options that has no meaning."""
        return True

    def has_types(self) -> bool:
        """False for data types that the harness knows, but this primitive does not have."""
        return True

    def skip_reason(self) -> str:
        """Why no back end gets to run this problem, if so."""
        if not self.is_valid():
            return INVALID_CASE
        if not self.has_types() or any(s.dtype not in NUMPY_NAMES for s in self._tensors.values()):
            return NO_SUCH_TYPE
        return attribute_skip_reason(self) if self.attribute_words() else ""

    def bytes_moved(self, *roles: Role) -> int:
        """The bytes read (INPUT) and written (OUTPUT). An accumulator counts as both."""
        specs = self.tensors().values()
        return sum(
            spec.nbytes
            for role in roles or (Role.INPUT, Role.OUTPUT)
            for spec in specs
            if spec.role in (role, Role.ACCUMULATOR)
        )

    def memory_needed(self, timed_copies: int) -> int:
        """An upper estimate in bytes: the data, the buffers of each plan, and the reference."""
        specs = self.tensors().values()
        buffers = sum(spec.padded_bytes for spec in specs)
        # A check holds the outputs of up to three plans. A timed one may convert its tensors.
        outputs = sum(spec.padded_bytes for spec in specs if spec.role.is_written)
        return (3 + 2 * timed_copies) * buffers + outputs + self.reference_bytes()

    def reference_bytes(self) -> int:
        """A reference holds about six float64 arrays of one image, or of one chunk of them."""
        images = (prod(spec.shape[1:]) for spec in self.tensors().values())
        return 6 * 8 * max(_CHUNK_ELEMENTS, *images)

    def words(self, defaults_too: bool = False) -> list[str]:
        """The driver word, the options and the descriptor."""
        options = option_words(self, defaults_too)
        return [f"--{self.driver}", *options, *self.attribute_words(), str(self.shape)]

    @property
    def fpmath(self) -> str:
        """The narrowest type that `--attr-fpmath` allows for the operands of a product."""
        return self.given_attributes.fpmath.partition(":")[0]

    @property
    def given_attributes(self) -> Attributes:
        """The field `attributes`, which each driver declares at its own place."""
        attributes: Attributes = vars(self)["attributes"]
        return attributes

    def attribute_words(self) -> list[str]:
        return self.given_attributes.words()

    def option_text(self, *names: str) -> str:
        """The values of those of these options that the driver has, as typed, joined by colons."""
        declared = filter(None, map(options_of(type(self)).get, names))
        return ":".join(each.grammar.show(getattr(self, each.field)) for each in declared)

    def __str__(self) -> str:
        return " ".join(self.words())

    @classmethod
    def expand(cls, shape: Shape, alternatives: Alternatives) -> Iterator[Self]:
        """One problem for each combination of the alternatives, the last option fastest."""
        given = [each for name, each in options_of(cls).items() if name in alternatives]
        attribute_fields = [each.field for each in given if each.name in options_of(Attributes)]
        resizing = [each for each in given if each.field.endswith("_override")]
        for values in product(*(alternatives[each.name] for each in given)):
            chosen = {each.field: value for each, value in zip(given, values, strict=True)}
            chosen |= {k: chosen[v.field] for k, v in chosen.items() if isinstance(v, SameAs)}
            attributes = {name: chosen.pop(name) for name in attribute_fields}
            if attributes:
                chosen["attributes"] = Attributes(**attributes)
            sized = shape
            for each in resizing:
                if chosen[each.field]:
                    sized = _resized(sized, each.name, chosen[each.field])
            yield cls(shape=sized, **chosen)

    @classmethod
    def validate(cls, shape: Shape, alternatives: Alternatives) -> None:
        """Raise InputError if an option does not fit the tensors of this shape.

        A tag fits or not whatever the other options are, so each is tried once, not the product.
        """
        bound = {
            k: tuple(dict.fromkeys(v))
            for k, v in alternatives.items()
            if k in cls.shape_dependent_options
        }
        for problem in cls.expand(shape, bound) if cls.shape_dependent_options else ():
            problem.require_fit()
        fitting = {name: values[:1] for name, values in bound.items()}
        for name in (each for each in alternatives if each.endswith(("tag", "post-ops"))):
            declared = options_of(cls)[name]
            for value in dict.fromkeys(alternatives[name]):
                (problem,) = cls.expand(shape, fitting | {name: (value,)})
                try:
                    for spec in problem.tensors().values():
                        tags.expand(spec.tag, len(spec.shape))
                except InputError as error:
                    raise InputError(f"{declared.word(value)}: {error}") from None
        if "strides" in alternatives:
            related = {
                k: v for k, v in alternatives.items() if k.endswith(("tag", "strides", "mb"))
            }
            default_tags = {name: spec.tag for name, spec in cls(shape=shape).tensors().items()}
            for problem in cls.expand(shape, related):
                for name, spec in problem.tensors().items():
                    if spec.strides and spec.layout and spec.tag != default_tags[name]:
                        raise InputError(f"{name} has both --strides and the tag {spec.tag}")


@lru_cache(maxsize=256)
def _resized(shape: Shape, key: str, size: int) -> Shape:
    """Cached, so that the cases of one descriptor share what the shape has worked out."""
    return shape.resized(key, size)


def chunks(count: int, elements_each: int) -> Iterator[slice]:
    """Split images, or channels, into runs that a reference handles at once."""
    step = max(1, _CHUNK_ELEMENTS // max(1, elements_each))
    return (slice(first, first + step) for first in range(0, count, step))
