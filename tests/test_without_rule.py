"""An operation without a rule is checked if it runs in float64, and otherwise refused by name."""

from collections import Counter

import numpy as np
import operators
import pytest
import torch
from scipy import special
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention

import benchpy

X = torch.randn(24, 24, generator=torch.manual_seed(0))


@torch.library.custom_op("tests::swish", mutates_args=())
def swish(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * special.expit(x.numpy()))


@torch.library.custom_op("tests::only_f32", mutates_args=())
def only_f32(x: torch.Tensor) -> torch.Tensor:
    return x @ torch.eye(24, dtype=torch.float32)


def clipped_into(x):
    z = np.zeros_like(x)
    np.clip(x * 3, -1, 2, out=z)
    return z


def contracted_into(x):
    z = np.zeros_like(x)
    np.einsum("ij,jk", x, x, out=z)
    return z


TORCH = {
    "digamma": lambda x: torch.digamma(x.abs() + 0.1),
    "i0": torch.i0,
    "frexp": lambda x: torch.frexp(x * 3).mantissa,
    "histc": lambda x: torch.histc(x, 8, -2, 2),
    "fft": lambda x: torch.fft.rfft(x).abs(),
    "solve": lambda x: torch.linalg.solve(x + 9 * torch.eye(24), x),
    "singular values": torch.linalg.svdvals,
    "torch.library": lambda x: swish(x * 3) @ x,
    "a Python number": lambda x: x * x.abs().max().item(),
}
NUMPY = {
    "digamma": lambda x: special.digamma(abs(x) + 0.1),
    "fft": np.fft.fft,
    "pinv": lambda x: np.linalg.pinv(x[:8]),
    "where=": lambda x: np.sum(x, 0, where=x > 0),
    "prepend=": lambda x: np.diff(x, prepend=7),
    "initial=": lambda x: np.max(x, 0, initial=2),
    "out= of clip": clipped_into,
    "out= of einsum": contracted_into,
    "a Python number": lambda x: x * float(x.max()),
}


@pytest.mark.parametrize(
    ("reference", "x"),
    [pytest.param(each, X, id=f"torch {name}") for name, each in TORCH.items()]
    + [pytest.param(each, X.numpy(), id=f"numpy {name}") for name, each in NUMPY.items()],
)
def test_it_is_checked(reference, x):
    benchpy.assert_close(reference(x), reference, x)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close(reference(x) * 1.001, reference, x)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (only_f32, "tests::only_f32 has no rule, and does not run in float64.*let it take"),
        (lambda x: x + torch.randn(24), "randn gives random numbers; pass them as an argument"),
        (lambda x: F.dropout(x, 0.5), "gives random numbers"),
        (lambda x: flex_attention(*[x[None, None]] * 3)[0, 0], "flex_attention.*write it out"),
        (lambda x: x.to_sparse().to_dense(), "sparse.*dense"),
        (lambda x: torch.linalg.svd(x).U, "either sign; check their product"),
    ],
)
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_it_is_refused_with_the_way_out(reference, message):
    with pytest.raises(benchpy.InputError, match=message):
        benchpy.assert_close(X * 0, reference, X)


def test_logsumexp_may_be_a_chain_of_logaddexp():
    x = torch.randn(16, 4096, generator=torch.manual_seed(0))
    chain = np.logaddexp.reduce(x.numpy(), 1)
    benchpy.assert_close(torch.from_numpy(chain), lambda x: x.logsumexp(1), x)


def test_pytorchs_own_samples():
    wrong = Counter()
    statuses = {x.full_name: operators.judged(x, 2, wrong) for x in operators.operators()[::12]}
    allowed = operators.PASSED, operators.REFUSED
    assert {name: each for name, each in statuses.items() if each[0] not in allowed} == {}
    assert sum(status == operators.PASSED for status, _ in statuses.values()) > 0.85 * len(statuses)
    assert wrong[True] > 0.95 * wrong.total()
