"""A reference computes in float64, but its own types count: casts, limits and the result's type."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import benchpy

X, Y = torch.randn(2, 64, 128, generator=torch.manual_seed(0))
E4M3, E5M2, BF16 = torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16


def require_fails(actual, reference, *arguments, message="errors:", **options):
    with pytest.raises(AssertionError, match=message):
        benchpy.assert_close(actual, reference, *arguments, **options)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, torch.float8_e4m3fnuz])
@pytest.mark.parametrize("scale", [1, 1.7])
def test_a_pytorch_cast_to_f8_counts(dtype, scale):
    def reference(x):
        return (x * scale).to(dtype).float()

    benchpy.assert_close(reference(X), reference, X)
    require_fails(X * scale, reference, X)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float4_e2m1fn"])
def test_a_numpy_cast_to_8_bits_or_fewer_counts(name):
    def reference(x):
        return (x * 1.1).astype(getattr(ml_dtypes, name)).astype(np.float32)

    x = X.numpy()
    benchpy.assert_close(reference(x), reference, x)
    require_fails(x * 1.1, reference, x)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_block_format_shares_a_power_of_two(library):
    def with_numpy(x, rounded=np.floor):
        blocks = x.reshape(-1, 32)
        scale = np.exp2(rounded(np.log2(np.abs(blocks).max(1, keepdims=True))) - 2)
        scale = scale.astype(ml_dtypes.float8_e8m0fnu).astype(np.float32)
        return (blocks / scale).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(x.dtype) * scale

    def with_torch(x, rounded=torch.floor):
        blocks = x.reshape(-1, 32)
        scale = torch.exp2(rounded(blocks.abs().amax(1, True).log2()) - 8)
        scale = scale.to(torch.float8_e8m0fnu).float()
        return (blocks / scale).clamp(-448, 448).to(E4M3).float() * scale

    reference, x, ceil = with_torch, X, torch.ceil
    if library == "numpy":
        reference, x, ceil = with_numpy, X.numpy(), np.ceil
    benchpy.assert_close(reference(x), reference, x)
    require_fails(reference(x, ceil), reference, x)
    require_fails(x.reshape(-1, 32), reference, x)


def test_a_result_in_f8_is_checked():
    def reference(x):
        return (x * 1.3).to(E4M3)

    benchpy.assert_close(reference(X), reference, X)
    next_up = (reference(X).view(torch.uint8) + 1).view(E4M3)
    require_fails(next_up, reference, X)
    require_fails((X * 1.3).to(E5M2), reference, X, message="narrower")


def test_a_default_eps_is_that_of_the_users_type():
    norm, x = nn.RMSNorm(128), X * 0.1
    benchpy.assert_close(norm(x), norm, x)
    require_fails(F.rms_norm(x, [128], eps=0), norm, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_limits_are_those_of_the_users_type(dtype):
    def reference(x):
        return x * (torch.finfo(x.dtype).eps * 4096), torch.nan_to_num(x / (x > 0))

    x = X.to(dtype)
    benchpy.assert_close(reference(x), reference, x)
    require_fails((reference(x)[0], reference(x)[1].clamp(min=-1000)), reference, x)
    benchpy.assert_close(by_eps(x.numpy()), by_eps, x.numpy())


def by_eps(x):
    return x * (np.finfo(x.dtype).eps * 4096)


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x.sum(-1, dtype=BF16).float(),
        lambda x: torch.empty_like(x, dtype=BF16).copy_(x).float(),
        lambda x: x * torch.full([128], 0.1, dtype=BF16),
        lambda x: x * (x > 0).any(dim=()),
        lambda x: x * torch.logspace(-3, 7, 128),
        lambda x: x.norm(dim=-1, dtype=torch.float64),
        lambda x: x.softmax(-1, BF16).float(),
    ],
)
def test_a_type_that_an_operator_names_counts(reference):
    benchpy.assert_close(reference(X), reference, X)
    require_fails(reference(X) * 1.1, reference, X)


def test_a_quotient_is_rounded_as_the_reference_says():
    def reference(x, mode="trunc"):
        return torch.div(x, 0.3, rounding_mode=mode)

    benchpy.assert_close(reference(X), reference, X)
    require_fails(reference(X, "floor"), reference, X)
    require_fails(reference(X) + 1, reference, X)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, E4M3, torch.int8])
def test_a_kernel_cannot_choose_a_narrower_result(dtype):
    require_fails(X.exp().to(dtype), torch.exp, X, message="cast to it in the reference")
    benchpy.assert_close(X.exp().to(dtype), lambda x: x.exp().to(dtype), X)


def test_a_result_may_have_the_type_of_any_float_argument():
    benchpy.assert_close((X.to(BF16) * Y).to(BF16), torch.mul, X.to(BF16), Y)


def test_bits_are_those_of_the_users_type():
    def reference(x, kept=16):
        return ((x.view(torch.int32) >> kept) << kept).view(torch.float32)

    benchpy.assert_close(reference(X), reference, X)
    require_fails(reference(X, 15), reference, X)


def test_a_scaled_product_of_f8():
    def reference(a, b, scale):
        return torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.float32)

    given = X.to(E4M3), Y.to(E4M3), torch.tensor(0.3)
    product = given[0].float() @ given[1].float().T * 0.09
    benchpy.assert_close(product, reference, *given)
    require_fails(product * 1.001, reference, *given)


def eager_mlp(x, w):
    return F.gelu(x @ w.T) @ w


def written_out_attention(x, w):
    return (x @ w.T / 128**0.5).softmax(-1) @ w


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (eager_mlp, eager_mlp),
        (
            lambda x, w: F.scaled_dot_product_attention(*(y[None, None] for y in (x, w, w)))[0, 0],
            written_out_attention,
        ),
    ],
)
def test_the_hint_for_narrow_intermediates_is_relaxed(kernel, reference):
    x, w = X.to(BF16), Y.to(BF16)
    require_fails(kernel(x, w), reference, x, w, message='would pass with acc_mode="relaxed"$')
    benchpy.assert_close(kernel(x, w), reference, x, w, acc_mode="relaxed")


@pytest.mark.parametrize("seed", range(10))
def test_gradients_of_sharp_attention_in_bf16(seed):
    def gradients(q, k, v, seed):
        with torch.enable_grad():
            given = [each.detach().requires_grad_() for each in (q, k, v)]
            return torch.autograd.grad(F.scaled_dot_product_attention(*given), given, seed)

    q, *others = torch.randn(4, 1, 2, 96, 64, generator=torch.manual_seed(seed)).to(BF16)
    benchpy.assert_close(gradients(q * 4, *others), gradients, q * 4, *others)


def test_under_relaxed_the_reference_as_it_runs_passes():
    def chain(x):
        return sum(x.reshape(-1, 8).abs().unbind())  # Its sum stalls at 256 in bf16.

    x = X.to(BF16)
    benchpy.assert_close(chain(x), chain, x, acc_mode="relaxed")
    require_fails(chain(x), chain, x)
