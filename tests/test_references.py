"""The references against worked examples, and each gradient against finite differences."""

import numpy as np
import pytest
from in_process import dense_inputs, expected_outputs
from support import problems

from benchpy.grammar.attributes import ELTWISE_ALGORITHMS
from benchpy.reference import (
    Axis,
    conv,
    deconv,
    lrn,
    pool,
    reduction,
    reorder,
    resampling,
    shuffle,
    softmax,
)

LINE = np.array([[[1.0, -2.0, 3.0, -4.0, 5.0]]])
STEP = 1e-6
CELLS = (
    *(f"--activation={name}" for name in ("RELU", "TANH", "LOGISTIC")),
    *(f"--alg={kind}_{name}" for kind in ("VANILLA", "LBR") for name in ("GRU", "AUGRU")),
    "--alg=VANILLA_LSTM",
    "--alg=VANILLA_LSTM --with-peephole=true",
    "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true",
)

# The options and shape, and the backward passes that together give every gradient.
GRADIENTS = [
    ("--conv --dir={} ic3ih7iw6oc4kh3kw2sh2ph1pw0dw1", "FWD_B", "BWD_D,BWD_WB"),
    ("--conv --dir={} g2ic4id4oc6kd2sd3pd1", "FWD_B", "BWD_D,BWD_WB"),
    ("--conv --dir={} g3ic3iw9oc3ow5kw4sw2pw0", "FWD_B", "BWD_D,BWD_WB"),
    ("--deconv --dir={} g2ic4ih3iw4oc6oh8kh3kw2sh3ph1dw1", "FWD_B", "BWD_D,BWD_WB"),
    ("--ip --dir={} mb3ic4ih2iw3oc5", "FWD_B", "BWD_D,BWD_WB"),
    ("--sdpa --dir={} 2x4x3x5:2x2x5x4:2x2x4x3", "FWD_D", "BWD_D"),
    ("--sdpa --dir={} --mask=causal_bottom_right 1x2x5x3:1x1x3x3:1x1x3x2", "FWD_D", "BWD_D"),
    ("--softmax --dir={} --axis=1 3x5x2", "FWD_D", "BWD_D"),
    ("--softmax --dir={} --alg=LOGSOFTMAX --axis=0 3x5x2", "FWD_D", "BWD_D"),
    *(
        (f"--lnorm --dir={{}} --flags={flags} 2x3x5", "FWD_I", "BWD_DW")
        for flags in ("", "CH", "CHM", "GCH")
    ),
    ("--gnorm --dir={} --flags=CH g2ic6ih3iw2", "FWD_I", "BWD_DW"),
    ("--prelu --dir={} 3x4x5:1x4", "FWD_D", "BWD_DW"),
    ("--resampling --dir={} --alg=linear ic2ih5iw3oh2ow8", "FWD_D", "BWD_D"),
    ("--resampling --dir={} ic2ih5iw3oh2ow8", "FWD_D", "BWD_D"),
    ("--shuffle --dir={} --group=2 2x6x3", "FWD_D", "BWD_D"),
    ("--pool --dir={} --alg=max ic3ih7oh4kh3sh2ph0", "FWD_D", "BWD_D"),
    ("--pool --dir={} --alg=avg_p ic2id5kd2pd1dd1", "FWD_D", "BWD_D"),
    ("--pool --dir={} --alg=avg_np ic3ih7iw9kh3kw4sh2ph1pw2", "FWD_D", "BWD_D"),
    ("--lrn --dir={} ic7ih3ls5alpha2", "FWD_D", "BWD_D"),
    ("--lrn --dir={} --alg=WITHIN ic2id4ls4alpha2beta0.6k2", "FWD_D", "BWD_D"),
    *(
        (f"--bnorm --dir={{}} --flags={flags} mb3ic4ih3", "FWD_I", "BWD_DW")
        for flags in ("", "CH", "CHR", "CHA", "GCH")
    ),
    *(
        (f"--eltwise --dir={{}} --alg={name} --alpha=0.3 --beta=0.6 5x40", "FWD_D", "BWD_D")
        for name in ELTWISE_ALGORITHMS
        if name != "round"
    ),
    *(
        (f"--rnn --prop={{}} --flags=O {cell} {shape}", "FWD_D", "BWD_DW")
        for cell in CELLS
        for shape in (
            ["t3mb2sic4slc3"]
            if "AUGRU" in cell
            else [f"--direction={each} l3t3mb2sic4" for each in ("right2left", "concat", "sum")]
        )
    ),
]


def test_conv_does_not_flip_its_kernel_and_drops_padding():
    dst = conv.forward(LINE, np.array([[[1, 10, 100]]]), np.array([0.5]), [Axis(5, 3, 3, 2, 1)])
    assert dst.tolist() == [[[-189.5, -371.5, 46.5]]]


def test_deconv_spreads_each_input_over_a_window():
    dst = deconv.forward(LINE[..., :2], np.array([[[1, 10, 100]]]), None, [Axis(4, 2, 3, 2, 1)])
    assert dst.tolist() == [[[10, 98, -20, -200]]]


