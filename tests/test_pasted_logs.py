"""Logs as people paste them: in other locales, without times, and of older versions."""

import pytest

from benchpy.replay.log import Log
from benchpy.replay.workload import ranked

START = "onednn_verbose,v1,1693533460193.346924,primitive,exec,cpu"
DATA = "data:f32::blocked:abcd::f0"
TENSORS = " ".join(f"{name}:f32:a:blocked:abcd::f0" for name in ("src", "wei", "dst"))
CONV = (
    f"{START},convolution,jit,forward_training,{TENSORS},"
    "attr-post-ops:sum:0.5+eltwise_linear:0.25:1.5,alg:convolution_direct,"
    "mb2_ic3oc4_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0"
)
ELTWISE = f"{START},eltwise,jit,forward_training,{DATA},,alg:eltwise_{{}},2x3x4x5"
LRN = f"{START},lrn,jit,forward_training,{DATA},,alg:lrn_across_channels,mb2ic3ih4iw4ls5beta"
CALLS = [
    *(CONV, f"{LRN}0.75", f"{LRN}1", f"{LRN}1.5"),
    *map(ELTWISE.format, ("relu alpha:0 beta:0", "linear alpha:-1.5e-05 beta:0.5")),
]


def log_of(*lines):
    log = Log()
    log.add_lines(f"{each}\n" for each in lines)
    return log


@pytest.mark.parametrize("time", ["12.5112", "12", "1.5e-05"])
@pytest.mark.parametrize("call", CALLS)
def test_decimal_commas_change_nothing(call, time):
    expected = log_of(f"{call},{time}").entries
    assert [each.logged_ms for each in expected.values()] == [float(time)]
    assert log_of(f"{call},{time.replace('.', ',')}").entries == expected
    if "." in time:  # Otherwise beta1,5,12 could be either.
        assert log_of(f"{call},{time}".replace(".", ",")).entries == expected


@pytest.mark.parametrize("call", CALLS)
def test_a_line_without_a_time_is_used_and_noted(call):
    log = log_of(call, f"{call},")
    assert list(log.entries) == list(log_of(f"{call},1.5").entries)
    assert "assumed for 2 of the calls: a time of 0" in "".join(log.account())


def test_without_times_the_calls_decide_the_rank():
    log = log_of(CALLS[0], CALLS[1], CALLS[1])
    assert [each.calls for each in ranked(log.entries.values())] == [2, 1]


def test_a_line_that_ends_inside_its_sizes_is_still_cut_short():
    assert not log_of(*(CONV[:-cut] for cut in range(1, 60))).entries


def test_the_graph_lines_of_v3_0_are_counted():
    log = log_of("onednn_graph_verbose,exec,cpu,100002,conv_post_ops,conv;relu,,,dnnl_backend,0.5")
    assert list(log.unused) == ["a call of the component 'graph', not of a primitive"]


@pytest.mark.parametrize("name", ["hardswish", "hardsigmoid"])
def test_a_logged_sixth_is_pytorchs(name):
    (text,) = log_of(ELTWISE.format(f"{name} alpha:0.166667 beta:0.5") + ",1.5").entries
    assert "--alpha=0.16666667 " in text
