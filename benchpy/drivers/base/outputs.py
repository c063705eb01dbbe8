"""A problem's final outputs: the driver's math, then scales, post-ops and the rounding."""

from collections.abc import Iterator
from functools import partial

from benchpy.drivers.base.problem import Problem
from benchpy.numerics import epilogue
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Expectation, Tensors, all_widened, with_non_finite_inputs


def epilogue_steps(problem: Problem) -> list[Step]:
    """Return every step between the primitive's own math and the store of dst."""

    def given(*steps: Step) -> list[Step]:
        return [step for step in steps if step.operand in problem.operands]

    return [
        *given(Step("mul", "src_scales")),
        *problem.steps_before_post_ops(),
        *problem.post_ops,
        *given(Step("div", "dst_scales"), Step("add", "dst_zero_points")),
    ]


def expectations(problem: Problem, data_set: DataSet, inputs: Tensors) -> Iterator[Expectation]:
    """Yield the expected values and bounds of the outputs, as the kernel stores them."""
    expect = partial(problem.expect, exact=data_set.exact)
    if problem.expects_stored_values:
        yield from expect(inputs)
        return
    if data_set.has_non_finite:
        pieces = with_non_finite_inputs(expect, all_widened(inputs), data_set.spreads_nan)
    else:
        pieces = expect(all_widened(inputs))
    specs, steps = problem.tensors(), epilogue_steps(problem)
    for piece in pieces:
        is_dst = piece.output == "dst"
        if steps and is_dst:
            piece = epilogue.after(steps, piece, inputs)
        rounds_down = is_dst and problem.attributes.rounds_down
        yield epilogue.stored(piece, specs[piece.output].dtype, rounds_down)
