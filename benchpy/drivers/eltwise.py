"""Element-wise functions."""

from collections.abc import Iterator
from math import prod

import numpy as np

from benchpy.drivers.base.common_options import (
    attribute_options,
    data_pass_option,
    size_option,
    tag_option,
)
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import DIMENSIONS_HELP, Dimensions
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.grammar.attributes import (
    ELTWISE_ALGORITHMS,
    ELTWISE_ALIASES,
    OLDER_ALGORITHMS,
    Attributes,
    modern_function,
)
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, choice, real
from benchpy.numerics import eltwise_bounds
from benchpy.numerics.bounds import as_f32, conversion_error
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import eltwise as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec

_ALGORITHMS = choice(
    *ELTWISE_ALGORITHMS, aliases=ELTWISE_ALIASES | OLDER_ALGORITHMS, prefix="eltwise_"
)
_FOR_INTEGERS = ("relu", "linear", "clip")


class Eltwise(Problem):
    """Activations and other functions of one element, and their gradients."""

    driver = "eltwise"
    descriptor_help = DIMENSIONS_HELP
    takes_post_ops = True
    examples = (
        "--alg=relu,tanh,gelu_erf 8x64x28x28",
        "--dir=FWD_D,BWD_D --alg=elu,elu_dst --alpha=0.5 --tag=aBx16b 2x19x7x7",
    )

    shape: Dimensions
    dir: str = data_pass_option()
    dt: str = option(DATA_TYPE, "f32", "The data type.")
    tag: str = tag_option("abx", "every tensor")
    alg: str = option(
        _ALGORITHMS, "relu", "With _dst, the backward pass reads dst.", always_printed=True
    )
    alpha: float = option(real(), 0.0, "The first parameter.", always_printed=True)
    beta: float = option(real(), 0.0, "The second parameter.", always_printed=True)
    mb_override: int = size_option("mb", "first size")
    attributes: Attributes = attribute_options()
    inplace: bool = option(BOOLEAN, False, "The output overwrites src, or backward diff_dst.")

    def __post_init__(self) -> None:
        modern = modern_function(self.alg, self.alpha, self.beta)
        for name, value in zip(("alg", "alpha", "beta"), modern, strict=True):
            object.__setattr__(self, name, value)

    @classmethod
    def read_shape(cls, descriptor: str) -> Dimensions:
        return Dimensions.read(descriptor)

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            "dir": choices.word("dir", "FWD_D FWD_I BWD_D BWD_D"),
            "alg": choices.pick("alg", ELTWISE_ALGORITHMS),
            "alpha": choices.word("alpha", "0 1 1 0.3 0.16666667 -2"),
            "beta": choices.word("beta", "0 0.5 0.5 1.7 3 -1"),
            "tag": choices.tag("tag"),
            "inplace": choices.word("inplace", "false false true"),
        }
        is_forward = options["dir"] != "BWD_D"
        integers = ("s8", "u8", "s32") if is_forward and options["alg"] in _FOR_INTEGERS else ()
        options["dt"] = choices.data_type("dt", *integers)
        options |= choices.post_ops() if is_forward else {}
        return Sample(options, Dimensions.sample(choices))

    @property
    def data_name(self) -> str:
        """The name of the tensor that is the argument of the function or its derivative."""
        return "dst" if self.dir == "BWD_D" and self.alg.endswith("_dst") else "src"

    def why_invalid(self) -> str:
        alg, backward = self.alg, self.dir == "BWD_D"
        return first_that_holds(
            {
                "clip's upper limit, beta, is below its lower one, alpha": alg.startswith("clip")
                and self.beta < self.alpha,
                "with a negative alpha, dst does not tell the sign of src": self.alpha < 0
                and alg in ("relu_dst", "elu_dst"),
                "round is forward and f32 only": alg == "round" and (backward or self.dt != "f32"),
                "a backward pass in place needs an algorithm that ends in _dst": backward
                and self.inplace
                and not alg.endswith("_dst"),
            }
        )

    def has_types(self) -> bool:
        return not is_integer(self.dt) or (self.dir != "BWD_D" and self.alg in _FOR_INTEGERS)

    def own_tensors(self) -> dict[str, TensorSpec]:
        given = TensorSpec(Role.INPUT, self.shape.dims, self.dt, self.tag)
        if self.dir != "BWD_D":
            return {"src": given, "dst": given.as_output("src" if self.inplace else "")}
        return {
            self.data_name: given,
            "diff_dst": given.as_gradient("dst", Role.INPUT),
            "diff_src": given.as_gradient("src", Role.OUTPUT, "diff_dst" if self.inplace else ""),
        }

    def ops(self) -> int:
        """Count one function evaluation per element, plus a product in the backward pass."""
        return self.shape.size * (2 if self.dir == "BWD_D" else 1)

    def perf_columns(self) -> dict[str, str]:
        tag = tags.expand(self.tag, len(self.shape.dims))
        return {"dir": self.dir, "dt": self.dt, "tag": tag, "alg": self.alg}

    def data_sets(self) -> DataSets:
        name, derive = self.data_name, self._derive if self.data_name == "dst" else None
        usual, wide_range = (
            DataSet(own_fills={name: each}, derive=derive)
            for each in (self._usual, self._wide_range)
        )
        return DataSets(
            [usual, wide_range], special=[wide_range.changed(name, named_fills.every_magnitude)]
        )

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        dims, parameters = self.shape.dims, (as_f32(self.alpha), as_f32(self.beta))

        def of_chunk(chunk: slice) -> Expectation:
            data = inputs[self.data_name][chunk]
            if self.dir == "BWD_D":
                found = eltwise_bounds.backward(
                    self.alg, data, inputs["diff_dst"][chunk], *parameters
                )
            else:
                found = eltwise_bounds.forward(self.alg, data, *parameters)
            if self.dt == "s32":  # An s32 input may be rounded to f32 first.
                slope = max(1, abs(parameters[0])) if self.alg != "clip" else 1
                found = found._replace(bound=found.bound + slope * conversion_error(data))
            return found._replace(first=chunk.start)

        return each_chunk(of_chunk, dims[0], prod(dims[1:]))

    def _usual(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Fill the range in which activations curve and piecewise approximations switch pieces."""
        return self._in_domain(fills.spread(rng, shape, -3, 3))

    def _wide_range(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Fill with tiny and saturating arguments that do not overflow, plus kinks and ties."""
        values = fills.spread(rng, shape, -12, 6)
        special_values = [0.5, -0.5, 1, -1, 1.5, 2.5, -2.5]
        if not self._needs_positive():
            special_values += [0, 0]
            if self.alg.startswith("clip"):
                special_values += [self.alpha, self.beta]
        return self._in_domain(fills.sprinkled(rng, values, special_values))

    def _in_domain(self, src: Array) -> Array:
        return np.abs(src) if self._needs_positive() else src

    def _derive(self, drawn: Tensors) -> Tensors:
        """Make a valid dst for a backward pass, by applying the function to the random data."""
        dst = reference.forward(self.alg, drawn["dst"], as_f32(self.alpha), as_f32(self.beta))
        return {"dst": dst.astype(np.float32)}

    def _needs_positive(self) -> bool:
        if self.alg == "pow":
            return self.beta < 0 or self.beta != int(self.beta)
        return self.alg in ("sqrt", "sqrt_dst", "log")
