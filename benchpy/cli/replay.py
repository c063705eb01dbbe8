"""`benchpy replay`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import click

from benchpy.app.session import Session
from benchpy.cli.problems import exit_status, showing
from benchpy.errors import InputError, quoted
from benchpy.grammar.options import options_of
from benchpy.grammar.values import integer
from benchpy.replay.caches import Caches
from benchpy.replay.log import HOW_TO_RECORD
from benchpy.replay.ranking import Ranking, Replayed
from benchpy.replay.sources import read_workload
from benchpy.replay.workload import Entry, Workload, ranked
from benchpy.reports.files import report_files
from benchpy.reports.records import Record
from benchpy.results.result import Result
from benchpy.syntax.job import Job
from benchpy.syntax.overrides import name_of, overridden, split_command
from benchpy.syntax.settings import Selection
from benchpy.text import one_line, printable

# These options would change the logged work, so replay refuses them.
_REFUSED_OPTIONS = ("dir", "prop", "mb", "l", "t")


def replay(
    words: Sequence[str], emit: str | None, top: int | None, dims: Sequence[str] = ()
) -> int:
    """Return the exit status."""
    path, overrides, options = split_command(
        words, "replay needs one LOG, trace or ONNX file", HOW_TO_RECORD
    )
    for word in (each for each in overrides if name_of(each) in _REFUSED_OPTIONS):
        raise InputError(f"{quoted(word)}: that would be other work than was logged")
    log = read_workload(path, dict(map(_named_size, dims)))
    # Without times, the top problems are known only once all have been timed.
    entries = _with_overrides(log, overrides)[: top if log.has_times or emit is not None else None]
    given = {name_of(each): each.partition("=")[2] for each in options}
    is_on_gpu = given.get("engine", "").lower().startswith("gpu")
    caches = Caches.of(log, is_on_gpu, given.get("cold-cache", ""))
    job, account = _job(entries, options, path, caches), [*log.account(), str(caches)]
    if emit is not None:
        _emit(emit, _batch_file(log, account, _selected(job, entries).values(), caches), path)
    click.echo(printable("\n".join(account)), err=emit in ("-", "/dev/stdout"))
    status = 0 if emit is not None else _run(job, entries, log, top)
    if job.options.strict and (cause := log.why_not_strict()):
        click.echo(f"benchpy: --strict: {cause}", err=True)
        return 1
    return status


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    try:
        if not name:
            raise InputError("expected NAME=SIZE, such as batch_size=8")
        return name, integer().read(size)
    except InputError as error:
        raise InputError(f"--dim={quoted(text)}: {error}") from None


def _with_overrides(log: Workload, overrides: list[str]) -> list[Entry]:
    entries = list(log.entries.values())
    for word in overrides:
        problems = overridden([each.problem for each in entries], word)
        entries = [replace(e, problem=p) for e, p in zip(entries, problems, strict=True)]
    return ranked(entries)


def _job(entries: list[Entry], options: list[str], path: str, caches: Caches) -> Job:
    # Each --DRIVER clears the filters, so they are repeated after it.
    filters = [each for each in options if name_of(each) in options_of(Selection)]
    words = [each for each in options if each not in filters]
    for problem in (each.problem for each in entries):
        driver, *rest = problem.words()
        words += [driver, *caches.words(problem), *filters, *rest]
    return Job(words, source=path)


def _batch_file(
    log: Workload, account: list[str], entries: Iterable[Entry], caches: Caches
) -> Iterator[str]:
    yield f"# {log.title}"
    yield from (f"# {one_line(line)}" for line in account)
    for each in entries:
        driver, *rest = each.problem.words()
        time = f" logged_ms:{each.logged_ms:g}" if log.has_times else ""
        notes = f" approximate: {one_line(_notes(each))}" if each.notes else ""
        words = " ".join([driver, *caches.words(each.problem), *rest])
        yield f"{words}  # calls:{each.calls}{time}{notes}"


def _notes(entry: Entry) -> str:
    return "; ".join(sorted(entry.notes))


def _emit(path: str, lines: Iterable[str], source: str) -> None:
    text = "".join(f"{line}\n" for line in lines)
    if path == "-":
        click.echo(text, nl=False)
        return
    with report_files({"emit": path}, [source]) as files:
        files["emit"].append(text)


def _selected(job: Job, entries: list[Entry]) -> dict[str, Entry]:
    """Return the entries that the filters keep, keyed by problem."""
    by_problem = {str(each.problem): each for each in entries}
    return {text: by_problem[text] for text in (str(case.problem) for case in job.cases())}


def _run(job: Job, entries: list[Entry], log: Workload, top: int | None) -> int:
    selected = _selected(job, entries)
    replayed = {text: Replayed(entry, {}) for text, entry in selected.items()}
    columns = ("calls", "logged_ms", "share", "approximate")

    def cells(result: Result) -> Record:
        entry = selected[str(result.case.problem)]
        share = log.share(entry.operators, entry.logged_ms)
        return dict(zip(columns, (entry.calls, entry.logged_ms, share, _notes(entry)), strict=True))

    with Session(job, columns) as session, showing(session) as display:
        for case in job.cases():
            (entry, times), results = replayed[str(case.problem)], session.run(case, display, cells)
            session.tally.ratios.clear()  # These ratios are not weighted by the number of calls.
            label = session.tally.label
            times |= {label(r.target): r.timing.minimum * entry.calls for r in results if r.timing}
    backends = list(map(session.tally.label, session.runner.targets))
    Ranking(list(replayed.values()), backends, log).print(top)
    return exit_status(session)
