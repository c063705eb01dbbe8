"""Older spellings of benchdnn: read where they have an exact meaning today, otherwise explained."""

import pytest
from support import listed

from benchpy.errors import InputError

CONV = "ic1iw1oc1kw1"


@pytest.mark.parametrize(
    ("older", "today"),
    [
        (f"--deconv --cfg=u8s8u8s32_full {CONV}", f"--deconv --dt=u8:s8:u8 {CONV}"),
        ("--ip --cfg=s16s16s32s32,f32 ic1oc1", "--ip --dt=s16:s16:s32,f32 ic1oc1"),
        ("--shuffle --fmt=nc 2x4", "--shuffle --tag=nc 2x4"),
        (
            "--reorder --dt=f32,s8 --fmt=ba 2x3",
            "--reorder --sdt=f32,s8 --ddt=f32,s8 --stag=ba --dtag=ba 2x3",
        ),
        (
            "--softmax --dt=f32,bf16 --tag=ba 2x3",
            "--softmax --stag=ba 2x3 --sdt=bf16 --ddt=bf16 2x3",
        ),
        (
            ["--conv", "--attr=\"irmode=down;oscale=none;post_ops='sum:1.5;relu'\"", CONV],
            f"--conv --attr-rounding-mode=dst:down --attr-post-ops=sum:1.5+relu {CONV}",
        ),
        (f"--conv --attr-post-ops=relu --attr=irmode=nearest {CONV}", f"--conv {CONV}"),
        (
            "--reorder --attr-oscale=common:2*,per_dim_1:5 2x3",
            "--reorder --attr-scales=src:common:2,src:per_dim_1 2x3",
        ),
        (
            f"--conv --attr-zero-points=src:common:1* {CONV}",
            f"--conv --attr-zero-points=src:common:1 {CONV}",
        ),
        (
            f"--conv --merge=RELU --attr-post-ops=,sum {CONV}",
            f"--conv --attr-post-ops=relu,relu+sum {CONV}",
        ),
        (f"--conv --merge=RELU --merge=NONE {CONV}", f"--conv {CONV}"),
        ("--eltwise --alg=brelu,bounded_relu --alpha=6 3", "--eltwise --alg=clip,clip --beta=6 3"),
        ("--eltwise --alg=logsigmoid 3", "--eltwise --alg=soft_relu --alpha=-1 3"),
        (
            f"--conv --attr-post-ops=brelu:6+tanh:0:0:2+dw_k3s2p1:u8 {CONV}",
            f"--conv --attr-post-ops=clip:0:6+tanh+linear:2+dw:k3s2p1:u8 {CONV}",
        ),
    ],
)
def test_an_exact_one_is_read(older, today):
    assert listed(older) == listed(today)


@pytest.mark.parametrize(
    ("older", "replacement"),
    [
        (f"--conv --attr=oscale=common:2 {CONV}", "--attr-scales=wei:common:X"),
        (f"--conv --attr=irmode=up {CONV}", "--attr-rounding-mode"),
        (f"--conv --allow-unimpl=true {CONV}", "skipped"),
        (f"--conv --perf-template=perf,%n,%-t {CONV}", "%name%"),
        ("--reorder --both-dir-dt=true 3", "--sdt and --ddt"),
        ("--reorder --def-scales=0.5 3", "--attr-scales"),
        ("--reorder --attr-oscale=common:0 3", "--attr-scales"),
        ("--reorder --ofmt=OIhw4i16o4i_s8s8 1x1x1x1", "--oflag=s8s8_comp"),
        ("--reorder 2x3,4x5", "a word for each"),
        ("--rnn sic4dlc4", "by dic"),
    ],
)
def test_any_other_names_what_replaced_it(older, replacement):
    with pytest.raises(InputError, match="replaced") as error:
        listed(older)
    assert replacement in str(error.value)
