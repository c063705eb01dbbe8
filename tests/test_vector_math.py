"""The element-wise kernels over every magnitude of f32, with its infinities, NaN and zeros."""

import numpy as np
import pytest
from in_process import native_outputs
from support import ISAS, problems

from benchpy.harness.check.compare import ErrorTally
from benchpy.reference import eltwise
from benchpy.syntax.batch import BUNDLED

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 3.4028235e38, -3.4028235e38, 1e-45, -1e-45]
SWEEP = np.concatenate(
    [np.arange(0, 2**32, 65521, dtype=np.uint32).view(np.float32), np.float32(SPECIALS)]
)
SWEEP[np.isnan(SWEEP)] = np.nan  # No signalling ones.
WORDS = (BUNDLED / "eltwise" / "algorithms").read_text().replace("edge\n", f"{SWEEP.size}\n")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D"])
def test_every_magnitude_is_within_the_bound(tmp_path, direction, isa):
    (tmp_path / "sweep").write_text(WORDS + f"--alpha=0 --alg=linear,swish,hardswish {SWEEP.size}")
    failures = []
    for problem in problems(["--eltwise", f"--dir={direction}", tmp_path / "sweep"]):
        if problem.why_invalid():
            continue
        inputs = {problem.data_name: SWEEP, "diff_dst": np.ones_like(SWEEP)}
        (output,) = native_outputs(problem, inputs, isa).values()
        comparison = ErrorTally()
        with np.errstate(all="ignore"):
            for expected in problem.expect(inputs, exact=False):
                comparison.add(expected, output)
        failures += [f"{problem} at {SWEEP[x.flat_index]}: {x}" for x in comparison.worst[:1]]
        assert np.isnan(output[np.isnan(SWEEP)]).all(), problem
    assert failures == []


@pytest.mark.parametrize(
    ("algorithm", "alpha", "limits"),
    [
        ("relu", 0, [0, np.inf]),
        ("elu", 2, [-2, np.inf]),
        ("tanh", 0, [-1, 1]),
        ("logistic", 0, [0, 1]),
        ("soft_relu", 1, [0, np.inf]),
        ("swish", -1, [-np.inf, 0]),
        ("mish", 0, [0, np.inf]),
        ("gelu_erf", 0, [0, np.inf]),
        ("gelu_tanh", 0, [0, np.inf]),
        ("hardswish", 1, [0, np.inf]),
    ],
)
def test_infinities_give_the_limit(algorithm, alpha, limits):
    src = np.float32([-np.inf, np.inf])
    (problem,) = problems(f"--eltwise --alg={algorithm} --alpha={alpha} 2")
    assert eltwise.forward(algorithm, src, alpha).tolist() == limits
    assert native_outputs(problem, {"src": src})["dst"].tolist() == limits
