"""Compares the Triton kernels with PyTorch's and with a copy, on tensors far larger than L2."""

from collections.abc import Iterator
from statistics import geometric_mean

import pandas as pd

import benchpy
from benchmarks.command import print_table, rows_of

# Over four times the L2 cache of an H100 or an H200.
_LEAST_BYTES = 1 << 28
_BOTH = "--dir=FWD_D,BWD_D --tag=abx,axb"
# {0} is the type, and each problem has a batch of one.
_SETS = {
    "pool": f"--dt={{0}} {_BOTH} mb1ic64ih112kh3sh2ph1 mb1ic128ih112kh2sh2"
    " --alg=avg_np mb1ic768ih17kh3ph1 mb1ic2048ih7kh7ph0",
    "lrn": f"--dt={{0}} {_BOTH} mb1ic96ih55alpha0.0001 mb1ic192ih56",
    "bnorm": "--dt={0} --dir=FWD_D,BWD_DW --tag=abx,axb --flags=CH mb1ic64ih112 mb1ic1024ih14",
    "eltwise": "--dt={0} --dir=FWD_D,BWD_D --alg=relu,tanh,gelu_erf 1x64x56x56",
    "softmax": "--sdt={0} --ddt={0} --dir=FWD_D,BWD_D 1x1000 1x32000 1x21x256x256"
    " --axis=3 1x12x197x197",
    "lnorm": "--dt={0} --ss_dt={0} --dir=FWD_D,BWD_DW --flags=CH 1x768 --flags=CM 1x4096",
    "reorder": "--sdt={0} --ddt={0} --dtag=axb 1x96x55x55 --dtag=ba 1x8192"
    " --stag=axb --dtag=abx 1x256x56x56",
}
_OPTIONS = "--engine=gpu --mode=P --max-ms-per-prb=10"
# Without it, PyTorch skips what takes several operators in 16 bits.
_RELAXED = " --attr-acc-mode=relaxed"


def problems(driver: str, dtype: str) -> Iterator[str]:
    """The set's problems, each with the batch that makes its largest tensor large enough."""
    for problem in benchpy.cases(f"--{driver} {_SETS[driver].format(dtype)}"):
        largest = max(spec.nbytes for spec in problem.tensors().values())
        options, _, shape = str(problem).rpartition(" ")
        yield f"{options} {shape.replace('1', str(-(-_LEAST_BYTES // largest)), 1)}"


def report(copy_gbps: float) -> None:
    words = [each for name in _SETS for dt in ("f32", "bf16") for each in problems(name, dt)]
    relaxed = [each.replace(" ", f"{_RELAXED} ", 1) for each in words]
    rows = rows_of(f"--backend=triton,torch {_OPTIONS} {' '.join(relaxed)}").set_index("problem")
    ours, theirs = (rows[rows.backend == name] for name in ("triton", "torch"))
    cases = ours.assign(share=ours.gbps / copy_gbps, ratio=theirs.time_min_ms / ours.time_min_ms)
    print_table(
        [
            {
                "Problem": f"`{str(problem).replace(_RELAXED, '')}`",
                "GB/s": f"{row.gbps:.0f}",
                "Share of a copy": f"{row.share:.0%}",
                "Against PyTorch": f"{row.ratio:.2f}x",
            }
            for problem, row in cases.iterrows()
        ]
    )
    groups = [*cases.groupby("driver", sort=False), ("all", cases)]
    print_table([{"Driver": str(name)} | _summary(group) for name, group in groups])


def _summary(cases: pd.DataFrame) -> dict[str, str]:
    ratios = cases.ratio.dropna()
    return {
        "Cases": str(len(cases)),
        "Share of a copy": f"{geometric_mean(cases.share):.0%}",
        "Worst share": f"{cases.share.min():.0%}",
        "Against PyTorch": f"{geometric_mean(ratios):.2f}x",
        "Worst": f"{ratios.min():.2f}x",
    }
