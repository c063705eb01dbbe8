"""What a run yields: one record per case and back end, which feeds every report."""

import shlex
from dataclasses import dataclass, field, replace
from statistics import fmean, quantiles
from typing import TYPE_CHECKING, NamedTuple, Self

from benchpy.drivers.base.sizes import bytes_moved

if TYPE_CHECKING:
    from benchpy.syntax.case import Case

PASSED, FAILED, SKIPPED, MISTRUSTED = "PASSED", "FAILED", "SKIPPED", "MISTRUSTED"
LISTED, INITIALIZED, EXECUTED = "LISTED", "INITIALIZED", "EXECUTED"
STATUSES = (PASSED, FAILED, SKIPPED, MISTRUSTED, LISTED, INITIALIZED, EXECUTED)
UNPROVED = (SKIPPED, MISTRUSTED)
NOT_ENOUGH_RAM, NOT_ENOUGH_GPU_MEMORY = "Not enough RAM", "Not enough GPU memory"
# The start of a warning that other processes have slowed a timing.
DISTURBED = "disturbed"
# The start of the reason to mistrust a time.
TOO_FAST = "faster than this machine can be"
# The reason to skip the cases before `--start`.
BEFORE_START = "Skip-start option hit"
# The warnings of the cases that `--known-failures` lists.
KNOWN_FAILURE, NOW_PASSES = "a known failure", "a known failure that now passes"


def with_fill(reason: str, fill: str) -> str:
    """A failure's reason, which names any fill but the default one."""
    return reason if fill in ("", "default") else "; ".join(filter(None, (reason, f"fill {fill}")))


def rejected(strict: bool) -> tuple[str, ...]:
    """The statuses that fail a run."""
    return (FAILED, *UNPROVED) if strict else (FAILED,)


@dataclass(frozen=True)
class Evidence:
    """What a check has established. With it, timed calls can be checked without the reference."""

    # Checksums of outputs that passed.
    checksums: list[int] = field(default_factory=list)
    # The time of a call that is known to have done the work; None if there was no such call.
    call_ms: float | None = None


@dataclass(frozen=True)
class Verdict:
    """What a worker found. It crosses a pipe as JSON."""

    status: str
    reason: str = ""
    impl: str = ""
    errors: int = 0
    total: int = 0
    error_ratio: float | None = None
    # Mismatches or a traceback.
    details: str = ""
    setup_ms: float | None = None
    # Seconds per phase, under benchdnn's names.
    phases: dict[str, float] = field(default_factory=dict)
    # Doubts about the time, which do not change the status.
    warnings: list[str] = field(default_factory=list)
    # A sample below this counts as this, because it was shown not to include all the work.
    floor_ms: float = 0.0
    # The threads that were seen running, if that was more than the kernel was allowed.
    threads: int | None = None
    evidence: Evidence = Evidence()
    # The smallest error that the check would have caught, as a share of an output's size.
    resolution: float | None = None

    @property
    def can_be_timed(self) -> bool:
        """Whether the back end has a kernel for the case, and no check has failed it."""
        return self.status not in (FAILED, SKIPPED, LISTED)

    def with_warning(self, text: str) -> Self:
        return replace(self, warnings=[*self.warnings, text])

    def with_details(self, line: str) -> Self:
        return replace(self, details="\n".join(filter(None, (self.details, line))))


class Timing(NamedTuple):
    """Milliseconds per call."""

    minimum: float
    median: float
    mean: float
    maximum: float
    # The interquartile range as a share of the median.
    spread: float
    samples: int

    @classmethod
    def of(cls, samples: list[float]) -> Self:
        low, median, high = quantiles(samples, method="inclusive") if samples[1:] else samples * 3
        spread = (high - low) / median
        return cls(min(samples), median, fmean(samples), max(samples), spread, len(samples))


class Target(NamedTuple):
    """A back end at one thread count and instruction set."""

    backend: str
    threads: int
    isa: str
    # The options that select it, without those left at their default.
    words: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    case: "Case"
    target: Target
    verdict: Verdict
    timing: Timing | None = None
    elapsed_ms: float = 0.0
    # The name of the GPU, if it ran on one.
    device: str = ""
    # The command's words, where the case alone would not run on the same data.
    given_words: tuple[str, ...] = ()
    # In `eval`, the least time of the problem's reference.
    baseline_ms: float | None = None
    libraries: str = ""

    @property
    def is_known_failure(self) -> bool:
        return KNOWN_FAILURE in self.verdict.warnings

    @property
    def speedup(self) -> float | None:
        return self.baseline_ms / self.timing.minimum if self.baseline_ms and self.timing else None

    @property
    def threads(self) -> int:
        return self.verdict.threads or self.target.threads

    @property
    def words(self) -> list[str]:
        return [*self.target.words, *self.case.mode_words, *self.case.words]

    @property
    def repro(self) -> str:
        """benchdnn's REPRO text, which a batch file reads back."""
        return " ".join(self.words)

    @property
    def command(self) -> str:
        return shlex.join(["benchpy", *(self.given_words or self.words)])

    @property
    def gflops(self) -> float | None:
        return self._per_nanosecond(self.case.problem.ops())

    @property
    def gbps(self) -> float | None:
        return self._per_nanosecond(bytes_moved(self.case.problem))

    def _per_nanosecond(self, count: int) -> float | None:
        return count / self.timing.minimum / 1e6 if self.timing else None
