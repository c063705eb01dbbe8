"""Kernels that are wrong on purpose must fail. Each is `native` with a fault added around it."""

import numpy as np
import pytest
from support import NATIVE, native_outputs, problems, verdict_of

from benchpy.backends.protocol import Backend, Plan
from benchpy.harness.trial import Trial

LRN, BNORM = "--lrn ic9ih3", "--bnorm --flags=CH mb8ic3ih7"
LSTM = "--rnn --alg=VANILLA_LSTM l2t20mb4sic200"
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
    **{
        f"{fault}, under the Winograd bound: {direction} {shape}": (
            f"--conv --alg=wino --dir={direction} {shape}",
            faulty(edit),
        )
        for shape in ("ic512ih14oc512kh3ph1", "mb8ic16ih56oc32kh3ph1", "ic3ih67oc16kh11sh4")
        for direction, name in (("FWD_B", "weights"), ("BWD_D", "weights"), ("BWD_W", "src"))
        for fault, edit in (
            ("f16", to_f16(name)),
            ("a dropped term", setting(name, (1, 1, 2, 2), 0)),
        )
    },
    "one pixel left out of a long Winograd gradient": (
        "--conv --alg=wino --dir=BWD_W mb8ic1ih300oc1kh3",
        faulty(setting("diff_dst", (7, 0, 297, 297), 0)),
    ),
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
    "an LRN that only copies": (LRN, faulty(words="--lrn ic9ih3alpha0")),
    "an LRN window off by one": (LRN, faulty(words="--lrn ic9ih3ls7alpha0.000170898")),
    "one channel of an LRN gradient a little off": (
        "--lrn --dir=BWD_D ic9ih3",
        faulty(setting("diff_dst", np.s_[:, 8], lambda dy: dy * 0.999)),
    ),
    "an unbiased variance": (
        BNORM,
        faulty(after=setting("variance", ..., lambda v: v * 392 / 391)),
    ),
    "a forgotten eps": (BNORM, faulty(words="--bnorm --flags=CH mb8ic3ih7eps0.0624")),
    "normalized f16 data": (BNORM, faulty(to_f16("src"))),
    "a gradient that ignores the relu": (
        "--bnorm --dir=BWD_D --flags=R ic3ih7",
        faulty(words="--bnorm --dir=BWD_D ic3ih7"),
    ),
    "gelu by tanh": ("--eltwise --alg=gelu_erf 99", faulty(words="--eltwise --alg=gelu_tanh 99")),
    "tanh of f16": ("--eltwise --alg=tanh 99", faulty(to_f16("src"))),
    "the wrong side of a clip": (
        "--eltwise --dir=BWD_D --alg=clip --beta=2 999",
        faulty(words="--eltwise --dir=BWD_D --alg=clip_v2 --beta=2 999"),
    ),
    "swapped gates": (
        LSTM,
        faulty(setting("bias", np.s_[:, :, :2], lambda b: b[:, :, ::-1].copy())),
    ),
    "recurrent weights cut to f16": (LSTM, faulty(to_f16("weights_iter"))),
    "a gradient from f16 states": (
        "--rnn --prop=BWD_DW --alg=VANILLA_GRU l2t20mb4sic200",
        faulty(to_f16("src_iter")),
    ),
    "gradients overwritten, not added": (
        "--rnn --prop=BWD_DW t2sic4",
        faulty(setting("diff_bias", ..., 0)),
    ),
    "truncation": ("--reorder --ddt=s8 99", faulty(setting("src", ..., np.trunc))),
    "ties away from zero": (
        "--reorder --ddt=s8 999",
        faulty(setting("src", ..., lambda x: np.trunc(x + np.copysign(0.5, x)))),
    ),
    "s32 through a float": (
        "--reorder --sdt=s32 --ddt=s32 99",
        faulty(setting("src", ..., lambda x: x & ~1)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_fails_and_its_twin_passes(fault):
    words, backend = FAULTS[fault]
    (problem,) = problems(words)
    assert verdict_of(problem, backend).errors > 0
    assert verdict_of(problem, faulty()).status == "PASSED"


def test_a_one_pass_variance_fails():
    def prepare(problem, inputs, context):
        outputs, src = native_outputs(problem, inputs), inputs["src"]
        outputs["variance"] = (src * src).mean(axis=(0, 2, 3)) - src.mean(axis=(0, 2, 3)) ** 2
        return Plan("one_pass", lambda: None, lambda: outputs)

    assert "[VARIANCE]" in verdict_of(problems(BNORM)[0], Backend("", prepare)).details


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
