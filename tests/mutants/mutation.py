"""Mutation testing: which wrong kernels pass under the default settings?

A mutant is a problem's reference with one mechanical change. It counts if, on some ordinary data,
it differs from the reference by more than rounding. It survives if the default check passes it.

python tests/mutants/mutation.py [MOST [DRIVER...]] tries at most so many mutants of each problem.
"""

import os
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from multiprocessing import get_context
from pathlib import Path
from random import Random

import numpy as np
import operand_mutants
import source_mutants

import benchpy
from benchpy.drivers.base.inputs import data_sets
from benchpy.drivers.base.outputs import expectations
from benchpy.drivers.base.traced import TracedProblem
from benchpy.numerics.bounds import OPERAND_ERRORS
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.resolution import typical_size
from benchpy.reference.reorder import store
from benchpy.tensors import fills
from benchpy.tensors.dtypes import DATA_TYPES, exact_type, is_integer, numpy_type
from benchpy.tensors.spec import Kind

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
OP_FILES = ROOT / "examples" / "ops.py", ROOT / "tests" / "ops" / "references.py"
MOST = 40
# More than rounding, as a share of an output's typical size: four roundings of a narrow type. For
# f32 it is a thousand, which a sum of 14,336 terms may need.
ROUNDING = {"f32": 2.0**-14, "f16": 2.0**-9, "bf16": 2.0**-6, "f8_e4m3": 2.0**-2}
COARSEST_ROUNDING = 0.5
# Ordinary data, none of which the drivers' own sets are made from.
DISTRIBUTIONS = (
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.standard_normal(shape) * 0.02,
    lambda rng, shape: rng.standard_normal(shape) * 30,
    lambda rng, shape: rng.standard_normal(shape) + 5,
    lambda rng, shape: np.maximum(rng.standard_normal(shape), 0),
    lambda rng, shape: rng.standard_t(3, shape),
)


def all_problems():
    lines = [x for x in (HERE / "problems.txt").read_text().splitlines() if x.startswith("--")]
    examples = "--add_rmsnorm --dt=f32,bf16 b7d33 b4d14336 --swiglu --dt=f32,bf16 --dir=FWD_D,BWD_D"
    lines.append(f"--ops={OP_FILES[0]} {examples} b7d33 --dir=FWD_D b2d14336")
    return [problem for line in lines for problem in benchpy.cases(line)]


def ordinary(distribution, spec, rng, usual):
    """Parameters keep about the size that the driver gives them."""
    if is_integer(spec.dtype) and DATA_TYPES[spec.dtype].bits <= 8:
        spread = distribution(rng, usual.shape) * 2 ** (DATA_TYPES[spec.dtype].bits - 3)
        return store(spread, exact_type(spec.dtype)).astype(usual.dtype)
    if is_integer(spec.dtype):
        return usual
    if spec.kind is Kind.SCALES:
        values = rng.lognormal(0, 0.5, usual.shape)
    elif spec.kind is Kind.DATA:
        values = distribution(rng, usual.shape)
    else:
        values = rng.standard_normal(usual.shape) * typical_size(usual.astype(np.float64))
    return fills.as_type(values.astype(np.float32), spec.dtype)


