"""The kernels of twins.py with bugs in them, as a user's file. A problem's name picks the bug."""

import ctypes
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import planted_layers
import planted_products
import twins

CONV = "--conv ic32ih9oc8kh3ph1"
LONG_GRADIENT = "--conv --dir=BWD_W mb8ic2ih300oc2kh1"
MAX, AVERAGE = "--pool ic3ih9kh3sh2ph1", "--pool --alg=avg_np ic3ih9kh3sh2ph1"
LRN, BNORM = "--lrn ic9ih3", "--bnorm --flags=CHR mb8ic9ih7"
RELU, TANH = "--eltwise --alg=relu 3x67_", "--eltwise --alg=tanh 3x67_"
GELU, LOGISTIC = "--eltwise --alg=gelu_tanh 3x67_", "--eltwise --alg=logistic 3x67_"
LSTM = "--rnn --alg=VANILLA_LSTM t8mb4sic40"
TO_S8 = "--reorder --ddt=s8 --dtag=ba 9x67_"
DECONV, IP = "--deconv ic9iw7oc5kw4sw2pw1", "--ip mb5ic70oc19"
INT8 = "--ip --dt=u8:s8:{} --attr-scales=src:common:0.5+wei:per_oc+dst:common:4 {} mb9ic70oc19"
TIES = "--ip --dir=FWD_I --dt=u8:s8:s8 --attr-scales=src:common:0.5 {} mb9ic70oc19"
CHAIN = "--ip --attr-post-ops=sum:0.5+relu+add:f32:per_oc mb5ic70oc19"
SOFTMAX, SHUFFLE = "--softmax 9x67_", "--shuffle --group=3 2x12x5_"
CONCAT = "--concat --attr-scales=msrc0:common:1.5 2x7x3:2x7x3_"
SUM = "--sum --sdt=f32:f32:f32 --scales=0.3:1:2 3x67_"


class Bug(NamedTuple):
    problem: str
    kernel: Any
    # A part of the reason or of the lines above it.
    symptom: str = "errors:"


def twin(problem, tensors, **changes):
    getattr(twins, problem.driver)(problem, tensors, **changes)


def but(**changes):
    return partial(twin, **changes)


def given(name, change):
    return lambda problem, tensors: twin(problem, {**tensors, name: change(tensors[name].copy())})


def cut(name, dtype):
    return given(name, through(dtype))


def without(name, index):
    def zeroed(values):
        values[index] = 0
        return values

    return given(name, zeroed)


def then(meddle):
    return lambda problem, tensors: (twin(problem, tensors), meddle(tensors))


def storing(store):
    """`store(dst, right values)` takes the place of the plain store."""

    def kernel(problem, tensors):
        right = np.empty_like(tensors["dst"])
        twin(problem, {**tensors, "dst": right})
        store(tensors["dst"], right)

    return kernel


def outside(name, end, access):
    def meddle(tensors):
        array = tensors[name]
        access(array.ctypes.data + (array.nbytes if end else -array.itemsize), array.itemsize)

    return then(meddle)


def write(address, size):
    ctypes.memset(address, 0, size)


def keeping(name):
    """As a kernel does that packs an operand on its first call."""
    kept = {}
    return given(name, lambda values: kept.setdefault(values.shape, values))


def nudge(tensors):
    tensors["dst"].flat[777_777] *= 1.0001


def crude_tanh(x):
    x = x.clip(-4.97, 4.97)
    return (
        x
        * (135135 + x**2 * (17325 + x**2 * (378 + x**2)))
        / (135135 + x**2 * (62370 + x**2 * (3150 + 28 * x**2)))
    )


def tanh_by_exp(x):
    return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


def gelu_as_a_quotient(problem, tensors):
    """x^2 / x for x, as a rational approximation has it: right until the square overflows."""
    twin(problem, tensors)
    x = tensors["src"]
    np.divide(tensors["dst"] * x, x, out=tensors["dst"], where=np.isfinite(x) & (x > 1))


def one_pass_variance(src):
    return twins.mean_of(src * src) - twins.mean_of(src) ** 2


def truncated_to_bf16(values):
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def saturating_pairs(x, w):
    """As vpmaddubsw adds them."""
    pairs = (x[:, None] * w).reshape(len(x), len(w), -1, 2).sum(axis=-1)
    return pairs.clip(-(2**15), 2**15 - 1).sum(axis=-1)


def through(dtype):
    return lambda values: values.astype(dtype).astype(np.float32)


