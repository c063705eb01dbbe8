"""Runs a Python file with other values for some of its module-level sizes."""

import ast
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from zlib import crc32

_HOOK = "_benchpy_assigned"


def run(path: str, changed: Callable[[str, Any], Any]) -> ModuleType:
    """`changed` sees each name and value that the top level assigns, and gives the value to keep.

    So a size that is computed from another follows it.
    """
    file = str(Path(path).resolve())
    module = ModuleType(f"benchpy_file_{crc32(file.encode(errors='replace')):08x}")
    module.__file__, sys.modules[module.__name__], scope = file, module, vars(module)
    scope[_HOOK] = lambda names: scope.update(
        {n: changed(n, scope[n]) for n in names if n in scope}
    )
    exec(_compiled(file, Path(file).read_bytes()), scope)
    return module


def independent_names(path: str) -> set[str]:
    """The names that the top level sets from numbers alone."""
    assignments = [x for x in ast.parse(Path(path).read_bytes()).body if _targets(x)]
    derived = {name for x in assignments if _names(x, ast.Load) for name in _targets(x)}
    return {name for each in assignments for name in _targets(each)} - derived


@lru_cache(maxsize=8)
def _compiled(file: str, source: bytes) -> CodeType:
    tree, body = ast.parse(source, file), list[ast.stmt]()
    for statement in tree.body:
        body.append(statement)
        if names := _targets(statement):
            body += ast.parse(f"{_HOOK}({names!r})").body
    return compile(ast.Module(body, []), file, "exec", dont_inherit=True)


def _targets(statement: ast.stmt) -> list[str]:
    return _names(statement, ast.Store) if isinstance(statement, ast.Assign | ast.AnnAssign) else []


def _names(statement: ast.stmt, use: type) -> list[str]:
    is_annotated = isinstance(statement, ast.AnnAssign) and use is ast.Load
    nodes = ast.walk(getattr(statement, "value", None) or statement if is_annotated else statement)
    return [each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, use)]
