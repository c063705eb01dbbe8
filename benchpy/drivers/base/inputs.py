"""A problem's inputs: the data sets of each `--fill`, and what a plan may read in advance."""

from benchpy.drivers.base.problem import Problem
from benchpy.numerics.data_sets import DataSet, special_for_sums
from benchpy.tensors import named_fills
from benchpy.tensors.dtypes import is_integer
from benchpy.tensors.spec import Kind


def data_sets(problem: Problem, fill: str = named_fills.DEFAULT) -> list[DataSet]:
    """Return the data sets of a fill.

    A named fill takes the first default data set, and changes its main input.
    """
    declared, specs = problem.data_sets(), problem.tensors()
    name = declared.main_input or next(n for n, spec in specs.items() if spec.role.is_filled)
    usual = declared.default[0]
    if fill == named_fills.DEFAULT:
        sets = declared.default
    elif fill == "extreme" or (fill == "special" and is_integer(specs[name].dtype)):
        sets = declared.extreme or [usual.changed(name, named_fills.extreme)]
    elif fill == "special":
        sets = declared.special or special_for_sums(usual, name)
    else:
        sets = [usual.changed(name, named_fills.PLAIN[fill])]
    operand_fills = {name: each.fill for name, each in problem.operands.items()}
    return [each._replace(own_fills={**operand_fills, **each.own_fills}) for each in sets]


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
