"""The checker, on `native` with faults added around it. test_planted_bugs.py has users' kernels."""

import numpy as np
import pytest
from in_process import NATIVE, native_outputs, verdict_of
from support import benchpy, problems

from benchpy.backends.protocol import Backend, Plan
from benchpy.drivers.base.inputs import data_sets
from benchpy.harness.trial import Trial

SCRATCH_READER = """
import benchpy, ctypes

def prepare(problem, inputs, context):
    address, dst = context.scratch(40).ctypes.data, context.tensor("dst").data
    run = lambda: (dst.put(range(3), inputs["src"]), ctypes.string_at(address + {}, 1))
    return benchpy.Plan("mine", run, context.outputs)
"""
CONV = "--conv ic32ih9oc8kh3ph1"


def faulty(before=None, after=None, words=None):
    """`before` edits the inputs, `after` the outputs; `words` is a problem solved instead."""

    def prepare(problem, inputs, context):
        outputs = {}

        def run():
            edited = {name: values.copy() for name, values in inputs.items()}
            if before:
                before(edited)
            outputs.update(native_outputs(problems(words)[0] if words else problem, edited))
            if after:
                after(outputs)

        return Plan("faulty", run, lambda: outputs)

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
    "f16 in a long Winograd gradient": (
        "--conv --alg=wino --dir=BWD_W mb8ic2ih200oc2kh3",
        faulty(to_f16("src")),
    ),
    "a dropped tap, though tf32 is allowed": (
        "--conv --attr-fpmath=tf32 ic512ih5oc8kh3",
        faulty(setting("weights", (7, 31, 2, 2), 0)),
    ),
    "one NaN": (CONV, faulty(after=setting("dst", (0, 0, 0, 0), np.nan))),
    "a gradient that ignores the relu": (
        "--bnorm --dir=BWD_D --flags=R ic3ih7",
        faulty(words="--bnorm --dir=BWD_D ic3ih7"),
    ),
    "gelu by tanh": ("--eltwise --alg=gelu_erf 99", faulty(words="--eltwise --alg=gelu_tanh 99")),
    "the wrong side of a clip": (
        "--eltwise --dir=BWD_D --alg=clip --beta=2 999",
        faulty(words="--eltwise --dir=BWD_D --alg=clip_v2 --beta=2 999"),
    ),
    "a gradient from f16 states": (
        "--rnn --prop=BWD_DW --alg=VANILLA_GRU l2t20mb4sic200",
        faulty(to_f16("src_iter")),
    ),
    "gradients overwritten, not added": (
        "--rnn --prop=BWD_DW t2sic4",
        faulty(setting("diff_bias", ..., 0)),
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


@pytest.mark.parametrize(
    ("mode", "status"), [("strict", "FAILED"), ("tf32", "PASSED"), ("bf16", "PASSED")]
)
@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("--conv {} ic9ih9oc8kh3", "src"),
        ("--conv --alg=wino {} ic9ih9oc8kh3", "src"),
        ("--rnn {} t3sic9", "weights_iter"),
    ],
)
def test_fpmath_allows_narrow_operands(words, name, mode, status):
    (problem,) = problems(words.format(f"--attr-fpmath={mode}"))
    # In bf16, Winograd's algorithm may err by as much as the outputs are large.
    status = "MISTRUSTED" if mode == "bf16" and "wino" in words else status
    assert verdict_of(problem, faulty(to_f16(name))).status == status


def test_work_done_in_prepare_does_not_count():
    def prepare(problem, inputs, context):
        outputs = native_outputs(problem, dict(inputs))
        return Plan("early", lambda: None, lambda: outputs)

    for words in (CONV, "--eltwise 1", "--reorder 300x300"):
        verdict = verdict_of(problems(words)[0], Backend("", prepare))
        assert verdict.reason == "wrong on a second call with other data"


@pytest.mark.parametrize("place", [-1, 40])
def test_scratch_is_guarded_to_the_byte(tmp_path, place):
    (tmp_path / "mine.py").write_text(SCRATCH_READER.format(place))
    run = benchpy("--backend=mine.py --reorder 3", cwd=tmp_path)
    assert run.column("reason") == ["crashed: SIGSEGV"]
    assert "of scratch" in run.out


@pytest.mark.parametrize(("algorithm", "status"), [("direct", "FAILED"), ("wino", "PASSED")])
def test_only_winograd_may_spread_a_nan(algorithm, status):
    def spread(outputs):
        outputs["dst"][..., :-1][np.isnan(outputs["dst"][..., 1:])] = np.nan

    (problem,) = problems(f"--conv --alg={algorithm} ic4ih9oc2kh3")
    assert verdict_of(problem, faulty(after=spread), fill="special").status == status


def test_each_named_fill_is_what_its_name_says():
    (problem,), (integers,) = problems(CONV), problems("--reorder --sdt=s8 999")

    def src(problem, fill):
        sets = enumerate(data_sets(problem, fill))
        return np.stack([each.inputs(problem.tensors(), 0, n)["src"] for n, each in sets])

    special, offset = src(problem, "special"), src(problem, "offset")
    finite = special[np.isfinite(special)]
    assert np.isnan(special).any() and np.isposinf(special).any() and np.isneginf(special).any()
    assert set(np.signbit(finite[finite == 0])) == {False, True}
    assert 0 < abs(finite[finite != 0]).min() < 1e-38 and abs(finite).max() > 1e12
    assert offset.mean() > 100 * offset.std()
    assert src(problem, "negative")[0].max() < 0
    assert len(np.unique(src(problem, "constant")[0])) == 1
    assert {-128, 127} < set(src(integers, "extreme").flat)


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
