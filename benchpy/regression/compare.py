"""`benchpy compare`: the same verdicts as the gate's, computed from two stored reports."""

from typing import Any

import pandas as pd

from benchpy.errors import InputError, quoted
from benchpy.regression import statistics
from benchpy.reports import stored
from benchpy.reports.completeness import unfinished
from benchpy.reports.known_failures import KnownFailures
from benchpy.results import result as statuses
from benchpy.results.libraries import sameness_notes
from benchpy.results.outcome import ABSENT, INCONCLUSIVE, SAME, Comparison, Outcome, Side, by_status

_MACHINE = {"cpu": "CPU", "isa": "instruction set", "threads": "thread count"}
_SEVERITY = {statuses.FAILED: 3, statuses.MISTRUSTED: 2, statuses.SKIPPED: -1, statuses.LISTED: -2}
_SIDES = ("_old", "_new")


def compare(
    paths: tuple[str, str],
    threshold: float,
    noise: float,
    force: bool,
    strict: bool,
    known_failures: str = "",
) -> Comparison:
    old, new = map(stored.read, paths)
    known = KnownFailures(known_failures, strict)
    has_times = bool(old.time_min_ms.notna().any() or new.time_min_ms.notna().any())
    notes = _machine_notes(old, new, force) if has_times else []
    notes += sameness_notes(old.libraries, new.libraries)
    old_gaps, new_gaps = (list(unfinished([each])) for each in zip(paths, (old, new), strict=True))
    notes += dict.fromkeys(old_gaps + new_gaps)
    if old.is_benchdnn.any() != new.is_benchdnn.any():
        notes.append(stored.benchdnn_note(paths[0] if old.is_benchdnn.any() else paths[1]))
    settings = _settings(old, new)
    keys = ["problem", *settings]
    cases = _one_row_each(old, keys).merge(_one_row_each(new, keys), "outer", keys, suffixes=_SIDES)
    cases = cases.sort_values(["order_old", "order_new"])
    if not (cases.order_old.notna() & cases.order_new.notna()).any():
        notes.append("the reports have no case in common")
    rows = cases.astype(object).where(cases.notna(), None).to_dict("records")
    backends = set(new.backend) if "backend" in settings else set()
    for row in rows:
        row["is_known"] = known.has(row["problem"], backends - {row.get("backend")})
    outcomes = [_outcome(row, settings, threshold, noise, strict) for row in rows]
    notes += [
        f"{statuses.NOW_PASSES}: {outcome.label}"
        for row, outcome in zip(rows, outcomes, strict=True)
        if row["is_known"] and row["status_new"] == statuses.PASSED
    ]
    method = f"stored reports, threshold {threshold * 100:g}%, noise {noise * 100:g}%"
    unproved = [
        path
        for path, report in zip(paths, (old, new), strict=True)
        if report.status.isin(statuses.UNPROVED).all()
    ]
    return Comparison(*paths, method, outcomes, notes, unproved, "; ".join(new_gaps), has_times)


def _machine_notes(old: pd.DataFrame, new: pd.DataFrame, force: bool) -> list[str]:
    notes, unknown = [], []
    for column, meaning in _MACHINE.items():
        before, after = (sorted(set(each[column]) - {""}) for each in (old, new))
        if not before or not after:
            unknown.append(meaning)
        elif before != after:
            difference = f"the {meaning} differs: {quoted(', '.join(before))} before, and "
            difference += f"{quoted(', '.join(after))} now"
            if not force:
                raise InputError(f"{difference}; --force compares the times anyway")
            notes.append(difference)
    if unknown:
        notes.append(f"not in both reports, and so taken to be equal: {', '.join(unknown)}")
    return notes


def _settings(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Return the columns that distinguish the rows of one problem."""
    varied = [
        c for c in ("backend", "threads", "isa") if max(old[c].nunique(), new[c].nunique()) > 1
    ]
    for column in varied:
        if any((each[column] == "").all() for each in (old, new)):
            raise InputError(
                f"one report has several values of {column}, and the other does not give its own"
            )
    return varied


def _one_row_each(report: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Merge repeated cases into one row, with the worst status, median time and warnings."""
    report = report.assign(
        order=range(len(report)), severity=report.status.map(_SEVERITY).fillna(0)
    )
    worst = report.sort_values("severity", ascending=False, kind="stable").drop_duplicates(keys)
    times = report.groupby(keys)[["time_min_ms", "time_spread"]].median()
    warned = report[report.warning != ""].drop_duplicates([*keys, "warning"])
    warnings = warned.groupby(keys).warning.agg("; ".join)
    rows = worst[[*keys, "order", "name", "status", "reason", "repro"]]
    return rows.join(times, keys).join(warnings, keys)


def _outcome(
    row: dict[Any, Any], settings: list[str], threshold: float, noise: float, strict: bool
) -> Outcome:
    old_ms, new_ms = (row[f"time_min_ms{side}"] for side in _SIDES)
    old, new = (Side(row[f"status{side}"] or ABSENT, row[f"reason{side}"] or "") for side in _SIDES)
    decided = by_status(old, new, strict, row["is_known"])
    if not decided and not (old_ms or new_ms):
        is_proof_lost = old.status == statuses.PASSED != new.status
        decided = (INCONCLUSIVE, new.described("candidate")) if is_proof_lost else (SAME, "")
    if not decided and not (old_ms and new_ms):
        decided = INCONCLUSIVE, f"the {'candidate' if old_ms else 'baseline'} was not timed"
    found = None
    if not decided:
        spread = max(row[f"time_spread{side}"] or 0 for side in _SIDES)
        found = statistics.unpaired_estimate(new_ms / old_ms, noise, spread)
        decided = statistics.unpaired_verdict(found, threshold, noise), ""
    warnings = [
        f"{who}: {row[f'warning{side}']}"
        for who, side in zip(("baseline", "candidate"), _SIDES, strict=True)
        if row[f"warning{side}"]
    ]
    return Outcome(
        problem=row["problem"],
        name=row["name_new"] or row["name_old"] or "",
        setting=" ".join(f"{column}={row[column]}" for column in settings),
        verdict=decided[0],
        reason="; ".join(filter(None, [decided[1], *warnings])),
        ratio=found.ratio if found else None,
        ratio_low=found.low if found else None,
        ratio_high=found.high if found else None,
        baseline_ms=old_ms,
        candidate_ms=new_ms,
        repro=row["repro_new"] or row["repro_old"] or "",
    )
