"""The line that `--perf-template` describes."""

import re

from benchpy.drivers.base.sizes import bytes_moved
from benchpy.grammar.options import option_text
from benchpy.results.result import Result
from benchpy.syntax.case import Case
from benchpy.syntax.perf_template import NUMBERS, TOKEN, UNITS, resolve
from benchpy.tensors.spec import Role


def template_of(case: Case) -> str:
    return resolve(case.settings.globals.perf_template, list(case.problem.perf_columns()))


def perf_line(result: Result) -> str:
    template, texts = template_of(result.case), _texts(result)

    def fill_in(token: re.Match[str]) -> str:
        if token["name"] in NUMBERS:
            number = _numbers(result, token["statistic"])[token["name"]]
            return f"{number / UNITS[token['unit']]:g}"
        text = texts.get(token["name"], "")
        # In a comma-separated template, quote a text that contains a comma, to keep it one field.
        if "," in text and "," in template:
            return '"' + text.replace('"', '""') + '"'
        return text

    return TOKEN.sub(fill_in, template)


def _numbers(result: Result, statistic: str) -> dict[str, float]:
    problem, timing = result.case.problem, result.timing
    ms = {"0": timing.mean, "+": timing.maximum}.get(statistic, timing.minimum) if timing else 0.0
    per_second = 1000 / ms if ms else 0.0
    setup = result.verdict.setup_ms or 0.0
    return {
        "time": ms,
        # The clock ticks in nanoseconds.
        "clocks": ms * 1e6,
        "freq": 1e9 if ms else 0,
        "ops": problem.ops(),
        "flops": problem.ops() * per_second,
        "ibytes": bytes_moved(problem, Role.INPUT),
        "obytes": bytes_moved(problem, Role.OUTPUT),
        "iobytes": bytes_moved(problem),
        "bw": bytes_moved(problem) * per_second,
        # benchdnn splits set-up into two steps. benchpy has one, and reports it as the second.
        "cpdtime": 0,
        "cptime": setup,
        "ctime": setup,
    }


def _texts(result: Result) -> dict[str, str]:
    problem = result.case.problem
    return problem.perf_columns() | {
        "prb": result.repro,
        "desc": str(problem.shape),
        "name": problem.shape.name,
        "attr": "".join(f"{word} " for word in problem.attributes.words()),
        "driver": problem.driver,
        "engine": result.case.settings.globals.engine,
        "impl": result.verdict.impl,
        "mb": option_text(problem, "mb"),
        "idx": str(result.case.number),
    }
