"""A problem's final outputs: the driver's math, then scales, post-ops and the rounding."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.traced import TracedProblem
from benchpy.numerics import epilogue
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Expectation, Tensors, all_widened, with_non_finite_inputs
from benchpy.numerics.parallel import in_parallel, threads_for
from benchpy.numerics.precision import NARROW_ROUNDOFFS, RELAXED_MODES, Precision, narrowed
from benchpy.tensors.named_fills import largest
from benchpy.tensors.spec import Kind


def epilogue_steps(problem: Problem) -> list[Step]:
    """Return every step between the primitive's own math and the store of dst."""

    def given(*steps: Step) -> list[Step]:
        return [step for step in steps if step.operand in problem.operands]

    return [
        *problem.steps_before_post_ops(),
        *problem.post_ops,
        *given(Step("div", "dst_scales"), Step("add", "dst_zero_points")),
    ]


def precision_of(problem: Problem, atol: float = 0, rtol: float = 0) -> Precision:
    return Precision(problem.fpmath, problem.attributes.acc_mode, atol, rtol)


def narrow_type(problem: Problem) -> str:
    """The coarsest float type among the problem's tensors; empty if they have only f32."""
    types = {spec.dtype for spec in problem.own_tensors().values()}
    return next((each for each in NARROW_ROUNDOFFS if each in types), "")


def place_of_relaxed(problem: Problem) -> int | None:
    """Among the settings that a failure may be due to. See `Precision.looser`."""
    if not narrow_type(problem):
        return None
    specs = (each for each in problem.own_tensors().values() if each.role.is_filled)
    return 0 if max(specs, key=lambda spec: prod(spec.shape)).dtype in NARROW_ROUNDOFFS else 2


def threads_for_outputs(problem: Problem) -> int:
    """How many pieces of the outputs to work on at a time. A piece may be a whole image."""
    shape = max((x.shape for x in problem.tensors().values() if x.role.is_written), key=prod)
    return threads_for(prod(shape), prod(shape[1:]))


def expectations(
    problem: Problem,
    data_set: DataSet,
    inputs: Tensors,
    precision: Precision | None = None,
    outputs: Tensors | None = None,
) -> Iterator[Expectation]:
    """What the outputs may hold when the kernel is done; by default at the problem's precision.

    Only a traced problem looks at the kernel's `outputs`.
    """
    precision = precision or precision_of(problem)
    if isinstance(problem, TracedProblem):
        return iter(problem.stored_outputs(data_set, inputs, precision, outputs or {}))
    chosen = problem.attributes
    if precision[:2] != precision_of(problem)[:2]:
        chosen = replace(chosen, fpmath=precision.fpmath, acc_mode=precision.acc_mode)
    if precision.on_gpu:
        chosen = replace(chosen, on_gpu=True)
    if chosen is not problem.attributes:
        problem = problem.replaced(attributes=chosen)
    return map(precision.loosened, _stored_outputs(problem, data_set, inputs))


def _stored_outputs(problem: Problem, data_set: DataSet, inputs: Tensors) -> Iterator[Expectation]:
    expect = partial(problem.expect, exact=data_set.exact)
    if problem.expects_stored_values:
        yield from expect(inputs)
        return
    is_relaxed = problem.attributes.acc_mode in RELAXED_MODES and not problem.relaxes_its_own_bounds
    roundoff = NARROW_ROUNDOFFS.get(narrow_type(problem), 0) if is_relaxed else 0
    if roundoff:
        expect = partial(_relaxed, problem, roundoff, exact=data_set.exact)
    if data_set.has_non_finite:
        pieces = with_non_finite_inputs(expect, all_widened(inputs), data_set.spreads_nan)
    else:
        pieces = expect(all_widened(inputs))
    specs, steps = problem.tensors(), epilogue_steps(problem)

    def finished(piece: Expectation) -> Expectation:
        is_dst = piece.output == "dst"
        if steps and is_dst:
            piece = epilogue.after(steps, piece, inputs, roundoff)
        rounds_down = is_dst and problem.attributes.rounds_down
        piece = epilogue.stored(piece, specs[piece.output].dtype, rounds_down)
        if data_set.may_be_ill_posed:
            exact = (piece.before_store or piece).values
            return piece.open_at(~(np.isfinite(piece.values) & np.isfinite(exact)))
        return piece

    yield from in_parallel(finished, pieces, threads_for_outputs(problem))


def _relaxed(
    problem: Problem, roundoff: float, inputs: Tensors, exact: bool
) -> Iterator[Expectation]:
    """The bounds if each intermediate tensor may be rounded to a narrow type.

    With exact sums, what is left of a bound counts the f32 roundings of single elements. Those may
    now be narrow ones. The result may be rounded too, and so may a sum before its bias is added.
    """
    biases = (
        inputs[n] for n, spec in problem.tensors().items() if spec.kind is Kind.BIAS and n in inputs
    )
    bias = max(map(largest, biases), default=0)
    for piece, of_elements in zip(
        problem.expect(inputs, exact), problem.expect(inputs, True), strict=True
    ):
        found = narrowed(piece, of_elements.bound, roundoff)
        yield found._replace(bound=found.bound + roundoff * bias)
