"""A problem's inputs: the data sets of each `--fill`, and what a plan may read in advance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchpy.drivers.base.problem import Problem
from benchpy.numerics.data_sets import DataSet, DataSets, special_for_sums
from benchpy.tensors import named_fills, uneven
from benchpy.tensors.dtypes import is_integer, largest_finite
from benchpy.tensors.named_fills import Change
from benchpy.tensors.spec import Kind

_QUANTIZING = (Kind.SCALES, Kind.ZERO_POINTS)
_UNEVEN_HINT = "This data has outliers, rows of one sign, and rows and blocks of zeros."


def data_sets(problem: Problem, fill: str = named_fills.DEFAULT) -> list[DataSet]:
    """Return the data sets of a fill.

    A named fill takes the first default data set, and changes its main input. Further sets then
    change the other inputs.
    """
    declared, specs = problem.data_sets(), problem.tensors()
    name = declared.main_input or next(n for n, spec in specs.items() if spec.role.is_filled)
    usual = declared.usual
    sets: Sequence[DataSet]
    if fill == named_fills.DEFAULT:
        sets = [*declared.default, *_modest(problem, declared), *_uneven(problem, declared)]
    elif fill == "extreme" or (fill == "special" and is_integer(specs[name].dtype)):
        sets = declared.extreme or [usual.changed(name, named_fills.extreme)]
    elif fill == "special":
        sets = declared.special or special_for_sums(usual, name)
    else:
        sets = [usual.changed(name, named_fills.PLAIN[fill])]
    sets = [*sets, *_varying_the_others(problem, declared, name, fill)]
    operand_fills = {name: each.fill for name, each in problem.operands.items()}
    return [each._replace(own_fills={**operand_fills, **each.own_fills}) for each in sets]


def _modest(problem: Problem, declared: DataSets) -> Iterator[DataSet]:
    """Inputs that span their own types' ranges may saturate an output nearly everywhere."""
    if declared.fits_outputs:
        return
    specs = problem.tensors()
    inputs = [n for n, x in specs.items() if x.role.is_filled and x.kind not in _QUANTIZING]
    limit = min(largest_finite(each.dtype) for each in specs.values() if each.role.is_written)
    has_integers = any(is_integer(specs[name].dtype) for name in inputs)
    if limit < (2**17 if has_integers else 2**9):
        yield _changed(declared, dict.fromkeys(inputs, named_fills.modest))


def _uneven(problem: Problem, declared: DataSets) -> Iterator[DataSet]:
    specs = {name: spec for name, spec in problem.tensors().items() if spec.role.is_filled}
    masks = {name for name, each in problem.operands.items() if each.kind == "condition"}
    scales = _random_scales(problem)
    for each in declared.default[:1] if declared.uneven is None else declared.uneven:
        for name in specs.keys() - masks.union(() if declared.uneven is None else each.own_fills):
            if name in scales:
                each = each.changed(name, uneven.scales)
            elif specs[name].kind not in _QUANTIZING:
                each = each.changed(name, *declared.unevenness)
            if name in declared.domains:
                each = each.changed(name, declared.domains[name])
        yield each._replace(hint=each.hint or _UNEVEN_HINT, may_be_ill_posed=True)


def _random_scales(problem: Problem) -> list[str]:
    return [
        n for n, each in problem.operands.items() if each.kind == "scales" and each.value is None
    ]


def _varying_the_others(
    problem: Problem, declared: DataSets, main: str, fill: str
) -> list[DataSet]:
    """Return the sets of a fill that change more than the main input."""
    specs = {name: spec for name, spec in problem.tensors().items() if spec.role.is_filled}
    quantizing = {n for n, spec in specs.items() if spec.kind in _QUANTIZING}
    others = [name for name in specs if name != main and name not in quantizing]

    def changing(names: Iterable[str], change: Change) -> dict[str, Change]:
        return dict.fromkeys(names, change)

    plans: list[dict[str, Change]] = []
    if fill == "special":
        # A small input shows only where the terms beside it are small too, or zero.
        plans = [changing(others, named_fills.zeros) | {main: declared.small}]
        if others:
            plans.append(changing(others, declared.small) | {main: named_fills.zeros})
            plans.append(changing(others, declared.large))
    elif fill == "negative":
        plans = [changing(others, named_fills.negative)]
    elif fill == "constant":
        coarse = _changed(declared, changing([main, *others], named_fills.coarse))
        return [coarse._replace(exact=declared.exact_if_coarse)]
    elif fill == "extreme":
        # The drivers give integer weights their whole range, as far as the sums allow.
        integers = (
            n for n in others if is_integer(specs[n].dtype) and specs[n].kind is not Kind.WEIGHTS
        )
        scales = _random_scales(problem)
        plans = [changing(integers, named_fills.extreme), changing(scales, named_fills.wide)]
    return [_changed(declared, plan) for plan in plans if plan]


def _changed(declared: DataSets, changes: Mapping[str, Change]) -> DataSet:
    data_set = declared.usual
    for name, change in (*changes.items(), *declared.domains.items()):
        data_set = data_set.changed(name, change)
    return data_set


def fixed_inputs(problem: Problem) -> set[str]:
    """The inputs that a plan may process while it is prepared, because they stay the same.

    In a backward pass these are the inputs of the forward pass. Otherwise they are the bias, and
    weights whose layout the back end chooses, with their zero points.
    """
    inputs = {name: spec for name, spec in problem.tensors().items() if spec.role.is_filled}
    if not problem.is_forward:
        return {name for name, spec in inputs.items() if not spec.gradient_of}
    packed = {n for n, spec in inputs.items() if spec.kind is Kind.WEIGHTS and not spec.layout}
    return packed | {
        name
        for name, spec in inputs.items()
        if spec.kind is Kind.BIAS or (spec.kind is Kind.ZERO_POINTS and spec.belongs_to in packed)
    }
