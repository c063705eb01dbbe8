"""Bugs for the kernels of product_twins.py: a problem, and the keywords that make it wrong."""

import ml_dtypes
import numpy as np
from product_twins import in_blocks

F32 = np.float32
GROUPED = "--matmul --dt=f32:{}:f32 --attr-scales=wei:per_ocic:f16:32x1 {} 3x256:256x20_"
MX = "--matmul --dt={0}:{0}:f32 --attr-scales=src:3:e8m0:1x32+wei:3:e8m0:32x1 5x128:128x9_"
ATTENTION = "--sdpa {} 1x4x40x16:1x2x16x100:1x2x100x16_"
LONG = "--sdpa --dt={} 1x1x1x64:1x1x64x4096:1x1x4096x64_"
FOUR_BITS = (
    "--matmul --dt=bf16:u4:bf16 --attr-fpmath=bf16:true --attr-scales=wei:per_ocic:bf16:32x1 "
    "--attr-zero-points=wei:per_ocic:u4:32x1 4x14336:14336x32_"
)
INT8 = (
    "--matmul --dt=u8:s8:s8 --bia-dt=f32 --attr-scales=wei:per_oc "
    "--attr-zero-points=src:common:3+wei:common:-2 64x4096:4096x64_"
)


def cut_to_powers(values):
    return np.exp2(np.floor(np.log2(values)))


def rounded_to(dtype):
    return lambda values: values.astype(dtype).astype(F32)


