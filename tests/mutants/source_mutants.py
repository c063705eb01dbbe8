"""Mechanical changes to the source of a reference, on the lines that a problem runs."""

import ast
import gc
import sys
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

import ml_dtypes
import numpy as np

# Calls of which a mutant keeps only one argument, at one of these places.
GUARDS = {"where": (1, 2), "maximum": (0,), "minimum": (0,), "clip": (0,), "nan_to_num": (0,)}
GUARDS |= dict.fromkeys(("abs", "sqrt", "rsqrt", "square", "tril", "relu", "tanh"), (0,))
OTHER_NAMES = {"rint": "floor", "round": "floor", "ceil": "floor", "max": "min", "amax": "amin"}
OTHER_NAMES |= {"mean": "sum", "expm1": "exp", "silu": "gelu", "gelu": "silu", "sin": "cos"}
OTHER_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Lt: ast.LtE, ast.LtE: ast.Lt}
OTHER_OPERATORS |= {ast.Gt: ast.GtE, ast.GtE: ast.Gt}
ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


def is_float_tensor(x):
    return getattr(x, "ndim", 0) > 0 and "float" in str(x.dtype)


def rounded(x, name):
    if isinstance(x, np.ndarray):
        return x.astype(getattr(ml_dtypes, name, name)).astype(x.dtype)
    return x.to(getattr(sys.modules["torch"], name)).to(x.dtype)


def without_last(x):
    x = x * 1
    x[..., -1] = 0
    return x


# What may happen to an intermediate tensor.
DAMAGES = {
    "kept in bf16": lambda x: rounded(x, "bfloat16"),
    "kept in f16": lambda x: rounded(x, "float16"),
    "clamped to 8": lambda x: x.clip(-8, 8),
    "never below zero": lambda x: x.clip(0),
    "without its last column": without_last,
}


def damaged(name, x):
    return DAMAGES[name](x) if is_float_tensor(x) else x


def replacements(node):
    """What may stand in a node's place."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ARITHMETIC):
        yield from (node.left, node.right)
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in OTHER_OPERATORS:
        yield changed(node, op=OTHER_OPERATORS[type(node.op)]())
    if isinstance(node, ast.AugAssign):
        yield ast.Pass()
    if isinstance(node, ast.Compare) and type(node.ops[0]) in OTHER_OPERATORS:
        yield changed(node, ops=[OTHER_OPERATORS[type(node.ops[0])](), *node.ops[1:]])
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        yield node.operand
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield ast.Constant(node.value + 1 if type(node.value) is int else node.value * 1.01)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        owner, name = node.func.value, node.func.attr
        is_method = getattr(owner, "id", "") not in ("np", "torch", "F")
        arguments = [owner] * is_method + node.args
        yield from (arguments[place] for place in GUARDS.get(name, ()) if place < len(arguments))
        if name in OTHER_NAMES:
            yield changed(node, func=changed(node.func, attr=OTHER_NAMES[name]))
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Return) and node.value:
        for name in DAMAGES:
            call = ast.Call(ast.Name("damaged", ast.Load()), [ast.Constant(name), node.value], [])
            yield changed(node, value=call)


def changed(node, **fields):
    return type(node)(**dict(ast.iter_fields(node)) | fields)


@cache
def tree_of(file):
    return ast.parse(Path(file).read_text())


def mutants_of(file, lines):
    """Each is the file, a node's number and a replacement's number."""
    for number, node in enumerate(ast.walk(tree_of(file))):
        if getattr(node, "lineno", 0) in lines:
            yield from ((file, number, n) for n, _ in enumerate(replacements(node)))


@cache
def compiled(file, number, choice):
    """The description of a mutant, and the code of each of its functions."""
    tree = deepcopy(tree_of(file))
    node = list(ast.walk(tree))[number]
    new = ast.fix_missing_locations(ast.copy_location(list(replacements(node))[choice], node))
    text = f"{Path(file).name}:{node.lineno}: `{ast.unparse(node)}` as `{ast.unparse(new)}`"

    class Replacing(ast.NodeTransformer):
        def visit(self, each):
            return new if each is node else self.generic_visit(each)

    def functions(code):
        for each in (x for x in code.co_consts if isinstance(x, CodeType)):
            yield (each.co_qualname, each.co_firstlineno), each
            yield from functions(each)

    return text, dict(functions(compile(Replacing().visit(tree), file, "exec")))


@cache
def functions_in(file):
    found = (each for each in gc.get_objects() if type(each) is FunctionType)
    return [x for x in found if x.__code__.co_filename == file and "<locals>" not in x.__qualname__]


@contextmanager
def applied(mutant):
    """Gives the description. The file's functions are changed in place, wherever they are held."""
    text, codes = compiled(*mutant)
    originals = {each: each.__code__ for each in functions_in(mutant[0])}
    try:
        for function, code in originals.items():
            function.__globals__["damaged"] = damaged
            function.__code__ = codes.get((code.co_qualname, code.co_firstlineno), code)
        yield text
    finally:
        for function, code in originals.items():
            function.__code__ = code


def lines_run_by(call, is_reference):
    """By file."""
    lines = {}

    def on_line(frame, event, _):
        if event == "line":
            lines.setdefault(frame.f_code.co_filename, set()).add(frame.f_lineno)
        return on_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if is_reference(frame.f_code.co_filename) else None)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines
