"""The page's plots, as SVG. Few problems are drawn as bars, and many as a sorted curve."""

import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from io import StringIO
from itertools import cycle
from typing import Any, ParamSpec

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Annotation
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from benchpy.reports import figures
from benchpy.reports.page.roof import Roof
from benchpy.text import one_line

P = ParamSpec("P")
Colours = Mapping[str, str]
# What to write in place of a missing bar, by problem and series.
Gaps = Mapping[tuple[str, str], str]

_MOST_BARS = 120
_LONGEST_LABEL = 60
_WIDTH_INCHES = 11
_MOST_NAMES = 40
# Where a point's name may go: its alignment, and its offset in points.
_NAME_PLACES = (("left", (5, 1)), ("right", (-5, 1)), ("left", (5, -8)), ("right", (-5, -8)))
_OFFSET: dict[str, Any] = {"textcoords": "offset points"}


def colours(series: list[str]) -> Colours:
    palette = [to_hex(colormaps["tab10"](number)) for number in range(10)]
    return dict(zip(series, cycle(palette)))


def _as_svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> str:
        # Labels are kept as SVG text, so the browser draws them in its own fonts.
        style = rc_context(
            {
                "text.parse_math": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "benchpy",
                "font.size": 9,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.axisbelow": True,
                "grid.color": "#e4e4e4",
            }
        )
        with style, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            svg, metadata = StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
            draw(*arguments, **options).savefig(svg, format="svg", dpi=150, metadata=metadata)
        return svg.getvalue()[svg.getvalue().index("<svg") :]

    return drawn


@_as_svg
def speeds(cases: pd.DataFrame, colours: Colours, gaps: Gaps) -> Figure:
    """Plot GFLOPS, or times if a case has no operation count, as with some benchdnn drivers."""
    if (cases.ops > 0).all():
        return _per_problem(cases, "gflops", "GFLOPS (higher is faster)", colours, gaps)[0]
    return _per_problem(cases, "time_min_ms", "ms (lower is faster)", colours, gaps)[0]


@_as_svg
def ratios(cases: pd.DataFrame, colours: Colours, gaps: Gaps) -> Figure:
    axis_label = f"speed over {_shortened(cases.baseline.iloc[0])} (above 1 is faster)"
    figure, draw_line = _per_problem(cases, "ratio", axis_label, colours, gaps)
    draw_line(1, color="black", linewidth=0.8)
    return figure


@_as_svg
def roofline(cases: pd.DataFrame, roof: Roof, colours: Colours) -> Figure:
    figure, axes = _figure(5, cases, colours)
    intensity, ridge = cases.ops / cases.bytes, roof.gflops / roof.gbps
    dots = {"s": 26, "alpha": 0.8} if len(cases) <= _MOST_BARS else {"s": 7, "alpha": 0.45}
    axes.scatter(
        intensity,
        cases.gflops,
        s=dots["s"],
        c=cases.series.map(colours).tolist(),
        alpha=dots["alpha"],
        linewidths=0,
        rasterized=len(cases) > _MOST_BARS,
    )
    corners = np.array([min(intensity.min(), ridge) / 2, ridge, max(intensity.max(), ridge) * 2])
    axes.plot(corners, np.minimum(roof.gflops, corners * roof.gbps), color="black", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="operations per byte", ylabel="GFLOPS")
    _label_plainly(axes, "x", "y")
    axes.grid()
    ceilings = {
        f"peak: {figures.rate(roof.gflops)} GFLOPS": (corners[2], roof.gflops, "right"),
        f"memory: {figures.rate(roof.gbps)} GB/s": (corners[0], corners[0] * roof.gbps, "left"),
    }
    labels = [
        axes.annotate(text, (x, y), (0, 4 if side == "right" else -11), ha=side, **_OFFSET)
        for text, (x, y, side) in ceilings.items()
    ]
    _name_points(figure, axes, cases, labels)
    return figure