def to_bits(count):
    """Round to this many significant bits."""

    def rounded(values):
        fractions, exponents = np.frexp(values)
        return np.ldexp(np.rint(fractions * 2**count), exponents - count)

    return rounded


def half_away(values):
    return np.trunc(values + np.copysign(0.5, values))


def ties_away(problem, tensors):
    """Compute in f32, and round ties away from zero into a 16-bit dst."""
    wide = tensors["dst"].astype(np.float32)
    twin(problem, {**tensors, "dst": wide})
    bits = ml_dtypes.finfo(tensors["dst"].dtype).nmant + 1
    fractions, exponents = np.frexp(wide.astype(np.float64))
    tensors["dst"][...] = np.ldexp(half_away(fractions * 2**bits), exponents - bits)


def clamped(name, limit):
    return given(name, lambda x: np.where(np.isinf(x), x, x.clip(-limit, limit)))


def pruned(name):
    return given(name, lambda x: np.where(np.abs(x) < 1e-6, 0, x))


def sum_without_the_last(terms, axis, keepdims):
    return terms[:, :-1].sum(axis=axis, keepdims=keepdims)


UNDER_THE_DEFAULT_FILL = {
    "conv_src_cut_to_bf16": Bug(CONV, cut("src", ml_dtypes.bfloat16)),
    "conv_src_cut_to_f16": Bug(CONV, cut("src", np.float16)),
    "conv_weights_cut_to_f16": Bug("--conv ic512ih5oc8kh3", cut("weights", np.float16)),
    "conv_long_gradient_of_f16": Bug(LONG_GRADIENT, cut("src", np.float16)),
    "conv_long_gradient_drops_a_pixel": Bug(LONG_GRADIENT, without("diff_dst", (7, 1, 299, 299))),
    "conv_f16_accumulation": Bug(CONV, but(accumulator=np.float16)),
    "conv_flipped_kernel": Bug(CONV, given("weights", lambda w: w[..., ::-1, ::-1])),
    "conv_transposed_kernel": Bug(CONV, given("weights", lambda w: w.swapaxes(2, 3))),
    "conv_dropped_last_channel": Bug(CONV, without("src", np.s_[:, -1])),
    "conv_dropped_tap": Bug(CONV, without("weights", (7, 31, 2, 2))),
    "conv_no_bias": Bug(CONV, without("bias", ...)),
    "conv_one_in_a_million": Bug(
        "--conv mb4ic1ih128oc16kh1", then(nudge), "errors:1 total:1048576"
    ),
    "conv_accumulated_output": Bug(CONV, storing(lambda dst, y: np.add(dst, y, out=dst))),
    "conv_accumulates_unless_nan": Bug(
        CONV, storing(lambda dst, y: np.add(np.nan_to_num(dst), y, out=dst)), "second call"
    ),
    "conv_keeps_its_first_weights": Bug(CONV, keeping("weights")),
    "conv_writes_past_dst": Bug(CONV, outside("dst", 1, write), "past the end of dst"),
    "conv_writes_before_dst": Bug(CONV, outside("dst", 0, write), "wrote outside dst"),
    "conv_reads_past_weights": Bug(
        CONV, outside("weights", 1, ctypes.string_at), "past the end of weights"
    ),
    "pool_wrong_divisor": Bug(AVERAGE, but(alg="avg_p")),
    "pool_padding_read_as_zero": Bug("--pool mb1ic1ih9kh7ph1", but(lowest=0)),
    "pool_maximum_of_f16": Bug(MAX, cut("src", np.float16)),
    "pool_last_of_equal_maxima": Bug("--pool --dir=BWD_D ic2iw9kw3", but(beats=np.greater_equal)),
    "pool_starts_from_its_output": Bug(
        MAX, storing(lambda dst, y: np.fmax(dst, y, out=dst)), "second call"
    ),
    "pool_unwritten_last_column": Bug(
        MAX, storing(lambda dst, y: np.copyto(dst[..., :-1], y[..., :-1])), "not written"
    ),
    "pool_reads_before_src": Bug(
        MAX, outside("src", 0, ctypes.string_at), "4 bytes before the start of src"
    ),
    "lrn_window_off_by_one": Bug(LRN, but(shift=1)),
    "lrn_divisor_clipped_at_the_border": Bug(LRN, but(clips_divisor=True)),
    "lrn_only_copies": Bug(LRN, lambda _, tensors: np.copyto(tensors["dst"], tensors["src"])),
    "lrn_gradient_of_f16": Bug("--lrn --dir=BWD_D ic9ih3", cut("diff_dst", np.float16)),
    "bnorm_unbiased_variance": Bug(
        BNORM, but(variance_of=lambda src: twins.two_pass_variance(src) * 392 / 391)
    ),
    "bnorm_one_pass_variance": Bug(BNORM, but(variance_of=one_pass_variance), "[VARIANCE]"),
    "bnorm_no_eps": Bug(BNORM + "eps1e-4", but(eps=0)),
    "bnorm_src_cut_to_f16": Bug(BNORM, cut("src", np.float16)),
    "bnorm_modifies_src": Bug(BNORM, then(lambda tensors: tensors["src"].fill(0)), "read-only"),
    "eltwise_crude_tanh": Bug(TANH, but(tanh=crude_tanh)),
    "eltwise_overflow_inside_gelu": Bug(GELU, but(tanh=tanh_by_exp)),
    "eltwise_keeps_its_first_input": Bug(TANH, keeping("src")),
    "eltwise_modifies_src_from_c": Bug(
        RELU, then(lambda tensors: write(tensors["src"].ctypes.data + 8, 4)), "input src, at byte 8"
    ),
    "rnn_swapped_gates": Bug(LSTM, but(order=(1, 0, 2, 3))),
    "rnn_crude_tanh": Bug(
        LSTM, but(tanh=lambda x: x.clip(-3, 3) * (27 + x * x) / (27 + 9 * x * x))
    ),
    "rnn_recurrent_weights_cut_to_f16": Bug(LSTM, cut("weights_iter", np.float16)),
    "rnn_ignores_the_first_cell_state": Bug(LSTM, without("src_iter_c", ...)),
    "reorder_truncation_for_rounding": Bug(TO_S8, but(rounded=np.trunc)),
    "reorder_ties_away_from_zero": Bug(TO_S8, but(rounded=lambda x: np.trunc(x + np.sign(x) / 2))),
    "reorder_wraps_around": Bug(TO_S8, but(saturates=False)),
    "reorder_truncation_to_bf16": Bug("--reorder --ddt=bf16 99_", given("src", truncated_to_bf16)),
    "reorder_expects_a_zeroed_output": Bug(
        TO_S8, storing(lambda dst, y: np.copyto(dst, y, where=y != 0))
    ),
    "deconv_flipped_kernel": Bug(DECONV, given("weights", lambda w: w[..., ::-1])),
    "deconv_off_by_one": Bug(DECONV, but(shift=1)),
    "deconv_windows_overwrite_each_other": Bug(DECONV, but(clears=False)),
    "deconv_src_cut_to_f16": Bug(DECONV, cut("src", np.float16)),
    "ip_dropped_last_input": Bug(IP, without("src", np.s_[:, -1])),
    "ip_weights_cut_to_f16": Bug(IP, cut("weights", np.float16)),
    "ip_weights_in_another_order": Bug(
        "--ip ic3ih3oc4", given("weights", lambda w: w.swapaxes(1, 3))
    ),
    "ip_post_ops_in_reverse": Bug(CHAIN, but(order=-1)),
    "ip_one_operand_for_all_channels": Bug(CHAIN, given("post_op_2", lambda t: t[:, :1])),
    "ip_bf16_rounded_twice": Bug(
        CHAIN.replace("--ip", "--ip --dt=bf16"), but(between=through(ml_dtypes.bfloat16))
    ),
    "ip_scaled_bias": Bug(INT8.format("f32", ""), but(scales_bias=True)),
    "ip_scaled_bias_in_8_bits": Bug(INT8.format("u8", ""), but(scales_bias=True)),
    "ip_multiplies_by_the_dst_scale": Bug(INT8.format("u8", ""), but(undo_scale=np.multiply)),
    "ip_u8_read_as_s8": Bug(INT8.format("s8", ""), given("src", lambda x: x.view(np.int8))),
    "ip_dropped_weight_in_8_bits": Bug(INT8.format("s8", ""), without("weights", np.s_[:, -1])),
    "ip_wraps_around": Bug(INT8.format("u8", ""), but(saturates=False)),
    "ip_no_zero_point": Bug(
        INT8.format("u8", "--attr-zero-points=src:common:1"), without("src_zero_points", ...)
    ),
    "ip_sum_off_by_one": Bug(
        "--ip --dir=FWD_I --dt=s16:s16:s32 mb5ic70oc19", but(sums=lambda x, w: x @ w.T | 1)
    ),
    "ip_ties_round_up": Bug(TIES.format(""), but(rounded=lambda x: np.floor(x + 0.5))),
    "ip_rounds_toward_zero_for_down": Bug(
        TIES.format("--attr-rounding-mode=dst:down"), but(rounded=np.trunc)
    ),
    "softmax_without_the_maximum": Bug(SOFTMAX, but(top=lambda x, **_: 0)),
    "softmax_maximum_starts_from_zero": Bug(SOFTMAX, but(top=partial(np.max, initial=0))),
    "softmax_exp_of_f16_precision": Bug(SOFTMAX, but(exp=lambda z: through(np.float16)(np.exp(z)))),
    "softmax_epsilon_in_the_sum": Bug(SOFTMAX, but(eps=1e-5)),
    "softmax_sum_drops_the_tail": Bug(
        "--softmax --alg=LOGSOFTMAX 9x999_", but(total=sum_without_the_last)
    ),
    "softmax_gradient_drops_the_tail": Bug(
        "--softmax --dir=BWD_D 9x67_", but(total=sum_without_the_last)
    ),
    "shuffle_takes_the_group_for_a_count": Bug(SHUFFLE, but(inverts=True)),
    "shuffle_backward_as_forward": Bug(
        SHUFFLE.replace("--g", "--dir=BWD_D --g"), but(inverts=True)
    ),
    "shuffle_s32_through_f32": Bug(SHUFFLE.replace("--g", "--dt=s32 --g"), cut("src", np.float32)),
    "concat_in_reverse": Bug(CONCAT, but(order=-1)),
    "concat_scales_the_wrong_source": Bug(CONCAT, but(scaled=lambda number: 1 - number)),
    "concat_source_cut_to_f16": Bug(CONCAT, cut("src_1", np.float16)),
    "ip_src_cut_to_16_bits": Bug("--ip mb64ic1024oc64", given("src", to_bits(16)), "precision"),
    "ip_weights_cut_to_16_bits": Bug("--ip mb64ic1024oc64", given("weights", to_bits(16))),
    "conv_src_cut_to_17_bits": Bug("--conv ic512ih5oc8kh3", given("src", to_bits(17))),
    "conv_gradient_cut_to_16_bits": Bug(
        "--conv --dir=BWD_W mb8ic8ih12oc8kh3", given("src", to_bits(16))
    ),
    "ip_ties_away_into_bf16": Bug("--ip --dt=bf16 mb5ic70oc19", ties_away, "ties"),
    "ip_ties_away_into_f16": Bug("--ip --dt=f32:f32:f16 mb5ic3000oc19", ties_away, "ties"),
    "ip_ties_away_after_post_ops": Bug(CHAIN.replace("--ip", "--ip --dt=bf16"), ties_away, "ties"),
    "ip_ties_away_after_a_bias": Bug("--ip --dt=u8:s8:s8 mb5ic70oc19", but(rounded=half_away)),
    "ip_ties_away_into_s32": Bug("--ip --dt=s8:s8:s32 mb5ic70oc19", but(rounded=half_away)),
    "ip_ties_away_after_scales": Bug(INT8.format("u8", ""), but(rounded=half_away)),
    "ip_ties_away_from_floats": Bug("--ip --dt=f16:f16:s8 mb5ic70oc19", but(rounded=half_away)),
    "sum_ties_away_into_f16": Bug("--sum --sdt=f16:f16 3x67_", ties_away),
    "pool_ties_away_into_bf16": Bug("--pool --alg=avg_p --dt=f32:bf16 ic3ih8kh2sh2", ties_away),
    "bnorm_no_usual_eps": Bug("--bnorm --flags=CH mb8ic16ih14eps1e-5", but(eps=0)),
    "bnorm_no_tiny_eps": Bug("--bnorm --flags=CH mb8ic16ih14eps1e-12", but(eps=0), "as eps"),
    "sum_drops_a_tail": Bug(SUM, without("src_2", (-1, -1))),
    "sum_in_f16": Bug(SUM, but(accumulator=np.float16)),
    "sum_rounds_after_each_source": Bug(
        "--sum --sdt=bf16:bf16:bf16 3x67_", but(accumulator=ml_dtypes.bfloat16)
    ),
    "ip_clamps_its_weights": Bug("--ip mb8ic64oc8", clamped("weights", 2)),
    "ip_clamps_an_operand": Bug(CHAIN, clamped("post_op_2", 100)),
    "ip_clamps_its_scales": Bug(INT8.format("f32", ""), clamped("wei_scales", 2)),
    "bnorm_divides_by_its_scale": Bug(BNORM, given("scale", lambda x: x * x / x)),
    "bnorm_gradient_divides_by_its_scale": Bug(
        "--bnorm --dir=BWD_D --flags=C mb2ic8ih5",
        given("scale", lambda x: x * x / x),
    ),
    "bnorm_clamps_its_shift": Bug(BNORM, clamped("shift", 1)),
    "rnn_clamps_its_weights": Bug(LSTM, clamped("weights_iter", 2)),
    "rnn_clamps_its_cell_state": Bug(LSTM, clamped("src_iter_c", 2)),
    "eltwise_overflow_inside_logistic": Bug(
        LOGISTIC,
        lambda _, t: np.copyto(t["dst"], np.exp(t["src"]) / (1 + np.exp(t["src"]))),
    ),
    "rnn_overflow_inside_a_gate": Bug(LSTM, but(logistic=lambda z: np.exp(z) / (1 + np.exp(z)))),
}

