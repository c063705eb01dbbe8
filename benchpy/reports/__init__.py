"""Results as lines, as a table on a terminal, and as CSV."""

from typing import Protocol

from benchpy.harness.result import Result
from benchpy.reports.tally import Tally
from benchpy.syntax.case import Case


class Display(Protocol):
    """What shows a run while it goes on."""

    def begin(self, case: Case) -> None: ...

    def add(self, results: list[Result]) -> None: ...

    def end(self, tally: Tally) -> None: ...
