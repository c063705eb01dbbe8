"""Bounds that are derived from a reference pass right kernels and fail wrong ones."""

import bugs
import pytest
import survey
from support import some_quick

import benchpy

BUG_NAMES = {op: [n for n, bug in bugs.BUGS.items() if bug.op == op] for op in bugs.SHAPES}


def false_alarms(problems, kind, fills=("default",)):
    verdicts = {str(each): survey.verdict_of(each, kind, fills) for each in problems}
    # Only a result that is all zeros, such as the loss of a single class, proves nothing.
    doubtful = [text for text, each in verdicts.items() if each.status == "MISTRUSTED"]
    assert all(any(size == 1 for _, size in p.shape.items) for p in problems if str(p) in doubtful)
    return [text for text, each in verdicts.items() if each.status not in ("PASSED", "MISTRUSTED")]


@pytest.mark.parametrize("op", some_quick(bugs.SHAPES, 4))
def test_right_kernels_pass_at_a_real_size(op):
    for kind, options in survey.RIGHT.values():
        verdict = survey.verdict_of(survey.problem_of(op, options), kind)
        assert verdict.status == "PASSED", (kind, options, verdict.details)


@pytest.mark.parametrize("count", [4, pytest.param(20, marks=pytest.mark.full)])
@pytest.mark.parametrize("op", some_quick(bugs.SHAPES, 4))
def test_right_kernels_pass_fuzzed_cases(op, count):
    for kind, options in survey.RIGHT.values():
        assert false_alarms(survey.fuzzed(op, options, count, seed=count), kind) == []


@pytest.mark.parametrize("op", some_quick(bugs.SHAPES, 4))
def test_right_kernels_pass_the_fills_without_nan(op):
    fills = ("offset", "negative", "constant", "extreme")
    for kind, options in list(survey.RIGHT.values())[:2]:
        assert false_alarms(survey.fuzzed(op, options, 3, seed=1), kind, fills) == []


@pytest.mark.parametrize("op", some_quick(bugs.SHAPES, 4))
def test_planted_bugs_fail(op):
    assert len(BUG_NAMES[op]) >= 2
    for name in BUG_NAMES[op]:
        assert survey.verdict_of(survey.problem_of(op, "", name), "bugs").errors, name
        in_bf16 = survey.verdict_of(survey.problem_of(op, "--dt=bf16", name), "bugs")
        assert bool(in_bf16.errors) == bugs.BUGS[name].shows_in_bf16, name


@pytest.mark.full
@pytest.mark.parametrize("op", ["layernorm", "cross_entropy"])
def test_compiled_kernels_pass(op):
    assert survey.verdict_of(survey.problem_of(op), "compiled").status == "PASSED"


@pytest.mark.parametrize("sizes", ["v2d49b9l61", "v1d256b7l55", "v1d8b3l385"])
def test_a_gradient_may_add_runs_of_equal_terms_in_one_chain(sizes):
    (problem,) = benchpy.cases(f"{survey.OPS} --embedding_bag --dir=BWD_D {sizes}")
    assert survey.verdict_of(problem, "torch").status == "PASSED"


def test_a_whole_mean_may_be_scaled_before_it_is_taken_off():
    (problem,) = benchpy.cases(f"{survey.OPS} --layernorm --dir=BWD_D --dt=bf16 b1d1")
    assert survey.verdict_of(problem, "torch").status != "FAILED"


def test_an_einsum_of_three_may_be_one_chain():
    (problem,) = benchpy.cases(f"{survey.OPS} --bilinear_form b35i23o6j21")
    assert survey.verdict_of(problem, "by_hand").status == "PASSED"


def test_squares_of_bf16_values_may_be_added_in_one_chain():
    verdict = survey.verdict_of(survey.problem_of("rmsnorm", "--dt=bf16"), "by_hand")
    assert verdict.status == "PASSED"
