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
    recording = Recording(evaluation.options, evaluation.input_files, columns)
    with recording.opened(tally), showing(recording) as display:
        for result in evaluation.results(display.begin):
            recording.record([result], baseline_ms=result.baseline_ms, speedup=result.speedup)
            display.add([result])
    _, unsolved, strays = evaluation.matched
    if unsolved:
        click.echo(f"problems without a solution: {unsolved}")
    if strays:
        click.echo(f"solutions of other problems: {strays}")
    for line in evaluation.scores():
        click.echo(line)
    return exit_status(recording)
