"""Reductions along any set of axes."""

from collections.abc import Iterator

from benchpy.drivers.base.broadcasts import BROADCAST_HELP, Pair, described
from benchpy.drivers.base.common_options import tag_option
from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.reduced_lines import ReducedLines
from benchpy.drivers.base.skipping import first_that_holds
from benchpy.drivers.reduction import bounds, data
from benchpy.errors import InputError
from benchpy.grammar.options import option
from benchpy.grammar.values import DATA_TYPE, choice, real
from benchpy.numerics.bounds import as_f32
from benchpy.numerics.data_sets import DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.parallel import each_chunk
from benchpy.tensors import tags
from benchpy.tensors.dtypes import is_integer
from benchpy.tensors.spec import Role, TensorSpec

PLAIN_ALGORITHMS = ("max", "min", "sum", "mul", "mean")
NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")


class Reduction(Problem):
    """A sum, mean, product, maximum, minimum or norm along some axes."""

    driver = "reduction"
    descriptor_help = (
        f"SRC:DST, as in 8x256x56x56:8x256. DST has a 1 for each reduced axis. {BROADCAST_HELP}"
    )
    examples = (
        "--alg=mean,max 8x256x56x56:8x256",
        "--alg=norm_lp_sum --p=2 --eps=1e-12 --sdt=f32,bf16 512x768:512x1",
    )
    takes_post_ops = True

    shape: Pair
    sdt: str = option(DATA_TYPE, "f32", "The source's type.")
    ddt: str = option(DATA_TYPE, "f32", "The destination's type.")
    stag: str = tag_option("abx", "the source")
    dtag: str = tag_option("any", "the destination")
    alg: str = option(choice(*PLAIN_ALGORITHMS, *NORMS, prefix="reduction_"), "sum", "The result.")
    p: float = option(real(), 1.0, "A norm's power.")
    eps: float = option(real(), 0.0, "A norm's least sum, or what it adds to the sum.")

    @classmethod
    def read_shape(cls, descriptor: str) -> Pair:
        shape = Pair.read(descriptor, "SRC", "DST")
        shape.require_second_broadcasts("src", "dst")
        if not shape.differing_axes:
            raise InputError("the shapes are equal; write a 1 in DST for each axis to reduce")
        return shape

    @classmethod
    def sample(cls, choices: FuzzChoices) -> Sample:
        src, dst = Pair.sample(choices)
        if src == dst:
            src[-1], dst[-1] = max(2, src[-1]), 1
        options = {
            "alg": choices.pick("alg", ("sum", "mean", *PLAIN_ALGORITHMS, *NORMS)),
            "stag": choices.tag("stag"),
            "dtag": choices.word("dtag", "any any any abx axb"),
        }
        if is_norm := options["alg"] in NORMS:
            options |= {"p": choices.word("p", "1 2 2 3 1.5"), "eps": choices.word("eps", "0 0.5")}
        if choices.pick("types", (False, False, True)):
            options["sdt"] = choices.data_type("sdt", *(() if is_norm else ("s8", "u8")))
            options["ddt"] = choices.data_type("ddt", "s8", "s32")
        return Sample(options | choices.post_ops(), described(src, dst))

    @property
    def axes(self) -> tuple[int, ...]:
        return self.shape.differing_axes

    @property
    def lines(self) -> ReducedLines:
        return ReducedLines(self.shape.first, self.axes)

    def why_invalid(self) -> str:
        return first_that_holds(
            {
                "a norm needs a p of at least 1": self.alg in NORMS and self.p < 1,
                "a norm needs a source of floats": self.alg in NORMS and is_integer(self.sdt),
            }
        )

    def unsupported_feature(self) -> str:
        return "" if self.lines.length else "a reduction of no values"

    def own_tensors(self) -> dict[str, TensorSpec]:
        src, dst = self.shape.operands
        return {
            "src": TensorSpec(Role.INPUT, src, self.sdt, self.stag, tag_option="stag"),
            "dst": TensorSpec(Role.OUTPUT, dst, self.ddt, self.dtag, tag_option="dtag"),
        }

    def ops(self) -> int:
        """Count one per element of src, and one more for a norm's power."""
        return self.shape.size * (2 if self.alg in NORMS else 1)

    def perf_columns(self) -> dict[str, str]:
        stag, dtag = (tags.expand(tag, len(self.shape.dims)) for tag in (self.stag, self.dtag))
        return {"sdt": self.sdt, "ddt": self.ddt, "stag": stag, "dtag": dtag, "alg": self.alg}

    def working_bytes(self, plans: int) -> int:
        return super().working_bytes(plans) + 4 * 8 * self.lines.chunk_sizes[1]

    def data_sets(self) -> DataSets:
        return data.data_sets(self.alg, self.lines, self.sdt, self.ddt, self.p, self.eps)

    def expect(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        lines, parameters = self.lines, (as_f32(self.p), as_f32(self.eps))

        def of_chunk(chunk: slice) -> Expectation:
            src = lines.terms_of(inputs["src"], chunk)
            if self.alg in NORMS:
                found = bounds.of_norm(self.alg, src, lines, *parameters, exact)
            else:
                found = bounds.of_plain(self.alg, src, lines, exact, is_integer(self.sdt))
            return found._replace(first=chunk.start, axis=lines.chunk_axis)

        return each_chunk(of_chunk, *lines.chunk_sizes) if lines.number else iter(())
