"""What derived bounds make of right and wrong kernels, beside fixed tolerances.

`make bench SETS=ops` prints the manual's tables with this. The tests run smaller parts of it.
"""

import sys
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter

import bugs
import numpy as np
import op_kernels

import benchpy
from benchpy.backends.protocol import Backend
from benchpy.backends.torch.binding import as_torch
from benchpy.harness.check.checker import Checker
from benchpy.harness.check.context import Resources
from benchpy.harness.fuzzing import Fuzzer
from benchpy.harness.trial import Trial
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.fills import as_type

OPS = f"--ops={Path(__file__).with_name('references.py')}"
RELAXED = "--attr-acc-mode=relaxed"
# Which kernels of op_kernels.py must pass under which options.
RIGHT = {
    "f32, PyTorch": ("torch", "--dt=f32"),
    "f32, by hand": ("by_hand", "--dt=f32 --dir=FWD_D"),
    "bf16, rounded once": ("torch", "--dt=bf16"),
    "f16, rounded once": ("by_hand", "--dt=f16 --dir=FWD_D"),
    "bf16, eager, relaxed": ("eager", f"--dt=bf16 {RELAXED}"),
    "f16, eager, relaxed": ("eager", f"--dt=f16 {RELAXED}"),
}
# atol and rtol by type. The last row is torch.testing.assert_close's.
TOLERANCES = {
    "`allclose` at 1e-2": {"f32": (1e-2, 1e-2), "bf16": (1e-2, 1e-2)},
    "`allclose` at 1e-4": {"f32": (1e-4, 1e-4), "bf16": (1e-4, 1e-4)},
    "PyTorch's defaults": {"f32": (1e-5, 1.3e-6), "bf16": (1e-5, 1.6e-2)},
}


def problem_of(op, options="", name=""):
    (problem,) = benchpy.cases(f"{OPS} --{op} {options} {bugs.SHAPES[op]}_n{name}")
    return problem


def verdict_of(problem, kind, fills=("default",)):
    backend = Backend(kind, partial(op_kernels.prepare, kind=kind))
    checker = Checker(backend, problem, Resources(1, "generic"))
    try:
        Trial(checker, 0, fills).check()
    except Exception as error:
        return checker.failure(error)
    return checker.verdict()


def fuzzed(op, options, count, seed=0):
    cases = Fuzzer([OPS, f"--{op}", *options.split()], mixed=True).cases(seed)
    return [each.case.problem for each in islice(cases, count)]


def on_normal_data(problem, kind):
    """The inputs and the outputs of a usual unit test, whose data comes from randn."""
    rng, specs = np.random.default_rng(0), problem.tensors()
    inputs = problem.data_sets().default[0].inputs(specs, 0, 0)
    for name, declared in problem.declaration.inputs.items():
        if not declared.has_range:
            inputs[name] = as_type(rng.standard_normal(specs[name].shape, np.float32), problem.dt)
    outputs = op_kernels.results_of(problem, inputs, kind)
    return inputs, {n: np.asarray(x).astype(numpy_type(specs[n].dtype)) for n, x in outputs.items()}


def judgements(problem, kind):
    """Whether each way of checking passes a kernel."""
    inputs, outputs = on_normal_data(problem, kind)
    wide = {n: x if x.dtype.kind == "i" else x.astype(np.float64) for n, x in inputs.items()}
    expected = {each.output: each.values for each in problem.expect(wide, exact=False)}
    found = {}
    for title, by_type in TOLERANCES.items():
        atol, rtol = by_type[problem.dt]
        found[title] = all(
            np.allclose(
                each.astype(np.float64),
                expected[name].astype(each.dtype).astype(np.float64),
                rtol,
                atol,
            )
            for name, each in outputs.items()
        )
    try:
        benchpy.assert_close(outputs, problem.forward_function(), **arguments_of(problem, inputs))
        found["`benchpy.assert_close`"] = True
    except AssertionError:
        found["`benchpy.assert_close`"] = False
    return found | {"`benchpy --ops`": verdict_of(problem, kind).status == "PASSED"}


