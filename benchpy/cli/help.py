"""Help text, derived from the declarations of drivers and options."""

from collections.abc import Iterable, Sequence

from click import HelpFormatter

from benchpy.drivers import DRIVERS
from benchpy.grammar.options import options_of
from benchpy.syntax.batch import bundled_names
from benchpy.syntax.drivers import drivers_with, op_files
from benchpy.syntax.settings import Globals, Measurement, RunOptions, Selection

_PLAIN_OPTIONS = (
    ("--batch=FILE", "Read a batch file here. A bare file name does the same; - is stdin."),
    ("--reset", "Restore the driver's options and these filters."),
)


def write_overview(formatter: HelpFormatter) -> None:
    with formatter.section("Drivers (benchpy --DRIVER --help tells more)"):
        formatter.write_dl([(f"--{name}", each.__doc__ or "") for name, each in DRIVERS.items()])
    examples = [f"--{name} {each.examples[0]}" for name, each in DRIVERS.items()]
    _write_examples(formatter, [*examples, f"--conv {DRIVERS['conv'].examples[-1]}", "info"])
    with formatter.section("Options for the whole run"):
        formatter.write_dl(_option_rows(RunOptions), col_max=24)
    with formatter.section("Options for the problems after them"):
        rows = _option_rows(Measurement, Selection)
        formatter.write_dl([*rows, *_PLAIN_OPTIONS, *_option_rows(Globals)], col_max=24)
    with formatter.section("Exit status"):
        formatter.write_text(
            "0 all well; 1 a case failed or regressed, or none ran; 2 bad input; 3 undecided; "
            "130 interrupted"
        )


def driver_help(words: Sequence[str], formatter: HelpFormatter) -> str:
    """Return the help page of the first driver named in `words`, or "" if there is none."""
    drivers = drivers_with(op_files(words))
    name = next((word[2:] for word in words if word[2:] in drivers), None)
    if not name:
        return ""
    driver = drivers[name]
    formatter.write_usage(f"benchpy [options] --{name}", "(option | descriptor | batch file)...")
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(f"{driver.__doc__} benchpy --help has the options of all drivers.")
    start = " ".join([*driver.setup_words, f"--{name}"])
    _write_examples(formatter, (f"{start} {example}" for example in driver.examples))
    with formatter.section("Descriptor"):
        formatter.write_text(driver.descriptor_help)
    with formatter.section("Options (comma lists multiply)"):
        formatter.write_dl(_option_rows(driver), col_max=24)
    if name in DRIVERS:
        with formatter.section("Bundled batch files"):
            formatter.write_text(", ".join(bundled_names(name)))
    return formatter.getvalue().rstrip()


def _write_examples(formatter: HelpFormatter, examples: Iterable[str]) -> None:
    with formatter.section("Examples"):
        for example in examples:
            formatter.write(f"  benchpy {example}\n")


def _option_rows(*owners: type) -> list[tuple[str, str]]:
    rows = []
    for each in (option for owner in owners for option in options_of(owner).values()):
        default = each.grammar.show(each.default) if each.default else ""
        note = f" [default: {default}]" if default.strip(":") else ""
        rows.append((f"--{each.name}={each.grammar.form}", each.help + note))
    return rows
