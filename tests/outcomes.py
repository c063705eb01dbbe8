"""Stating exactly which cases of a run do not pass.

An outcome is a status with its reason, as in `SKIPPED (Invalid case)`. A test gives a few inline.
Longer lists are the files in data/outcomes/, where each outcome has its cases indented below it.
`pytest --full --rewrite-outcomes` writes those from what happens; read the diff before committing.
"""

import fcntl
import os
import re
import textwrap
from collections import defaultdict
from contextlib import contextmanager
from itertools import count, groupby
from pathlib import Path

from benchpy.results.result import TOO_FAST

FOLDER = Path(__file__).parent / "data" / "outcomes"
PASSED, MISTRUSTED, WRONG = "PASSED", "MISTRUSTED", "FAILED (wrong values)"

rewriting = False  # Set by conftest.py.


def outcome_of(row):
    """Without the count of wrong values, which may change with the order of a sum."""
    reason = re.sub(r"errors:\d+ total:\d+", "wrong values", row["reason"])
    reason = re.sub("^Invalid case: .*", "Invalid case", reason)
    if row["status"] == MISTRUSTED and not reason.startswith(TOO_FAST):
        reason = ""
    return f"{row['status']} ({reason})" if reason else row["status"]


def assert_outcomes(run, expected):
    """`expected` maps outcomes to their problems. Every other problem must pass."""
    by_case = {problem: outcome for outcome, each in expected.items() for problem in each}
    _compare(run, run.column("problem"), by_case)


def assert_recorded(run, name, shard_of=(), by_number=False, may_fail=False, excuse=None):
    """As `assert_outcomes`, with the outcomes in data/outcomes/NAME.txt. No file: all must pass.

    shard_of: the problems of the whole run, if this one is a shard of it.
    by_number: the file has each case's number among those of its driver, not its text.
    may_fail: the back end is a library with known faults. Otherwise no failure can be recorded.
    excuse: a function of a row and its recorded outcome that says whether the two may differ.
    """
    path = FOLDER / f"{name}.txt"
    cases = _numbers(run) if by_number else run.column("problem")
    elsewhere = set(shard_of) - set(cases)
    failed = [f"{row['reason']}: {row['repro']}" for row in run.rows if row["status"] == "FAILED"]
    assert may_fail or not failed, "\n".join(failed)
    with _locked():
        if rewriting and not excuse and run.rows and run.status in (0, 1):
            kept = {case: outcome for case, outcome in _read(path).items() if case in elsewhere}
            _write(path, kept | dict(zip(cases, map(outcome_of, run.rows), strict=True)))
        recorded = _read(path)
    _compare(run, cases, {c: o for c, o in recorded.items() if c not in elsewhere}, excuse)


def _compare(run, cases, expected, excuse=None):
    assert run.rows, run.err
    surprises = [f"{case}: did not run" for case in sorted(set(expected) - set(cases), key=str)]
    for case, row in zip(cases, run.rows, strict=True):
        wanted = expected.get(case, PASSED)
        if outcome_of(row) != wanted and not (excuse and excuse(row, wanted)):
            surprises.append(f"{outcome_of(row)}, not {wanted}: {row['repro']}")
    assert not surprises, "\n".join(surprises)
    statuses = set(run.column("status"))
    assert run.status == int("FAILED" in statuses or statuses <= {"SKIPPED", MISTRUSTED}), run.err


def _numbers(run):
    counters = defaultdict(count)
    return [(driver, next(counters[driver])) for driver in run.column("driver")]


@contextmanager
def _locked():
    """Shards that run side by side rewrite one file."""
    folder = os.open(FOLDER, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _read(path):
    outcomes = {}
    for line in filter(None, path.read_text().splitlines() if path.exists() else ()):
        if not line.startswith(" "):
            outcome = line
        elif numbered := re.fullmatch(r" +(\w+): ([\d -]+)", line):
            for ends in (each.split("-") for each in numbered[2].split()):
                numbers = range(int(ends[0]), int(ends[-1]) + 1)
                outcomes |= {(numbered[1], number): outcome for number in numbers}
        else:
            outcomes[line.strip()] = outcome
    return outcomes


def _write(path, outcomes):
    blocks = []
    for outcome in sorted(set(outcomes.values()) - {PASSED}):
        cases = sorted(case for case in outcomes if outcomes[case] == outcome)
        lines = cases if isinstance(cases[0], str) else _lines_of_numbers(cases)
        blocks.append(outcome + "\n" + "".join(f"    {line}\n" for line in lines))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(blocks))
    if not blocks:
        path.unlink()


def _lines_of_numbers(cases):
    """Such as `conv: 3 7-12`."""
    for driver, group in groupby(cases, lambda case: case[0]):
        ranges = []
        for _, number in group:
            if ranges and ranges[-1][-1] == number - 1:
                ranges[-1][1:] = [number]
            else:
                ranges.append([number])
        text = " ".join("-".join(map(str, ends)) for ends in ranges)
        yield from (f"{driver}: {each}" for each in textwrap.wrap(text, 84, break_on_hyphens=False))
