"""Reads the standard output of benchdnn or benchpy in a timing mode."""

import re
from collections.abc import Iterator
from io import StringIO
from typing import NamedTuple

from benchpy.errors import InputError
from benchpy.reports.stored.cells import Line
from benchpy.results import result
from benchpy.results.row import unquoted
from benchpy.syntax.perf_template import NUMBERS, TOKEN, UNITS, header, resolve

_TEMPLATE = re.compile(r"(?:Template entries|Output template): (.*)")
_STATUS = re.compile(r"[0-9]+:([A-Z_]+) (.*?)(?:\([0-9]+ ms\).*?)?__REPRO: (.*)")
_ANY_LINE = re.compile(
    rf"(?:^|\r)(?:{_TEMPLATE.pattern}|[0-9]+:[A-Z_]+ .*__REPRO: |perf,[cg]pu)", re.M
)
# Only benchpy has back ends and rates in a status line, and only benchdnn the phase create_pd.
_OUR_MARKS = re.compile(r"--backend=| GB/s\) |^total: [0-9.]+s; create_prim:", re.M)
_FAILURES = ("UNTESTED_FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")
_NUMBER = r"[-+0-9.eEinfa]++"
# These fields may contain the template's separator, and benchdnn does not quote them.
_FREE_TEXTS = {"name": r".*?", "prb": r'"?--.*', "desc": r".*"}
_NOT_IN_PROBLEM_KEY = ("impl", "idx", "name", "engine")
_LONGEST_LINE = 4096


class _Template(NamedTuple):
    text: str
    tokens: list[re.Match[str]]
    pattern: re.Pattern[str]


def recognises(text: str) -> bool:
    return bool(_ANY_LINE.search(text))


def is_ours(text: str) -> bool:
    return bool(_OUR_MARKS.search(text))


def lines(text: str) -> Iterator[Line]:
    """Yield one Line per case. A case prints a status line, a perf line, or both in that order."""
    template, status_line = _compiled(resolve("def", [])), None
    # A case's warnings are printed before its other lines.
    warnings: list[str] = []
    for number, raw in enumerate(StringIO(text, newline=None), 1):
        line, raw = Line(number, {}), raw.strip()[:_LONGEST_LINE].replace("\xa0", " ")
        if found := _TEMPLATE.match(raw):
            template = _compiled(found[1])
        elif raw.startswith("warning: "):
            warnings.append(raw.removeprefix("warning: "))
        elif found := _STATUS.match(raw):
            if status_line:
                yield status_line
            status = result.FAILED if found[1] in _FAILURES else found[1]
            reason = found[1] if found[1] in _FAILURES else found[2].strip().replace(") (", "; ")
            cells = {"status": status, "reason": reason.removeprefix("(").removesuffix(")")}
            cells["warning"], warnings = "; ".join(warnings), []
            status_line = line._replace(cells=cells | _repro_cells(found[3]))
        elif found := template.pattern.fullmatch(raw):
            cells = _perf_line_cells(template, found, line)
            has_repro = any(each["name"] == "prb" for each in template.tokens)
            if status_line and has_repro and status_line.cells["problem"] != cells["problem"]:
                yield status_line
            elif status_line:
                cells = {**status_line.cells, **cells}
            status = result.EXECUTED if cells["time_min_ms"] else result.SKIPPED
            yield line._replace(cells={"status": status, "warning": "; ".join(warnings)} | cells)
            status_line, warnings = None, []
        elif raw.startswith("perf,") and raw != header(template.text):
            raise line.error("this perf line does not fit its template; is the file cut short?")
    if status_line:
        yield status_line


def _compiled(text: str) -> _Template:
    tokens, literals = list(TOKEN.finditer(text)), TOKEN.split(text)[:: TOKEN.groups + 1]
    names = [each["name"] for each in tokens]
    if "time" not in names or not {"prb", "desc"} & set(names):
        raise InputError("its --perf-template needs %-time%, and %prb% or %desc%")
    if not all(literals[1:-1]) or any(names.count(each) > 1 for each in _FREE_TEXTS):
        raise InputError("its --perf-template has fields that cannot be told apart")
    pattern = re.escape(literals[0])
    for name, literal in zip(names, literals[1:], strict=True):
        plain = f"[^{re.escape(literal[0])}]*+" if literal else ".*"
        pattern += f"({_NUMBER if name in NUMBERS else _FREE_TEXTS.get(name, plain)})"
        pattern += re.escape(literal)
    return _Template(text, tokens, re.compile(pattern))


def _perf_line_cells(template: _Template, found: re.Match[str], line: Line) -> dict[str, str]:
    fields = list(zip(template.tokens, found.groups(), strict=True))
    texts = {token["name"]: _field(text) for token, text in fields if token["name"] not in NUMBERS}

    def number(name: str) -> str:
        """Return the field's minimum if the template has it, or else its mean."""
        given = [(token, text) for token, text in fields if token["name"] == name]
        if not given:
            return ""
        token, text = min(given, key=lambda each: "-0+".index(each[0]["statistic"] or "-"))
        try:
            return str(float(text) * UNITS[token["unit"]] or "")
        except ValueError as error:
            raise line.error(f"{text} is not a number") from error

    described = (text.strip() for name, text in texts.items() if name not in _NOT_IN_PROBLEM_KEY)
    cells = {"name": unquoted(texts.get("name", "")), "impl": texts.get("impl", "")}
    cells |= {"time_min_ms": number("time"), "ops": number("ops"), "bytes": number("iobytes")}
    return cells | (
        _repro_cells(texts["prb"]) if "prb" in texts else {"problem": " ".join(described)}
    )


def _field(text: str) -> str:
    """Unquote a field. benchpy quotes those that contain a comma."""
    return unquoted(text).replace('""', '"') if "," in text and text[0] == '"' else text


def _repro_cells(repro: str) -> dict[str, str]:
    """Split REPRO text into the problem and the run's settings, which come before the driver."""
    words = repro.split()
    first = next((i for i, word in enumerate(words) if "=" not in word), 0)
    before = dict(word.removeprefix("--").partition("=")[::2] for word in words[:first])
    settings = {name: before[name] for name in ("backend", "threads", "isa") if name in before}
    return settings | {"problem": " ".join(words[first:]).removeprefix("--")}
