"""What concat and sum share: several sources, each with a layout of its own."""

from abc import abstractmethod
from functools import partial

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.grammar.options import option, option_text
from benchpy.grammar.values import FIXED_TAG, Grammar, T, per_input
from benchpy.numerics import ties
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.tensors import named_fills, tags
from benchpy.tensors.dtypes import is_integer
from benchpy.tensors.spec import TensorSpec

UNDEFINED = "undef"
_DESTINATION_TAG = Grammar("TAG", lambda text: text if text == UNDEFINED else tags.validate(text))


def source_tags_option() -> tuple[str, ...]:
    return option(per_input(FIXED_TAG), ("abx",), "The layouts of the sources; one stands for all.")


def destination_tag_option() -> str:
    help = "The layout of the destination. With undef, that and its type follow the sources'."
    return option(_DESTINATION_TAG, UNDEFINED, help)


class MultiInput(Problem):
    """The sources are named src_0, src_1 and so on."""

    @property
    @abstractmethod
    def source_count(self) -> int: ...

    @property
    def terms(self) -> int:
        """The number of sources that each element of dst depends on."""
        return 1

    @property
    def source_names(self) -> list[str]:
        return [f"src_{number}" for number in range(self.source_count)]

    @staticmethod
    def sample_layouts(choices: FuzzChoices, count: int) -> dict[str, str]:
        own = count if choices.pick("mixed layouts", (False, False, True)) else 1
        return {
            "stag": ":".join(choices.tag(f"stag {number}") for number in range(own)),
            "dtag": choices.pick("dtag", (UNDEFINED, UNDEFINED, tags.ANY, "abx", "axb", "aBx8b")),
        }

    def for_each_source(self, name: str, values: tuple[T, ...]) -> tuple[T, ...]:
        if len(values) not in (1, self.source_count):
            raise InputError(f"--{name} has {len(values)} values for {self.source_count} sources")
        return values * (self.source_count // len(values))

    def spell_tags(self, given: tuple[str, ...]) -> None:
        """Normalize `stag` to benchdnn's printed form: one tag per source, unless all are abx."""
        tag_list = ("abx",) if given == ("abx",) * self.source_count else given
        if len(tag_list) == 1 and tag_list != ("abx",):
            tag_list *= self.source_count
        object.__setattr__(self, "stag", tag_list)

    def layout_columns(self) -> dict[str, str]:
        """Return the type and layout entries of `perf_columns`."""
        *sources, dst = (self.tensors()[name] for name in (*self.source_names, "dst"))
        dtag, rank = option_text(self, "dtag"), len(dst.shape)
        return {
            "sdt": option_text(self, "sdt"),
            "ddt": option_text(self, "ddt"),
            "stag": ":".join(tags.expand(each.tag, rank) for each in sources),
            "dtag": dtag if dtag == UNDEFINED else tags.expand(dtag, rank),
        }

    def data_sets(self) -> DataSets:
        """Return the data sets. The main input of the named fills is the last source."""
        names, specs = self.source_names, self.tensors()
        floats = [name for name in names if not is_integer(specs[name].dtype)]
        # Larger values would overflow when they are scaled.
        any_size = (partial(named_fills.every_magnitude, top=64),)
        special = [DataSet(changes={names[-1]: any_size})]
        if floats[1:]:
            special.append(DataSet(changes=dict.fromkeys(floats, any_size)))
        default, output_type = [DataSet()], specs["dst"].dtype
        if floats and ties.has_ties(output_type):
            own_fills = {n: ties.addends(self.terms, specs[n].dtype, output_type) for n in names}
            default.append(DataSet(own_fills=own_fills, hint=ties.HINT))
        return DataSets(default, names[-1], special)


def leading_tag(sources: list[TensorSpec]) -> str:
    """Return the tag of the first blocked source, or of the first source if none is blocked."""
    blocked = (each for each in sources if each.layout and each.layout.is_blocked)
    return next(blocked, sources[0]).tag
