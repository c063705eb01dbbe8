"""The inputs that a problem is checked on."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from benchpy.numerics.expectation import Tensors, all_widened
from benchpy.tensors import fills, named_fills
from benchpy.tensors import uneven as uneven_fills
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.named_fills import Change
from benchpy.tensors.spec import TensorSpec


class Draw(NamedTuple):
    """What the function that makes an input may go by."""

    spec: TensorSpec
    seed: int
    rng: np.random.Generator
    # The inputs that come before it.
    earlier: Tensors


Maker = Callable[[Draw], Array]


class DataSet(NamedTuple):
    """One set of inputs for a check. Tensors without a fill of their own get `fill`."""

    fill: fills.Fill = fills.dense
    own_fills: Mapping[str, fills.Fill] = {}
    # Whether f32 sums are exact on this data in any order, so that their bound does not apply.
    exact: bool = False
    # Computes the inputs that follow from the others, such as the mean that a backward pass reads.
    derive: Callable[[Tensors], Tensors] | None = None
    # Whether NaN and infinities go into sums, so that `with_non_finite_inputs` must be applied.
    has_non_finite: bool = False
    # Whether a NaN may also reach outputs that do not depend on it, as in a Winograd tile.
    spreads_nan: bool = False
    # The changes that a named fill applies to some tensors, after conversion to their types.
    changes: Mapping[str, tuple[Change, ...]] = {}
    # What a failure on this data suggests. It is added to the failure's details.
    hint: str = ""
    # Whether the data was made without regard to the math. Where the reference is then not finite,
    # or ill-conditioned, any result passes.
    may_be_ill_posed: bool = False
    # The inputs with a structure, such as ascending offsets. No fill or change applies to them.
    made: Mapping[str, Maker] = {}
    # Has the last word on all inputs, in their own types.
    finish: Callable[[Tensors], Tensors] | None = None
    name: str = ""

    def inputs(self, specs: Mapping[str, TensorSpec], seed: int, number: int) -> dict[str, Array]:
        """Generate the inputs. `number` is this data set's index within its fill."""
        drawn: dict[str, Array] = {}
        for name, spec in specs.items():
            if spec.role.is_filled:
                rng, fill = fills.generator(seed, number, name), self.own_fills.get(name, self.fill)
                if maker := self.made.get(name):
                    values = maker(Draw(spec, seed, rng, drawn))
                    drawn[name] = np.asarray(values, numpy_type(spec.dtype))
                    continue
                drawn[name] = fills.as_type(fill(rng, spec.shape), spec.dtype)
                for change in self.changes.get(name, ()):
                    drawn[name] = fills.in_range(change(rng, drawn[name]), spec.dtype)
        with np.errstate(all="ignore"):
            derived = self.derive(all_widened(drawn)).items() if self.derive else ()
            drawn |= {name: x.astype(drawn[name].dtype, copy=False) for name, x in derived}
            return dict(self.finish(drawn)) if self.finish else drawn

    def changed(self, name: str, *changes: Change) -> Self:
        return self._replace(changes={**self.changes, name: self.changes.get(name, ()) + changes})


class DataSets(NamedTuple):
    """What a driver declares about its data. The sets of each `--fill` derive from this."""

    # A check runs on each of these, and timing on the first.
    default: Sequence[DataSet] = (DataSet(),)
    # The input that the named fills change; if empty, the problem's first.
    main_input: str = ""
    # For `--fill=special`; if empty, `special_for_sums`.
    special: Sequence[DataSet] = ()
    # For `--fill=extreme`; if empty, the main input takes its type's whole range.
    extreme: Sequence[DataSet] = ()
    # For an input that cannot take every value, a change that comes after those of a named fill.
    domains: Mapping[str, Change] = {}
    # How `--fill=special` makes an input small, and how it makes one large.
    small: Change = named_fills.small
    large: Change = named_fills.large
    # Whether the sums are exact if every input has only the round values of `named_fills.coarse`.
    exact_if_coarse: bool = False
    # Whether some default set is sized to fit a narrow output. Otherwise the harness adds one.
    fits_outputs: bool = False
    # The last default sets have zeros, outliers and every value of a narrow type. They are made
    # from these, whose inputs with a fill of their own stay as they are; if None, from the first.
    uneven: Sequence[DataSet] | None = None
    unevenness: Sequence[Change] = (uneven_fills.patches, uneven_fills.outliers)
    # The set that the named fills change, if that is not the first.
    changeable: DataSet | None = None

    @property
    def usual(self) -> DataSet:
        return self.changeable or self.default[0]


def special_for_sums(usual: DataSet, name: str, spreads_nan: bool = False) -> list[DataSet]:
    """The sets of `--fill=special` for a primitive whose outputs are sums over the input `name`."""
    non_finite = usual.changed(name, named_fills.tiny, named_fills.few_non_finite)
    return [
        non_finite._replace(has_non_finite=True, spreads_nan=spreads_nan),
        usual.changed(name, named_fills.huge, named_fills.tiny),
    ]