ONLY_UNDER_OTHER_FILLS = {
    "ip_pairs_saturate_in_16_bits": Bug(
        "--ip --dt=u8:s8:s32 mb1ic4oc4", but(sums=saturating_pairs), "fill"
    ),
    "ip_halves_its_weights": Bug(
        "--ip --dt=s8:s8:s32 ic8oc4", given("weights", lambda w: w // 2 * 2), "fill"
    ),
    "ip_zeroes_small_weights": Bug("--ip mb8ic64oc8", pruned("weights"), "fill special"),
    "ip_zeroes_small_inputs": Bug("--ip mb8ic64oc8", pruned("src"), "fill special"),
    "ip_takes_equal_for_greater": Bug(
        "--ip --attr-post-ops=gt:f32:per_oc mb5ic70oc19",
        given("post_op_0", lambda x: np.nextafter(x, np.float32(-np.inf))),
        "fill constant",
    ),
    "ip_clamps_its_bias": Bug(IP, clamped("bias", 65504), "fill special"),
    "conv_zeroes_small_gradients": Bug(
        "--conv --dir=BWD_W ic3ih5oc4kh3", pruned("diff_dst"), "fill special"
    ),
    "concat_swallows_nan_in_its_first_source": Bug(
        CONCAT, given("src_0", np.nan_to_num), "fill special"
    ),
    "sum_zeroes_small_values_of_its_first_source": Bug(SUM, pruned("src_0"), "fill special"),
    "softmax_swallows_nan": Bug(
        SOFTMAX, given("src", lambda x: np.where(np.isnan(x), 0, x)), "fill special"
    ),
    "conv_swallows_nan": Bug(CONV, given("src", np.nan_to_num), "fill special"),
    "conv_clamps_to_f16s_range": Bug(
        CONV,
        given("src", lambda x: np.where(np.isinf(x), x, x.clip(-65504, 65504))),
        "fill special",
    ),
    "pool_max_swallows_nan": Bug(MAX, but(larger=np.fmax), "fill special"),
    "pool_max_swallows_a_later_nan": Bug(
        MAX, but(larger=lambda best, x: np.where(x > best, x, best)), "fill special"
    ),
    "pool_max_starts_from_a_finite_value": Bug(MAX, but(lowest=-1e30), "fill special"),
    "bnorm_relu_swallows_nan": Bug(BNORM, but(relu=np.fmax), "fill special"),
    "eltwise_relu_swallows_nan": Bug(
        "--eltwise --alg=relu 5_", but(larger=np.fmax), "fill special"
    ),
    "eltwise_late_overflow_inside_gelu": Bug(GELU, gelu_as_a_quotient, "fill special"),
    "reorder_swallows_nan": Bug(
        "--reorder --ddt=f16 99_", given("src", np.nan_to_num), "fill special"
    ),
}
for bugs, more in (
    (UNDER_THE_DEFAULT_FILL, planted_products.UNDER_THE_DEFAULT_FILL),
    (ONLY_UNDER_OTHER_FILLS, planted_products.ONLY_UNDER_OTHER_FILLS),
    (UNDER_THE_DEFAULT_FILL, planted_layers.UNDER_THE_DEFAULT_FILL),
    (ONLY_UNDER_OTHER_FILLS, planted_layers.ONLY_UNDER_OTHER_FILLS),
):
    bugs |= {name: Bug(problem, but(**changes)) for name, (problem, changes) in more.items()}
BUGS = UNDER_THE_DEFAULT_FILL | ONLY_UNDER_OTHER_FILLS


def by_name(problem, tensors):
    BUGS[problem.shape.name].kernel(problem, tensors)


conv = pool = lrn = bnorm = eltwise = rnn = reorder = by_name
deconv = ip = softmax = shuffle = concat = sum = matmul = sdpa = by_name
lnorm = gnorm = binary = reduction = prelu = resampling = by_name
