"""What a driver declares. Parsing, option products, REPRO text and help derive from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from benchpy.errors import InputError
from benchpy.syntax.attributes import Attributes
from benchpy.syntax.options import Option, option, option_words, options_of
from benchpy.syntax.values import TAG, integer
from benchpy.tensors import fills, tags
from benchpy.tensors.dtypes import NUMPY_TYPES, Array
from benchpy.tensors.spec import Role, TensorSpec

# The values listed for each option that was given, by option name.
Alternatives = Mapping[str, tuple[Any, ...]]
Tensors = Mapping[str, Array]

INVALID_CASE = "Invalid case"
# The unit roundoff of f32: one rounding moves a value by at most this share of itself.
UNIT_ROUNDOFF = 2.0**-24

# Attributes that leave the math as it is.
_NEUTRAL_ATTRIBUTES = ("--attr-scratchpad", "--attr-deterministic")
# References run on about this many elements at a time, which bounds their memory.
_CHUNK_ELEMENTS = 1 << 19


class Shape(Protocol):
    """What a descriptor says. `str` prints it in benchdnn's form."""

    @property
    def name(self) -> str: ...

    def with_batch(self, mb: int) -> Self: ...


class DataSet(NamedTuple):
    """One set of inputs for a check. Tensors without a fill of their own get `fill`."""

    fill: fills.Fill = fills.dense
    special_fills: Mapping[str, fills.Fill] = {}
    # Whether f32 arithmetic is exact on this data, so that no error is allowed.
    exact: bool = False


class Expectation(NamedTuple):
    """The right values of `output[first : first + len(values)]`, and how far each may be off."""

    output: str
    values: Array
    bound: Array | float
    first: int = 0


def attribute_options() -> Attributes:
    """Declare the place of the attribute options in a driver's loop order."""
    return field(default=Attributes(), metadata={Option: Attributes})


def batch_option() -> int:
    """Declare `--mb`. The shape already includes it, so it is neither printed nor compared."""
    return option(integer(), 0, "Replaces the descriptor's mb unless 0.", "mb", printed=False)


def tag_option(default: str, tensor: str) -> str:
    return option(TAG, default, f"The layout of {tensor}.")


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """One case of one primitive. Subclasses declare options as fields, in benchdnn's loop order.

    Every subclass also has the fields `dir`, `dt`, `attributes` and `shape`.
    """

    driver: ClassVar[str]
    descriptor_help: ClassVar[str]
    examples: ClassVar[tuple[str, ...]]

    shape: Shape

    @classmethod
    @abstractmethod
    def read_shape(cls, descriptor: str) -> Shape:
        """Parse a descriptor, or raise InputError."""

    @abstractmethod
    def tensors(self) -> dict[str, TensorSpec]: ...

    @abstractmethod
    def ops(self) -> int:
        """The operation count behind the GFLOPS figure."""

    @abstractmethod
    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        """Cover every element of every output, a piece at a time."""

    @abstractmethod
    def perf_columns(self) -> dict[str, str]:
        """The driver's own tokens of `--perf-template`, in the order of its `csv` form."""

    def data_sets(self) -> list[DataSet]:
        """A check runs once on each. Timing uses the first."""
        return [DataSet()]

    def is_valid(self) -> bool:
        """False for a combination of valid options that has no meaning."""
        return True

    def skip_reason(self) -> str:
        """Why no back end gets to run this problem, if so."""
        if not self.is_valid():
            return INVALID_CASE
        if any(spec.dtype not in NUMPY_TYPES for spec in self.tensors().values()):
            return "Data type not supported"
        for word in self.attribute_words():
            if not word.startswith(_NEUTRAL_ATTRIBUTES):
                return f"Case not supported: {word.partition('=')[0]}"
        return ""

    def bytes_moved(self, *roles: Role) -> int:
        roles = roles or (Role.INPUT, Role.OUTPUT)
        return sum(spec.nbytes for spec in self.tensors().values() if spec.role in roles)

    def memory_needed(self, timed_copies: int) -> int:
        """An upper estimate in bytes: the data, the buffers of each plan, and the reference."""
        specs = self.tensors().values()
        buffers = sum(spec.padded_bytes for spec in specs)
        return (3 + 2 * timed_copies) * buffers + self.reference_bytes()

    def reference_bytes(self) -> int:
        """A reference holds about six float64 arrays of one image, or of one chunk of them."""
        images = (prod(spec.shape[1:]) for spec in self.tensors().values())
        return 6 * 8 * max(_CHUNK_ELEMENTS, *images)

    def words(self, defaults_too: bool = False) -> list[str]:
        """The driver word, the options and the descriptor."""
        options = option_words(self, defaults_too)
        return [f"--{self.driver}", *options, *self.attribute_words(), str(self.shape)]

    def attribute_words(self) -> list[str]:
        attributes: Attributes = vars(self)["attributes"]
        return attributes.words()

    def option_text(self, name: str) -> str:
        """The value of an option as it is typed; empty if the driver has no such option."""
        declared = options_of(type(self)).get(name)
        return declared.grammar.show(getattr(self, declared.field)) if declared else ""

    def __str__(self) -> str:
        return " ".join(self.words())

    @classmethod
    def expand(cls, shape: Shape, alternatives: Alternatives) -> Iterator[Self]:
        """One problem for each combination of the alternatives, the last option fastest."""
        given = [each for name, each in options_of(cls).items() if name in alternatives]
        attribute_fields = [each.field for each in given if each.name in options_of(Attributes)]
        for values in product(*(alternatives[each.name] for each in given)):
            chosen = {each.field: value for each, value in zip(given, values, strict=True)}
            attributes = {name: chosen.pop(name) for name in attribute_fields}
            if attributes:
                chosen["attributes"] = Attributes(**attributes)
            mb = chosen.get("mb_override")
            yield cls(shape=shape.with_batch(mb) if mb else shape, **chosen)

    @classmethod
    def validate(cls, shape: Shape, alternatives: Alternatives) -> None:
        """Raise InputError if a tag or strides do not fit the tensors of this shape.

        A tag fits or not whatever the other options are, so each is tried once, not the product.
        """
        for name, values in alternatives.items():
            declared = options_of(cls)[name]
            if declared.grammar is TAG:
                for value in dict.fromkeys(values):
                    (problem,) = cls.expand(shape, {name: (value,)})
                    try:
                        for spec in problem.tensors().values():
                            tags.expand(spec.tag, len(spec.shape))
                    except InputError as error:
                        raise InputError(f"{declared.word(value)}: {error}") from None


def batch_chunks(batch: int, image_elements: int) -> Iterator[slice]:
    """Split a batch into runs of whole images that a reference handles at once."""
    step = max(1, _CHUNK_ELEMENTS // image_elements)
    return (slice(first, first + step) for first in range(0, batch, step))
