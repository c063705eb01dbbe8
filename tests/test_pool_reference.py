"""Pooling's reference works one axis at a time. It must agree with a visit of every window."""

from cProfile import Profile
from itertools import product

import numpy as np
import pytest
from support import generated

from benchpy.reference import Axis, pool


def window_by_window(src, diff_dst, axes):
    """Return the maxima and the averages with padding, each with its gradient."""
    largest, average = np.full(diff_dst.shape, -7.0), np.zeros(diff_dst.shape)
    diff_largest, diff_average = np.zeros(src.shape), np.zeros(src.shape)
    for output in np.ndindex(diff_dst.shape):
        lines = (
            [o * a.stride - a.padding + j * (a.dilation + 1) for j in range(a.kernel)]
            for o, a in zip(output, axes, strict=True)
        )
        taps = list(product(*lines))
        inside = [t for t in taps if all(0 <= i < n for i, n in zip(t, src.shape, strict=True))]
        for tap in inside:
            average[output] += src[tap] / len(taps)
            diff_average[tap] += diff_dst[output] / len(taps)
        if inside:
            first = inside[np.argmax([src[tap] for tap in inside])]
            largest[output] = src[first]
            diff_largest[first] += diff_dst[output]
    return largest, diff_largest, average, diff_average


def by_axes(src, diff_dst, axes):
    src, diff_dst = src[None, None], diff_dst[None, None]
    return (
        pool.max_forward(src, axes, empty=-7)[0, 0],
        pool.max_backward(src, diff_dst, axes)[0, 0],
        pool.average_forward(src, axes, count_padding=True)[0, 0],
        pool.average_backward(diff_dst, axes, count_padding=True)[0, 0],
    )


def test_it_agrees_on_ties_nan_and_empty_windows():
    rng = np.random.default_rng(0)
    for problem in generated("--pool", 80, seed=1):
        shape = problem.shape
        src = rng.choice([-np.inf, 0, 1, np.nan], shape.src[2:], p=[0.3, 0.37, 0.3, 0.03])
        arguments = src, rng.random(shape.dst[2:]), shape.axes
        for found, expected in zip(by_axes(*arguments), window_by_window(*arguments), strict=True):
            np.testing.assert_allclose(found, expected, err_msg=str(problem))


@pytest.mark.parametrize("axes", [[Axis(10**6, 1, 10**6)], [Axis(400, 200, 201)] * 2])
def test_large_windows_take_no_call_for_each_tap(axes):
    with Profile() as profile:
        by_axes(np.ones([a.input for a in axes]), np.ones([a.output for a in axes]), axes)
    assert sum(each.callcount for each in profile.getstats()) < 201**2
