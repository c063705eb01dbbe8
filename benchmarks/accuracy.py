"""Measures the errors of the element-wise functions, and how close kernels come to bounds."""

import numpy as np

from benchmarks.command import print_table, rows_of
from benchpy import backends
from benchpy.devices.device import Placement
from benchpy.grammar.attributes import ELTWISE_ALGORITHMS
from benchpy.harness.check.context import GuardedContext, Resources
from benchpy.kernels import isa as instruction_sets
from benchpy.reference import eltwise
from benchpy.syntax.job import read_problem
from benchpy.tensors.dtypes import Array

_PARAMETERS = {
    **dict.fromkeys(("elu", "soft_relu", "swish"), (1, 0)),
    **dict.fromkeys(("hardsigmoid", "hardswish"), (0.25, 0.5)),
    **dict.fromkeys(("linear", "clip", "clip_v2"), (-0.75, 1.5)),
    "relu": (0.375, 0),
    "pow": (1, 2.375),
}
_BACKENDS = ("native", "onednn", "torch")
_PASSES = "--dir=FWD_D,BWD_D"
_MARGINS = {
    "conv, direct": "--conv --dir=FWD_B,BWD_D,BWD_WB",
    "conv, Winograd": "--conv --alg=wino --dir=FWD_B,BWD_D,BWD_WB",
    "pool, averages": f"--pool {_PASSES} --alg=avg_p,avg_np",
    "lrn": f"--lrn {_PASSES}",
    "bnorm": "--bnorm --dir=FWD_D,BWD_DW",
    "deconv": "--deconv --dir=FWD_B,BWD_D,BWD_WB",
    "ip": "--ip --dir=FWD_B,BWD_D,BWD_WB",
    "softmax": f"--softmax {_PASSES} --alg=SOFTMAX,LOGSOFTMAX",
    "sum": "--sum --scales=0.3",
    "lnorm": "--lnorm --dir=FWD_D,BWD_DW",
    "gnorm": "--gnorm --dir=FWD_D,BWD_DW",
    "reduction": "--reduction --alg=mean",
    "rnn": "--rnn --prop=FWD_I,BWD_DW",
}


def report_margins() -> None:
    table = []
    for title, words in _MARGINS.items():
        rows = rows_of(f"--backend={','.join(_BACKENDS)} --mode=C {words} edge {words} speed")
        worst = rows[rows.status == "PASSED"].groupby("backend").error_ratio.max()
        figures = {each: f"{worst[each]:.2f}" if each in worst else "" for each in _BACKENDS}
        table.append({"Driver": title} | figures)
    print("### margins\n")
    print_table(table)


def report_functions() -> None:
    sweep = np.arange(0, 2**32, 1021, dtype=np.uint32).view(np.float32)
    sweep = sweep[np.isfinite(sweep)]
    table = []
    for name in (each for each in ELTWISE_ALGORITHMS if not each.endswith("_dst")):
        parameters = _PARAMETERS.get(name, (0, 0))
        value, value_absolute = _worst_errors(name, "FWD_D", sweep, *parameters)
        ulp, absolute = (
            _worst_errors(name, "BWD_D", sweep, *parameters) if name != "round" else ("", "")
        )
        shown = ", ".join(f"{each:g}" for each in parameters) if name in _PARAMETERS else ""
        table.append(
            {
                "Function": name,
                "alpha, beta": shown,
                "ulp": value,
                "abs": value_absolute,
                "Derivative, ulp": ulp,
                "Derivative, abs": absolute,
            }
        )
    print("### accuracy\n")
    print_table(table)


def _worst_errors(
    name: str, direction: str, src: Array, alpha: float, beta: float
) -> tuple[str, str]:
    exact = (eltwise.derivative if direction == "BWD_D" else eltwise.forward)(
        name, src, alpha, beta
    )
    kept = (np.abs(exact) >= 2.0**-120) & (np.abs(exact) <= np.finfo(np.float32).max)
    src, exact = src[kept], exact[kept]
    words = f"--eltwise --dir={direction} --alg={name} --alpha={alpha} --beta={beta} {src.size}"
    problem, inputs = read_problem(words.split()), {"src": src, "diff_dst": np.ones_like(src)}
    errors = np.zeros_like(exact)
    for isa in instruction_sets.supported():
        context = GuardedContext(problem, inputs, Resources(1, isa), Placement.FLUSH_END)
        plan = backends.load("native", isa).prepare(problem, inputs, context)
        plan.run()
        (got,) = plan.outputs().values()
        errors = np.maximum(errors, np.abs(got - exact))
    ulp = (errors / np.ldexp(1.0, np.frexp(exact)[1] - 24)).max()
    absolute = (errors / np.maximum(1, np.abs(exact))).max() * 2**24
    return f"{ulp:.1f}" if ulp < 1000 else "over 1,000", f"{absolute:.1f}"
