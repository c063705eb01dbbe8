"""python -m benchmarks [WORD...] prints the tables whose titles start with one of the words."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    accuracy,
    checks,
    cliffs,
    fusion,
    gates,
    halves,
    kernels,
    libraries,
    nets,
    quantized,
    replays,
    scaling,
    speedups,
    training,
    verdicts,
)


def _survey(name: str) -> None:
    """The ops, the models, the mutants and their kernels belong to the tests."""
    subprocess.check_call([sys.executable, Path(__file__).parents[1] / "tests" / name])


_OTHERS: dict[str, Callable[[], object]] = {
    "quantized": quantized.report,
    "f16": halves.report,
    "cliffs": cliffs.report,
    "fusion": fusion.report,
    "nets": nets.report,
    "replay": replays.report,
    "onnx": partial(_survey, "onnx_cases.py"),
    "scaling": scaling.report,
    "speedups": speedups.report,
    "verdicts": verdicts.report,
    "checks": checks.report,
    "training": training.report,
    "gate": gates.report,
    "library": libraries.report,
    "unpaired": gates.report_noise,
    "margins": accuracy.report_margins,
    "accuracy": accuracy.report_functions,
    "ops": partial(_survey, "ops/survey.py"),
    "operators": partial(_survey, "ops/operators.py"),
    "depth": partial(_survey, "ops/depth.py"),
    "mutants": partial(_survey, "mutants/mutation.py"),
}


def main(words: list[str]) -> None:
    def is_wanted(title: str) -> bool:
        return not words or title.startswith(tuple(words))

    kernels.report([title for title in kernels.SETS if is_wanted(title)])
    for title in filter(is_wanted, _OTHERS):
        _OTHERS[title]()


main(sys.argv[1:])
