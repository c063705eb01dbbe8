"""What layer and group normalization share: each sample has statistics of its own."""

from abc import abstractmethod
from collections.abc import Iterator
from math import prod, sqrt
from typing import TYPE_CHECKING, Self

import numpy as np

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.grammar.options import option
from benchpy.grammar.values import BOOLEAN, DATA_TYPE, FIXED_TAG, TAG, Grammar, per_tensor
from benchpy.numerics.bounds import SMALLEST_NORMAL
from benchpy.numerics.data_sets import DataSets, special_for_sums
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.normalization import WITHIN, Samples, parameter_gradients
from benchpy.numerics.operands import Quantizable
from benchpy.numerics.parallel import each_chunk
from benchpy.numerics.statistics import Bounded
from benchpy.numerics.statistics_data import Data
from benchpy.reference import norm as reference
from benchpy.tensors import named_fills, tags
from benchpy.tensors.dtypes import FLOATS, Array, is_integer
from benchpy.tensors.spec import Role, TensorSpec

_STATISTICS, _PARAMETERS = ("mean", "variance"), ("scale", "shift")


def types_option() -> tuple[str, ...]:
    grammar = per_tensor(DATA_TYPE, "SRC", "DST")
    return option(grammar, ("f32", "f32"), "Data types; one stands for both.")


def tags_option(one_stands_for_both: bool) -> tuple[str, ...]:
    """Declare `--tag=SRC[:DST]`. As in benchdnn, a DST of `any` is not printed."""

    def read(text: str) -> tuple[str, ...]:
        src, *others = text.split(":")
        if len(others) > 1:
            raise InputError(f"expected one tag or two (SRC:DST), not {1 + len(others)}")
        dst = others[0] if others else src if one_stands_for_both else tags.ANY
        return FIXED_TAG.read(src), TAG.read(dst)

    grammar = Grammar("SRC[:DST]", read, lambda both: ":".join(both).removesuffix(":any"))
    return option(grammar, ("abx", tags.ANY), "Layouts. A DST of any is the layout of SRC.")


def inplace_option() -> bool:
    return option(BOOLEAN, False, "The output overwrites src, or backward diff_dst.")


