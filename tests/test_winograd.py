"""Winograd convolution: every tiling and blocking, the choice among them, and the bound."""

import random
from math import ceil, prod

import numpy as np
import pytest
from in_process import NATIVE, dense_inputs, verdict_of
from outcomes import assert_recorded
from support import ISAS, assert_all_pass, batch_text, benchpy, problems

from benchpy.backends.native.common.program import Program
from benchpy.backends.native.conv import winograd
from benchpy.backends.native.conv.winograd_costs import Estimator
from benchpy.backends.native.conv.winograd_tiles import TILINGS
from benchpy.backends.protocol import Backend, Plan
from benchpy.devices.device import Placement
from benchpy.harness.check.context import GuardedContext, Resources
from benchpy.numerics.winograd_bounds import GAIN

PASSES = "--conv --alg=wino --dir=FWD_B,BWD_D,BWD_WB"
# As in winograd_lines.c, by the number of points.
OUR_PAIRS = {4: [1], 5: [0.8, 2.45], 6: [0.5**0.5, 2**0.5], 7: [0.6, 1.15, 3], 8: [0.5, 1, 2]}


def matrices(pairs, outputs, taps):
    """A, G and B of out = A' (G filter * B in), straight from the Vandermonde matrices."""
    count = outputs + taps - 1
    points = [0, *(sign * p for p in pairs for sign in (1, -1))]

    def evaluation(length):
        infinity = np.eye(length)[-1:][: count - len(points)]
        return np.vstack([np.vander(points, length, increasing=True), infinity])

    return evaluation(outputs), evaluation(taps), np.linalg.inv(evaluation(count)).T


def gain(pairs, outputs, taps):
    a, g, b = (each**2 for each in matrices(pairs, outputs, taps))
    return (a.T @ (g.sum(axis=1) * b.sum(axis=1))).max() / taps


def test_the_bounds_gain_covers_every_tiling_closely():
    gains = [gain(OUR_PAIRS[tiling.points], *tiling) for tiling in TILINGS]
    assert 0.95 * GAIN < max(gains) <= GAIN
    assert gain([1, 2], 4, 3) == pytest.approx(31.4, abs=0.05)


def textbook(pairs, outputs):
    """An f32 kernel for one tile per image, which sums the channels in one chain."""
    a, g, b = (each.astype(np.float32) for each in matrices(pairs, outputs, 3))

    def prepare(problem, inputs, context):
        weights, dst = g @ inputs["weights"] @ g.T, context.tensor("dst").logical()

        def run():
            src = b @ inputs["src"] @ b.T
            sums = sum(src[:, None, c] * weights[None, :, c] for c in range(src.shape[1]))
            dst[...] = a.T @ sums @ a

        return Plan("textbook", run, context.outputs)

    return Backend("textbook", prepare)


@pytest.mark.parametrize("channels", [1, 16, 512])
@pytest.mark.parametrize(("pairs", "outputs"), [([1, 2], 4), ([0.5, 1, 2], 6)])
def test_other_peoples_tilings_pass(pairs, outputs, channels):
    (problem,) = problems(f"--conv --alg=wino --dir=FWD_D mb16ic{channels}ih{outputs + 2}oc32kh3")
    assert verdict_of(problem, textbook(pairs, outputs)).status == "PASSED"


def test_the_direct_bound_does_not_admit_them():
    (problem,) = problems("--conv --dir=FWD_D mb16ic4ih8oc32kh3")
    assert verdict_of(problem, textbook([0.5, 1, 2], 6)).errors > 0


@pytest.mark.parametrize("isa", ISAS)
def test_every_tiling_passes_with_any_blocks(isa):
    shapes = "ic33ih17iw19oc40kh3kw3sh2sw2ph1pw1 " + " ".join(
        f"ic5iw37oc19kw{k}pw1" for k in range(2, 7)
    )
    rng, seen = random.Random(0), set()
    for problem in problems(f"{PASSES} {shapes}"):
        estimator = Estimator(problem, isa, 3)
        for tiled in estimator.tilings():
            sizes = (rng.randint(1, 20), rng.randint(1, 99), rng.randint(1, 70), rng.randint(1, 3))
            scheme = estimator.blocked(tiled, *sizes)
            backend = Backend("", lambda p, _, context, s=scheme: winograd.prepare(p, s, context))
            assert verdict_of(problem, backend, isa, threads=3).status == "PASSED", scheme
            seen.add((problem.dir, scheme.folds[2].tiling))
    assert len(seen) == 3 * len(TILINGS)


