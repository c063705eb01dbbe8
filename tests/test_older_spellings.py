"""Older spellings of benchdnn: read where they have an exact meaning today, otherwise explained."""

import pytest
from support import benchpy, listed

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


# One of each kind of line in oneDNN's large files that is unusual, with how its reason starts.
UNUSUAL_LINES = {
    "--conv g1_ic32oc1_id192kd192": "Case not supported: a kernel of more than",
    "--pool ic1iw4294967311kw4294967311": "Case not supported: a kernel of more than",
    "--eltwise 4294967297": "Case not supported: a size above",
    "--pool mb4ic17_iw60_ow31_kw3_sw2_pw1pw1": "",
    "--matmul --grouped=0:4:8+8+8+8 32x64:4x64x32": "",
    "--matmul --grouped=0:4:lopsided 32x64:4x64x32": "Case not supported: the sizes lopsided",
    "--matmul --attr-post-ops=binary_add:f16:13:abcd:16512x16512x129x1 1x1x128x64:1x1x64x128": "",
    "--conv --attr-scales=attr_post_op_dw_wei:per_oc --attr-post-ops=dw:k3s1p1 ic16ih8oc16kh1": (
        "Case not supported: the fused depthwise"
    ),
    "--conv --stag=nhwc g128ic128iw16oc128ow16kw3sw1pw1": "Invalid case: src: tag nhwc has 4",
    "--bnorm --dir=BWD_W ic16ih8": "",
    "--conv --dt=u8:s8:u8 --attr-scales=wei:per_oc:0.5* ic16ih8oc16kh1": "",
    "--lrn --execution-mode=direct --memory-kind=usm --stream-kind=def ic3": "",
    "--lrn --execution-mode=graph ic3": "Case not supported: --execution-mode",
}


@pytest.mark.parametrize("mode", ["C", "F --perf-template=csv"])
def test_a_valid_line_runs_or_is_skipped_and_its_file_goes_on(tmp_path, mode):
    (tmp_path / "lines").write_text("\n".join(UNUSUAL_LINES))
    run = benchpy(f"--mode={mode} {tmp_path}/lines")
    assert run.status == 0, run.err
    for row, reason in zip(run.rows, UNUSUAL_LINES.values(), strict=True):
        assert row["reason"].startswith(reason) and (row["status"] == "SKIPPED") == bool(reason)