def test_resampling_aligns_centres_and_a_tie_goes_to_the_later_input():
    assert resampling.forward(LINE[..., :4], [resampling.nearest(4, 2)]).tolist() == [[[-2, -4]]]
    doubled = resampling.forward(LINE[..., :2], [resampling.linear(2, 4)])
    assert doubled.tolist() == [[[1, 0.25, -1.25, -2]]]


def test_a_norms_eps_is_inside_its_root():
    assert reduction.forward("norm_lp_sum", LINE, (2,), p=2, eps=9).item() == 8
    assert reduction.forward("norm_lp_max", LINE, (2,), p=2, eps=81).item() == 9


def test_a_shuffles_group_is_a_size():
    assert shuffle.forward(np.arange(6), 0, 2).tolist() == [0, 2, 4, 1, 3, 5]
    assert shuffle.backward(np.arange(6), 0, 2).tolist() == [0, 3, 1, 4, 2, 5]


def test_softmax_gives_a_masked_element_nothing_and_a_masked_line_nan():
    dst = softmax.forward(np.array([[1000, -np.inf, 1000], [-np.inf] * 3]), 1)
    assert dst[0].tolist() == [0.5, 0, 0.5] and np.isnan(dst[1]).all()


@pytest.mark.parametrize(
    ("dtype", "values", "stored"),
    [
        (np.int8, [1.9, -0.1, -3], [1, -1, -3]),
        (np.float16, [2051, -2049, 7e4], [2050, -2050, 65504]),
    ],
)
def test_stores_can_round_down(dtype, values, stored):
    assert reorder.store(np.array(values), dtype, down=True).tolist() == stored


def test_padding_is_no_zero_to_a_maximum():
    assert pool.max_forward(-abs(LINE), [Axis(5, 3, 3, 2, 1)]).tolist() == [[[-1, -2, -4]]]


def test_an_empty_window_gives_the_lowest_finite_value():
    assert pool.max_forward(LINE, [Axis(5, 7, 1, 1, 1)])[0, 0, 0] == np.finfo(np.float32).min


def test_the_first_maximum_takes_the_gradient():
    diff_src = pool.max_backward(np.ones((1, 1, 3)), np.array([[[2, 3]]]), [Axis(3, 2, 2)])
    assert diff_src.tolist() == [[[2, 3, 0]]]


def test_the_two_averages_differ_in_their_divisor():
    axes = [Axis(5, 3, 2, 2)]
    assert pool.average_forward(LINE, axes, count_padding=True).tolist() == [[[-0.5, -0.5, 2.5]]]
    assert pool.average_forward(LINE, axes, count_padding=False).tolist() == [[[-0.5, -0.5, 5]]]


def test_an_even_lrn_window_covers_one_less_but_divides_by_its_size():
    parameters = lrn.Parameters(axes=(2,), size=4, alpha=4, beta=1, k=1)
    assert lrn.forward(LINE, parameters)[0, 0] == pytest.approx(LINE[0, 0] / [6, 15, 30, 51, 42])


@pytest.mark.parametrize(
    ("dtype", "values", "stored"),
    [
        (np.int8, [0.5, 1.5, -2.5, 127.5, -1e10], [0, 2, -2, 127, -128]),
        (np.uint8, [-0.6, 254.5, 300], [0, 254, 255]),
        (np.int32, [3e9, -3e9], [2147483520, -(2**31)]),
        (np.float16, [2049, 2051, 65519, 65520], [2048, 2052, 65504, np.inf]),
    ],
)
def test_stores_saturate_and_round_ties_to_even(dtype, values, stored):
    assert reorder.store(np.array(values), dtype).tolist() == stored


@pytest.mark.parametrize(("command", "forward_pass", "backward_passes"), GRADIENTS)
def test_gradients_match_finite_differences(command, forward_pass, backward_passes):
    (forward,) = problems(command.format(forward_pass))
    inputs = {name: np.float64(values) for name, values in dense_inputs(forward).items()}
    outputs = expected_outputs(forward, inputs)
    rng, checked = np.random.default_rng(0), set()
    for backward in problems(command.format(backward_passes)):
        known = inputs | outputs
        given = {name: known.get(name, each) for name, each in dense_inputs(backward).items()}
        weights = {name: given[f"diff_{name}"] for name in outputs if f"diff_{name}" in given}
        for name, gradient in expected_outputs(backward, given).items():
            name = name.removeprefix("diff_")
            direction = rng.standard_normal(gradient.shape)
            up, down = (
                expected_outputs(forward, inputs | {name: inputs[name] + step * direction})
                for step in (STEP, -STEP)
            )
            slope = sum(((up[n] - down[n]) * weights[n]).sum() for n in weights) / (2 * STEP)
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7), name
            checked.add(name)
    assert checked == set(inputs) - {"mean", "variance"}
