"""Results for people and programs: shown, stored in files, and read back."""

from typing import Protocol

from benchpy.results.result import Result
from benchpy.results.tally import Tally
from benchpy.syntax.case import Case


class Display(Protocol):
    """What shows a run while it goes on."""

    def begin(self, case: Case) -> None: ...

    def add(self, results: list[Result]) -> None: ...

    def end(self, tally: Tally) -> None: ...