class Normalization(Problem):
    """A subclass declares the options, and says how its tensors group."""

    takes_post_ops = True

    if TYPE_CHECKING:
        dir: str = ""
        dt: tuple[str, ...] = ()
        tag: tuple[str, ...] = ()
        flags: str = ""
        inplace: bool = False

    @property
    @abstractmethod
    def dims(self) -> tuple[int, ...]:
        """The shape of src and dst."""

    @property
    @abstractmethod
    def grouped_dims(self) -> tuple[int, int, int, int]:
        """The same elements as samples, groups, channels of a group and pixels."""

    @property
    @abstractmethod
    def eps(self) -> float: ...

    @abstractmethod
    def statistic_spec(self) -> TensorSpec: ...

    @abstractmethod
    def parameter_spec(self) -> TensorSpec: ...

    @staticmethod
    def sample_options(choices: FuzzChoices, flags: str) -> dict[str, object]:
        direction = choices.word("dir", "FWD_D FWD_I BWD_D BWD_DW")
        is_forward = direction.startswith("FWD")
        options: dict[str, object] = {
            "dir": direction,
            "flags": "".join(filter(choices.flag, flags)),
            "dt": choices.data_type("dt"),
            "tag": choices.tag("tag"),
            "inplace": choices.word("inplace", "false false true"),
        }
        if choices.pick("conversions", (False, False, False, True)):
            integers = ("s8", "u8") if is_forward else ()
            options["dt"] = ":".join(choices.data_type(each, *integers) for each in ("sdt", "ddt"))
            options |= {"tag": f"{options['tag']}:{choices.tag('dtag')}", "inplace": "false"}
            scales = ("", "src:common:4+dst:common:0.3") if is_forward else ("",)
            options["attr_scales"] = choices.pick("scales", scales)
        return options | choices.post_ops() if is_forward else options

    @property
    def is_backward(self) -> bool:
        return self.dir.startswith("BWD")

    @property
    def is_centred(self) -> bool:
        """False for RMS normalization, which has no mean."""
        return "M" not in self.flags

    def why_invalid(self) -> str:
        if self.inplace and (
            self.dt[0] != self.dt[1] or self.tag[1] not in (tags.ANY, self.tag[0])
        ):
            return "in place, src and dst need the same type and layout"
        return ""

    def unsupported_feature(self) -> str:
        return "" if all(self.grouped_dims[2:]) else "no values have no statistics"

    def has_types(self) -> bool:
        takes_data = not (self.is_backward and any(map(is_integer, self.dt)))
        return takes_data and self.parameter_spec().dtype in FLOATS and "s32" not in self.dt

    def quantizable(self) -> dict[str, Quantizable]:
        return {"src": Quantizable("src"), "dst": Quantizable("dst")}

    def own_tensors(self) -> dict[str, TensorSpec]:
        src = TensorSpec(Role.INPUT, self.dims, self.dt[0], self.tag[0])
        dst = src._replace(dtype=self.dt[1], tag=self.tag[self.tag[1] != tags.ANY])
        statistic, parameter = self.statistic_spec(), self.parameter_spec()
        statistics = _STATISTICS if self.is_centred else ("variance",)
        parameters = [n for n, flag in zip(_PARAMETERS, "CH", strict=True) if flag in self.flags]
        specs = {"src": src}
        if not self.is_backward:
            specs |= dict.fromkeys(parameters, parameter)
            if "G" in self.flags or self.dir == "FWD_D":
                role = Role.INPUT if "G" in self.flags else Role.OUTPUT
                specs |= dict.fromkeys(statistics, statistic._replace(role=role))
            return specs | {"dst": dst.as_output("src" if self.inplace else "")}
        if "C" in self.flags:
            specs["scale"] = parameter
        specs |= dict.fromkeys(statistics, statistic)
        specs["diff_dst"] = dst.as_gradient("dst", Role.INPUT)
        specs["diff_src"] = src.as_gradient("src", Role.OUTPUT, "diff_dst" if self.inplace else "")
        for name in parameters if self.dir == "BWD_DW" else ():
            specs[f"diff_{name}"] = parameter.as_gradient(name, Role.OUTPUT)
        return specs

    def parameter_pass(self) -> Self | None:
        return self.replaced(dir="BWD_DW") if {"C", "H"} & set(self.flags) else None

    def ops(self) -> int:
        """Count 3 per element to normalize, 4 for the statistics, and 5 more if backward."""
        statistics = 0 if "G" in self.flags else 4
        return prod(self.dims) * (3 + statistics + (5 if self.is_backward else 0))

    def perf_columns(self) -> dict[str, str]:
        layouts = ":".join(tags.expand(each, len(self.dims)) for each in self.tag)
        return {"dir": self.dir, "dt": ":".join(self.dt), "tag": layouts.removesuffix(":any")}

    def data_sets(self) -> DataSets:
        samples, groups, channels, pixels = self.grouped_dims
        # The narrower type decides which faults the data can show.
        dtype = self.dt[self.dt[0] == "f32"]
        derives = self.is_backward and "G" not in self.flags
        dims = (1, samples * groups, channels * pixels)
        data = Data(dims, dtype, self.eps, self._derive if derives else None)
        usual = data.usual()
        default, special = [usual], []
        if self.is_backward:
            special = special_for_sums(usual, "diff_dst")
        if samples and not is_integer(self.dt[0]):
            default += data.for_eps()
            if "G" not in self.flags and self.is_backward:
                default += data.for_gradient_sums()
            elif "G" not in self.flags:
                default += data.for_statistics(writes_statistics=self.dir == "FWD_D")
        return DataSets(default, special=special, domains={"variance": self._valid_variance})

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        specs, grouped = self.tensors(), self.grouped_dims
        # As in bnorm, any value may be a denormal that is flushed to zero.
        flushed = SMALLEST_NORMAL * 4 * max(prod(grouped[2:]), grouped[0] * grouped[3])
        flushed /= min(1, sqrt(self.eps) or 1)
        has_parameters = bool({"diff_scale", "diff_shift"} & specs.keys())

        def pieces(found: dict[str, Bounded], first: int) -> Iterator[Expectation]:
            for name, (values, bound) in found.items():
                if name in specs and specs[name].role.is_written:
                    shape = (-1, *specs[name].shape[1:])
                    yield Expectation(
                        name, values.reshape(shape), bound.reshape(shape) + flushed, first
                    )

        def of_chunk(chunk: slice) -> tuple[list[Expectation], Array | int]:
            samples = Samples(self._grouped(inputs, chunk), self.eps, self.is_centred, exact)
            if not self.is_backward:
                return list(pieces(samples.forward(), chunk.start)), 0
            found = {"diff_src": samples.source_gradient(constant="G" in self.flags)}
            shares = samples.parameter_sums() if has_parameters else 0
            return list(pieces(found, chunk.start)), shares

        sums = np.zeros((5, grouped[1] * grouped[2]))
        for some, shares in each_chunk(of_chunk, self._chunked_size, prod(self.dims[1:])):
            yield from some
            sums += shares
        yield from pieces(parameter_gradients(sums), 0)

    @property
    def _chunked_size(self) -> int:
        return self.dims[0] if prod(self.dims) else 0

    def _grouped(self, tensors: Tensors, chunk: slice) -> Tensors:
        """A chunk of each tensor, with the four axes of `grouped_dims`."""
        _, groups, channels, pixels = self.grouped_dims
        shapes = dict.fromkeys(("src", "diff_dst"), (-1, groups, channels, pixels))
        shapes |= dict.fromkeys(_STATISTICS, (-1, groups, 1, 1))
        parameters = {
            n: tensors[n].reshape(groups, channels, 1) for n in _PARAMETERS if n in tensors
        }
        return parameters | {
            name: tensors[name][chunk].reshape(shape)
            for name, shape in shapes.items()
            if name in tensors
        }

    def _derive(self, drawn: Tensors) -> Tensors:
        """Compute the true statistics for a backward pass."""
        derived = {name: drawn[name].copy() for name in _STATISTICS if name in drawn}

        def fill_in(chunk: slice) -> None:
            src = self._grouped(drawn, chunk)["src"]
            found = reference.statistics(src, WITHIN, self.is_centred)
            for name, values in zip(_STATISTICS, found, strict=True):
                if name in derived:
                    derived[name][chunk] = values.reshape(derived[name][chunk].shape)

        list(each_chunk(fill_in, self._chunked_size, prod(self.dims[1:])))
        return derived

    def _valid_variance(self, rng: np.random.Generator, values: Array) -> Array:
        values = np.abs(values)
        return values if self.eps else named_fills.not_zero(rng, values)
