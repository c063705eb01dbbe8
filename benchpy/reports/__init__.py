"""Displays results, writes them to report files, and reads those files back."""

from typing import Protocol

from benchpy.results.result import Result
from benchpy.results.tally import Tally
from benchpy.syntax.case import Case


class Display(Protocol):
    """Shows the progress and results of a run while it is running."""

    def begin(self, case: Case) -> None: ...

    def add(self, results: list[Result]) -> None: ...

    def end(self, tally: Tally) -> None: ...
