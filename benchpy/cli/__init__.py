"""The `benchpy` command: the only place that exits."""

import errno
import os
import signal
import sys
from io import TextIOWrapper
from typing import Any

import click

from benchpy import __version__
from benchpy.cli import streams
from benchpy.cli.parameters import comparison_options, percent, seconds
from benchpy.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130


class _Benchpy(click.Group):
    """Passes arguments that name no subcommand to `run`: click cannot parse benchdnn's syntax."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = (*self.commands, *ctx.help_option_names, "--version")
        return super().parse_args(ctx, args if not args or args[0] in own else ["run", *args])

    def invoke(self, ctx: click.Context) -> Any:
        # This process only parses and prints; idle BLAS threads would compete with a worker.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if isinstance(sys.stdout, TextIOWrapper):  # A name may not fit the locale's encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            streams.require_open()
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"benchpy: error: {error}", err=True)
            sys.exit(BAD_INPUT)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            # Otherwise Python would try to flush the buffered output again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            click.echo(f"benchpy: error: cannot write the output: {error.strerror}", err=True)
            sys.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("benchpy: interrupted", err=True)
            sys.exit(INTERRUPTED)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from benchpy.cli.help import write_overview

        write_overview(formatter)


@click.group(
    cls=_Benchpy,
    options_metavar="[options] --DRIVER (option | descriptor | batch file)...",
    subcommand_metavar="",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="benchpy")
def main() -> None:
    """Check deep-learning kernels against numpy references, and time them.

    The command line and the batch files are benchdnn's: an option holds for the problems after
    it, and comma lists multiply.
    """


@main.command(hidden=True, add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def run(ctx: click.Context, words: tuple[str, ...]) -> None:
    # Each command imports its own modules, which keeps start-up fast.
    if {"-h", "--help"} & set(words):
        from benchpy.cli.help import driver_help

        click.echo(driver_help(words, ctx.make_formatter()) or ctx.find_root().get_help())
    else:
        from benchpy.cli.problems import run_problems

        sys.exit(run_problems(words))


@main.command(context_settings={"ignore_unknown_options": True}, options_metavar="")
@click.option(
    "--cases",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="How many to run. One that the back end skips does not count.",
)
@click.option(
    "--failures", type=click.IntRange(1), default=1, show_default=True, help="Stop after this many."
)
@click.option(
    "--mixed/--plain",
    default=None,
    help="Vary data types and attributes too, or keep to f32. A FILE.py gets what it declares.",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="--DRIVER [options]")
def fuzz(cases: int, failures: int, mixed: bool | None, words: tuple[str, ...]) -> None:
    """Check generated edge shapes, and shrink a failure to a small command.

    It takes the options of a run, such as --backend, --seed and --fill. An option of the driver
    applies to every case, and the others are chosen at random.

    \b
    benchpy fuzz --pool --cases=1000 --seed=7
    benchpy fuzz --backend=mine.py --fill=all --conv --dir=FWD_B --alg=direct
    """
    from benchpy.cli.fuzzing import fuzz

    sys.exit(fuzz(words, cases, failures, mixed))


@main.command(context_settings={"ignore_unknown_options": True}, options_metavar="")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="FILE [options]")
def net(words: tuple[str, ...]) -> None:
    """Check and time a chain of layers, forward and backward.

    FILE is a batch file of forward passes, or a bundled one: alexnet_train, alexnet or vgg16.
    Gradients flow back unless the layers have --dir=FWD_I. It takes the options of a run. An option
    of a driver holds for every layer that can take it.

    \b
    benchpy net alexnet_train --alg=auto --backend=native,onednn,torch
    benchpy net vgg16 --mb=1 --csv=vgg16.csv
    """
    from benchpy.cli.net import net

    sys.exit(net(words))


@main.command(context_settings={"ignore_unknown_options": True}, options_metavar="")
@click.option("--emit", metavar="FILE", help="Only write the problems there, as a batch file.")
@click.option("--top", type=click.IntRange(1), help="Keep the top N problems by time.")
@click.option("--dim", multiple=True, metavar="NAME=SIZE", help="A symbolic size of an ONNX model.")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="FILE [options]")
def replay(emit: str | None, top: int | None, dim: tuple[str, ...], words: tuple[str, ...]) -> None:
    """Rank, check and time the problems of a model.

    FILE is a trace of torch.profiler with record_shapes=True, an ONNX model, or the output of a
    program run with ONEDNN_VERBOSE=1; - is stdin. It takes the options of a run. An option of a
    driver holds for every problem that can take it.

    \b
    benchpy replay trace.json --backend=native,torch --top=20
    benchpy replay model.onnx --dim=batch_size=1 --dim=sequence_length=128
    benchpy replay app.log --backend=native,onednn --alg=auto --top=20
    benchpy replay app.log --emit=app.batch
    """
    from benchpy.cli.replay import replay

    if emit == "":
        raise InputError("--emit needs the name of a file")
    sys.exit(replay(words, emit, top, dim))


@main.command("eval", context_settings={"ignore_unknown_options": True}, options_metavar="")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="PROBLEM SOLUTION... [options]")
def evaluate(words: tuple[str, ...]) -> None:
    """Check and time solutions of KernelBench, FlashInfer-Bench or SOL-ExecBench.

    PROBLEM and each SOLUTION are files or folders. They are code, and run with your rights. It
    takes the options of a run, and these:

    \b
    --set=NAME=VALUE    A module-level size or an axis. It may be repeated.
    --max-elements=N    Shrink sizes until no input has more elements.
    --dt=TYPE           The type of a KernelBench problem: f32, bf16 or f16.
    --workloads=FILE    A definition's workloads; --workload=UUID picks one.
    --attr-acc-mode=M   relaxed by default. Also --attr-fpmath, --atol and --rtol.

    \b
    benchpy eval problem.py solution.py other_solution.py
    benchpy eval definition.json solution.json
    benchpy eval KernelBench/level2 runs/mine --max-elements=100000 --csv=results.csv
    """
    from benchpy.cli.evaluation import evaluate

    sys.exit(evaluate(words))


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("baseline")
@click.argument("candidate")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-- ARGS")
@click.option(
    "--budget",
    type=seconds,
    default="45",
    show_default=True,
    help="Seconds for the whole gate. Checks always finish; only timing is cut short.",
)
@comparison_options
def gate(
    baseline: str,
    candidate: str,
    words: tuple[str, ...],
    budget: float,
    threshold: float,
    known_failures: str,
    **reports: str,
) -> None:
    """Check two back ends, time them in turns, and fail on a regression.

    ARGS are the options and problems of a run. Exit status: 0 no regression; 1 a case is wrong,
    newly skipped or slower; 2 bad input; 3 the budget ran out first.

    \b
    benchpy gate old.py new.py -- --pool alexnet
    benchpy gate native@../main/.venv/bin/python native --markdown=gate.md -- --conv speed
    """
    from benchpy.cli.regression import run_gate

    for word in (each for each in (baseline, candidate) if each.startswith("-")):
        raise InputError(f"{word}: gate takes two back ends first, and a run's words after --")
    words += (f"--known-failures={known_failures}",) * bool(known_failures)
    sys.exit(run_gate((baseline, candidate), words, threshold, budget, reports))


@main.command()
@click.argument("old")
@click.argument("new")
@click.option(
    "--noise",
    type=percent,
    default="10%",
    show_default=True,
    help="By how much two runs of the same code differ.",
)
@click.option("--force", is_flag=True, help="Accept another CPU, instruction set or thread count.")
@click.option("--strict", is_flag=True, help="A skipped or mistrusted case fails.")
@comparison_options
def compare(
    old: str,
    new: str,
    noise: float,
    force: bool,
    strict: bool,
    threshold: float,
    known_failures: str,
    **reports: str,
) -> None:
    """Give the gate's verdicts for two stored reports.

    Each is a --csv or --json report, or the output of benchdnn. Without times, their statuses are
    compared.

    \b
    benchpy compare old.csv new.csv --markdown=summary.md
    """
    from benchpy.cli.regression import run_compare

    sys.exit(run_compare((old, new), threshold, noise, force, strict, known_failures, reports))


@main.command()
@click.argument("reports", nargs=-1, required=True)
@click.option("--csv", metavar="FILE", help="Write all their rows.")
@click.option("--json", metavar="FILE", help="Write the same rows as JSON Lines.")
@click.option("--html", metavar="FILE", help="Write a page with plots.")
def report(reports: tuple[str, ...], **outputs: str) -> None:
    """Merge shards and runs. The exit status is 1 if one is incomplete or missing.

    \b
    benchpy report shard1.csv shard2.csv --csv=all.csv --html=report.html
    """
    from benchpy.cli.merging import report

    for option in (name for name, path in outputs.items() if path == ""):
        raise InputError(f"--{option} needs the name of a file")
    sys.exit(report(reports, outputs))


@main.command()
def info() -> None:
    """Show the CPU, the back ends and the measured peaks."""
    from benchpy.cli.machine_info import describe

    for label, text in describe():
        click.echo(f"{label + ':':<18}{text}")
