"""`benchpy replay`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from benchpy.cli.problems import exit_status, showing
from benchpy.harness.result import Result, Target
from benchpy.harness.session import Session
from benchpy.replay.log import HOW_TO_RECORD, Entry, Log, ranked, read_log
from benchpy.reports.files import report_files
from benchpy.reports.table import milliseconds, print_table, ratios
from benchpy.syntax.job import Job
from benchpy.syntax.options import options_of
from benchpy.syntax.overrides import name_of, overridden, split_command
from benchpy.syntax.settings import Selection
from benchpy.text import printable

# A problem, and the milliseconds that all its calls would take on each back end that timed it.
_Replayed = tuple[Entry, dict[Target, float]]


def replay(words: Sequence[str], emit: str | None, top: int | None) -> int:
    """Return the exit status."""
    path, overrides, options = split_command(words, "replay needs one LOG", HOW_TO_RECORD)
    log = read_log(path)
    entries = _changed(log, overrides)[:top]
    job = _job(entries, options, path)
    if emit is not None:
        with report_files({"emit": emit}, [path]) as files:
            files["emit"].append("".join(f"{line}\n" for line in _batch_file(log, entries)))
    click.echo(printable("\n".join(log.account())), err=emit == "/dev/stdout")
    status = 0 if emit is not None else _run(job, entries, log)
    if job.options.strict and log.unused:
        click.echo("benchpy: --strict: an exec line was not used", err=True)
        return 1
    return status


def _changed(log: Log, overrides: list[str]) -> list[Entry]:
    entries = list(log.entries.values())
    for word in overrides:
        problems = overridden([each.problem for each in entries], word)
        entries = [replace(e, problem=p) for e, p in zip(entries, problems, strict=True)]
    return ranked(entries)


def _job(entries: list[Entry], options: list[str], path: str) -> Job:
    # Each driver word clears the filters, so they are given again after it.
    filters = [each for each in options if name_of(each) in options_of(Selection)]
    words = [each for each in options if each not in filters]
    for driver, *rest in (each.problem.words() for each in entries):
        words += [driver, *filters, *rest]
    return Job(words, source=path)


def _batch_file(log: Log, entries: list[Entry]) -> Iterator[str]:
    yield "# The problems of a oneDNN verbose log, ranked by the time that all their calls took."
    yield from (f"# {printable(line)}" for line in log.account())
    for each in entries:
        yield f"{each.problem}  # calls:{each.calls} logged_ms:{each.logged_ms:g}"


def _run(job: Job, entries: list[Entry], log: Log) -> int:
    by_problem, replayed = {str(each.problem): each for each in entries}, list[_Replayed]()
    with Session(job, ("calls", "logged_ms")) as session, showing(session) as display:
        for case in job.cases():
            display.begin(case)
            entry, results = by_problem[str(case.problem)], session.runner.run(case)
            session.record(results, calls=entry.calls, logged_ms=entry.logged_ms)
            session.tally.ratios.clear()  # They would not be weighted.
            display.add(results)
            replayed.append((entry, _weighted(results, entry.calls)))
    targets = [each for each in session.runner.targets if any(each in t for _, t in replayed)]
    labels = [f"{session.tally.label(each)} ms" for each in targets]
    whole = sum(each.logged_ms for each in log.entries.values())
    print_table(
        ["calls", "logged ms", "share", *labels, "problem"], _rows(replayed, targets, whole)
    )
    return exit_status(session)


def _weighted(results: list[Result], calls: int) -> dict[Target, float]:
    return {each.target: each.timing.minimum * calls for each in results if each.timing}


def _rows(replayed: list[_Replayed], targets: list[Target], whole: float) -> Iterator[list[str]]:
    def total(part: list[_Replayed], title: str) -> list[str]:
        logged = sum(entry.logged_ms for entry, _ in part)
        figures = [str(sum(entry.calls for entry, _ in part)), milliseconds(logged)]
        figures.append(f"{logged / whole:.1%}" if whole else "-")
        for target in targets:
            found = [times[target] for _, times in part if target in times]
            figures.append(milliseconds(sum(found)) if len(found) == len(part) else "-")
        return [*figures, title]

    yield from (total([each], str(each[0].problem).removeprefix("--")) for each in replayed)
    yield total(replayed, "total")
    everywhere = [each for each in replayed if len(each[1]) == len(targets)]
    if 0 < len(everywhere) < len(replayed):
        yield total(everywhere, f"total of the {len(everywhere)} that every back end timed")
    if targets[1:]:
        sums = [sum(times[target] for _, times in everywhere) for target in targets]
        yield ["", "", "", *ratios(sums), f"that total over the one on {targets[0].backend}"]