def arguments_of(problem, inputs):
    given = {n: x.astype(np.int64) if x.dtype.kind == "i" else x for n, x in inputs.items()}
    if problem.declaration.library == "numpy":
        return given
    return {name: as_torch(each) for name, each in given.items()}


def print_table(rows):
    for cells in (list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def report_tolerances():
    columns = {}
    for dtype in ("f32", "bf16"):
        right = [
            (problem_of(op, f"--dt={dtype}"), kind)
            for op in bugs.SHAPES
            for kind in ("torch", "by_hand")
        ]
        shown = {n: bug for n, bug in bugs.BUGS.items() if dtype == "f32" or bug.shows_in_bf16}
        wrong = [(problem_of(bug.op, f"--dt={dtype}", name), "bugs") for name, bug in shown.items()]
        columns[f"{len(right)} right {dtype} kernels failed"] = right, False
        columns[f"{len(wrong)} wrong {dtype} kernels passed"] = wrong, True
    rows = {}
    for column, (kernels, counted) in columns.items():
        for problem, kind in kernels:
            for title, passes in judgements(problem, kind).items():
                row = rows.setdefault(title, {"Check": title} | dict.fromkeys(columns, 0))
                row[column] += passes == counted
    print_table(list(rows.values()))


def report_false_alarms(count, ops):
    rows = []
    for title, (kind, options) in RIGHT.items():
        statuses, worst = Counter(), 0
        for op in ops:
            for problem in fuzzed(op, options, count):
                verdict = verdict_of(problem, kind)
                statuses[verdict.status] += 1
                worst = max(worst, verdict.error_ratio or 0)
                if verdict.status not in ("PASSED", "MISTRUSTED"):
                    print(
                        title,
                        problem,
                        verdict.status,
                        verdict.reason,
                        verdict.error_ratio,
                        flush=True,
                    )
        counts = {each.title(): statuses[each] for each in ("PASSED", "MISTRUSTED", "FAILED")}
        rows.append({"Kernels": title, **counts, "Worst error over bound": f"{worst:.2f}"})
    print_table(rows)


def report_cost():
    """Each op gets at least a million elements in its largest tensor."""
    rows = []
    for op in bugs.SHAPES:
        problem = problem_of(op)
        first, size = problem.shape.items[0]
        largest = max(
            np.prod(spec.shape)
            for spec in problem.tensors().values()
            if first in [n.lower() for n in spec.axis_names]
        )
        descriptor = str(problem.shape).replace(
            f"{first}{size}", f"{first}{size * -(-(1 << 20) // largest)}", 1
        )
        (problem,) = benchpy.cases(f"{OPS} --{op} {descriptor}")
        inputs = problem.data_sets().default[0].inputs(problem.tensors(), 0, 0)
        wide = {n: x if x.dtype.kind == "i" else x.astype(np.float64) for n, x in inputs.items()}
        given = arguments_of(problem, wide)
        function, library = problem.forward_function(), problem.declaration.library
        plain = least_seconds(partial(function, **given))
        derived = least_seconds(partial(problem.expect, inputs, exact=False))
        rows.append(
            {
                "Op": op,
                "Library": library,
                "Sizes": descriptor,
                "Plain, ms": f"{plain * 1000:.1f}",
                "Times as long": f"{derived / plain:.1f}",
            }
        )
    print_table(rows)


def least_seconds(call):
    def once():
        start = perf_counter()
        call()
        return perf_counter() - start

    with np.errstate(all="ignore"):
        return min(once() for _ in range(5))


if __name__ == "__main__":
    parts = sys.argv[1:2] or ["tolerances", "cost", "fuzz"]
    if "tolerances" in parts:
        report_tolerances()
    if "cost" in parts:
        report_cost()
    if "fuzz" in parts:
        report_false_alarms(int((sys.argv[2:3] or [30])[0]), sys.argv[3:] or bugs.SHAPES)
