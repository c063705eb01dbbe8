"""The `benchpy` command: the only place that exits."""

import os
import signal
import sys
from typing import Any

import click

from benchpy import __version__
from benchpy.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130


class _Benchpy(click.Group):
    """Words that name no command are benchdnn's command line, which click cannot parse."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = (*self.commands, *ctx.help_option_names, "--version")
        return super().parse_args(ctx, args if not args or args[0] in own else ["run", *args])

    def invoke(self, ctx: click.Context) -> Any:
        # This process only parses and prints; idle BLAS threads would compete with a worker.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"benchpy: error: {error}", err=True)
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
    # Commands import what they need themselves, which keeps the start quick.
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
    "--failures", type=click.IntRange(1), default=1, show_default=True, help="Stop after so many."
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="--DRIVER [options]")
def fuzz(cases: int, failures: int, words: tuple[str, ...]) -> None:
    """Check generated edge shapes, and shrink a failure to a small command.

    It takes the options of a run, such as --backend, --seed and --fill. An option of the driver
    holds for every case, and the others are drawn.

    \b
    benchpy fuzz --pool --cases=1000 --seed=7
    benchpy fuzz --backend=mine.py --fill=all --conv --dir=FWD_B --alg=direct
    """
    from benchpy.cli.fuzzing import fuzz

    sys.exit(fuzz(words, cases, failures))


@main.command()
def info() -> None:
    """Show the CPU, the back ends and the measured peaks."""
    from benchpy.cli.machine_info import describe

    for label, text in describe():
        click.echo(f"{label + ':':<18}{text}")
