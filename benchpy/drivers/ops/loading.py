"""`--ops=FILE`: runs the file, and makes a driver of each op that it declares."""

import sys
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from benchpy.drivers.base.problem import Problem
from benchpy.drivers.ops.calling import blaming
from benchpy.drivers.ops.declaration import Declaration, declared
from benchpy.drivers.ops.problem import OpProblem
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import option, options_of
from benchpy.grammar.values import BOOLEAN, LARGEST_INTEGER, Grammar, integer, real

_GRAMMARS: dict[type, Grammar[Any]] = {bool: BOOLEAN, int: integer(-LARGEST_INTEGER), float: real()}


def load(path: str, drivers: Collection[str], options: Collection[str]) -> dict[str, type[Problem]]:
    """An op may not have the name of one of these drivers or options."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file of ops: {error.strerror}") from error
    found: dict[str, type[Problem]] = {}
    for driver in _drivers(path, str(Path(path).resolve()), source):
        declaration = driver.declaration
        with blaming(declaration.file, declaration.line):
            if driver.driver in (*drivers, *found, *options):
                raise InputError(f"the name {driver.driver} is taken; give the op another")
            for name in declaration.options:
                if name.replace("_", "-") in (*options, *drivers):
                    raise InputError(f"--{name} is taken; give the option another name")
        found[driver.driver] = driver
    if not found:
        raise InputError("the file declares no op; put @benchpy.op(...) above a function")
    return found


@lru_cache(maxsize=64)
def _drivers(path: str, file: str, source: bytes) -> list[type[OpProblem]]:
    """The file runs again only when it has changed."""
    module = ModuleType(f"benchpy_ops_{crc32(file.encode(errors='replace')):08x}")
    module.__file__, sys.modules[module.__name__] = file, module
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.append(folder)
    declarations: list[Declaration] = []
    token = declared.set(declarations)
    try:
        with blaming(file):
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    finally:
        declared.reset(token)
    return [_driver(each, path) for each in declarations if each.file == file]


def _driver(declaration: Declaration, path: str) -> type[OpProblem]:
    with blaming(declaration.file, declaration.line):
        for name in declaration.options:
            is_attribute = name.replace("_", "-") in options_of(Attributes)
            if (
                is_attribute
                or hasattr(OpProblem, name)
                or name in ("shape", "attributes", "driver")
            ):
                raise InputError(f"the name {name} is taken; give the option another")
        for name in declaration.inputs:
            if name in ("dst", "dt", "dir", "problem") or name.startswith("diff_"):
                raise InputError(f"the name {name} is taken; give the input another")
    axes, summary = (
        declaration.axes,
        (declaration.reference.__doc__ or "").strip().partition("\n")[0],
    )
    members = {
        "__doc__": summary or f"An op of {path}.",
        "__annotations__": {name: type(each) for name, each in declaration.options.items()},
        "driver": declaration.name,
        "declaration": declaration,
        "setup_words": (f"--ops={path}",),
        "descriptor_help": f"A size for each of {', '.join(axes)}. _nNAME ends it with a name.",
        "descriptor_keys": tuple(axes),
        "examples": ("".join(f"{axis}16" for axis in axes),),
        "shape_dependent_options": ("dir", *(n.replace("_", "-") for n in declaration.options)),
    }
    for name, default in declaration.options.items():
        grammar = next(each for kind, each in _GRAMMARS.items() if isinstance(default, kind))
        members[name] = option(grammar, default, "An option of this op.")
    return type(declaration.name, (OpProblem,), members)
