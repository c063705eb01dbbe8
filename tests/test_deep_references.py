"""Bounds stay tight at any depth."""

import tracemalloc

import models
import pytest
import torch

import benchpy

RELAXED = {"acc_mode": "relaxed"}
NO_ROPE, GELU, EPS = "no RoPE", "GELU in the last layer", "eps 1e-3 in one norm"


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def require_sharp(model, x, bugs, **options):
    benchpy.assert_close(model(x), model, x, **options)
    for bug in bugs:
        with pytest.raises(AssertionError, match="errors:"):
            benchpy.assert_close(model(x, bug), model, x, **options)


@pytest.mark.parametrize("width", [128, pytest.param(512, marks=pytest.mark.full)])
def test_a_llama_of_16_layers_in_f32(width):
    require_sharp(models.Llama(16, width), torch.randn(1, 32, width), [NO_ROPE, GELU, EPS])


@pytest.mark.full
def test_a_llama_of_16_layers_in_bf16():
    model, x = models.Llama(16).bfloat16(), torch.randn(1, 32, 512).bfloat16()
    require_sharp(model, x, [NO_ROPE, GELU], **RELAXED)
    rounded_once = model.float()(x.float()).bfloat16()
    benchpy.assert_close(rounded_once, model.bfloat16(), x, **RELAXED)


def test_a_llama_of_2_layers_in_bf16():
    model, x = models.Llama(2).bfloat16(), torch.randn(1, 32, 512).bfloat16()
    require_sharp(model, x, [NO_ROPE, GELU], **RELAXED)


def test_a_resnet_in_training_mode():
    model, x = models.ResNet18(16), torch.randn(4, 3, 64, 64)
    require_sharp(model, x, [EPS])
    actual, means = model(x), model.body[1].running_mean.clone()
    benchpy.assert_close(actual, model, x)
    assert torch.equal(model.body[1].running_mean, means)


def test_five_newton_schulz_steps():
    bug = "a coefficient 0.1% off in one step"
    require_sharp(models.newton_schulz, torch.randn(128, 256), [bug])


@pytest.mark.full
def test_an_lstm_of_200_steps():
    bug = "the cell state is lost at one step"
    require_sharp(models.Lstm(16, 16), torch.randn(200, 2, 16), [bug])


@pytest.mark.parametrize(("dtype", "options"), [(torch.float32, {}), (torch.bfloat16, RELAXED)])
def test_a_mixture_of_experts(dtype, options):
    block, x = models.Experts(16, 4, 64).to(dtype), torch.randn(32, 64).to(dtype)
    require_sharp(block, x, ["the best expert is skipped"], **options)


def test_a_verdict_repeats():
    model, x, reports = models.Llama(1, 64), torch.randn(1, 8, 64), set()
    for seed in range(2):
        torch.manual_seed(seed)
        with pytest.raises(AssertionError) as failure:
            benchpy.assert_close(model(x, EPS), model, x)
        reports.add(str(failure.value))
    assert len(reports) == 1


def test_memory_does_not_grow_with_depth():
    def peak(layers):
        model, x = models.Llama(layers, 128), torch.randn(1, 32, 128)
        tracemalloc.start()
        benchpy.assert_close(model(x), model, x)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # Imports and tables.
    assert peak(8) < 1.2 * peak(2)
