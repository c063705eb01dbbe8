"""`benchpy report`: renders stored reports as one self-contained HTML page."""

from collections.abc import Sequence
from importlib.resources import files

import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from benchpy import __version__
from benchpy.reports import stored
from benchpy.reports.page import merging, plots, roof
from benchpy.results.result import FAILED
from benchpy.text import printable


def render(reports: Sequence[tuple[str, pd.DataFrame]], gaps_in_runs: Sequence[str] = ()) -> str:
    """`reports` has each file's path and rows. The gaps say which runs are incomplete."""
    paths, rows = [path for path, _ in reports], merging.merged(reports)
    timed, colours = merging.fastest(rows), plots.colours(rows.series.unique().tolist())
    ratios, gaps = merging.ratios(timed), merging.gaps(rows)
    foreign = [] if rows.is_benchdnn.all() else rows[rows.is_benchdnn].file.unique().tolist()
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=_shown)
    environment.filters["figure"] = _figure
    environment.filters["percent"] = lambda share: "" if pd.isna(share) else f"{share:.1%}"
    template = environment.from_string(files(__name__).joinpath("page.html").read_text("utf-8"))
    speeds = {
        driver: Markup(plots.speeds(cases, colours, gaps))
        for driver, cases in timed.groupby("driver", sort=False)
    }
    bounded = timed[(timed.ops > 0) & (timed.bytes > 0)]
    ceiling = roof.of(bounded) if len(bounded) else None
    return template.render(
        version=__version__,
        paths=paths,
        machines=merging.machines(rows),
        counts=rows.status.value_counts().to_dict(),
        failures=rows[rows.status == FAILED].to_dict("records"),
        notes=[*gaps_in_runs, *(stored.benchdnn_note(paths[number]) for number in foreign)],
        warned=rows[rows.warning != ""].to_dict("records"),
        kinds=merging.kinds(rows),
        approximate=rows[rows.approximate != ""].drop_duplicates("problem").to_dict("records"),
        speeds=speeds,
        means=merging.means(ratios),
        ratios=Markup(plots.ratios(ratios, colours, gaps)) if len(ratios) else "",
        roof=ceiling,
        roofline=Markup(plots.roofline(bounded, ceiling, colours)) if ceiling else "",
        rows=rows.to_dict("records"),
    )


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value


def _figure(number: float) -> str:
    return "" if pd.isna(number) else f"{number:,.0f}" if number >= 1000 else f"{number:#.4g}"
