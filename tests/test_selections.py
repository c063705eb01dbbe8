"""A selection may have several right answers. What follows it is judged by the kernel's."""

import models
import numpy as np
import pytest
import torch
from support import some_quick

import benchpy

X = torch.randn(64, 256, generator=torch.manual_seed(0))
# Nearly every row has ties among its largest values.
TIED = (X * 2).round().bfloat16()


def require_fails(actual, reference, *arguments, **options):
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(actual, reference, *arguments, **options)


def from_the_end(x):
    """Sorted downwards, with ties broken the other way."""
    values, indices = x.flip(-1).sort(descending=True, stable=True)
    return values, x.size(-1) - 1 - indices


def top_8(x):
    return tuple(x.topk(8))


def test_any_tie_may_be_broken_either_way():
    values, indices = from_the_end(TIED)
    assert not torch.equal(indices[:, 0], TIED.argmax(-1))
    benchpy.assert_close(indices[:, 0], lambda x: x.argmax(-1), TIED)
    benchpy.assert_close((values[:, :8], indices[:, :8]), top_8, TIED)
    benchpy.assert_close(indices, lambda x: x.argsort(descending=True), TIED)
    benchpy.assert_close(indices.numpy(), lambda x: np.argsort(-x), TIED.float().numpy())


def test_a_stable_sort_keeps_the_order_of_ties():
    require_fails(from_the_end(TIED)[1], lambda x: x.argsort(descending=True, stable=True), TIED)


@pytest.mark.parametrize("fault", ["-1", "past the end", "a smaller value", "twice"])
def test_only_an_allowed_index_passes_at_a_tie(fault):
    values, indices = top_8(TIED)
    row = int((values[:, 0] == values[:, 1]).nonzero()[0])
    wrong = {"-1": -1, "past the end": 256, "a smaller value": TIED[row].argmin()}
    indices[row, 0] = wrong.get(fault, indices[row, 1])
    require_fails((values, indices), top_8, TIED)
    if fault in wrong:
        require_fails(indices[:, 0], lambda x: x.argmax(-1), TIED)


def test_an_unsorted_top_k_is_a_set():
    def reference(x):
        return x.topk(8, sorted=False).indices

    benchpy.assert_close(X.topk(8).indices.flip(-1), reference, X)
    require_fails(X.topk(9).indices[:, 1:], reference, X)


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_nan_is_selected(convert, name):
    def reference(x):
        return getattr(x * 3, name)(-1)

    x = X.clone()
    x[5, 77] = torch.nan
    benchpy.assert_close(reference(convert(x)), reference, convert(x))
    require_fails(reference(convert(X)), reference, convert(x))


def test_a_gradient_shows_which_of_many_ties_were_chosen():
    def gradient(x, seed, select=top_8):
        return torch.zeros_like(x).scatter(-1, select(x)[1][:, :8], seed)

    x, seed = X.sign(), X[:, :8]
    benchpy.assert_close(gradient(x, seed, from_the_end), gradient, x, seed)
    require_fails(gradient(-x, seed, from_the_end), gradient, x, seed)


def test_what_follows_a_tie_takes_one_of_its_sides():
    def reference(x, table):
        return table[x.argmax(-1)] * 1.1

    table = torch.randn(256, 32, generator=torch.manual_seed(1))
    first, last = reference(TIED, table), table[from_the_end(TIED)[1][:, 0]] * 1.1
    benchpy.assert_close(last, reference, TIED, table)
    require_fails((first + last) / 2, reference, TIED, table)


@pytest.mark.parametrize("seed", some_quick(range(6), 3))
def test_a_router_in_bf16_may_choose_as_one_in_f32_does(seed):
    torch.manual_seed(seed)
    block, x = models.Experts(width=32).bfloat16(), torch.randn(32, 32).bfloat16()
    with torch.no_grad():
        eager, fused = block(x), block.float()(x.float()).bfloat16()
    benchpy.assert_close(eager, block.bfloat16(), x, acc_mode="relaxed")
    benchpy.assert_close(fused, block, x)
    # The reference as it runs does not stand in for this one: its result is rounded differently.
    benchpy.assert_close(eager.float() * 1.004, lambda x: block(x).float(), x, acc_mode="relaxed")
