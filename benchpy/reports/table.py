"""The closing table of `net` and `replay`. Users' text goes in as `Text`, never as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from benchpy.text import one_line

# The console width for a pipe. It is large enough that no row is wrapped.
_PIPE_WIDTH = 1 << 17


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print right-aligned columns of figures, followed by a last column of labels."""
    columns = [Column(Text(name), justify="right", no_wrap=True) for name in header[:-1]]
    table = Table(*columns, Column(Text(header[-1]), overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("", *map(str.rstrip, captured.get().splitlines()), sep="\n", flush=True)


def milliseconds(value: float) -> str:
    return f"{value:.4f}"


def ratios(times: Sequence[float | None]) -> list[str]:
    """Format each time as a multiple of the first."""
    first = times[0]
    return [f"{each / first:.2f}x" if each and first else "-" for each in times]
