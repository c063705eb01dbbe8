"""`benchpy net`."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import click

from benchpy.app.session import Session
from benchpy.cli.problems import exit_status, showing
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.grammar.options import option_text
from benchpy.net.reading import Net, read_net
from benchpy.net.running import NetRun, new_runs, results_of, run_net
from benchpy.reports import text
from benchpy.reports.table import milliseconds, print_table, ratios
from benchpy.results import result as statuses
from benchpy.results.result import Result, Target, Verdict
from benchpy.results.row import Row, unquoted

# A step's status is the first of these that any of its passes has.
_WORST_FIRST = (
    *(statuses.FAILED, statuses.SKIPPED, statuses.LISTED, statuses.EXECUTED),
    *(statuses.PASSED, statuses.MISTRUSTED),
)


def net(words: Sequence[str]) -> int:
    """Return the exit status."""
    parsed = read_net(words)
    with Session(parsed.job, is_suite=False) as session:
        with showing(session) as display:
            runs = new_runs(parsed, session.runner)
            try:
                run_net(parsed, runs, session.runner, display.begin)
            finally:  # Record the finished checks even after Ctrl-C.
                by_pass = results_of(runs)
                for results in by_pass:
                    results = [
                        replace(each, given_words=_command(parsed, each)) for each in results
                    ]
                    results = session.record(results)
                    display.add(results if results[0].case is parsed.cases[-1] else _quiet(results))
                session.tally.ratios.clear()  # The closing table shows the ratios instead.
        steps = [_step(parsed, run) for run in runs]
        session.record_rows([_step_row(parsed, each) for each in steps])
    for run in runs if parsed.cases[0].settings.globals.verbose >= 5 else ():
        click.echo("\n  ".join([f"calls on {session.tally.label(run.step.target)}:", *run.calls]))
    if any(each.timing for each in steps):
        header = [*(f"{session.tally.label(each.target)} ms" for each in steps), "pass"]
        print_table(header, _table_rows(by_pass, runs, steps, session.tally.label))
    status = exit_status(session)
    skipped = [each for each in steps if each.verdict.status == statuses.SKIPPED]
    if skipped and not status:
        label = session.tally.label(skipped[0].target)
        click.echo(f"benchpy: {label} did not run the net: {skipped[0].verdict.reason}", err=True)
        return 1
    return status


def _quiet(results: list[Result]) -> list[Result]:
    """A disturbance affects the whole step, so the screen shows it only with the last pass."""

    def without_disturbances(verdict: Verdict) -> Verdict:
        kept = [each for each in verdict.warnings if not each.startswith(statuses.DISTURBED)]
        return replace(verdict, warnings=kept)

    return [replace(each, verdict=without_disturbances(each.verdict)) for each in results]


def _command(parsed: Net, result: Result) -> tuple[str, ...]:
    return ("net", *parsed.words, *result.target.words, *result.case.mode_words)


def _step(parsed: Net, run: NetRun) -> Result:
    results = [each.result() for each in run.passes]
    # If a pass has an impossible time, then so has the step.
    too_fast = [r for r in results if statuses.TOO_FAST in r.verdict.reason]
    worst = min(too_fast or results, key=lambda each: _WORST_FIRST.index(each.verdict.status))
    causes = "; ".join(text.causes(worst))
    resolutions = [each.verdict.resolution for each in results]
    run.step.verdict = Verdict(
        worst.verdict.status,
        causes and f"pass {worst.case.number}: {causes}",
        warnings=list(dict.fromkeys(w for each in run.passes for w in each.verdict.warnings)),
        resolution=None if None in resolutions else max(filter(None, resolutions), default=0.0),
    )
    step = replace(run.step.result(), timing=None) if too_fast else run.step.result()
    return replace(step, given_words=_command(parsed, step))


def _step_row(parsed: Net, step: Result) -> Row:
    problems = [case.problem for case in parsed.cases]
    ops, moved = sum(each.ops() for each in problems), sum(bytes_moved(each) for each in problems)
    nanoseconds = step.timing and step.timing.minimum * 1e6
    return replace(
        Row.of(step, parsed.job.options),
        problem=shlex.join(["net", *parsed.words]),
        driver="net",
        name=parsed.words[0],
        dir="",
        dt="",
        descriptor="",
        ops=ops,
        bytes=moved,
        gflops=ops / nanoseconds if nanoseconds else None,
        gbps=moved / nanoseconds if nanoseconds else None,
    )


def _table_rows(
    by_pass: list[list[Result]],
    runs: list[NetRun],
    steps: list[Result],
    label: Callable[[Target], str],
) -> Iterator[list[str]]:
    def times(results: list[Result]) -> list[str]:
        return [milliseconds(each.timing.minimum) if each.timing else "-" for each in results]

    for results in by_pass:
        problem = results[0].case.problem
        name = unquoted(problem.shape.name) or str(problem.shape)
        yield [
            *times(results),
            f"{results[0].case.number}: {problem.driver} {option_text(problem, 'dir')} {name}",
        ]
    yield [*times(steps), "whole step"]
    yield [
        *(milliseconds(r.reorder_ms) if r.can_be_timed else "-" for r in runs),
        "of that, reorders",
    ]
    if steps[1:]:
        figures = ratios([each.timing.minimum if each.timing else None for each in steps])
        first = label(steps[0].target)
        yield [*figures, f"the step's time over that on {first} (above 1 is slower)"]
