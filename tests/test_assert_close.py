"""`benchpy.assert_close`, and with it the rule of each numpy function and PyTorch operator."""

# The tables of references have one to a line, because a test is named after its line.
# ruff: noqa: E501

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from torch import nn
from torch.nn import functional as F

import benchpy

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 6, 8, 10, 12), np.float32)
INDEX = RNG.integers(12, size=(6, 8, 10, 3))
CLASSES = RNG.integers(8, size=(6, 10, 12))


def by_loop(x, y):
    out = np.zeros((6, 12), dtype=x.dtype)
    for row in range(len(x)):
        out[row] += (x[row] * y[row]).sum((0, 1))
        out[row, :2] = 1
    return out


def masked(x, y):
    out = np.zeros_like(x)
    out[x * y > 0] = (x * 3)[x * y > 0]
    return out


def put(x, y):
    out = x * 2
    np.put_along_axis(out, INDEX[..., :1], y[..., :1] / 3, -1)
    return out


def positive(x):
    return abs(x) + 0.5


NUMPY = [
    *(
        lambda x, y, f=f: f(x * y)
        for f in (np.exp, np.exp2, np.expm1, np.tanh, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.arctan,
                  np.arcsinh, np.cbrt, np.square, np.abs, np.negative, special.erf, special.erfc,
                  special.expit, special.ndtr, np.nan_to_num, np.cumsum, np.sort, np.flip, np.tril,
                  np.transpose, np.ravel, np.copy, np.diff, np.median, np.linalg.norm, np.std, np.amin)
    ),
    *(
        lambda x, y, f=f: f(positive(x * y))
        for f in (np.log, np.log2, np.log10, np.log1p, np.sqrt, np.reciprocal)
    ),
    *(
        lambda x, y, f=f: f(positive(x * 3), y * 1.1)
        for f in (np.add, np.subtract, np.divide, np.power, np.maximum, np.fmin, np.hypot, np.arctan2,
                  np.logaddexp, np.copysign, np.remainder)
    ),
    *(lambda x, y, f=f: f(x * 7.7) * y for f in (np.floor, np.ceil, np.round, np.sign)),
    lambda x, y: x**2 + y**3 - 2**x + positive(y) ** -0.5,
    lambda x, y: np.where((x > y) & ~(x * y < -1), x / 3, y * 0.7),
    lambda x, y: np.clip(x * y, -0.3, None) + (x * y).clip(max=0.2),
    lambda x, y: x * (x * y > 0) + y.astype(np.float32),
    lambda x, y: (x * y).mean((0, 2), keepdims=True) + (x * y).var(1, ddof=1)[:, None].sum(),
    lambda x, y: positive(x).prod(-1) + positive(y).cumprod(3)[..., 4],
    lambda x, y: np.maximum.accumulate(x * y, axis=2) + np.add.reduce(x * y),
    lambda x, y: np.add.reduceat(x * y, [0, 5, 7], axis=-1),
    lambda x, y: np.take_along_axis(x * y, np.argsort(y, axis=-1), -1),
    lambda x, y: np.take_along_axis(x / 3, np.argmax(x * y, -1, keepdims=True), -1),
    lambda x, y: x * (x > 0).any(-1, keepdims=True) * np.all(y * y >= 0) * 1.1,
    lambda x, y: x @ y.swapaxes(-1, -2) + np.matmul(x * y, y.mT),
    lambda x, y: np.dot(x[0, 0], y[0, 0].T) + np.inner(x[1, 1], y[1, 1]),
    lambda x, y: np.tensordot(x, y * y, axes=([1, 3], [1, 3])),
    lambda x, y: np.einsum("...qd,...kd->...qk", x, y) + np.einsum("bhqd->bq", x)[:, None, None],
    lambda x, y: np.einsum("ij,jk,lk", x[0, 0], y[0, 0].T, x[1, 1].T),
    lambda x, y: np.outer(x[0, 0, 0], y[0, 0]) + np.trace(x[0, 0]),
    lambda x, y: np.convolve(x.ravel()[:99], y.ravel()[:7], "same"),
    lambda x, y: np.einsum("nchwij,ocij->nohw", sliding_window_view(np.pad(x * y, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)), y[:, :, :3, :3]),
    lambda x, y: np.concatenate([x * y, np.stack(np.split(y / 3, 2, -1), -1).reshape(y.shape)], 1),
    lambda x, y: np.roll(np.repeat(np.tile(x * y, 2), 2, 0), 3, 1)[::2, None, ..., [1, 5]],
    lambda x, y: np.moveaxis(np.expand_dims(x * y, 1), 0, -1).squeeze(0) + np.broadcast_to(y[0, 0, 0, :6], (12, 6)),
    lambda x, y: np.asarray(x, dtype=np.float32) * np.array([y[0, 0, 0, 0], 0.1] * 6),
    lambda x, y: x * np.cos(np.arange(12, dtype=np.float32) * np.float32(100.1)),
    lambda x, y: np.bincount(INDEX.ravel(), (x * y)[..., :3].ravel()).astype(np.float32),
    lambda x, y: (x * y * 20).astype(np.int32),
    lambda x, y: x @ y.mT + (1 - np.tril(np.ones((10, 10), x.dtype))) * np.float32(-1e2),
    by_loop,
    masked,
    put,
]  # fmt: skip


