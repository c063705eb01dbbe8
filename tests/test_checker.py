"""Kernels that are wrong on purpose must fail. Each is `native` with a fault added around it."""

import numpy as np
import pytest
from support import NATIVE, native_outputs, problems, verdict_of

from benchpy.backends.protocol import Backend, Plan
from benchpy.harness.trial import Trial

CONV = "--conv ic32ih9oc8kh3ph1"


def faulty(before=None, after=None, words=None):
    """`before` edits the inputs, `after` the outputs; `words` is a problem solved instead."""

    def prepare(problem, inputs, context):
        edited = {name: values.copy() for name, values in inputs.items()}
        if before:
            before(edited)
        outputs = native_outputs(problems(words)[0] if words else problem, edited)
        if after:
            after(outputs)
        return Plan("faulty", lambda: None, lambda: outputs)

    return Backend("faulty", prepare)


def setting(name, index, value):
    def edit(tensors):
        tensors[name][index] = value(tensors[name][index]) if callable(value) else value

    return edit


def to_f16(name):
    return setting(name, ..., lambda values: values.astype(np.float16))


FAULTS = {
    "src cut to f16": (CONV, faulty(to_f16("src"))),
    "weights cut to f16, long sum": ("--conv ic512ih5oc8kh3", faulty(to_f16("weights"))),
    "a flipped kernel": (CONV, faulty(setting("weights", ..., lambda w: w[..., ::-1].copy()))),
    "one dropped tap": (CONV, faulty(setting("weights", (7, 31, 2, 2), 0))),
    "no bias": (CONV, faulty(setting("bias", ..., 0))),
    "one element a little off": (
        CONV,
        faulty(after=setting("dst", (1, 7, 8, 8), lambda y: y + 1e-3)),
    ),
    "one NaN": (CONV, faulty(after=setting("dst", (0, 0, 0, 0), np.nan))),
    "one pixel left out of a long gradient": (
        "--conv --dir=BWD_W mb8ic1ih300oc1kh1",
        faulty(setting("diff_dst", (7, 0, 299, 299), 0)),
    ),
    "the wrong divisor": (
        "--pool --alg=avg_np ic2ih6kh3ph1",
        faulty(words="--pool --alg=avg_p ic2ih6kh3ph1"),
    ),
    "padding read as zero": (
        "--pool mb1ic1ih9kh7ph1",
        faulty(after=setting("dst", (..., 0), lambda y: np.maximum(y, 0))),
    ),
    "a maximum cut to f16": ("--pool ic2ih6kh2", faulty(to_f16("src"))),
    "the last of equal maxima": (
        "--pool --dir=BWD_D ic2iw8kw2",
        faulty(setting("src", ..., lambda x: x + np.arange(8, dtype=np.float32) * 1e-6)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_fails_and_its_twin_passes(fault):
    words, backend = FAULTS[fault]
    (problem,) = problems(words)
    assert verdict_of(problem, backend).errors > 0
    assert verdict_of(problem, faulty()).status == "PASSED"


def test_a_failure_shows_the_tensor_the_index_both_values_and_the_bound():
    verdict = verdict_of(problems(CONV)[0], faulty(after=setting("dst", (1, 2, 3, 4), 1000)))
    assert (verdict.status, verdict.errors, verdict.total) == ("FAILED", 1, 2 * 8 * 81)
    for part in ("[DST][1:2:3:4]", "exp:", "got:        1000", "bound:"):
        assert part in verdict.details


def meddling(meddle):
    def prepare(problem, inputs, context):
        plan = NATIVE.prepare(problem, inputs, context)
        return plan._replace(run=lambda: (plan.run(), meddle(context)))

    return Backend("meddling", prepare)


def test_block_padding_must_be_zero():
    backend = meddling(lambda context: context.tensor("dst").data[-1:].fill(1))
    verdict = verdict_of(problems("--pool --tag=aBx8b ic3ih4kh2")[0], backend)
    assert verdict.reason == "the padding of dst is not zero"


def test_the_gaps_of_a_view_must_stay_untouched():
    backend = meddling(lambda context: context.tensor("dst").data[1:2].fill(0))
    verdict = verdict_of(problems("--conv --strides=::99x20x2 ic2iw5oc2kw3")[0], backend)
    assert verdict.reason == "wrote between the strides of dst"


def test_results_that_vary_fail_mode_b():
    noise = iter([1, 2])
    backend = meddling(lambda context: context.tensor("dst").data[:1].fill(next(noise)))
    verdict = verdict_of(problems(CONV)[0], backend, step=Trial.check_repeatable)
    assert verdict.reason == "dst differs between two runs"


def test_a_case_that_zeros_would_pass_is_mistrusted():
    (problem,) = problems("--conv --dir=FWD_D ic1iw1oc1kw1sw3pw2")
    assert verdict_of(problem).status == "MISTRUSTED"


def test_the_seed_chooses_the_data():
    ratios = [verdict_of(problems(CONV)[0], seed=seed).error_ratio for seed in (1, 1, 2)]
    assert ratios[0] == ratios[1] != ratios[2]
