"""What a driver declares. Parsing, option products, REPRO text and help derive from it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, dataclass_transform

from benchpy.drivers.base.common_options import attribute_options
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option_words
from benchpy.grammar.values import LARGEST_INTEGER
from benchpy.numerics.data_sets import DataSets
from benchpy.numerics.epilogue import Step, post_op_steps
from benchpy.numerics.expectation import CHUNK_ELEMENTS, Expectation, Tensors
from benchpy.numerics.operands import Operand, Quantizable, of_post_ops, of_quantization
from benchpy.tensors.dtypes import COMMON_TYPES, FLOAT8_TYPES
from benchpy.tensors.spec import Role, TensorSpec

TOO_LARGE = f"a size above {LARGEST_INTEGER:,}"


class Shape(Hashable, Protocol):
    """A parsed descriptor. `str` prints it in benchdnn's form."""

    @property
    def name(self) -> str: ...

    def resized(self, key: str, size: int) -> Self:
        """Return a copy with one size replaced, for an option such as `--mb`."""


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    """One case of one primitive.

    Every subclass is a frozen dataclass. Its fields are its options, in benchdnn's loop order.
    The field `attributes` comes last, unless the driver declares it at another place.
    """

    driver: ClassVar[str]
    descriptor_help: ClassVar[str]
    descriptor_keys: ClassVar[tuple[str, ...]] = ()
    examples: ClassVar[tuple[str, ...]]
    # The words without which a command does not know this driver.
    setup_words: ClassVar[tuple[str, ...]] = ()
    # The types that its tensors may have. `has_types` narrows them further.
    data_types: ClassVar[tuple[str, ...]] = (*COMMON_TYPES, *FLOAT8_TYPES)
    # Whether the forward pass takes post-ops.
    takes_post_ops: ClassVar[bool] = False
    # The dimension of dst that the policy per_oc of a post-op stands for.
    post_op_channel_axis: ClassVar[int] = 1
    # Whether `expect` applies the attributes and rounds to the output's type by itself.
    expects_stored_values: ClassVar[bool] = False
    # Whether `expect` allows for `--attr-acc-mode=relaxed` by itself.
    relaxes_its_own_bounds: ClassVar[bool] = False
    # Whether the reason for a failure names its data set.
    names_data_sets: ClassVar[bool] = False
    # The options that `require_fit` reads.
    shape_dependent_options: ClassVar[tuple[str, ...]] = ()

    shape: Shape
    if TYPE_CHECKING:
        attributes: Attributes = attribute_options()

    def __init_subclass__(cls) -> None:
        if "driver" in vars(cls) and not hasattr(cls, "attributes"):
            cls.__annotations__["attributes"] = Attributes
            cls.attributes = attribute_options()
        dataclass(frozen=True, kw_only=True)(cls)

    # Every driver defines these five.

    @classmethod
    @abstractmethod
    def read_shape(cls, descriptor: str) -> Shape:
        """Parse a descriptor, or raise InputError."""

    @classmethod
    @abstractmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        """Return a small problem for `benchpy fuzz`, with a shape that tends to break kernels."""

    @abstractmethod
    def own_tensors(self) -> dict[str, TensorSpec]:
        """Return the primitive's inputs and outputs, without the tensors that attributes add."""

    @abstractmethod
    def ops(self) -> int:
        """The operation count behind the GFLOPS figure."""

    @abstractmethod
    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        """Yield the right value and the error bound of every output element, in pieces.

        The inputs are f32 or f64. The harness then applies scales and post-ops, and rounds to the
        output's type. `exact` says that f32 arithmetic makes no error on this data.
        """

    # A driver overrides these where the default does not fit.

    def data_sets(self) -> DataSets:
        """The data to check on. By default that is one set of dense random values."""
        return DataSets()

    def perf_columns(self) -> dict[str, str]:
        """The driver's own tokens of `--perf-template`, in the order of its `csv` form."""
        return {}

    def require_fit(self) -> None:  # noqa: B027
        """Raise InputError if the options in `shape_dependent_options` do not fit the shape."""

    def why_invalid(self) -> str:
        """Explain why this combination of valid options is meaningless, or return "" if not."""
        return ""

    def has_types(self) -> bool:
        """Return False if benchpy knows the data types, but this primitive does not take them."""
        return True

    def unsupported_feature(self) -> str:
        """Name a valid feature of this problem that benchpy skips on every back end, if any."""
        return ""

    def exceeded_limit(self) -> str:
        """Name what is larger than benchpy's kernels and references take, if anything is."""
        sizes = (size for spec in self._tensors.values() for size in spec.shape)
        return TOO_LARGE if max(sizes, default=0) > LARGEST_INTEGER else ""

    def quantizable(self) -> dict[str, Quantizable]:
        """The tensors that take scales or zero points, by their names in `--attr-scales`."""
        return {}

    def steps_before_post_ops(self) -> list[Step]:
        """Return the epilogue steps that follow `expect`, and come before the post-ops."""
        return [Step("mul", "src_scales")] if "src_scales" in self.operands else []

    def idle_options(self) -> tuple[str, ...]:
        """The options that mean nothing in this problem. A list of their values is one case."""
        return ()

    def product_types(self) -> tuple[str, ...]:
        """If `ops` counts products that no kernel can avoid, the types of their factors."""
        return ()

    def working_bytes(self, plans: int) -> int:
        """Estimate the memory that the reference and `plans` plans need besides the tensors.

        A typical reference holds about six float64 arrays, each the size of one image or of one
        chunk of images.
        """
        images = (prod(spec.shape[1:]) for spec in self.tensors().values())
        return 6 * 8 * max(CHUNK_ELEMENTS, *images)

    def reference_seconds(self) -> float:
        """What a check's reference may take at most, if the operation count does not tell that."""
        return 0

    def data_pass(self) -> Self:
        """For a net: return the problem that computes the gradient of this forward pass's src."""
        return self.replaced(dir="BWD_D")

    def parameter_pass(self) -> Self | None:
        """For a net: the problem that computes the parameters' gradients, if there are any."""
        return None

    # The rest is derived, for drivers and kernels to read.

    def tensors(self) -> dict[str, TensorSpec]:
        return dict(self._tensors)

    @property
    def is_forward(self) -> bool:
        return not any(spec.gradient_of for spec in self.own_tensors().values())

    @property
    def fpmath(self) -> str:
        """The narrowest type that `--attr-fpmath` allows for the operands of a product."""
        return self.attributes.fpmath.partition(":")[0]

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """The tensors that attributes add, for those attributes that the driver takes."""
        if not self.attributes.words() or not self.is_forward:
            return {}
        specs = self.own_tensors()
        found = of_quantization(self.attributes, self.quantizable(), specs)
        if self.takes_post_ops:
            found |= of_post_ops(self.attributes, specs["dst"].shape, self.post_op_channel_axis)
        return found

    @cached_property
    def post_ops(self) -> list[Step]:
        if not (self.attributes.post_ops and self.takes_post_ops and self.is_forward):
            return []
        return post_op_steps(self.attributes, self.own_tensors()["dst"].dtype)

    def replaced(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def words(self, defaults_too: bool = False) -> list[str]:
        """Return the problem's command-line arguments: the driver, options and descriptor."""
        options = option_words(self, defaults_too)
        return [f"--{self.driver}", *options, *self.attributes.words(), str(self.shape)]

    def __str__(self) -> str:
        return " ".join([*self.setup_words, *self.words()])

    @cached_property
    def _tensors(self) -> dict[str, TensorSpec]:
        specs = self.own_tensors() | {name: each.spec for name, each in self.operands.items()}
        if any(step.kind == "sum" for step in self.post_ops):
            specs["dst"] = specs["dst"]._replace(role=Role.ACCUMULATOR)
        return specs
