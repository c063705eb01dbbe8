"""What a kernel's outputs may hold, by as many traces of the reference as it takes to tell.

One batch of runs settles most checks. But so few runs may miss some of the spread, and a kernel may
have taken another way at a fork. So outputs that seem wrong get a closer look before they fail.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count

import numpy as np

from benchpy.numerics import resolution
from benchpy.numerics.derived import choices, formats
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.forks import Choice, Key
from benchpy.numerics.derived.noise import RUNS
from benchpy.numerics.derived.reference import Reference, as_real
from benchpy.numerics.derived.spread import Spread
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.precision import RELAXED_MODES, Precision
from benchpy.tensors.dtypes import Array

# With 64 runs, a normal error exceeds eight of their deviations once in 3 * 10^10 elements.
_MOST_BATCHES = 8
# If more than this share of an output is still wrong after a few batches, or is many bounds off
# before that, more will not help.
_HOPELESS_SHARE, _HOPELESS_COUNT, _FEWEST_BATCHES, _FAR = 0.05, 32, 3, 8
_SEARCH_ROUNDS, _MOST_TRIALS = 4, 2000
# Around the reference as it runs, a kernel has this share of the bounds. That is for the bits that
# differ from one call to the next.
_AROUND_THE_PLAIN_CALL = 1 / 8


class Derivation:
    """`finish` turns what a kernel may have before it stores an output into what it may store.

    Without `outputs`, there is one batch of runs, and the first test alone.
    """

    def __init__(
        self,
        reference: Reference,
        precision: Precision,
        finish: Callable[[Expectation], Expectation] = lambda piece: piece,
        outputs: Mapping[str, Array] = {},
        validate: Callable[[Mapping[str, Estimate]], None] = lambda _: None,
        is_brief: bool = False,
    ) -> None:
        """`validate` sees the reference's results first, and may refuse them.

        A derivation for a hint `is_brief`. What it passes, a full one passes too.
        """
        self._reference, self._precision = reference, precision
        self._finish, self._validate = finish, validate
        self._outputs = {name: as_real(each) for name, each in outputs.items()}
        self._choices: dict[Key, Choice] = {}
        self._undecided: dict[Key, Array] = {}
        # Where the reference, as it runs in narrow types, is not finite.
        self._lost_in_plain_call: dict[str, Array] = {}
        self._trials = count()
        self._is_relaxed = bool(outputs) and precision.acc_mode in RELAXED_MODES
        with np.errstate(all="ignore"):
            self._start()
            if self._is_relaxed and self._is_right() and resolution.of_pieces(self.pieces).doubt:
                self._try_plain_call()
            for look in (self._try_plain_call, self._follow_choices, self._add_batches):
                if self._is_right():
                    break
                look()
                if is_brief and (look == self._follow_choices or _are_many(self._is_wrong)):
                    break

    @property
    def ambiguities(self) -> dict[str, str]:
        """For each output without a single right value, why that is."""
        return {name: each.ambiguity for name, each in self._spreads.items() if each.ambiguity}

    def _start(self) -> None:
        trace = Trace(self._precision, 0, self._choices, is_first=True)
        results = self._reference.traced(trace)
        self._validate(results)
        self._forks, self._spreads, self._taken = trace.forks, {}, trace.forks.taken
        for name, found in results.items():
            stored_as = formats.name_of(self._outputs[name].dtype) if self._outputs else ""
            self._spreads[name] = Spread(name, found, stored_as)
            self._spreads[name].add(found)
        self._judge()

    def _judge(self) -> None:
        self.pieces = [self._finish(self._expectation(each)) for each in self._spreads.values()]
        self._is_wrong: dict[str, Array] = {}
        for number, piece in enumerate(self.pieces if self._outputs else ()):
            got, spread = self._outputs[piece.output], self._spreads[piece.output]
            if not (is_wrong := piece.rejects(got)).any():
                self.pieces[number] = spread.as_a_whole(piece, got, self._precision)
            if self.pieces[number].note:
                is_wrong = self.pieces[number].rejects(got)
            self._is_wrong[piece.output] = is_wrong

    def _expectation(self, spread: Spread) -> Expectation:
        piece, is_lost = spread.expectation(), self._lost_in_plain_call.get(spread.name, False)
        return piece._replace(may_be_non_finite=piece.may_be_non_finite | is_lost)

    def _is_right(self) -> bool:
        return not any(each.any() for each in self._is_wrong.values())

    def _try_plain_call(self) -> None:
        """Under `relaxed`, the reference as it runs in its own types is right by definition."""
        if not self._is_relaxed:
            return
        with suppress(Exception):  # Its library may lack an operation in a narrow type.
            plain, pieces = self._reference.as_it_runs(), []
            for name, spread in self._spreads.items():
                piece = spread.expectation()
                values = as_real(plain[name]).astype(np.float64)
                if not np.isfinite(values).all():
                    self._lost_in_plain_call[name] = ~np.isfinite(values)
                widest = np.maximum(np.abs(values), resolution.typical_size(values)) / 2
                bound = _AROUND_THE_PLAIN_CALL * np.fmin(piece.bound, widest)
                piece = Expectation(name, values, np.where(np.isfinite(values), bound, 0))
                pieces.append(self._finish(piece))
            if not any(each.rejects(self._outputs[each.output]).any() for each in pieces):
                self.pieces, self._is_wrong = pieces, {}
            elif self._lost_in_plain_call:
                self._judge()

    def _follow_choices(self) -> None:
        """One selection after another, since an earlier one changes a later one's operands."""
        for _ in range(_SEARCH_ROUNDS):
            has_changed = False
            for key in list(self._forks.selections):
                if key in self._forks.selections and self._search(key):
                    has_changed = True
                    self._start()
                    if self._is_right():
                        return
            if not has_changed:
                return

    def _search(self, key: Key) -> bool:
        def evaluate(choice: Choice) -> dict[str, Array] | None:
            return self._exact_with({key: choice}) if next(self._trials) < _MOST_TRIALS else None

        exact = {name: each.values for name, each in self._spreads.items()}
        evidence = choices.Evidence(exact, self._outputs, self._is_wrong)
        choice, self._undecided[key] = choices.search(
            self._forks.selections[key], evidence, evaluate
        )
        if len(choice.places):
            self._choices[key] = choices.merged(self._choices.get(key), choice)
        return bool(len(choice.places))

    def _add_batches(self) -> None:
        for batch in range(1, _MOST_BATCHES):
            if self._is_right() or self._is_hopeless(batch):
                return
            trace = Trace(self._precision, batch, self._taken)
            others = [each for each in map(self._exact_with, self._other_ways(batch)) if each]
            results = self._reference.traced(trace)
            for name, spread in self._spreads.items():
                _require_same(spread, results[name])
                spread.add(results.pop(name), [each[name] for each in others])
            self._forks.followed = trace.forks.followed
            self._judge()

    def _is_hopeless(self, batches: int) -> bool:
        wrong = self._is_wrong
        if batches < _FEWEST_BATCHES:
            if self._forks.followed or any(map(len, self._undecided.values())):
                return False
            far = (each._replace(bound=_FAR * each.bound) for each in self.pieces)
            wrong = {each.output: each.rejects(self._outputs[each.output]) for each in far}
        return _are_many(wrong)

    def _other_ways(self, seed: int) -> Iterator[dict[Key, Choice]]:
        """At the forks where the kernel's way is unknown, a way for each run. The bounds then
        cover them all."""
        rng, selections = np.random.default_rng(seed), self._forks.selections
        lines = {k: x for k, x in self._undecided.items() if len(x) and k in selections}
        for run in range(RUNS if lines or self._forks.followed else 0):
            ways = {key: selections[key].shuffled(rng, each) for key, each in lines.items()}
            for key, runs in self._forks.followed.items():
                ways[key] = Choice(np.arange(runs[run].size), runs[run].ravel())
            yield ways

    def _exact_with(self, ways: Mapping[Key, Choice]) -> dict[str, Array] | None:
        taken = self._taken | {k: choices.merged(self._taken.get(k), x) for k, x in ways.items()}
        with suppress(Exception):  # No kernel went a way on which the reference fails.
            results = self._reference.traced(Trace(choices=taken))
            found = {
                name: as_real(each.values).astype(np.float64) for name, each in results.items()
            }
            if all(found[name].shape == each.values.shape for name, each in self._spreads.items()):
                return found
        return None


def _are_many(wrong: Mapping[str, Array]) -> bool:
    return any(x.sum() > max(_HOPELESS_COUNT, _HOPELESS_SHARE * x.size) for x in wrong.values())


def _require_same(spread: Spread, found: Estimate) -> None:
    values = as_real(found.values).astype(np.float64)
    if values.shape != spread.values.shape or spread.expectation().rejects(values).any():
        raise Untraceable(
            f"the reference gives another {spread.name} each time; pass what varies, such as "
            "random numbers or a state, as an argument"
        )
