"""Does a kernel take as long on data that it has never seen as on the data that was timed?

The timed calls all get the same inputs, so a kernel could return a stored result, or do its work in
`reload` or `outputs`. Here single calls on new data are checked, and timed against single calls on
unchanged data. Both kinds follow the same write to the inputs, so both find the same caches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import median
from typing import NamedTuple

from benchpy.devices.clock import perf_counter
from benchpy.harness.timing.timed_call import TimedCall
from benchpy.numerics.expectation import Tensors

WRONG_ON_NEW_DATA = "wrong on new data after timing"
# A call on new data may take this much longer than a repeated one, by chance.
TOLERATED_RATIO = 1.5
_TOLERATED_SECONDS = 2e-6
# A kernel is charged only if it was slow on new data in every one of these tries.
MOST_TRIES = 12
_REPEATS_PER_TRY = 3
# `reload` and `outputs` may copy. They may take this multiple of the time that the harness needs to
# copy the same tensors, plus these seconds. A GPU's copies cross a bus.
_COPY_ALLOWANCE = {"cpu": (2, 50e-6), "gpu": (10, 1e-3)}
# No seed comes twice in one process, so no cache can have its data.
_seeds = count(1 << 32)


class Variation(NamedTuple):
    """Inputs of a step that may change between calls."""

    # Draws new values from a seed, reads the current ones, and writes some.
    draw: Callable[[int], Tensors]
    read: Callable[[], Tensors]
    write: Callable[[Tensors], None]
    # The calls that must follow such a change.
    calls: Sequence[TimedCall]


@dataclass
class _Readings:
    """Seconds, for one plan."""

    on_new_data: list[float] = field(default_factory=list)
    # For each of those calls: its `reload` and `outputs`, if they took longer than copying needs.
    outside_run: list[float] = field(default_factory=list)
    repeated: list[float] = field(default_factory=list)

    @property
    def whole_call(self) -> float:
        return min(map(sum, zip(self.on_new_data, self.outside_run, strict=True)))

    @property
    def is_slower_on_new_data(self) -> bool:
        return self.whole_call > TOLERATED_RATIO * median(self.repeated) + _TOLERATED_SECONDS


def is_suspect(call: TimedCall) -> bool:
    """Whether a sample was clearly faster than a call that is known to have done the work."""
    return call.is_checked and TOLERATED_RATIO * call.fastest_seconds < call.real_seconds


def examine(
    step: Sequence[TimedCall], variation: Variation, focus: Callable[[TimedCall], None]
) -> dict[TimedCall, float]:
    """Set the floor of each suspect call that is slower on new data. Raise if one is wrong on it.

    Return each suspect's least time on new data. `focus` is told which call is about to run.
    """
    readings = {call: _Readings() for call in variation.calls if is_suspect(call)}
    suspects = dict(readings)
    for _ in range(MOST_TRIES):
        if not suspects:
            break
        _run_step(step, variation, suspects, focus, variation.draw(next(_seeds)))
        for _ in range(_REPEATS_PER_TRY):
            _run_step(step, variation, suspects, focus, None)
        suspects = {call: each for call, each in suspects.items() if each.is_slower_on_new_data}
    for call, found in suspects.items():
        call.floor_seconds = max(call.floor_seconds, found.whole_call)
        call.warnings.append(
            "the time includes work that is done in reload or outputs"
            if median(found.outside_run) > median(found.on_new_data) / 2
            else "the time is that on new data: repeated calls reuse earlier results"
        )
    return {call: min(each.on_new_data) for call, each in readings.items()}


def _run_step(
    step: Sequence[TimedCall],
    variation: Variation,
    suspects: dict[TimedCall, _Readings],
    focus: Callable[[TimedCall], None],
    new_values: Tensors | None,
) -> None:
    for call in step:  # This wakes the kernels' threads.
        focus(call)
        call.prepared.run()
    current = variation.read()
    variation.write(new_values or current)
    to_check = []
    for call in step:
        focus(call)
        if new_values:
            call.prepared.reload()
        seconds, outputs = call.prepared.time(1), call.collect()
        if not (readings := suspects.get(call)):
            continue
        if new_values:
            # The copy keeps a thread that outlives the call from finishing it.
            to_check.append((call, {name: each.copy("K") for name, each in outputs.items()}))
            readings.on_new_data.append(seconds)
        else:
            readings.repeated.append(seconds)
    for call, outputs in to_check:
        focus(call)
        suspects[call].outside_run.append(_work_outside_run(call, outputs))
        call.compare(outputs, WRONG_ON_NEW_DATA)


def _work_outside_run(call: TimedCall, outputs: Tensors) -> float:
    """The seconds of the latest `reload` and `outputs`, each if it took longer than copying."""
    prepared = call.prepared
    factor, slack = _COPY_ALLOWANCE[prepared.context.engine.partition(":")[0]]
    total = 0.0
    for seconds, tensors in (
        (prepared.reload_seconds, prepared.context.input_values),
        (prepared.outputs_seconds, lambda: outputs),
    ):
        if seconds > slack and seconds > slack + factor * _seconds_to_copy(tensors()):
            total += seconds
    return total


def _seconds_to_copy(tensors: Tensors) -> float:
    start = perf_counter()
    for each in tensors.values():
        each.copy("C")
    return perf_counter() - start
