"""Finds how much of the time of a trace of torch.profiler problems cover.

Operators nest: linear calls addmm, which calls copy_. The outermost one that becomes a problem
takes the time of all within it. Any other keeps only its own time, so no moment counts twice. In a
trace of a GPU, an operator's time is that of the kernels it launched.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from math import gcd
from typing import NamedTuple

from benchpy.drivers.conv import Conv
from benchpy.errors import InputError
from benchpy.replay.trace_arguments import Arguments
from benchpy.replay.trace_events import Call, Events, read_events
from benchpy.replay.trace_operators import problems_of
from benchpy.replay.trace_rules import Operator
from benchpy.replay.workload import APPROXIMATE, NOT_COVERED, Amount, Entry, Workload, by_size
from benchpy.tensors.dtypes import FLOATS

_TRANSFER = "aten::copy_ (a copy between host and device)"
_OUTSIDE = "kernels launched outside any operator"
_SHOWN_OPERATORS = 15
_MOST_IMAGE_CHANNELS = 4


@dataclass
class Trace(Workload):
    title = "The problems of a PyTorch trace, ranked by the time that all their calls took."
    unused_title = NOT_COVERED

    is_of_gpu: bool = False
    # From the start of the first operator to the end of the last.
    span_ms: float = 0.0
    # The steps that the profiler has marked, and the calls of each embedding.
    marked_steps: int = 0
    embedding_calls: list[int] = field(default_factory=list)

    def account(self) -> Iterator[str]:
        totals = self.totals()
        total = sum(each.ms for each in totals.values())

        def share(ms: float) -> str:
            return f"{ms / (total or 1):.1%}"

        where = "on the GPU" if self.is_of_gpu else "in operators"
        yield (
            f"covered:{share(total - totals[NOT_COVERED].ms)} of the {total:.4g} ms {where}, "
            f"problems:{len(self.entries)}; the trace spans {self.span_ms:.4g} ms"
        )
        yield from super().account()
        # Every approximation is shown, because nothing else tells of it.
        kinds = (
            (NOT_COVERED, self.unused, _SHOWN_OPERATORS),
            (APPROXIMATE, self.approximate, None),
        )
        for kind, amounts, most in kinds:
            ranking = by_size(amounts)
            for name, each in ranking[:most]:
                yield f"{kind}:{share(each.ms)} ({each.ms:.4g} ms, calls:{each.calls}): {name}"
            if rest := [each.ms for _, each in ranking[most or len(ranking) :]]:
                yield f"{kind}:{share(sum(rest))} ({sum(rest):.4g} ms): {len(rest)} others"

    def steps(self, weights_calls: Counter[object]) -> int:
        """Equal layers look like repeated steps, unless the model has a first layer of its own."""
        has_stem = any(
            isinstance(each.problem, Conv) and each.problem.shape.ic <= _MOST_IMAGE_CHANNELS
            for each in self.entries.values()
        )
        if self.embedding_calls or has_stem:
            return max(self.marked_steps, gcd(*self.embedding_calls, *weights_calls.values()))
        return self.marked_steps


class _Translation(NamedTuple):
    amount: Amount
    # Its problems, each with its share of the operator's work.
    parts: tuple[tuple[Entry, float], ...] = ()
    # The type of its result, if that is a float.
    dtype: str = ""


def read_trace(file: BufferedReader, size: int) -> Trace:
    """`size` is that of the file on disk, if it is known."""
    trace = _Attribution(read_events(file, size)).trace()
    if not trace.entries:
        names = ", ".join(name for name, _ in by_size(trace.unused)[:3])
        raise InputError(f"no operator of the trace has a driver; most of its time is in {names}")
    return trace


class _Attribution:
    """Gives each operator's time to a problem, or to the operator's name."""

    def __init__(self, events: Events) -> None:
        self._events, self._calls = events, list(events.calls)
        self._trace = Trace(
            is_of_gpu=bool(events.device_time),
            span_ms=events.span_ms(),
            marked_steps=events.marked_steps,
            embedding_calls=list(events.embeddings.values()),
        )
        self._translations: dict[tuple[int, str], _Translation] = {}
        self._dtype = "f32"

    def trace(self) -> Trace:
        trace, events = self._trace, self._events
        # For each operator that is under way, what its own time goes to.
        owners: list[_Translation] = []
        for depth, _, call, duration, number in events.nested():
            del owners[depth:]
            is_covered = bool(owners and owners[-1].parts)
            owner = owners[-1] if is_covered else self._owner(call, number in events.transfers)
            if trace.is_of_gpu:
                _add_time(owner, events.device_time.pop(number, 0))
            elif not is_covered:
                _add_time(owner, duration)
                if owners:
                    _add_time(owners[-1], -duration)
            owners.append(owner)
        if events.device_time:
            trace.unused[_OUTSIDE] = Amount(1, sum(events.device_time.values()) / 1000)
        trace.unused = {name: each for name, each in trace.unused.items() if each.ms > 0}
        return trace

    def _owner(self, call: int, is_transfer: bool) -> _Translation:
        """Count one call of an operator that lies in no problem's."""
        if is_transfer and self._calls[call].name == "aten::copy_":
            found = _Translation(self._trace.unused_for(_TRANSFER))
        elif (call, self._dtype) in self._translations:
            found = self._translations[call, self._dtype]
        else:
            found = self._translations[call, self._dtype] = self._translated(self._calls[call])
        found.amount.calls += 1
        for entry, share in found.parts:
            entry.calls += 1
            entry.operators += share
        self._dtype = found.dtype or self._dtype
        return found

    def _translated(self, call: Call) -> _Translation:
        trace = self._trace
        if not call.arguments:
            return _Translation(trace.unused_for(call.name))
        operator = Operator(call.name, Arguments(call.arguments, call.sizes), self._dtype)
        try:
            problems = problems_of(operator)
        except InputError as error:
            return _Translation(trace.unused_for(f"{call.name} ({error})"))
        entries, work = list(map(trace.entry_of, problems)), [x.ops() or 1 for x in problems]
        parts = tuple((entry, each / sum(work)) for entry, each in zip(entries, work, strict=True))
        written = (each for each in problems[-1].tensors().values() if each.role.is_written)
        dtype = max(written, key=lambda each: each.nbytes).dtype
        amount = trace.amount_for(call.name, entries, operator.notes)
        return _Translation(amount, parts, dtype if dtype in FLOATS else "")


def _add_time(owner: _Translation, microseconds: float) -> None:
    owner.amount.ms += microseconds / 1000
    for entry, share in owner.parts:
        entry.logged_ms += share * microseconds / 1000
