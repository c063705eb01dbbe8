"""8-bit floats and 4-bit types: their codes, their rounding, and how a kernel sees them."""

import numpy as np
import pytest
from in_process import native_outputs
from outcomes import MISTRUSTED, assert_outcomes
from support import ISAS, assert_all_pass, batch_text, benchpy, problems

from benchpy.reference.reorder import store
from benchpy.tensors import packing
from benchpy.tensors.dtypes import DATA_TYPES, exact_type, numpy_type

NARROW = ("f8_e5m2", "f8_e4m3", "f4_e2m1", "e8m0", "s4", "u4")


@pytest.mark.parametrize(
    ("dtype", "given", "stored"),
    [
        ("f8_e5m2", [57344, 61439, 61440, 1.125, 2.0**-17], [57344, 57344, np.inf, 1, 0]),
        ("f8_e4m3", [464, 465, np.inf, 1.0626, 2.0**-9], [448, np.nan, np.nan, 1.125, 2.0**-9]),
        ("f4_e2m1", [0.25, 0.75, 2.5, 3.5, 5, -7, np.inf], [0, 1, 2, 4, 4, -6, 6]),
        ("e8m0", [1.99, -4, 0, np.inf], [1, 4, 2.0**-127, np.nan]),
        ("s4", [-9, -0.5, 2.5, 7.5], [-8, 0, 2, 7]),
        ("u4", [-1, 1.5, 16], [0, 2, 15]),
    ],
)
def test_the_reference_stores_as_each_format_says(dtype, given, stored):
    np.testing.assert_array_equal(store(np.array(given, float), exact_type(dtype)), stored)


def test_the_even_offset_is_the_low_half_of_a_byte():
    assert packing.packed(np.array([1, 2, -1, -8], np.int8)).tolist() == [0x21, 0x8F]
    data = np.array([0x21, 0x8F], np.uint8)
    assert packing.unpacked(data, "s4").tolist() == [1, 2, -1, -8]
    assert packing.unpacked(data, "u4").tolist() == [1, 2, 15, 8]
    assert packing.unpacked(data, "f4_e2m1").astype(float).tolist() == [0.5, 1, -6, 0]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", NARROW)
def test_every_code_converts_exactly(isa, dtype):
    codes = np.arange(1 << DATA_TYPES[dtype].bits, dtype=np.uint8).view(exact_type(dtype))
    (widen,) = problems(f"--reorder --sdt={dtype} {codes.size}")
    floats = native_outputs(widen, {"src": codes.astype(numpy_type(dtype))}, isa)["dst"]
    np.testing.assert_array_equal(floats, codes.astype(np.float32))
    # Every bf16 value, which includes each tie, and the floats on either side of it.
    bits = np.arange(1 << 16, dtype=np.uint32) << 16
    src = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    src = src if DATA_TYPES[dtype].bits == 8 else src[~np.isnan(src)]
    (narrow,) = problems(f"--reorder --ddt={dtype} {src.size}")
    with np.errstate(all="ignore"):
        got = native_outputs(narrow, {"src": src}, isa)["dst"].astype(np.float64)
        np.testing.assert_array_equal(got, store(src, exact_type(dtype)))


def test_packed_outputs_pass_when_timed_strided_or_of_an_odd_size():
    words = "--reorder --ddt=s4,f4_e2m1 3x5 --attr-post-ops=,sum --strides=:14x2 3x5"
    assert_all_pass(benchpy(f"{words} --matmul --dt=f4_e2m1 3x9:9x5"))


def test_the_other_drivers_take_f8():
    drivers = [f"--{each} --dt=f8_e4m3,f8_e5m2" for each in ("pool", "eltwise", "shuffle")]
    fixed = "--alg=direct --attr-rounding-mode="
    drivers += [f"--{each} --dt=f8_e4m3,f8_e5m2 {fixed}" for each in ("conv", "deconv")]
    drivers += [f"--{each} --ddt=f8_e4m3,f8_e5m2" for each in ("softmax", "concat")]
    batch = "\n".join(batch_text(each, 6, 0) for each in drivers)
    others = "--ip --dt=f8_e4m3 mb3ic70oc9 --sum --sdt=f8_e4m3:f8_e5m2 --ddt=f8_e5m2 3x99"
    zeros = [
        "eltwise --dt=f8_e4m3 --alg=pow --alpha=0 --beta=0.5 1x1",
        "softmax --ddt=f8_e4m3 --stag=axb --alg=LOGSOFTMAX --axis=0 --attr-post-ops=relu 6",
    ]
    assert_outcomes(benchpy(f"--mode=C --fill=all {others} -", input=batch), {MISTRUSTED: zeros})


PLAIN = """
import numpy as np
import benchpy

@benchpy.kernel(dt="f32:s4:f32,f32:f4_e2m1:f32,f8_e4m3:f8_e5m2:f32", arrays="numpy")
def matmul(src, weights):
    return src.astype(np.float32) @ weights.astype(np.float32)

@benchpy.kernel(ddt="s4")
def reorder(src, dst):
    dst[...] = np.rint(src).clip(-8, 7)
"""
PACKED = """
import numpy as np
import benchpy

def prepare(problem, inputs, context):
    src, weights, dst = map(context.tensor, ("src", "weights", "dst"))
    assert weights.data.dtype == np.uint8 and weights.data.size == 32
    assert np.array_equal(weights.logical(), inputs["weights"])

    def run():
        values = np.stack([weights.data & 15, weights.data >> 4][::ORDER], -1).ravel()[:63]
        np.matmul(src.logical(), values.reshape(9, 7).astype(np.float32), out=dst.logical())

    return benchpy.Plan("packed", run, context.outputs)
"""


def test_a_plain_kernel_gets_4_bits_unpacked(tmp_path):
    (tmp_path / "mine.py").write_text(PLAIN)
    words = "--matmul --dt=f32:s4:f32,f32:f4_e2m1:f32 3x9:9x7 --reorder --ddt=s4 3x5"
    assert_all_pass(benchpy(f"--backend=mine.py {words}", cwd=tmp_path))


def test_a_torch_kernel_gets_f8_tensors(tmp_path):
    text = PLAIN.replace('"numpy"', '"torch"').replace("astype(np.float32)", "float()")
    (tmp_path / "mine.py").write_text(text)
    words = "--matmul --dt=f8_e4m3:f8_e5m2:f32,f32:s4:f32 3x9:9x7"
    assert_all_pass(benchpy(f"--backend=mine.py --mode=C {words}", cwd=tmp_path))


@pytest.mark.parametrize(("order", "status"), [(1, "PASSED"), (-1, "FAILED")])
def test_a_plan_gets_4_bits_packed(tmp_path, order, status):
    (tmp_path / "mine.py").write_text(PACKED.replace("ORDER", str(order)))
    run = benchpy("--backend=mine.py --matmul --dt=f32:u4:f32 3x9:9x7", cwd=tmp_path)
    assert run.column("status") == [status]