def in_place(x, y):
    out = torch.empty_like(x)
    out[..., ::2] = x[..., ::2] * 3
    out[..., 1::2].copy_(y[..., ::2]).mul_(1.1).add_(x[..., 1::2], alpha=0.3)
    torch.exp(out[0], out=out[1])
    return out.masked_fill_(y > 1, 0.1).clamp_(-2, 2)


def gradient(function):
    def backward(x, y):
        with torch.enable_grad():
            x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
            result = function(x, y)
            seed = torch.linspace(-1, 2, result.numel()).reshape(result.shape)
            return torch.autograd.grad(result, [x, y], seed, materialize_grads=True)

    return backward


INDICES, TARGETS = torch.from_numpy(INDEX), torch.from_numpy(CLASSES)
DIFFERENTIABLE = [
    *(
        lambda x, y, f=f: f(x * y)
        for f in (F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, F.silu, F.gelu, F.mish, F.softplus,
                  F.softsign, F.hardswish, F.hardsigmoid, F.hardtanh, F.logsigmoid, F.glu, F.normalize,
                  torch.sigmoid, torch.tanh, torch.erf, torch.sin, torch.atan, torch.abs, torch.expm1,
                  torch.mean, torch.std, torch.norm, torch.triu, torch.flatten, F.instance_norm)
    ),
    *(
        lambda x, y, f=f: f(x * y, -1)
        for f in (F.softmax, F.log_softmax, torch.logsumexp, torch.cumsum, torch.var, torch.amax)
    ),
    lambda x, y: F.gelu(x, approximate="tanh") * F.prelu(y, x[0, :, 0, 0]),
    lambda x, y: positive(x).log() + positive(y).rsqrt() + positive(x).pow(y) + 2**x + 1 / positive(y),
    lambda x, y: torch.where(x > y, x / 3, y.clamp(-0.3, 0.4)) + torch.maximum(x * y, y),
    lambda x, y: torch.addcmul(x, x, y, value=0.3).lerp(y, 0.25) - (1 - y),
    lambda x, y: (x * y).max(-1).values + (x * y).min(2, keepdim=True).values.sum(-1),
    lambda x, y: (x * y).sort(-1).values[..., :3] * (x * y).topk(3).values,
    lambda x, y: x.gather(-1, INDICES) * y.index_select(-1, INDICES[0, 0, 0]) + x[..., [1, 4, 4]],
    lambda x, y: x.scatter_add(-1, INDICES, (y * y)[..., :3]) + x.index_add(0, torch.tensor([1, 1]), y[:2]),
    lambda x, y: F.embedding(INDICES, (x * y)[0, 0].T),
    lambda x, y: F.embedding_bag(INDICES.flatten(), (x * y)[0, 0].T, torch.tensor([0, 7, 7, 99]), mode="sum"),
    lambda x, y: torch.cat([x * y, y.roll(1, 0).flip(2)], 1).repeat(1, 1, 2, 1).permute(3, 1, 0, 2),
    lambda x, y: torch.stack((x * y).chunk(2, -1)).repeat_interleave(2, 1).unbind(0)[1],
    lambda x, y: F.pad(x * y, (1, 2), value=0.1)[..., :12] + F.pad(y, (1, 1, 0, 0), "reflect")[..., 2:],
    lambda x, y: x @ y.mT + torch.einsum("bhqd,bhkd->bhqk", x * y, y),
    lambda x, y: F.linear(x, y[0, 0], y[1, 1, :, 0]) + torch.baddbmm(x[0, :, :, :10], x[0], y[0].mT, beta=0.5),
    lambda x, y: x[0, 0] @ y[0, 0, 0] + torch.dot(x[0, 0, 0], y[0, 0, 1]) + torch.outer(x[0, 0, :, 0], y[0, 0, 0]).sum(1),
    lambda x, y: F.conv2d(x, y[:, :4, :3, :3], y[:, 0, 0, 0], stride=2, padding=1, groups=2),
    lambda x, y: F.conv1d(x[0], y[0, :, :, :3], dilation=2) + F.conv3d(x[None], y[None, :, :2, :2, :2]).mean(),
    lambda x, y: F.conv_transpose2d(x, y[:, :, :3, :3].transpose(0, 1), stride=2),
    lambda x, y: F.max_pool2d(x * y, 3, 2) + F.avg_pool2d(x * y, 3, 2) + F.adaptive_avg_pool2d(y, (4, 5)),
    lambda x, y: F.max_pool1d(x[0], 2) + F.avg_pool1d(y[0], 2) * F.adaptive_max_pool2d(x, 2).sum(),
    lambda x, y: F.interpolate(x * y, scale_factor=2) + F.pixel_shuffle(y.repeat(1, 4, 1, 1), 2),
    lambda x, y: F.fold(F.unfold(x * y, 3), (10, 12), 3),
    lambda x, y: F.layer_norm(x, [12], y[0, 0, 0], y[0, 0, 1]) + F.rms_norm(x, [12], y[0, 0, 2], 1e-6),
    lambda x, y: F.group_norm(x, 2, y[0, :, 0, 0], y[0, :, 0, 1]) + F.local_response_norm(x, 3),
    lambda x, y: F.batch_norm(x, None, None, y[0, :, 0, 0], y[0, :, 0, 1], training=True),
    lambda x, y: F.batch_norm(x, y[0, :, 0, 2].detach(), positive(y[0, :, 0, 3]).detach(), y[0, :, 0, 0]),
    lambda x, y: F.scaled_dot_product_attention(x, y, x * y, is_causal=True),
    lambda x, y: F.scaled_dot_product_attention(x, y[:, :2], y[:, 2:4], x[..., :10], enable_gqa=True),
    lambda x, y: (x @ y.mT).masked_fill(x[..., :10] > 1, torch.finfo(x.dtype).min).softmax(-1),
    lambda x, y: F.cross_entropy(x * y, TARGETS, label_smoothing=0.1) + F.mse_loss(x, y),
    lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()) + F.smooth_l1_loss(x, y),
    lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="sum") + F.cosine_similarity(x, y),
    lambda x, y: F.dropout(x, 0.5, training=False) * F.one_hot(TARGETS, 8).movedim(-1, 1) * y,
]  # fmt: skip
TORCH = [
    *DIFFERENTIABLE,
    *map(gradient, DIFFERENTIABLE),
    lambda x, y: (x * y).half().float() + (x * y).bfloat16().to(x.dtype) * 0,
    lambda x, y: (x * y * 20).round().clamp(-128, 127).to(torch.int8),
    lambda x, y: (x * y).argmax(-1) + (x * y).argsort(-1)[..., 0],
    lambda x, y: positive(x).prod(-1) + positive(y).cumprod(-1)[..., 3] + (x * y).cummax(-1).values[..., 3],
    lambda x, y: x.scatter(-1, INDICES[..., :1], y * y) + x.index_put((torch.tensor([1, 1]),), y[:2], True),
    lambda x, y: F.interpolate(x * y, (13, 17), mode="bilinear"),
    lambda x, y: (x * 7).floor() + torch.div(x * 9, positive(y), rounding_mode="floor") + x[x > 0].sum(),
    lambda x, y: torch.nan_to_num(x / y) * x.sign() + torch.var_mean(x * y, 1, keepdim=True)[1],
    in_place,
]  # fmt: skip