def _name_points(figure: Figure, axes: Axes, cases: pd.DataFrame, others: list[Annotation]) -> None:
    """Name each problem at its fastest point, the longest first, where the name has room."""
    fastest = cases.sort_values("time_min_ms").drop_duplicates("problem").tail(_MOST_NAMES)
    figure.draw_without_rendering()
    frame = axes.get_window_extent()
    taken: list[Bbox] = [each.get_window_extent() for each in others]
    for row in reversed(fastest.to_dict("records")):
        text, point = (
            _label(row["problem"], row["name"]),
            (row["ops"] / row["bytes"], row["gflops"]),
        )
        for side, offset in _NAME_PLACES:
            label = axes.annotate(text, point, offset, ha=side, fontsize=7, **_OFFSET)
            label.set_in_layout(False)
            box = label.get_window_extent()
            if frame.x0 <= box.x0 and box.x1 <= frame.x1 and not box.count_overlaps(taken):
                taken.append(box)
                break
            label.remove()


def _per_problem(
    cases: pd.DataFrame, column: str, axis_label: str, colours: Colours, gaps: Gaps
) -> tuple[Figure, Callable[..., object]]:
    """Plot one column. Return the figure, and a function that draws a line at a given value."""
    problems, series = cases.drop_duplicates("problem"), cases.groupby("series", sort=False)
    if len(problems) * len(series) > _MOST_BARS:
        figure, axes = _figure(3.8, cases, colours)
        for name, own in series:
            shares = np.linspace(0, 100, len(own))
            marker = "." if len(own) < _MOST_BARS else ""
            axes.plot(shares, np.sort(own[column]), color=colours[str(name)], marker=marker)
        sorting = f"% of the {len(problems):,} problems, sorted by this value"
        axes.set(xlabel=sorting, ylabel=axis_label, yscale="log")
        _label_plainly(axes, "y")
        axes.grid()
        return figure, axes.axhline
    figure, axes = _figure(1 + len(problems) * (0.1 + 0.15 * len(series)), cases, colours)
    places, height = {each: i for i, each in enumerate(problems.problem)}, 0.8 / len(series)
    for number, (name, own) in enumerate(series):
        shift, colour = (number + 0.5) * height - 0.4, colours[str(name)]
        bars = axes.barh(own.problem.map(places) + shift, own[column], height, color=colour)
        for problem in (each for each in places if each not in own.problem.to_numpy()):
            text, start = gaps.get((problem, str(name)), "not run"), (0, places[problem] + shift)
            axes.annotate(text, start, (2, 0), va="center", color=colour, **_OFFSET)
        axes.bar_label(bars, fmt=lambda x: f"{x:.0f}" if x >= 100 else f"{x:.3g}", padding=2)
    axes.set_yticks(range(len(problems)), list(map(_label, problems.problem, problems["name"])))
    axes.set(xlabel=axis_label, ylim=(len(problems) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(8))
    axes.grid(axis="x")
    return figure, axes.axvline


def _figure(inches: float, cases: pd.DataFrame, colours: Colours) -> tuple[Figure, Axes]:
    series = cases.series.unique().tolist()
    figure = Figure((_WIDTH_INCHES, inches + 0.07 * len(series)), layout="constrained")
    patches, names = [Patch(color=colours[each]) for each in series], list(map(_shortened, series))
    columns = max(1, 130 // (max(map(len, names)) + 8))
    figure.legend(patches, names, loc="outside upper center", ncols=columns, frameon=False)
    return figure, figure.subplots()


def _label_plainly(axes: Axes, *names: str) -> None:
    """Label log axes with plain numbers. The default labels need math text, which is turned off."""
    for axis in (getattr(axes, f"{name}axis") for name in names):
        low, high = axis.get_view_interval()
        steps = (1,) if high / low > 1000 else (1, 2, 5) if high / low > 5 else range(1, 10)
        axis.set_major_locator(LogLocator(subs=steps) if high / low > 2 else MaxNLocator(6))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _label(problem: str, name: str) -> str:
    *words, descriptor = problem.split(" ")
    return _shortened(" ".join([*words, name or descriptor]))


def _shortened(text: str) -> str:
    text, half = one_line(text), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
