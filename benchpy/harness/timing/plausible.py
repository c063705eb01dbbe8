"""Doubts about a time that the samples alone can raise. The supervisor applies these."""

from dataclasses import replace

from benchpy.drivers.base.problem import Problem
from benchpy.grammar.options import option_text
from benchpy.results import result
from benchpy.results.result import DISTURBED, TOO_FAST, Timing, Verdict
from benchpy.tensors.spec import Role

# No CPU core exceeds these. They are about twice what the best cores of 2026 do at 6 GHz: one store
# of 64 bytes and two 16-lane f32 multiply-adds a cycle, or in narrow types a 16x16x64 matrix
# product in 16 cycles.
_BYTES_PER_SECOND, _F32_OPS_PER_SECOND, _NARROW_OPS_PER_SECOND = 768e9, 768e9, 25e12
# Winograd's algorithm divides the products by less than this: by 11 for F(6,3) on three axes.
_WINOGRAD_GAIN = 32
# Samples whose interquartile range is a larger share of their median were disturbed.
_MOST_SPREAD = 0.5
_FEWEST_SAMPLES_FOR_A_SPREAD = 8


def judged(
    problem: Problem, verdict: Verdict, timing: Timing, threads: int, is_on_cpu: bool
) -> tuple[Verdict, Timing | None]:
    """The verdict with any doubts added. An impossible time is dropped, and a pass mistrusted."""
    if is_on_cpu and timing.minimum / 1000 * (verdict.threads or threads) < _least_seconds(problem):
        reason = f"{TOO_FAST}: {timing.minimum:.3g} ms"
        return replace(verdict, status=result.MISTRUSTED, reason=reason), None
    is_unsteady = timing.samples >= _FEWEST_SAMPLES_FOR_A_SPREAD and timing.spread > _MOST_SPREAD
    if is_unsteady and not any(each.startswith(DISTURBED) for each in verdict.warnings):
        verdict = verdict.with_warning(f"{DISTURBED}: the samples spread by {timing.spread:.0%}")
    return verdict, timing


def _least_seconds(problem: Problem) -> float:
    """What one core needs at least, to write the outputs and to compute the products.

    Other operation counts set no limit: a running sum does a wide window in a few operations.
    """
    specs = problem.tensors().values()
    written = sum(each.nbytes for each in specs if each.role is Role.OUTPUT and not each.overwrites)
    if not (types := problem.product_types()):
        return written / _BYTES_PER_SECOND
    is_f32 = set(types) == {"f32"} and problem.fpmath == "strict"
    rate = _F32_OPS_PER_SECOND if is_f32 else _NARROW_OPS_PER_SECOND
    rate *= 1 if option_text(problem, "alg") in ("", "direct") else _WINOGRAD_GAIN
    return max(written / _BYTES_PER_SECOND, problem.ops() / rate)
