"""A result as the flat record that reports store."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

from benchpy import __version__
from benchpy.devices import machine
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.base.skipping import explained
from benchpy.grammar.options import option_text
from benchpy.results.result import Result
from benchpy.syntax.settings import RunOptions

if TYPE_CHECKING:
    import pandas

# Raised when a column changes its meaning. `stored` has to read every earlier one.
FORMAT = 1


@dataclass(frozen=True)
class Row:
    """The columns of the CSV, by attribute or by `row["name"]`. An empty number is None."""

    problem: str
    driver: str
    name: str
    dir: str
    dt: str
    descriptor: str
    backend: str
    impl: str
    status: str
    reason: str
    error_ratio: float | None
    ops: int
    bytes: int
    time_min_ms: float | None
    time_median_ms: float | None
    time_spread: float | None
    samples: int | None
    setup_ms: float | None
    gflops: float | None
    gbps: float | None
    threads: int
    isa: str
    cpu: str
    seed: int
    fill: str
    version: str
    repro: str
    format: int = FORMAT
    warning: str = ""
    resolution: float | None = None
    libraries: str = ""
    # Where the row stands in its run. They are set if the run writes a report and can be continued.
    run: str = ""
    shard: int | None = None
    shards: int | None = None
    cases: int | None = None
    case: int | None = None
    case_rows: int | None = None

    @classmethod
    def of(cls, result: Result, options: RunOptions) -> Self:
        problem, verdict, timing = result.case.problem, result.verdict, result.timing
        wrong = f"errors:{verdict.errors} total:{verdict.total}" if verdict.errors else ""
        return cls(
            problem=result.case.key,
            driver=problem.driver,
            name=unquoted(problem.shape.name),
            dir=option_text(problem, "dir", "prop"),
            dt=option_text(problem, "dt", "cfg", "sdt", "ddt"),
            descriptor=str(problem.shape),
            backend=result.target.backend,
            impl=verdict.impl,
            status=verdict.status,
            reason=" ".join(f"{explained(verdict.reason, problem)} {wrong}".split()),
            error_ratio=verdict.error_ratio,
            ops=problem.ops(),
            bytes=bytes_moved(problem),
            time_min_ms=timing.minimum if timing else None,
            time_median_ms=timing.median if timing else None,
            time_spread=timing.spread if timing else None,
            samples=timing.samples if timing else None,
            setup_ms=verdict.setup_ms,
            gflops=result.gflops,
            gbps=result.gbps,
            threads=result.threads,
            isa=result.target.isa,
            cpu=result.device or machine.cpu_name(),
            seed=options.seed,
            fill=",".join(options.fill),
            version=__version__,
            repro=result.command,
            warning="; ".join(verdict.warnings),
            resolution=verdict.resolution,
            libraries=result.libraries,
        )

    def __getitem__(self, column: str) -> Any:
        return vars(self)[column]


COLUMNS = tuple(each.name for each in fields(Row))
NUMBERS = tuple(each.name for each in fields(Row) if each.type is not str)


def unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name


def frame_of(rows: Iterable[Row]) -> "pandas.DataFrame":
    import pandas  # Slow to import.

    frame = pandas.DataFrame(map(vars, rows), columns=COLUMNS)
    return frame.assign(**{name: pandas.to_numeric(frame[name]) for name in NUMBERS})
