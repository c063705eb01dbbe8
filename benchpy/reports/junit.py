"""JUnit XML that is well-formed after every case, and says so if the run did not finish."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from benchpy.reports.files import ReportFile
from benchpy.text import one_line, printable

FAILURE, ERROR, SKIPPED = "failure", "error", "skipped"

_END = "</testsuite>\n</testsuites>\n"
# The counts are rewritten in place, so spaces keep room for them to grow.
_TOTALS_WIDTH = 120


class TestCase(NamedTuple):
    group: str
    name: str
    # FAILURE, ERROR or SKIPPED; empty for a pass.
    mark: str = ""
    message: str = ""
    details: str = ""
    seconds: float = 0.0

    def xml(self) -> str:
        names = {"classname": one_line(self.group), "name": one_line(self.name)}
        case = ElementTree.Element("testcase", names, time=f"{self.seconds:.3f}")
        if self.mark:
            child = ElementTree.SubElement(case, self.mark, message=one_line(self.message))
            child.text = printable(self.details)
        elif self.details:
            ElementTree.SubElement(case, "system-out").text = printable(self.details)
        return ElementTree.tostring(case, encoding="unicode") + "\n"


_UNFINISHED = TestCase("benchpy", "the whole run", ERROR, "the run did not finish")


class JUnitReport:
    def __init__(self, file: ReportFile) -> None:
        self._file = file
        self._marks = Counter[str]()
        self._seconds = 0.0
        # A pipe cannot be rewritten, so it gets everything at the end.
        self._pending: list[str] = []
        if file.is_regular:
            file.append(self._start([_UNFINISHED]), _UNFINISHED.xml() + _END)

    def add(self, entries: Iterable[TestCase]) -> None:
        self._write(entries, [_UNFINISHED])

    def finish(self, failure_reason: str = "", mark: str = FAILURE) -> None:
        """End the report. Give a `failure_reason` if the run fails although no case did."""
        failure = _UNFINISHED._replace(mark=mark, message=failure_reason)
        self._write([failure] if failure_reason else [], [])
        if not self._file.is_regular:
            self._file.append("".join([self._start([]), *self._pending, _END]))

    def _write(self, entries: Iterable[TestCase], provisional: list[TestCase]) -> None:
        for entry in entries:
            self._marks[entry.mark] += 1
            self._seconds += entry.seconds
            self._pending.append(entry.xml())
        if self._file.is_regular:
            self._file.append(
                "".join(self._pending), "".join(map(TestCase.xml, provisional)) + _END
            )
            self._file.overwrite_start(self._start(provisional))
            self._pending.clear()

    def _start(self, provisional: list[TestCase]) -> str:
        marks = self._marks + Counter(each.mark for each in provisional)
        totals = (
            f'tests="{marks.total()}" failures="{marks[FAILURE]}" errors="{marks[ERROR]}" '
            f'skipped="{marks[SKIPPED]}" time="{self._seconds:.3f}"'
        )
        return (
            '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n'
            f'<testsuite name="benchpy" {totals:<{_TOTALS_WIDTH}}>\n'
        )
