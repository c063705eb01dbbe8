"""`benchpy fuzz`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import click

from benchpy.app.session import Session
from benchpy.backends.plain.declaration import NOT_WHERE
from benchpy.cli.problems import exit_status, showing
from benchpy.harness.fuzzing import Drawn, Fuzzer
from benchpy.reports import text, wrapping
from benchpy.results.result import FAILED, SKIPPED, Result
from benchpy.syntax.case import Case

# Fuzzing gives up if the back end skips more cases than this for each one that is wanted. The user
# must then narrow the cases with options.
_MOST_SKIPS_PER_CASE = 50
_REASONS_SHOWN = 8


def fuzz(words: Sequence[str], count: int, most_failures: int, mixed: bool | None) -> int:
    """Return the exit status."""
    fuzzer, skips, smallest = Fuzzer(words, mixed), Counter[str](), dict[str, Result]()
    with Session(fuzzer.job, is_suite=False) as session, showing(session) as display:
        fuzzer.keep_to_declared(session.runner.users_greetings())
        for done, (drawn, results) in enumerate(_executed(fuzzer, session, count, skips), 1):
            results = [replace(r, case=replace(r.case, progress=done / count)) for r in results]
            results = session.record(results)
            display.add(results)
            for failure in (each for each in results if each.verdict.status == FAILED):
                if not failure.is_known_failure:
                    shrunk = _shrunk(fuzzer, session, drawn, failure)
                    smallest[shrunk.command] = shrunk
            if done == count or session.tally.unexpected(FAILED) >= most_failures:
                break
    if not session.tally.counts.total():
        skips += fuzzer.declined
    for reason, skipped in skips.most_common(_REASONS_SHOWN):
        click.echo(f"passed over {skipped} cases: {reason}")
    for command, failure in smallest.items():
        click.echo("\n".join(["", *wrapping.fitted(text.notes(failure))]))
        click.echo(f"shrunk ({'; '.join(text.causes(failure))}): {command}")
    return exit_status(session)


def _executed(
    fuzzer: Fuzzer, session: Session, count: int, skips: Counter[str]
) -> Iterator[tuple[Drawn, list[Result]]]:
    """Run and yield random cases. Drop those that every back end skips, unless with `--strict`."""
    options, number = fuzzer.job.options, 0
    part, parts = options.shard
    stop = parts * (_MOST_SKIPS_PER_CASE * count + 1000)
    for drawn in islice(fuzzer.cases(options.seed), part - 1, stop, parts):
        results = session.runner.run(replace(drawn.case, number=number))
        is_strict = options.strict and not any(NOT_WHERE in r.verdict.reason for r in results)
        if is_strict or any(each.verdict.status != SKIPPED for each in results):
            yield drawn, results
            number += 1
        else:
            skips[results[0].verdict.reason] += 1


def _shrunk(fuzzer: Fuzzer, session: Session, drawn: Drawn, failure: Result) -> Result:
    found = {drawn.case.key: failure}

    def fails(case: Case) -> bool:
        (found[case.key],) = session.runner.run(case, failure.target, dumps=False)
        return found[case.key].verdict.status == FAILED

    case = fuzzer.shrink(drawn, fails)
    if fuzzer.job.options.dump and case is not drawn.case:
        return session.runner.run(replace(case, number=failure.case.number), failure.target)[0]
    return found[case.key]
