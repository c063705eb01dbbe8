"""`benchpy eval`."""

from collections.abc import Sequence

import click

from benchpy.app.session import Recording
from benchpy.cli.problems import exit_status, showing
from benchpy.evaluation.running import Evaluation
from benchpy.results.tally import Tally


def evaluate(words: Sequence[str]) -> int:
    """Return the exit status."""
    evaluation = Evaluation(words)
    tally = Tally(evaluation.targets, each_must_pass=False)
    columns = ("baseline_ms", "speedup")
    recording = Recording(evaluation.options, evaluation.input_files, evaluation, columns)
    with recording.opened(tally), showing(recording) as display:
        for results in evaluation.results(display.begin, recording.earlier_results):
            results = recording.record(results, lambda r: {n: getattr(r, n) for n in columns})
            if recording.is_new(results[0].case):
                display.add(results)
    _, unsolved, strays = evaluation.matched
    if unsolved:
        click.echo(f"problems without a solution: {unsolved}")
    if strays:
        click.echo(f"solutions of other problems: {strays}")
    for line in evaluation.scores():
        click.echo(line)
    return exit_status(recording)
