"""`benchpy.verify` and `benchpy.benchmark`."""

import contextlib
import copy
import functools
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import benchpy
from benchpy.app.closeness import CannotCheck
from benchpy.drivers.functions import arguments


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def tensor(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def rmsnorm(x, weight, eps=1e-6):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight


def right_rmsnorm(x, weight, eps=1e-6):
    return x * weight * (np.einsum("bd,bd->b", x, x)[:, None] / x.shape[1] + eps) ** -0.5


def test_a_right_kernel_passes_with_its_resolution():
    found = benchpy.verify(right_rmsnorm, rmsnorm, normal(8, 64), normal(64), eps=1e-5)
    assert 0 < found.resolution < 1e-4


def test_a_failure_names_its_data_set():
    def misplaced_eps(x, weight):
        return x / (np.sqrt(np.mean(x * x, axis=-1, keepdims=True)) + 1e-6) * weight

    with pytest.raises(AssertionError, match=r"data set: (small|values from 1/16)"):
        benchpy.verify(misplaced_eps, rmsnorm, normal(8, 64) * 30, normal(64))
    with pytest.raises(AssertionError, match="data set: the given values"):
        benchpy.verify(lambda x: x * 1.01, lambda x: x + 0, normal(9))


def test_the_advice_is_in_keywords():
    x = tensor(8, 64).bfloat16()
    chain = lambda x: (x.exp() + 1).log() * x  # noqa: E731
    with pytest.raises(AssertionError, match='it would pass with acc_mode="relaxed"'):
        benchpy.verify(chain, chain, x)
    benchpy.verify(chain, chain, x, acc_mode="relaxed")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_each_float_type_and_results_of_other_kinds(dtype):
    def several(x):
        return {"largest": x.argmax(-1), "is_positive": x > 0, "twice": 2 * x, "first": x[0, 0]}

    benchpy.verify(several, several, normal(5, 7, dtype=dtype))


def test_complex_results_are_checked_in_both_parts():
    benchpy.verify(torch.fft.fft, torch.fft.fft, tensor(3, 16))
    with pytest.raises(AssertionError, match=r"dst\.imag"):
        benchpy.verify(lambda x: torch.fft.fft(x).conj(), torch.fft.fft, tensor(3, 16))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::2, 1:],
        lambda x: x[::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_every_call_has_the_given_strides(view):
    x, seen = view(normal(6, 8)), set()
    benchpy.verify(lambda x: seen.add((x.shape, x.strides)) or x + 1, lambda x: x + 1, x)
    assert seen == {(x.shape, x.strides)}


def test_integers_and_kept_arguments_keep_their_values():
    x, ids, mask = tensor(9, 4), torch.tensor([2**40, 3, 0]), torch.tensor([1.0, 0, 1, 1])

    def reference(x, ids, mask):
        return x[ids % 9] * mask

    def kernel(x, ids, mask):
        assert ids.tolist() == [2**40, 3, 0]
        return torch.where(mask > 0, x[ids % 9], 0)

    for keep in ([2], ["mask"], "mask", -1):
        benchpy.verify(kernel, reference, x, ids, mask, keep=keep)
    with pytest.raises(AssertionError):
        benchpy.verify(kernel, reference, x, ids, mask)
    with pytest.raises(benchpy.InputError, match="no argument 'msak'; did you mean mask"):
        benchpy.verify(kernel, reference, x, ids, mask, keep=["msak"])


def append(cache, new, at):
    cache[at] = new


@pytest.mark.parametrize("make", [normal, tensor])
def test_an_argument_that_the_reference_writes_is_an_output(make):
    cache, new = make(6, 4), make(4, seed=1)
    before = copy.deepcopy(cache)
    benchpy.verify(append, append, cache, new, 2)
    with pytest.raises(AssertionError, match="cache"):
        benchpy.verify(lambda cache, new, at: append(cache, new, at + 1), append, cache, new, 2)
    assert (cache == before).all()


def test_a_write_counts_even_if_it_leaves_the_given_values_as_they_are():
    benchpy.verify(torch.relu_, torch.relu_, tensor(9).abs())
    clip = lambda x: np.maximum(x, 0, out=x)  # noqa: E731
    benchpy.verify(clip, clip, np.abs(normal(9)))


def test_a_kernel_must_leave_the_other_arguments_alone():
    x = tensor(9)
    before = x.clone()
    with pytest.raises(AssertionError, match="changed its argument x"):
        benchpy.verify(lambda x: x.mul_(2), lambda x: 2 * x, x)
    assert x.equal(before)


def test_a_kernel_that_keeps_its_first_result_fails():
    kept = {}
    with pytest.raises(AssertionError):
        benchpy.verify(lambda x: kept.setdefault(0, np.exp(x)), np.exp, normal(9))


def test_data_that_the_reference_refuses_fails_nobody():
    a = tensor(6, 6)
    benchpy.verify(torch.linalg.cholesky, torch.linalg.cholesky, a @ a.T + 6 * torch.eye(6))
    benchpy.verify(lambda x: x[x > 0], lambda x: x[x > 0], normal(20))
    benchpy.verify(np.log, np.log, np.abs(normal(20)))


def test_what_cannot_be_checked_says_so():
    with pytest.raises(CannotCheck, match="random"):
        benchpy.verify(F.dropout, F.dropout, tensor(9))
    with pytest.raises(CannotCheck, match="the reference raised ZeroDivisionError"):
        benchpy.verify(np.exp, lambda x: 1 / 0, normal(9))
    with pytest.raises(ZeroDivisionError):
        benchpy.verify(lambda x: 1 / 0, np.exp, normal(9))
    with pytest.raises(AssertionError, match="narrower"):
        benchpy.verify(lambda x: x.exp().bfloat16(), torch.exp, tensor(9))
    with pytest.raises(AssertionError, match="shape"):
        benchpy.verify(lambda x: x[1:], np.copy, normal(9))


def test_modules_keep_their_state_and_have_their_parameters_gradients_checked():
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.BatchNorm1d(6))
    kernel, x = copy.deepcopy(reference), tensor(16, 8)
    benchpy.verify(kernel, reference, x, grad=True)
    for module in (kernel, reference):
        assert not module[2].running_mean.any() and module[0].weight.grad is None
    kernel[0].weight.register_hook(lambda gradient: gradient * 1.01)
    benchpy.verify(kernel, reference, x)
    with pytest.raises(AssertionError, match=r"0\.weight\.grad"):
        benchpy.verify(kernel, reference, x, grad=True)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_backward_pass_of_ones_own(is_wrong):
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x.sigmoid()

        @staticmethod
        def backward(ctx, gradient):
            (x,) = ctx.saved_tensors
            return gradient * x.sigmoid() * (1 + x * (1 - x.sigmoid()) * (not is_wrong))

    check = functools.partial(benchpy.verify, Silu.apply, F.silu, tensor(4, 9), grad=True)
    with pytest.raises(AssertionError, match="grad") if is_wrong else contextlib.nullcontext():
        check()


