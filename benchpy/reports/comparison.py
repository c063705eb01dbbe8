"""Prints the outcome of `gate` or `compare` as a table, and writes its report files."""

import html
import re
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.text import Text

from benchpy.reports import junit
from benchpy.reports.files import ReportFile
from benchpy.reports.records import RecordFiles
from benchpy.results import outcome as verdicts
from benchpy.results.outcome import COLUMNS, VERDICTS, Comparison, Outcome
from benchpy.text import one_line

_HEADINGS = ("verdict", "ratio", "interval", "baseline ms", "candidate ms")
_DIRECTION = "a ratio above 1 is slower"
_LINE = "{:<12} {:>7} {:>15} {:>12} {:>12}  {}"
_STYLES = {"failed": "bold red", "slower": "bold red", "inconclusive": "yellow", "faster": "green"}
_MARKS = dict.fromkeys(verdicts.REGRESSIONS, junit.FAILURE)
_MARKS |= {verdicts.INCONCLUSIVE: junit.ERROR, verdicts.SKIPPED: junit.SKIPPED}
_MARKS[verdicts.KNOWN] = junit.SKIPPED
# GitHub takes 65,536 characters in a comment.
_LONGEST_MARKDOWN_TABLE = 60_000


def show(found: Comparison) -> None:
    """Print the table, then the commands that reproduce the regressions, then the conclusion."""
    lines = [Text(_title(found, one_line)), Text(_LINE.format(*_HEADINGS, "problem"), "bold")]
    for each in found.outcomes:
        problem = one_line(f"{each.label} ({each.reason})" if each.reason else each.label)
        lines.append(Text(_LINE.format(*_figures(each), problem), _STYLES.get(each.verdict, "")))
    regressions = [each for each in found.outcomes if each.verdict in verdicts.REGRESSIONS]
    lines += [Text(one_line(f"{e.verdict}: {e.repro}")) for e in regressions if e.repro]
    lines += [Text(f"note: {one_line(each)}") for each in found.notes]
    lines += [Text(_totals(found)), Text(found.conclusion()[1], "bold")]
    Console(highlight=False).print(Text("\n").join(lines), soft_wrap=True)


class ComparisonFiles:
    """The report files of a comparison. Before `write`, none can be mistaken for a pass."""

    def __init__(self, files: Mapping[str, ReportFile]) -> None:
        self._records = RecordFiles(files, COLUMNS)
        self._junit = junit.JUnitReport(files["junit"]) if "junit" in files else None
        self._markdown = files.get("markdown")

    def write(self, found: Comparison, is_finished: bool = True) -> None:
        self._records.add([vars(each) for each in found.outcomes])
        if self._markdown and is_finished:
            self._markdown.append("".join(f"{line}\n" for line in _markdown(found)))
        if self._junit:
            self._junit.add(map(_test_case, found.outcomes))
        if self._junit and is_finished:
            status, reason = found.failure_reason()
            self._junit.finish(
                reason, junit.ERROR if status == verdicts.UNDECIDED else junit.FAILURE
            )


def _title(found: Comparison, shown: Callable[[str], str]) -> str:
    if not found.has_times:
        return f"Statuses of {shown(found.candidate)} against {shown(found.baseline)}"
    sides = f"{shown(found.candidate)} over {shown(found.baseline)}"
    return f"Time of {sides} ({found.method}); {_DIRECTION}"


def _totals(found: Comparison) -> str:
    counts, mean = found.counts, found.mean_ratio
    shown = (each for each in VERDICTS if each != verdicts.KNOWN or counts[each])
    totals = " ".join(f"{each}:{counts[each]}" for each in shown)
    return f"cases:{counts.total()} {totals}" + (f" geomean:{mean:.3f}" if mean else "")


def _figures(outcome: Outcome) -> list[str]:
    low, high = outcome.ratio_low, outcome.ratio_high
    return [
        outcome.verdict,
        f"{outcome.ratio:.3f}" if outcome.ratio else "",
        f"[{low:.3f}, {high:.3f}]" if low and high else "",
        *(f"{each:.4g}" if each else "" for each in (outcome.baseline_ms, outcome.candidate_ms)),
    ]


def _test_case(outcome: Outcome) -> junit.TestCase:
    figures = ", ".join(f"{h} {f}" for h, f in zip(_HEADINGS, _figures(outcome), strict=True) if f)
    message = figures.removeprefix("verdict ")
    if outcome.ratio:
        message += f" ({_DIRECTION})"
    if outcome.reason:
        message += f": {outcome.reason}"
    driver, mark = outcome.problem.partition(" ")[0], _MARKS.get(outcome.verdict, "")
    return junit.TestCase(driver, outcome.label, mark, message, f"{message}\n{outcome.repro}")


def _markdown(found: Comparison) -> Iterator[str]:
    yield f"### benchpy {found.conclusion()[1]}\n"
    yield f"{_title(found, _code)}.\n"
    yield f"{_totals(found)}\n"
    yield from (f"Note: {_code(each)}\n" for each in found.notes)
    yield f"| {' | '.join(_HEADINGS)} | problem | reason |"
    yield "| --- | --: | --: | --: | --: | --- | --- |"
    length, outcomes = 0, sorted(found.outcomes, key=lambda each: VERDICTS.index(each.verdict))
    for shown, each in enumerate(outcomes):
        verdict, *figures = _figures(each)
        verdict = f"**{verdict}**" if verdict in verdicts.REGRESSIONS else verdict
        row = f"| {' | '.join([verdict, *figures, _code(each.label), _code(each.reason)])} |"
        if (length := length + len(row) + 1) > _LONGEST_MARKDOWN_TABLE:
            yield f"\n{len(outcomes) - shown} more cases, none graver than these, are left out."
            return
        yield row


def _code(text: str) -> str:
    """Wrap text in <code>, where GitHub does not turn an @name or a number sign into a link.

    GitHub still reads emphasis and table bars there, so those characters are escaped.
    """
    markup = r"[\\`*\[\]~$|]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])"
    escaped = re.sub(markup, lambda m: f"&#{ord(m[0])};", html.escape(one_line(text), quote=False))
    return f"<code>{escaped}</code>" if text else ""