def line_of(function):
    inner = (function.__closure__ or [None])[0]
    if inner and callable(inner.cell_contents):
        return f"gradient-{line_of(inner.cell_contents)}"
    named = (function.__defaults__ or [None])[0]
    return getattr(named, "__name__", f"line-{function.__code__.co_firstlineno}")


def require_sharp(reference, x, y):
    """The library's own f32 result passes, and one from inputs that are slightly off does not."""
    benchpy.assert_close(reference(x, y), reference, x, y)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(reference(x * 1.01 + 0.01, y * 0.98), reference, x, y)


@pytest.mark.parametrize("reference", NUMPY, ids=line_of)
def test_numpy_functions_have_rules(reference):
    require_sharp(reference, X, Y)


@pytest.mark.parametrize("reference", TORCH, ids=line_of)
def test_pytorch_operators_have_rules(reference):
    require_sharp(reference, torch.from_numpy(X), torch.from_numpy(Y))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
def test_a_transformer_layer_is_its_own_reference(norm_first, training):
    torch.manual_seed(0)
    options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": norm_first}
    layer, x = (
        nn.TransformerEncoderLayer(256, 4, 1024, **options).train(training),
        torch.randn(2, 50, 256),
    )
    with torch.set_grad_enabled(training):
        benchpy.assert_close(layer(x), layer, x)
        with pytest.raises(AssertionError, match="errors:"):
            benchpy.assert_close(layer(x.bfloat16().float()), layer, x)
    assert layer.linear1.weight.dtype == torch.get_default_dtype() == torch.float32


