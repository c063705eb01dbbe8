"""A table that grows above a progress bar. Users' text goes in as `Text`, never as markup."""

from collections.abc import Callable, Iterable

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from benchpy.reports import figures, perf_line, text, wrapping
from benchpy.results import result as statuses
from benchpy.results.result import Result, Target
from benchpy.results.tally import FASTEST, Tally, overall
from benchpy.syntax.case import Case

_STYLES = {statuses.FAILED: "bold red", statuses.SKIPPED: "yellow", statuses.MISTRUSTED: "yellow"}
_FIGURES = {"min ms": 8, "median": 8, "spread": 6, "GFLOPS": 7, "GB/s": 7}
# A narrower terminal omits the median, the spread and the kernel, to leave room for the problem.
_WIDE = 130


class TerminalDisplay:
    def __init__(self, targets: list[Target], label: Callable[[Target], str]) -> None:
        self._console = Console(highlight=False)
        self._label = label
        self._widths = {"#": 4, "status": 11}
        if len(targets) > 1:
            self._widths["back end"] = min(24, max(8, *(len(label(each)) for each in targets)))
        self._widths |= _FIGURES | {"kernel": 22}
        if self._console.width < _WIDE:
            for name in ("median", "spread", "kernel"):
                del self._widths[name]
        # Redrawing on a timer would take CPU from the kernel being timed.
        self._progress = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
        )
        self._task = self._progress.add_task("", total=1)
        self._print_row({name: Text(name, "bold") for name in (*self._widths, "problem")})
        self._progress.start()

    def begin(self, case: Case) -> None:
        self._progress.update(self._task, description=case.key[:60], refresh=True)

    def add(self, results: list[Result]) -> None:
        for result in results:
            self._print_row(self._cells(result, result is results[0]))
            self._print_lines(wrapping.fitted(text.notes(result)))
            settings = result.case.settings
            if settings.measurement.prints_perf and settings.globals.perf_template != "def":
                self._print_lines([perf_line.perf_line(result)])
            self._progress.update(self._task, completed=result.case.progress)

    def end(self, tally: Tally) -> None:
        self._progress.stop()
        for baseline, other, ratios in tally.comparisons():
            sides = f"{self._label(baseline)} over {self._label(other) if other else FASTEST}"
            title = Text(f"\nSpeed of {sides} (above 1 is faster)", "bold")
            table = Table(
                Column("ratio", justify="right"), Column("problem", overflow="fold"), box=None
            )
            for ratio in ratios:
                style = "green" if ratio.value >= 1 else "yellow"
                table.add_row(Text(f"{ratio.value:.2f}x", style), Text(ratio.text))
            self._console.print(title, table, Text(overall(ratios)), sep="\n")
        self._print_lines(["", *text.summary(tally)])
        for failure in tally.failures if tally.settings.summarises("failures") else ():
            cause = "; ".join(text.causes(failure))
            self._print_lines([f"{failure.case.number}:FAILED ({cause})"], _STYLES[statuses.FAILED])
            self._print_lines([f"  {failure.command}"])
        if (more := tally.unexpected(statuses.FAILED) - len(tally.failures)) > 0:
            self._print_lines([f"and {more} more failures above"])

    def _cells(self, result: Result, is_first: bool) -> dict[str, Text]:
        status = result.verdict.status
        style = _STYLES.get(status, "green")
        problem = Text(_brief(result.case) if is_first else "")
        for cause in text.causes(result):
            problem.append(f" ({cause})", style)
        if result.speedup:
            problem.append(f" {result.speedup:.2f}x", "bold")
        cells = {
            "#": Text(str(result.case.number)),
            "status": Text(status, style),
            "back end": Text(self._label(result.target)),
            "kernel": Text(result.verdict.impl),
            "problem": problem,
        }
        if timing := result.timing:
            shown = f"{timing.minimum:.4f} {timing.median:.4f} {timing.spread:.0%}".split()
            shown += [_rate(each or 0) for each in (result.gflops, result.gbps)]
            cells |= {name: Text(each) for name, each in zip(_FIGURES, shown, strict=True)}
        return cells

    def _print_row(self, cells: dict[str, Text]) -> None:
        row = Table.grid(padding=(0, 1))
        for name, width in self._widths.items():
            is_number = name == "#" or name in _FIGURES
            row.add_column(width=width, justify="right" if is_number else "left", overflow="fold")
        row.add_column(overflow="fold", ratio=1)
        row.expand = True
        row.add_row(*(cells.get(name, "") for name in (*self._widths, "problem")))
        self._console.print(row)

    def _print_lines(self, lines: Iterable[str], style: str = "") -> None:
        for line in lines:
            self._console.print(Text(line, style), soft_wrap=True)


def _rate(value: float) -> str:
    shown = figures.rate(value)
    return f"{value:.1e}" if len(shown) > _FIGURES["GFLOPS"] else shown


def _brief(case: Case) -> str:
    """The problem, with a named descriptor cut down to its name."""
    *options, descriptor = case.key.split(" ")
    return " ".join([*options, case.problem.shape.name.strip('"') or descriptor])
