"""What a comparison finds for each case, and what that means for the whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from statistics import geometric_mean
from typing import NamedTuple

from benchpy.results import result as statuses
from benchpy.results.row import FORMAT

FAILED, SLOWER, INCONCLUSIVE, FASTER, SAME = "failed", "slower", "inconclusive", "faster", "same"
FIXED, NEW, SKIPPED, KNOWN = "fixed", "new", "skipped", "known"
# The gravest first.
VERDICTS = (FAILED, SLOWER, INCONCLUSIVE, FASTER, FIXED, NEW, SKIPPED, SAME, KNOWN)
REGRESSIONS = (FAILED, SLOWER)
_UNCOMPARED = (SKIPPED, FIXED, NEW, KNOWN)

REGRESSED, UNDECIDED = 1, 3

# The status of a case that a report does not hold.
ABSENT = "ABSENT"
_NOT_RUN = (statuses.SKIPPED, statuses.LISTED, ABSENT)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The columns of a comparison's CSV. A ratio is the candidate's time over the baseline's."""

    problem: str
    name: str = ""
    # The back end, threads or instruction set, where a problem runs with several.
    setting: str = ""
    verdict: str
    reason: str = ""
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    rounds: int | None = None
    repro: str = ""
    format: int = FORMAT

    @property
    def label(self) -> str:
        return f"{self.problem} [{self.setting}]" if self.setting else self.problem


COLUMNS = tuple(each.name for each in fields(Outcome))


class Side(NamedTuple):
    """How a case went for the baseline or the candidate."""

    status: str
    reason: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status == statuses.FAILED or statuses.TOO_FAST in self.reason

    def described(self, who: str) -> str:
        return f"{who}: {self.status} ({self.reason})" if self.reason else f"{who}: {self.status}"


def by_status(
    baseline: Side, candidate: Side, strict: bool, is_known: bool
) -> tuple[str, str] | None:
    """The verdict and its reason, unless both sides ran correctly, so that their times decide.

    `is_known` says that `--known-failures` lists the case.
    """
    if candidate.status == ABSENT:
        return FAILED, "missing from the candidate"
    is_lost = candidate.status in _NOT_RUN and baseline.status not in _NOT_RUN
    if is_lost or candidate.has_failed or candidate.status in statuses.rejected(strict):
        return KNOWN if is_known else FAILED, candidate.described("candidate")
    if candidate.status in _NOT_RUN:
        return SKIPPED, candidate.reason
    if baseline.has_failed:
        return FIXED, baseline.described("baseline")
    if baseline.status == ABSENT:
        return NEW, ""
    return (NEW, baseline.described("baseline")) if baseline.status in _NOT_RUN else None


@dataclass
class Comparison:
    baseline: str
    candidate: str
    # What the verdicts rest on, as a phrase.
    method: str
    outcomes: Sequence[Outcome]
    notes: list[str] = field(default_factory=list)
    # The sides on which no case passed.
    unproved: Sequence[str] = ()
    # Why the candidate's report may lack cases, if it may.
    gap: str = ""
    has_times: bool = True

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.verdict for each in self.outcomes)

    @property
    def mean_ratio(self) -> float | None:
        ratios = [each.ratio for each in self.outcomes if each.ratio]
        return geometric_mean(ratios) if ratios else None

    def failure_reason(self) -> tuple[int, str]:
        """The exit status and its reason, if it is not 0 although no case says so."""
        counts = self.counts
        if counts.total() == counts[SKIPPED]:
            return REGRESSED, "no case was executed"
        if self.gap:
            return UNDECIDED, self.gap
        if counts.total() == counts[SKIPPED] + counts[KNOWN]:
            return 0, ""
        if self.candidate in self.unproved:
            return REGRESSED, f"{self.candidate} passed no case"
        if counts.total() == sum(counts[each] for each in _UNCOMPARED):
            if self.has_times or not counts[FIXED]:
                return UNDECIDED, "no case ran on both sides, so no time was compared"
        elif self.unproved:
            return UNDECIDED, f"{self.baseline} passed no case"
        return 0, ""

    def conclusion(self) -> tuple[int, str]:
        """The exit status, and a sentence for it."""
        counts = self.counts
        if regressions := [f"{counts[each]} {each}" for each in REGRESSIONS if counts[each]]:
            return REGRESSED, f"FAILED: {', '.join(regressions)}"
        status, reason = self.failure_reason()
        if status == REGRESSED:
            return status, f"FAILED: {reason}"
        if status or counts[INCONCLUSIVE]:
            return UNDECIDED, f"UNDECIDED: {reason or f'{counts[INCONCLUSIVE]} inconclusive'}"
        return 0, "PASSED: no regression"