class Subject:
    """One problem, with its ordinary data and the data of its default check."""

    def __init__(self, problem):
        self.problem, self.specs = problem, problem.tensors()
        self.sets = [(x, x.inputs(self.specs, 0, n)) for n, x in enumerate(data_sets(problem))]
        self._expected = {}

    @cached_property
    def ordinary_data(self):
        """Each set of inputs, with the reference's outputs."""
        usual, found = self.sets[0][0], []
        operands, domains = self.problem.operands, self.problem.data_sets().domains
        for number, distribution in enumerate(DISTRIBUTIONS):
            data_set = usual
            for name, spec in self.specs.items():
                is_given = name in operands and operands[name].value is not None
                if not (is_given or spec.kind is Kind.ZERO_POINTS):
                    data_set = data_set.changed(name, partial(ordinary, distribution, spec))
            for name, domain in domains.items():
                data_set = data_set.changed(name, domain)
            inputs = data_set.inputs(self.specs, 1, number)
            found.append((inputs, self.outputs(inputs)))
        return found

    def outputs(self, inputs, mutant=nullcontext, misread=lambda inputs: inputs):
        """As a kernel would store them, had it no error but the mutant's."""
        problem, inputs = self.problem, misread(inputs)
        written = {n: np.zeros(x.shape or 1) for n, x in self.specs.items() if x.role.is_written}
        with mutant():
            if isinstance(problem, TracedProblem):
                floats = {n: x.astype(np.float64) for n, x in inputs.items() if x.dtype.kind != "i"}
                for name, values in problem.reference(inputs | floats).as_it_runs().items():
                    assert values.shape == self.specs[name].shape
                    written[name][...] = values
            else:
                for piece in expectations(problem, DataSet(), inputs):
                    written[piece.output][piece.region] = (piece.before_store or piece).values
        types = {name: self.specs[name].dtype for name in written}
        return {
            name: store(x, exact_type(types[name])).astype(numpy_type(types[name]))
            for name, x in written.items()
        }

    def mutants(self):
        """Each is the keywords of `outputs`, and a function that describes it."""
        folder = str(Path(benchpy.reference.__file__).parent)
        lines = source_mutants.lines_run_by(
            partial(self.outputs, self.sets[0][1]),
            lambda file: file.startswith(folder) or Path(file) in OP_FILES,
        )
        for file in sorted(lines):
            for each in source_mutants.mutants_of(file, lines[file]):
                mutant = partial(source_mutants.applied, each)
                yield {"mutant": mutant}, lambda each=each: source_mutants.compiled(*each)[0]
        for name, spec in self.specs.items():
            for text, change in operand_mutants.mutants_of(spec).items():
                if spec.role.is_filled:
                    yield {"misread": partial(misread, name, change)}, f"{name} {text}".__str__

    def differs(self, mutant):
        for inputs, right in self.ordinary_data:
            for name, got in self.outputs(inputs, **mutant).items():
                values = right[name].astype(np.float64)
                limit = self._rounding(name) * np.maximum(np.abs(values), typical_size(values))
                limit = limit + is_integer(self.specs[name].dtype)
                if (np.isfinite(values) & ~(np.abs(got - values) <= limit)).any():
                    return True
        return False

    def is_caught(self, mutant):
        for number, (data_set, inputs) in enumerate(self.sets):
            got = self.outputs(inputs, **mutant)
            if number not in self._expected or isinstance(self.problem, TracedProblem):
                self._expected[number] = list(
                    expectations(self.problem, data_set, inputs, None, got)
                )
            if any(x.rejects(got[x.output][x.region]).any() for x in self._expected[number]):
                return True
        return False

    def _rounding(self, output):
        """Attention and rnn may round on the way, and products may cut their operands."""
        problem, dtype = self.problem, self.specs[output].dtype
        share = ROUNDING.get(dtype, 0 if is_integer(dtype) else COARSEST_ROUNDING)
        share = max(share, 8 * OPERAND_ERRORS[problem.fpmath], ROUNDING["f32"])
        return share * (2 if problem.driver in ("sdpa", "rnn") else 1)


def misread(name, change, inputs):
    values = change(inputs[name].astype(np.float64))
    is_float = inputs[name].dtype.kind not in "iu"
    return inputs | {name: values.astype(inputs[name].dtype if is_float else np.int16)}


def judged(words, most):
    """How many mutants of a problem count, and the descriptions of those that survive."""
    (problem,) = benchpy.cases(words)
    counted, survivors = 0, []
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        subject = Subject(problem)
        assert not subject.is_caught({}), f"the reference itself fails: {problem}"
        mutants = list(subject.mutants())
        for mutant, describe in Random(words.rpartition(".py")[2]).sample(mutants, len(mutants)):
            try:
                if not subject.differs(mutant):
                    continue
            except Exception:  # It would not have run as a kernel.
                continue
            counted += 1
            with suppress(Exception):  # A kernel that raises fails.
                survivors += [] if subject.is_caught(mutant) else [describe()]
            if counted == most:
                break
    return counted, survivors


def report(most=MOST, *drivers):
    print("### mutants\n")
    problems = [each for each in all_problems() if not drivers or each.driver in drivers]
    counted, survivors = Counter(), defaultdict(list)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(partial(judged, most=most), map(str, problems))
        for problem, (count, some) in zip(problems, found, strict=True):
            counted[problem.driver] += count
            survivors[problem.driver] += [f"{' '.join(problem.words())}: {each}" for each in some]
    print("| Driver | Mutants | Survivors |\n| --- | --- | --- |")
    for driver, count in counted.items():
        print(f"| {driver} | {count} | {len(survivors[driver])} |")
    lines = [each for some in survivors.values() for each in some]
    caught = 1 - len(lines) / counted.total()
    print(f"\n{counted.total()} mutants of {len(problems)} problems, {caught:.2%} caught\n")
    print(*(f"- {each}" for each in lines), sep="\n")


if __name__ == "__main__":
    report(*map(int, sys.argv[1:2]), *sys.argv[2:])