@pytest.mark.parametrize("depth", [32, 128])
def test_the_gradients_of_flash_attention(depth):
    flash = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    benchpy.verify(flash, flash, *(tensor(2, 4, 16, depth, seed=n) for n in range(3)), grad=True)


def test_tensors_on_a_device_are_copied_there(monkeypatch):
    """PyTorch takes cpu:0 for a device of its own, which stands for a GPU here."""
    slot = arguments.Slot
    monkeypatch.setattr(
        arguments.Slot, "__init__", functools.partialmethod(_on_device, slot.__init__)
    )
    benchpy.verify(append, append, tensor(6, 4), tensor(4, seed=1), 2)
    assert benchpy.benchmark(torch.exp, torch.exp, tensor(6, 4).T).kernel_ms > 0
    with pytest.raises(AssertionError, match="changed its argument x"):
        benchpy.verify(lambda x: x.mul_(2), lambda x: 2 * x, tensor(9))


def _on_device(self, initialize, *fields):
    initialize(self, *fields[:-1], "cpu:0")


def test_a_benchmark_has_its_figures_and_prints_them():
    calls = []
    found = benchpy.benchmark(np.exp, np.exp, normal(99), baseline=lambda x: calls.append(x))
    assert calls and 0 <= found.speedup_low < found.speedup < found.speedup_high
    assert found.kernel_ms > 0 and found.baseline_ms > 0 and found.resolution > 0
    assert [line.split()[0] for line in str(found).splitlines()][:4] == [
        *("kernel", "baseline", "speedup", "resolution")
    ]


@pytest.mark.parametrize("shortcut", [lambda latest: latest, np.zeros_like])
def test_a_kernel_that_does_less_once_it_is_timed_fails(shortcut):
    results = []

    def kernel(x):
        if len(results) < 40:
            time.sleep(0.001)
            results.append(np.exp(x))
            return results[-1]
        return shortcut(results[-1])

    with pytest.raises(AssertionError, match="after timing"):
        benchpy.benchmark(kernel, np.exp, normal(77))