def test_other_modules_and_tensors_that_the_reference_holds():
    torch.manual_seed(0)
    block = nn.Sequential(
        nn.Conv2d(8, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5)
    )
    x, lstm = torch.from_numpy(X), nn.LSTM(12, 7)
    benchpy.assert_close(block(x), block, x)
    benchpy.assert_close(block.eval()(x), lambda x: block(x), x)
    benchpy.assert_close(lstm(x[0]), lstm, x[0])


def swiglu(g, u):
    return F.silu(g) * u


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_results_round_once_unless_relaxed(dtype):
    g, u = (torch.from_numpy(each).to(dtype) for each in (X, Y))
    benchpy.assert_close(swiglu(g.float(), u.float()).to(dtype), swiglu, g, u)
    with pytest.raises(AssertionError, match='it would pass with acc_mode="relaxed"'):
        benchpy.assert_close(swiglu(g, u), swiglu, g, u)
    benchpy.assert_close(swiglu(g, u), swiglu, g, u, acc_mode="relaxed")


def test_attention_may_round_its_probabilities():
    q, k, v = torch.randn(3, 2, 4, 300, 64, generator=torch.manual_seed(0)).bfloat16()
    attention = F.scaled_dot_product_attention
    benchpy.assert_close(attention(q, k, v), attention, q, k, v)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(attention(q, k[:, :, :-1], v[:, :, :-1]), attention, q, k, v)


def test_numpy_takes_bf16():
    x = X.astype(ml_dtypes.bfloat16)
    benchpy.assert_close(np.tanh(x.astype(np.float32)).astype(x.dtype), np.tanh, x)


@pytest.mark.parametrize(("dtype", "fpmath"), [(np.float16, "tf32"), (ml_dtypes.bfloat16, "bf16")])
def test_a_failure_names_the_fpmath_that_would_pass(dtype, fpmath):
    a, b = X.reshape(60, -1), Y.reshape(-1, 60)
    cut = a.astype(dtype).astype(np.float32) @ b.astype(dtype).astype(np.float32)
    with pytest.raises(AssertionError, match=f'it would pass with fpmath="{fpmath}"'):
        benchpy.assert_close(cut, np.matmul, a, b)
    benchpy.assert_close(cut, np.matmul, a, b, fpmath=fpmath)