@pytest.mark.parametrize("isa", ISAS)
def test_generated_problems_pass(isa):
    seed = 10 + ISAS.index(isa)
    text = batch_text("--conv --alg=wino", 60, seed)
    run = benchpy(f"--mode=C --isa={isa} --threads=2,7 -", input=text)
    assert_recorded(run, f"generated_winograd_{seed}")
    assert [row["repro"] for row in run.rows if row["impl"] and "winograd" not in row["impl"]] == []


def test_large_layers_pass_and_repeat_bit_for_bit():
    layers = "mb2ic3ih227oc96kh11sh4 mb2ic3ih224oc64kh7sh2ph3 ic256ih14oc256kh3ph1"
    assert_all_pass(benchpy(f"--threads=1,7 --mode=C {PASSES} {layers} --mode=B {layers}"))


def test_outputs_beyond_the_caches_pass():
    assert_all_pass(benchpy("--mode=C --conv --alg=wino mb8ic2ih128oc64kh3ph1"))


def test_the_algorithm_decides_the_kernel():
    shapes = "mb8ic64ih28oc64kh3ph1 ic64ih28oc64kh1 g64ic64ih28oc64kh3ph1"
    run = benchpy(f"--mode=I --conv --alg=direct,wino,auto {shapes}")
    kernels = [impl.partition(":")[2].partition("_")[0] for impl in run.column("impl")]
    assert kernels[:3] == ["direct", "winograd", "winograd"]
    assert kernels[3:] == ["direct", "", "direct", "depthwise", "winograd", "depthwise"]
    assert "overlap" in run.rows[4]["reason"]


def test_impl_filters_overrule_auto():
    run = benchpy(
        "--mode=I --conv --alg=auto --skip-impl=wino ic64ih28oc64kh3 --impl=wino ic3iw4oc5kw2"
    )
    assert ["winograd" in impl for impl in run.column("impl")] == [False, True]


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_W"])
@pytest.mark.parametrize("algorithm", ["direct", "wino"])
def test_one_image_keeps_most_of_sixteen_threads_busy(monkeypatch, algorithm, direction):
    calls, plan = [], Program.plan
    monkeypatch.setattr(Program, "plan", lambda *given: calls.append(given[2]) or plan(*given))
    shapes = "mb1ic64ih56oc64kh3ph1 mb1ic256ih14oc256kh3ph1 mb1ic512ih7oc512kh3ph1"
    for problem in problems(f"--conv --alg={algorithm} --dir={direction} {shapes}"):
        inputs = dense_inputs(problem)
        context = GuardedContext(problem, inputs, Resources(16, ISAS[0]), Placement.FLUSH_END)
        NATIVE.prepare(problem, inputs, context)
        (job,) = calls.pop().args
        assert task_count(problem, job) >= (8 if direction == "BWD_W" else 14), problem


def task_count(problem, job):
    inputs, outputs = problem.group_channels
    parts = job.totals.parts if problem.is_for_weights else 0
    if problem.alg == "direct":
        shape, box = job.shape, job.shape.window.box
        boxes = prod(ceil(axis.out_size / box[i + 1]) for i, axis in enumerate(shape.window.axes))
        return ceil(outputs / shape.panel_width / shape.task_panels) * (parts or boxes)
    sets = ceil(outputs / job.panel_width / job.set_panels)
    if problem.is_for_weights:
        return sets * parts * ceil(inputs / job.task_rows)
    return sets * ceil(prod(axis.tiles for axis in job.out.axes) / job.block_tiles)


def test_the_coarsest_tiling_on_offer_leaves_a_margin():
    (problem,) = problems("--conv --alg=wino mb1ic512ih24oc512kh3ph1")
    estimator = Estimator(problem, ISAS[0], 2)
    scheme = estimator.blocked(max(estimator.tilings(), key=lambda s: s.points), 36, 64, 0, 1)
    backend = Backend("", lambda p, _, context: winograd.prepare(p, scheme, context))
    assert verdict_of(problem, backend).error_ratio < 0.65
