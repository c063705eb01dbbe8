"""`benchpy.verify`: a function against its reference, checked in the caller's process."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchpy.app import closeness
from benchpy.app.closeness import CannotCheck
from benchpy.backends import function as functions
from benchpy.backends.protocol import Backend, KernelMistake
from benchpy.devices import machine
from benchpy.devices.device import Placement
from benchpy.devices.host import CallersHost
from benchpy.drivers.functions.arguments import Arguments, parameter_names
from benchpy.drivers.functions.example import Example
from benchpy.drivers.functions.problem import FunctionProblem, ReferenceFailed
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.harness.check.call import CheckFailed
from benchpy.harness.check.checker import Checker
from benchpy.harness.check.context import Resources
from benchpy.harness.trial import Trial
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.trees import leaves
from benchpy.numerics.precision import Precision
from benchpy.results.result import MISTRUSTED
from benchpy.tensors.dtypes import DATA_TYPES
from benchpy.tensors.torch_arrays import is_module

Function = Callable[..., Any]
Kept = int | str | Iterable[int | str]


@dataclass(frozen=True)
class Verified:
    # The smallest error that the check would have caught, as a share of an output's usual size.
    resolution: float


def verify(
    kernel: Function,
    reference: Function,
    /,
    *arguments: Any,
    keep: Kept = (),
    grad: bool = False,
    acc_mode: str = "strict",
    fpmath: str = "strict",
    atol: float = 0.0,
    rtol: float = 0.0,
    **options: Any,
) -> Verified:
    """Raise AssertionError unless `kernel` computes what `reference` does.

    Both are functions or modules that take these arguments, and any other keywords. The kernel runs
    on the given values, and then on benchpy's data sets for the float arrays. `keep` lists those
    that must keep their values, by position or name. `grad=True` also checks the gradients.
    The other keywords set the precision, as in `assert_close`.
    """
    __tracebackhide__ = True
    precision = closeness.precision_from(fpmath, acc_mode, atol, rtol)
    with left_as_they_are(kernel):
        return verified(kernel, reference, arguments, options, keep, grad, precision)[0]


def verified(
    kernel: Function,
    reference: Function,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    keep: Kept,
    grad: bool,
    precision: Precision,
) -> tuple[Verified, Trial]:
    """Also return the trial of the forward pass, which can go on to timing."""
    __tracebackhide__ = True
    if not (callable(kernel) and callable(reference)):
        raise TypeError("the first two arguments are the kernel and the reference, not results")
    given = Arguments(reference, arguments, options)
    chosen = [keep] if isinstance(keep, int | str) else list(keep)
    kept = given.tensors_in(chosen, parameter_names(kernel, len(arguments)))
    is_torch = closeness.is_torch(reference, leaves([arguments, options]), [])
    example = Example(reference, given, "torch" if is_torch else "numpy", frozenset(kept))
    if grad and not is_torch:
        raise InputError("grad=True needs functions of torch tensors")
    trials = [_checked(kernel, example, precision)]
    if grad:
        from benchpy.drivers.functions.gradients import of_gradients, parameters_of

        shared = parameters_of(kernel).keys() & parameters_of(reference).keys()
        backward, wrapped = of_gradients(example, shared)
        trials.append(_checked(wrapped(kernel), backward, precision))
    return Verified(max(each.checker.verdict().resolution or 0 for each in trials)), trials[0]


class _NoShape(NamedTuple):
    name: str = ""

    def resized(self, key: str, size: int) -> "_NoShape":
        return self


class _Call(FunctionProblem):
    driver = "function"

    shape: _NoShape = _NoShape()
    of_example: Example
    types: Mapping[str, str] = field(default_factory=dict)

    @property
    def example(self) -> Example:
        return self.of_example

    @property
    def result_types(self) -> Mapping[str, str]:
        return self.types


class _Trial(Trial):
    def spelled(self, name: str, value: str) -> str:
        return closeness.keyword(name, value)


def trial_of(function: Function, problem: FunctionProblem, precision: Precision) -> Trial:
    devices = {slot.device.partition(":")[0] for slot in problem.example.arguments.slots.values()}
    engine = "cpu" if devices <= {"", "cpu"} else "gpu"
    resources = Resources(machine.default_threads(), "", engine=engine, host=CallersHost())
    resources = resources._replace(atol=precision.atol, rtol=precision.rtol)
    backend = Backend("", lambda _, __, x: functions.plan(function, problem, x, x.unpacked))
    return _Trial(Checker(backend, problem, resources), seed=0)


def _checked(kernel: Function, example: Example, precision: Precision) -> Trial:
    """The kernel's first call tells the types of its results. Its exceptions there are its own."""
    __tracebackhide__ = True
    attributes = Attributes(fpmath=precision.fpmath, acc_mode=precision.acc_mode)
    problem = _Call(of_example=example, attributes=attributes)
    trial = trial_of(kernel, problem, precision)
    with reporting(trial, passes_on=Exception):
        if not any(spec.role.is_written for spec in problem.tensors().values()):
            raise ReferenceFailed("mistrusted: the reference has no result, and changes nothing")
        trial.use_data()
        plan = trial.checker.prepare(Placement.TIMING).plan
        plan.run()
        outputs = plan.outputs()
        given_types = {
            DATA_TYPES[x.spec.dtype].numpy_name for x in example.arguments.slots.values()
        }
        closeness.require_alike(example.facts.outputs, outputs, given_types)
    problem = problem.replaced(types={n: formats.name_of(x.dtype) for n, x in outputs.items()})
    trial = trial_of(kernel, problem, precision)
    with reporting(trial):
        trial.check()
    if (verdict := trial.checker.verdict()).status == MISTRUSTED:
        raise CannotCheck(f"mistrusted: {verdict.reason}")
    return trial


@contextmanager
def reporting(trial: Trial, passes_on: type[Exception] = MemoryError) -> Iterator[None]:
    """Raise a failure of the kernel as an AssertionError with its report."""
    __tracebackhide__ = True
    try:
        yield
    except ReferenceFailed as error:
        raise CannotCheck(str(error)) from error.__cause__
    except Exception as error:
        is_verdict = isinstance(error, CheckFailed | KernelMistake)
        if isinstance(error, passes_on) and not is_verdict:
            raise
        verdict = trial.checker.failure(error)
        counts = f"errors:{verdict.errors} total:{verdict.total}" * bool(verdict.errors)
        lines = (verdict.reason, counts, verdict.details if is_verdict else "")
        raise AssertionError("\n".join(filter(None, lines))) from None if is_verdict else error


@contextmanager
def left_as_they_are(*functions: Function) -> Iterator[None]:
    """Calls record nothing for autograd, and modules get their running statistics back."""
    owners: list[Any] = [getattr(each, "__self__", each) for each in functions]
    buffers = [x for each in owners if is_module(each) for x in each.buffers()]
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))  # Some data sets are meant to overflow.
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        for each in (each for each in buffers if not each.is_inference()):
            stack.callback(each.copy_, each.clone())
        yield