def tiled(values, shape):
    return np.tile(values, np.array(shape) // values.shape)


def swapping_nibbles(a, b):
    return a @ b.reshape(len(b) // 2, 2, -1)[:, ::-1].reshape(b.shape)


def without_key(index):
    """The function is called once for each block of 32 keys."""
    calls = iter(range(10**9))

    def weigh(weights):
        if next(calls) % 128 == index // 32:
            weights[..., index % 32] = 0
        return weights

    return weigh


def leaking_nan(a, b):
    """It reads one element past each row, and relies on a weight of zero."""
    return a @ b + np.roll(a[..., :1], -1, -2) * F32(0)


UNDER_THE_DEFAULT_FILL = {
    "matmul_tf32": ("--matmul 9x700:700x9_", {"operand": rounded_to(np.float16)}),
    "matmul_no_tail": ("--matmul 2x4097:4097x3_", {"product": lambda a, b: a[:, :-1] @ b[:-1]}),
    "matmul_first_batch_only": ("--matmul 1x3x8:2x8x5_", {"product": lambda a, b: a @ b[:1]}),
    "matmul_bias_along_columns": ("--matmul --bia-dt=f32 2x5x8:2x8x5_", {"bias": lambda x: x.mT}),
    "matmul_scales_take_turns": (GROUPED.format("s4", ""), {"spread": tiled}),
    "matmul_swapped_nibbles": (GROUPED.format("u4", ""), {"product": swapping_nibbles}),
    "matmul_s4_lacks_its_lowest": (
        "--matmul --dt=f32:s4:f32 3x64:64x20_",
        {"operand": lambda x: x.clip(-7)},
    ),
    "matmul_dequantized_to_bf16": (
        GROUPED.format("u4", "--attr-zero-points=wei:per_ocic:u4:32x1"),
        {"product": lambda a, b: a @ rounded_to(ml_dtypes.bfloat16)(b)},
    ),
    "matmul_wrong_group_under_fpmath": (
        "--matmul --dt=bf16:u4:bf16 --attr-fpmath=bf16:true --attr-scales=wei:3:bf16:128x1 "
        "1x4096:4096x20_",
        {"spread": lambda x, shape: np.roll(np.repeat(x, 128, 0), 1, 0)},
    ),
    "matmul_nibble_mask_of_7": (
        FOUR_BITS,
        {"stored": lambda name, x: x & 7 if name == "weights" else x},
    ),
    "matmul_u4_as_s4": (
        FOUR_BITS,
        {"stored": lambda name, x: (x.astype(np.int8) ^ 8) - 8 if name == "weights" else x},
    ),
    "matmul_scales_as_powers_of_two": (
        FOUR_BITS,
        {"spread": lambda x, shape: in_blocks(cut_to_powers(x) if (x % 1).any() else x, shape)},
    ),
    "matmul_int8_without_its_bias": (INT8, {"bias": np.zeros_like}),
    "matmul_int8_without_its_scales": (
        INT8,
        {"stored": lambda name, x: np.ones_like(x) if name == "wei_scales" else x},
    ),
    "matmul_int8_gives_only_signs": (INT8, {"product": lambda a, b: 127 * np.sign(a @ b)}),
    "sdpa_denominator_in_bf16": (
        "--sdpa --dt=bf16 2x4x33x80:2x2x80x1000:2x2x1000x48_",
        {"keep": rounded_to(ml_dtypes.bfloat16)},
    ),
    "matmul_mx_f8_scales_take_turns": (MX.format("f8_e4m3"), {"spread": tiled}),
    "matmul_f4_flushes_its_subnormal": (
        "--matmul --dt=f4_e2m1:f4_e2m1:f32 3x64:64x20_",
        {"operand": lambda x: x * (abs(x) >= 1)},
    ),
    "matmul_f8_rounds_through_bf16": (
        "--matmul --dt=f32:f32:f8_e4m3 40x30:30x50_",
        {"product": lambda a, b: rounded_to(ml_dtypes.bfloat16)(a @ b)},
    ),
    "sdpa_no_rescale": (ATTENTION.format("--dt=bf16"), {"rescales": False}),
    "sdpa_maximum_from_zero": (ATTENTION.format(""), {"start": 0}),
    "sdpa_keeps_the_first_maximum": (
        ATTENTION.format(""),
        {"larger": lambda top, new: np.where(top > -3e38, top, new)},
    ),
    "sdpa_nan_after_a_hidden_block": (ATTENTION.format("--mask=buffer_2d"), {"start": -np.inf}),
    "sdpa_hidden_row_is_nan": (ATTENTION.format("--mask=buffer"), {"hidden": np.nan}),
    "sdpa_mask_is_boolean": (
        ATTENTION.format("--mask=buffer_1d"),
        {"mask": lambda x: np.where(np.isinf(x), x, 0)},
    ),
    "sdpa_causal_off_by_one": (ATTENTION.format("--dt=bf16 --mask=causal_top_left"), {"offset": 1}),
    "sdpa_causal_from_the_top": (ATTENTION.format("--mask=causal_bottom_right"), {"offset": -60}),
    "sdpa_heads_take_turns": (
        ATTENTION.format(""),
        {"share": lambda x, count, axis: np.concatenate([x] * count, axis)},
    ),
    "sdpa_f16_weights_in_f32": (ATTENTION.format(""), {"weigh": rounded_to(np.float16)}),
    **{
        f"sdpa_{dtype}_drops_key_{index}": (LONG.format(dtype), {"weigh": without_key(index)})
        for dtype in ("f32", "bf16")
        for index in (1234, 4095)
    },
    "sdpa_gradient_without_its_mean": (
        ATTENTION.format("--dir=BWD_D --dt=bf16"),
        {"mean": lambda x: 0 * x},
    ),
    "sdpa_gradient_of_one_sharer": (
        ATTENTION.format("--dir=BWD_D --dt=f16 --mask=causal_top_left"),
        {"gather": lambda x, axis: x.take(-1, axis)},
    ),
    "sdpa_gradient_with_a_narrow_mean": (
        ATTENTION.format("--dir=BWD_D --mask=buffer"),
        {"mean": rounded_to(ml_dtypes.bfloat16)},
    ),
}
ONLY_UNDER_OTHER_FILLS = {
    "matmul_nan_reaches_the_row_before": ("--matmul 90x3:3x5_", {"product": leaking_nan}),
    "sdpa_nan_reaches_other_rows": (
        ATTENTION.format(""),
        {"weigh": lambda x: x + np.roll(x, 1, -2) * F32(0)},
    ),
}