def test_a_failure_names_the_tolerance_that_would_pass_and_the_wrong_indices():
    actual = np.exp(X)
    actual[:, 2:5, :, -1] *= 1.001
    with pytest.raises(AssertionError) as failure:
        benchpy.assert_close(actual, np.exp, X)
    *_, where, advice = str(failure.value).splitlines()
    assert "slightly off" in where and "2 to 4" in where and "last" in where
    for setting in advice.removeprefix("it would pass with ").split(" or "):
        name, value = setting.split("=")
        benchpy.assert_close(actual, np.exp, X, **{name: float(value)})
        with pytest.raises(AssertionError, match="errors:"):
            benchpy.assert_close(actual, np.exp, X, **{name: float(value) * 0.8})


def test_several_results_keywords_and_other_arguments():
    def reference(x, parts, *, factor):
        return {"sum": (x * factor).sum(), "both": parts[0] + parts[1]}

    actual = {"sum": (X * 2).sum(), "both": X + Y}
    before = X.copy()
    benchpy.assert_close(actual, reference, X, [X, Y], factor=2)
    benchpy.assert_close((X + 1, Y), lambda x, y: (x.__iadd__(1), y), X, Y)
    assert np.array_equal(X, before)


@pytest.mark.parametrize("terms", [3000, 200_000])
@pytest.mark.parametrize("data", ["constant", "positive", "one large", "mixed"])
def test_a_long_sum_may_be_one_chain(data, terms):
    x = {
        "constant": np.full(terms, 0.1),
        "positive": RNG.random(terms),
        "one large": np.append(1, np.full(terms, 3e-8)),
        "mixed": RNG.standard_normal(terms),
    }[data].astype(np.float32)
    benchpy.assert_close(np.cumsum(x)[-1], np.sum, x)


def test_an_additive_mask_leaves_the_bounds_sharp():
    def reference(x, keep):
        e = np.exp(x + (1 - keep.astype(x.dtype)) * -1e9)
        return e / e.sum(-1, keepdims=True)

    keep = np.arange(12) < 9
    benchpy.assert_close(reference(X, keep), reference, X, keep)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(reference(X, keep) * np.float32(1.0001), reference, X, keep)


def test_within_its_error_of_a_step_either_side_is_right():
    def reference(x):
        return np.where(x / 3 * 3 > x, x, x + 5) + np.floor(x / 7 * 7)

    x = np.arange(300, 400, dtype=np.float32)
    for offset in (-1, 0, 4, 5):
        benchpy.assert_close(2 * x + offset, reference, x)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(2 * x + 20, reference, x)


@pytest.mark.parametrize(
    ("actual", "reference", "options", "message"),
    [
        (X, special.softmax, {}, "cannot derive the bounds"),
        (X * 0, lambda x: x * 0, {}, "would pass as zeros"),
        (X, lambda x: x, {"atol": 100}, "could be off by half its size"),
        (X[0], lambda x: x, {}, r"has the shape \(8, 10, 12\), not \(6, 8, 10, 12\)"),
        ((X, X), lambda x: x, {}, "the reference gives dst, but"),
        (X * np.nan, lambda x: x, {}, "are NaN"),
    ],
)
def test_what_cannot_be_checked_never_passes(actual, reference, options, message):
    with pytest.raises(AssertionError, match=message):
        benchpy.assert_close(actual, reference, X, **options)
    assert np.zeros.__module__ == "numpy" and not hasattr(np.zeros, "__wrapped__")


def test_mistakes_in_the_call():
    with pytest.raises(TypeError, match="the reference function, not its result"):
        benchpy.assert_close(X, X)
    for options in ({"acc_mode": "loose"}, {"fpmath": "f8"}, {"atol": -1}, {"rtol": np.nan}):
        with pytest.raises(benchpy.InputError):
            benchpy.assert_close(X, lambda x: x, X, **options)


def test_a_numpy_reference_needs_no_pytorch():
    code = (
        "import sys, benchpy, numpy as np; x = np.linspace(1, 2, 9, dtype='f4')\n"
        "benchpy.assert_close(np.exp(x), np.exp, x); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
