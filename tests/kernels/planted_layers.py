"""Bugs for the kernels of layer_twins.py: a problem, and the keywords that make it wrong."""

import ml_dtypes
import numpy as np
from layer_twins import mean_of
from planted_products import rounded_to

F32 = np.float32
LNORM, GNORM = "--lnorm {} 9x700_", "--gnorm --flags=CH {} g3ic12ih7"
NORM = "--reduction --alg=norm_lp_sum --p=2 {}_"


def one_pass(_, x):
    return mean_of(x * x) - mean_of(x) ** 2


def but_the_last(values):
    return values[..., :-1]


def zeroing_the_last(values):
    values.flat[-1] = 0
    return values


UNDER_THE_DEFAULT_FILL = {
    "lnorm_one_pass_variance": (LNORM.format("--dir=FWD_I"), {"variance_of": one_pass}),
    "lnorm_unbiased_variance": (
        LNORM.format("--dir=FWD_I"),
        {"variance_of": lambda d, _: mean_of(d * d) * F32(700 / 699)},
    ),
    "lnorm_eps_outside_the_root": (
        LNORM.format("--dir=FWD_I --dt=bf16 --eps=1e-6"),
        {"deviation": lambda variance, eps: np.sqrt(variance) + eps},
    ),
    "lnorm_mean_without_its_tail": (
        "--lnorm --dir=FWD_I --dt=bf16 4x8193_",
        {"mean": lambda x: but_the_last(x).sum(-1, keepdims=True) / F32(8193)},
    ),
    "lnorm_scale_in_bf16": (
        LNORM.format("--flags=C"),
        {"parameter": rounded_to(ml_dtypes.bfloat16)},
    ),
    "rms_subtracts_the_mean": (LNORM.format("--flags=M"), {"centres": True}),
    "rms_gradient_subtracts_the_mean": (
        LNORM.format("--dir=BWD_D --dt=bf16 --flags=M"),
        {"centres": True},
    ),
    "lnorm_gradient_without_its_mean": (LNORM.format("--dir=BWD_D"), {"centres": False}),
    "lnorm_scale_gradient_without_a_row": (
        "--lnorm --dir=BWD_DW --flags=CH 4097x16_",
        {"total": lambda x, axes: x[:-1].sum(axes)},
    ),
    "gnorm_one_pass_variance": (GNORM.format(""), {"variance_of": one_pass}),
    "gnorm_one_scale_for_a_group": (GNORM.format(""), {"parameter": lambda x: x[::4].repeat(4)}),
    "gnorm_gradient_of_one_image": (
        GNORM.format("--dir=BWD_DW"),
        {"total": lambda x, axes: x[:1].sum(axes)},
    ),
    "binary_broadcasts_along_rows": ("--binary 7x7:1x7_", {"second": np.transpose}),
    "binary_gt_for_ge": ("--binary --alg=ge 3x67:3x67_", {"operator": np.greater}),
    "binary_truncates_a_quotient": (
        "--binary --alg=div --sdt=s8:s8 --ddt=s8 3x67:3x67_",
        {"operator": lambda a, b: np.trunc(a / b)},
    ),
    "binary_rounds_a_scaled_operand": (
        "--binary --sdt=bf16:bf16 --ddt=bf16 --attr-scales=src1:common:0.3 3x67:3x67_",
        {"second": rounded_to(ml_dtypes.bfloat16)},
    ),
    "select_wants_a_positive_condition": (
        "--binary --alg=select 3x67:1_",
        {"chooses": lambda c: c > 0},
    ),
    "reduction_max_from_zero": (
        "--reduction --alg=max 4x300:4x1_",
        {"larger": lambda x, axis: x.max(axis, initial=0)},
    ),
    "reduction_max_without_its_tail": (
        "--reduction --alg=max 1x100001:1_",
        {"terms": but_the_last},
    ),
    "reduction_sum_without_its_tail": (
        "--reduction --ddt=bf16 1000001:1_",
        {"terms": but_the_last},
    ),
    "reduction_product_without_its_tail": (
        "--reduction --alg=mul 3x5001:3x1_",
        {"terms": but_the_last},
    ),
    "reduction_divisor_off_by_one": ("--reduction --alg=mean 100000x2:1x2_", {"surplus": 1}),
    "reduction_norm_without_its_tail": (NORM.format("200001:1"), {"terms": but_the_last}),
    "reduction_eps_outside_the_root": (
        NORM.format("--eps=1e-12 3x67:3x1"),
        {"root": lambda x: np.sqrt(x - F32(1e-12)) + F32(1e-12)},
    ),
    "prelu_slopes_along_rows": ("--prelu 7x7:1x7_", {"slopes": np.transpose}),
    "prelu_gradient_at_zero": ("--prelu --dir=BWD_DW 3x67:1x67_", {"passes": np.greater_equal}),
    "prelu_gradient_without_its_tail": (
        "--prelu --dir=BWD_DW --sdt=bf16 500001:1_",
        {"terms": zeroing_the_last},
    ),
    "resampling_aligns_corners": (
        "--resampling --alg=linear ic3iw64ow128",
        {"centres": lambda i, o: np.linspace(0, i - 1, o)},
    ),
    "resampling_weights_in_f16": (
        "--resampling --alg=linear ic3iw9ow20",
        {"share": rounded_to(np.float16)},
    ),
    "resampling_ties_go_down": (
        "--resampling ic3iw8ow4",
        {"nearest": lambda x: np.ceil(x - 0.5).astype(int)},
    ),
    "resampling_gradient_overwrites": (
        "--resampling --dir=BWD_D --alg=linear ic3iw9ow20",
        {"adds": False},
    ),
    "lnorm_divides_by_its_scale": (LNORM.format("--flags=C"), {"parameter": lambda x: x * x / x}),
}
ONLY_UNDER_OTHER_FILLS = {
    "binary_max_swallows_nan": ("--binary --alg=max 3x67:3x67_", {"operator": np.fmax}),
    "reduction_max_swallows_nan": ("--reduction --alg=max 9x67:9x1_", {"larger": np.nanmax}),
}
