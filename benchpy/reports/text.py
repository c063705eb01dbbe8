"""Plain lines in benchdnn's form, for pipes and log parsers."""

from collections.abc import Iterator

from benchpy.drivers.base.skipping import explained
from benchpy.reports import figures, perf_line
from benchpy.results import result as statuses
from benchpy.results.result import Result
from benchpy.results.tally import FASTEST, Tally, overall
from benchpy.syntax.case import Case
from benchpy.syntax.perf_template import header
from benchpy.text import one_line, printable

_PHASES = ("create_prim", "fill", "execute", "compute_ref", "compare")


class TextDisplay:
    def __init__(self) -> None:
        self._template = ""

    def begin(self, case: Case) -> None:
        if case.settings.globals.verbose:
            print("run:", *case.mode_words, *case.words, flush=True)

    def add(self, results: list[Result]) -> None:
        for result in results:
            print(*self._lines(result), sep="\n", flush=True)

    def end(self, tally: Tally) -> None:
        print(*_tables(tally), *summary(tally), *_ratio_lines(tally), sep="\n", flush=True)

    def _lines(self, result: Result) -> Iterator[str]:
        yield from notes(result)
        measurement, settings, _ = result.case.settings
        reason = result.verdict.reason
        if settings.verbose and (full := explained(reason, result.case.problem)) != reason:
            yield full
        if measurement.checks or not result.timing:
            yield status_line(result)
        if measurement.prints_perf:
            if self._template != (template := perf_line.template_of(result.case)):
                self._template = template
                yield f"Template entries: {template}"
                yield header(template)
            yield perf_line.perf_line(result)


def notes(result: Result) -> Iterator[str]:
    """Yield the lines that are printed before a status line."""
    verdict, verbosity = result.verdict, result.case.settings.globals.verbose
    if verbosity >= 5 and verdict.impl:
        yield f"implementation: {verdict.impl}"
    if verbosity >= 6 and verdict.error_ratio is not None:
        yield f"compared {verdict.total} elements; worst error/bound: {verdict.error_ratio:.3g}"
    if verbosity >= 6 and verdict.resolution is not None:
        yield f"resolution: {verdict.resolution:.3g}"
    if verdict.details:
        yield printable(verdict.details)
    yield from (f"warning: {each}" for each in verdict.warnings)


def status_line(result: Result) -> str:
    fields = [f"{result.case.number}:{result.verdict.status}"]
    fields += [f"({each})" for each in causes(result, is_brief=True)]
    fields.append(f"({result.elapsed_ms:.0f} ms)")
    if result.timing and not result.case.settings.measurement.prints_perf:
        gflops, gbps = (figures.rate(each or 0) for each in (result.gflops, result.gbps))
        fields.append(f"({gflops} GFLOPS, {gbps} GB/s)")
        fields.append(f"({figures.call_ms(result.timing.minimum)} ms/call)")
    if result.speedup:
        fields.append(f"({result.speedup:.2f}x)")
    return f"{' '.join(fields)} __REPRO: {result.repro}"


def causes(result: Result, is_brief: bool = False) -> Iterator[str]:
    """`is_brief` keeps to benchdnn's words for an invalid case."""
    verdict = result.verdict
    if verdict.reason:
        yield one_line(
            verdict.reason if is_brief else explained(verdict.reason, result.case.problem)
        )
    if verdict.errors:
        yield f"errors:{verdict.errors} total:{verdict.total}"


def summary(tally: Tally) -> Iterator[str]:
    counts = tally.counts
    yield (
        f"tests:{counts.total()} passed:{tally.passed} skipped:{counts[statuses.SKIPPED]} "
        f"mistrusted:{counts[statuses.MISTRUSTED]} unimplemented:0 invalid_arguments:0 "
        f"failed:{counts[statuses.FAILED]} listed:{counts[statuses.LISTED]}"
    )
    if known := tally.known.total():
        yield f"known failures: {known}"
    yield from (f"{statuses.NOW_PASSES}: {each.repro}" for each in tally.now_passing)
    if tally.has_perf_lines:
        yield f"total perf: min(ms):{tally.minimum_ms:g} avg(ms):{tally.mean_ms:g}"
    total = tally.seconds
    phases = ((name, tally.phases[name]) for name in _PHASES if name in tally.phases)
    yield f"total: {total:.2f}s;" + "".join(f" {n}: {s:.2f}s ({s / total:.0%});" for n, s in phases)


def _tables(tally: Tally) -> Iterator[str]:
    impls = tally.impls.most_common()
    if impls and tally.settings.summarises("impl"):
        width, total = max(len(name) for name, _ in impls), tally.impls.total()
        rows = [f"{name:>{width}} : {count} ({count / total:.0%})" for name, count in impls]
        yield from _box("Implementation statistics (--summary=no-impl to disable)", rows)
    if impls and tally.settings.summarises("impl-csv"):
        yield ",".join(["benchpy_summary", "impl_names", *(f"{n}:{count}" for n, count in impls)])
    if tally.failures and tally.settings.summarises("failures") and not tally.has_perf_lines:
        # Inside the box, so that a parser of status lines does not count them twice.
        rows = [status_line(failure) for failure in tally.failures]
        yield from _box("Failed cases summary (--summary=no-failures to disable)", rows)


def _box(title: str, rows: list[str]) -> Iterator[str]:
    rule = "=" * (len(title) + 4)
    yield from (rule, f"= {title} =", rule)
    yield from (f"| {row:<{len(title)}} |" for row in rows)
    yield rule


def _ratio_lines(tally: Tally) -> Iterator[str]:
    for baseline, other, ratios in tally.comparisons():
        rival = tally.label(other) if other else FASTEST
        yield f"speed of {tally.label(baseline)} over {rival} (above 1 is faster):"
        yield from (f"ratio:{ratio.value:.3f} {ratio.text}" for ratio in ratios)
        yield overall(ratios)
