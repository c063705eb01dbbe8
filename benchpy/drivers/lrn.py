"""Local response normalization."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log, log2, prod, sqrt

import numpy as np

from benchpy.drivers.base.common_options import (
    attribute_options,
    data_pass_option,
    size_option,
    tag_option,
)
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import IMAGE_HELP, ImageShape
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice
from benchpy.numerics import drift
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, as_f32
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT
from benchpy.numerics.parallel import each_chunk
from benchpy.reference import lrn as reference
from benchpy.tensors import fills, named_fills, tags
from benchpy.tensors.dtypes import FLOATS, Array, largest_finite
from benchpy.tensors.spec import Role, TensorSpec

# Sums of squares of data this large or small still fit f32.
_LARGEST_AMPLITUDE = 2.0**40
# Sums of up to this many positive terms err by under 2 * sqrt(K) roundings, even if all are equal.
_SHORT_SUM = 64
# In longer sums of dense data, the bound could hide a missing term.
_LONG_SUM = 2048


@dataclass(frozen=True)
class LrnShape(ImageShape):
    ls: int = 5
    alpha: float = 2.0**-13
    beta: float = 0.75
    k: float = 1.0


class Lrn(Problem):
    """Local response normalization, across channels or within them."""

    driver = "lrn"
    descriptor_help = f"{IMAGE_HELP} ls window size (5), alpha (2^-13), beta (0.75), k (1)."
    descriptor_keys = LrnShape.keys()
    examples = (
        "mb8ic96ih55ls5alpha0.0001beta0.75k1",
        "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN --tag=axb ic32ih32ls3",
    )

    shape: LrnShape
    dir: str = data_pass_option()
    dt: str = option(DATA_TYPE, "f32", "The data type.")
    tag: str = tag_option("abx", "every tensor")
    alg: str = option(choice("ACROSS", "WITHIN"), "ACROSS", "Windows span channels, or space.")
    mb_override: int = size_option("mb")
    attributes: Attributes = attribute_options()

    @classmethod
    def read_shape(cls, descriptor: str) -> LrnShape:
        shape = LrnShape.read(descriptor)
        if not shape.ls:
            raise InputError("ls0: the window size must be at least 1")
        if not as_f32(shape.alpha) and not as_f32(shape.k):
            raise InputError("alpha and k are both 0, which divides by zero")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        options = {
            "dir": choices.word("dir", "FWD_D FWD_I BWD_D BWD_D"),
            "alg": choices.word("alg", "ACROSS ACROSS WITHIN"),
            "tag": choices.tag("tag"),
            "dt": choices.data_type("dt"),
        }
        size = choices.pick("ls", (1, 2, 3, 3, 4, 5, 5, 5, 6, 7, 9, 61))
        parameters = choices.pick(
            "parameters", ("", "", "alpha1", "beta0.5k2", "alpha0.01beta1.3k0.2")
        )
        return Sample(options, f"{LrnShape.sample(choices)}ls{size}{parameters}")

    @property
    def parameters(self) -> reference.Parameters:
        shape = self.shape
        axes = (1,) if self.alg == "ACROSS" else tuple(range(2, len(shape.dims)))
        return reference.Parameters(
            axes, shape.ls, *map(as_f32, (shape.alpha, shape.beta, shape.k))
        )

    def has_types(self) -> bool:
        return self.dt in FLOATS

    def own_tensors(self) -> dict[str, TensorSpec]:
        given = TensorSpec(Role.INPUT, self.shape.dims, self.dt, self.tag)
        if self.dir == "BWD_D":
            return {
                "src": given,
                "diff_dst": given.as_gradient("dst", Role.INPUT),
                "diff_src": given.as_gradient("src", Role.OUTPUT),
            }
        return {"src": given, "dst": given.as_output()}

    def ops(self) -> int:
        """Count 2 per term of each element's window, plus 4. The backward pass counts double."""
        return prod(self.shape.dims) * (2 * self._terms() + 4) * (2 if self.dir == "BWD_D" else 1)

    def perf_columns(self) -> dict[str, str]:
        tag = tags.expand(self.tag, len(self.shape.dims))
        return {"dir": self.dir, "dt": self.dt, "tag": tag, "alg": self.alg}

    def data_sets(self) -> DataSets:
        usual = DataSet(own_fills={"src": fills.scaled(self._amplitude())})
        default = [usual]
        if self._terms() > _LONG_SUM:
            size = np.float32(2.0 ** round(log2(self._amplitude())))
            signs = {"src": lambda rng, shape: size * fills.signs(rng, shape)}
            default.append(DataSet(own_fills=signs, exact=True, hint=MISSING_TERM_HINT))
        if self.shape.k:
            return DataSets(default)
        # Without k, a window of tiny values would divide by zero.
        special = usual.changed("src", named_fills.few_non_finite)._replace(has_non_finite=True)
        domains = {"src": self._away_from_zero}
        return DataSets(default, special=[special], domains=domains)

    def _away_from_zero(self, rng: np.random.Generator, values: Array) -> Array:
        values[np.abs(values) < self._amplitude() / 4] = min(
            self._amplitude(), largest_finite(self.dt)
        )
        return values

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        parameters, largest = self.parameters, named_fills.largest(inputs["src"])
        relative_error = self._roundings(largest, self._sum_roundings(inputs["src"], exact))
        relative_error *= UNIT_ROUNDOFF

        def of_images(images: slice) -> Expectation:
            src = inputs["src"][images]
            if self.dir == "BWD_D":
                diff_dst = inputs["diff_dst"][images]
                name, values = "diff_src", reference.backward(src, diff_dst, parameters)
                own, neighbours = reference.backward_terms(abs(src), abs(diff_dst), parameters)
                # The second term includes the base's error a second time, and has its own window
                # sum.
                magnitude = own + 2 * neighbours
            else:
                name, values = "dst", reference.forward(src, parameters)
                magnitude = np.abs(values)
            # A power that was flushed to zero is multiplied by src: once forward, and twice
            # backward.
            floor = SMALLEST_NORMAL * max(1, largest) ** (2 if self.dir == "BWD_D" else 1)
            return Expectation(name, values, relative_error * magnitude + floor, images.start)

        return each_chunk(of_images, self.shape.mb, prod(self.shape.dims[1:]))

    def _terms(self) -> int:
        parameters = self.parameters
        return prod(min(2 * parameters.reach + 1, self.shape.dims[a]) for a in parameters.axes)

    def _amplitude(self) -> float:
        """Return the data magnitude at which the window's term equals k, so that both matter."""
        weight = self.parameters.weight * self._terms()
        amplitude = sqrt((self.shape.k or 1) / weight) if weight else 1
        return min(max(amplitude, 1 / _LARGEST_AMPLITUDE), _LARGEST_AMPLITUDE)

    def _sum_roundings(self, src: Array, exact: bool) -> float:
        """Return the error of a window's sum of K positive terms, as a number of roundings.

        On `exact` data it is an eighth of a term, for a kernel that scales each term first.
        """
        terms = self._terms()
        if exact:
            return 0.125 / terms / UNIT_ROUNDOFF
        if terms <= _SHORT_SUM or not src.size:
            return 2 * sqrt(terms)
        squares = np.square(src[:1].ravel(), dtype=np.float64)
        return max(2 * sqrt(terms), float(drift.roundings(squares, terms)))

    def _roundings(self, largest: float, in_sum: float) -> float:
        """Return the relative error of one output, as a number of roundings.

        The base has the roundings of its sum, and four more. The power multiplies these by beta.
        Computing it as exp(beta * log(base)) adds 2 * beta * |log(base)|, and exp and the products
        around it add about eight.
        """
        k = as_f32(self.shape.k) or 1
        largest_base = k + self.parameters.weight * self._terms() * largest**2
        logarithm = max(abs(log(k)) + 2, log(largest_base))
        return max(1, self.shape.beta) * (in_sum + 4 + 2 * logarithm) + 8
