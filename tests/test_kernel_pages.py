"""docs/problem.md and docs/kernels.md say what is so."""

import re
from ast import literal_eval

import pytest
from support import ROOT, assert_all_pass, benchpy, generated, problems

from benchpy.backends.plain.results import output_order
from benchpy.drivers import DRIVERS
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import options_of

PROBLEM, KERNELS = ((ROOT / "docs" / name).read_text() for name in ("problem.md", "kernels.md"))
EXAMPLES = re.findall(r"For `(--.*)`:\n\n((?:\|.*\n)+)", PROBLEM)


def rows_of(page, driver):
    return [
        row
        for row in re.findall(r"(?m)^\| ([a-z, ]+) \|(.*)", page)
        if driver in row[0].split(", ")
    ]


@pytest.mark.parametrize(("words", "table"), EXAMPLES, ids=[words for words, _ in EXAMPLES])
def test_each_expression_has_its_value(words, table):
    (problem,) = problems(words)
    for row in table.splitlines()[2:]:
        expression, value = re.match(r"\| `(.*?)` \| `(.*?)` \|", row).groups()
        assert eval(expression, {"problem": problem}) == literal_eval(value), expression


def test_no_table_of_expressions_goes_unchecked():
    assert len(EXAMPLES) == PROBLEM.count("| Expression |")


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_option_is_listed_with_its_default(driver):
    ((_, cell),) = rows_of(PROBLEM, driver)
    listed = {name: literal_eval(text) for name, text in re.findall(r"`(\w+)=(.*?)`", cell)}
    own = (each for name, each in options_of(DRIVERS[driver]).items() if each.printed)
    assert listed == {e.field: e.default for e in own if e.name not in options_of(Attributes)}


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_order_of_several_outputs_is_listed(driver):
    listed = [
        name for _, cells in rows_of(KERNELS, driver) for name in re.findall(r"`(\w+)`", cells)
    ]
    for order in map(output_order, generated(f"--{driver}", 60, 0)):
        assert len(order) == 1 or order == [name for name in listed if name in order]


def test_both_forms_of_the_kernel_pass(tmp_path):
    sources = re.findall(r"```python\n(.*?)```", KERNELS, re.DOTALL)
    for name, source in zip(("declared.py", "bare.py"), sources, strict=True):
        (tmp_path / name).write_text(source)
    words = "--backend=declared.py,bare.py --mode=C --eltwise --alg=tanh 3x9"
    assert_all_pass(benchpy(words, cwd=tmp_path))
