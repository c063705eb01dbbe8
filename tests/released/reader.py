"""A back end that checks the facts in a release's kernels_read.txt, and then declines the case."""

import os
import re
from pathlib import Path

import benchpy


def spec(each):
    return each.role.name, each.shape, each.dtype, each.tag, each.strides, each.overwrites


def placed(tensor):
    layout = tensor.layout
    assert tensor.logical().shape == layout.shape and tensor.data.shape == (layout.size,)
    return tensor.data.dtype.name, layout.size, layout.tag, layout.is_blocked


def array(values):
    return values.dtype.name, values.shape, values.flags.c_contiguous, values.flags.writeable


def read_facts(folder):
    """The expressions that must be true, by the words of their problem."""
    blocks = re.split(r"\n(?! )", Path(folder, "kernels_read.txt").read_text().strip())
    return {words: facts for words, *facts in (each.split("\n    ") for each in blocks)}


def prepare(problem, inputs, context):
    recorded = read_facts(os.environ["RELEASED"])
    (facts,) = (facts for words, facts in recorded.items() if benchpy.cases(words) == [problem])
    names = globals() | {"problem": problem, "inputs": inputs, "context": context}
    untrue = [fact for fact in facts if not eval(fact, names)]
    assert not untrue, untrue
    raise benchpy.Unsupported(f"{len(facts)} facts hold")
