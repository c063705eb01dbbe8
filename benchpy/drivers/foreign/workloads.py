"""A definition's file: finds its workloads, and gives each the sizes at which it runs."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

from benchpy.drivers.foreign import records, shrinking
from benchpy.drivers.foreign.definitions import WorkloadProblem, shapes_of
from benchpy.drivers.foreign.problem import ForeignProblem, NamedSizes
from benchpy.drivers.foreign.records import Definition, Workload
from benchpy.errors import InputError, quoted
from benchpy.grammar.attributes import Attributes

# Without a workload, an axis that counts sequences or heads gets the first size, others the second.
_FEW, _SOME = 4, 24


class DefinitionFile:
    """Raises InputError with the place of a mistake."""

    def __init__(self, path: str, workloads: str = "", uuid: str = "") -> None:
        self.path = path
        self.definition = records.converted(records.read_json(path), Definition, path)
        self.sizes = {name: x for name, x in self.definition.axes.items() if x.type != "expr"}
        self._require_code()
        # Each workload with its file, by its uuid. A trace repeats it for every solution.
        self._workloads: dict[str, tuple[str, Workload]] = {}
        for file in [workloads] if workloads else self._workload_files():
            for place, workload in records.read_workloads(file, self.definition.name):
                self._require_fit(place, workload)
                if uuid in ("", workload.uuid):
                    self._workloads.setdefault(workload.uuid, (file, workload))
        if (workloads or uuid) and not self._workloads:
            wanted = f"no workload {quoted(uuid)}" if uuid else "no workload"
            raise InputError(f"{workloads or path}: {wanted} of {quoted(self.definition.name)}")

    def problems(
        self, given: Mapping[str, Any], most: int | None, dt: str, attributes: Attributes
    ) -> list[ForeignProblem]:
        given = {name: value for name, value in given.items() if name in self.sizes}
        for name in (name for name, x in given.items() if type(x) is not int or x < 0):
            raise InputError(f"--set: the axis {name} takes a whole number")
        found: list[ForeignProblem] = []
        for file, workload in self._workloads.values() or [("", Workload(self._made_up_axes()))]:
            axes = {name: x.value or 0 for name, x in self.sizes.items()} | workload.axes | given
            problem = self._problem(file, workload, self._completed(axes, given), attributes)
            for kinds in (("var",), ("var", "const")) if most else ():
                free = [n for n, x in self.sizes.items() if x.type in kinds and n not in given]
                axes = shrinking.shrunk(axes, free, lambda x: self._counts(x, given), most or 0)
                tried = self._problem(file, workload, self._completed(axes, given), attributes)
                # Many references assert their constants.
                if tried.shape != problem.shape and (len(kinds) == 1 or tried.ops()):
                    problem = tried
            found.append(problem)
        return found

    def _problem(
        self, file: str, workload: Workload, axes: dict[str, int], attributes: Attributes
    ) -> WorkloadProblem:
        changed = tuple(
            (name, axes[name]) for name, x in self.sizes.items() if x.value != axes[name]
        )
        return WorkloadProblem(
            shape=NamedSizes(self.definition.name, tuple(axes.items())),
            path=self.path,
            changed=changed,
            definition=self.definition,
            workload=workload,
            workloads=file,
            attributes=attributes,
        )

    def _workload_files(self) -> Iterator[str]:
        path = Path(self.path)
        if (
            path.name == "definition.json"
            and (beside := path.with_name("workload.jsonl")).is_file()
        ):
            yield str(beside)
        for folder in (each for each in path.resolve().parents if each.name == "definitions"):
            for kind in ("workloads", "traces"):
                if files := sorted((folder.parent / kind).rglob("*.jsonl")):
                    named = [each for each in files if each.stem == self.definition.name]
                    yield from map(str, named or files)

    def _made_up_axes(self) -> dict[str, int]:
        names = (name for name, axis in self.sizes.items() if axis.type == "var")
        return {name: _FEW if re.search("batch|indptr|head", name) else _SOME for name in names}

    def _completed(self, axes: Mapping[str, int], given: Mapping[str, int]) -> dict[str, int]:
        """With the axes that follow from others: by an expression, or by a constraint."""
        found = dict(axes)
        computed = {name: x.expression for name, x in self.definition.axes.items() if x.expression}
        for each in self.definition.constraints or ():
            name, _, expression = map(str.strip, each.partition("=="))
            if name in self.sizes and self.sizes[name].type == "var" and name not in given:
                computed.setdefault(name, expression)
        for _ in computed:  # One may need a later one.
            for name, expression in computed.items():
                with suppress(Exception):  # A constraint may name a tensor.
                    found[name] = int(eval(expression, {"__builtins__": {}}, found))
        for name in self.definition.axes.keys() - found.keys():
            raise InputError(f"{self.path}: the expression of the axis {name} cannot be evaluated")
        return found

    def _counts(
        self, axes: Mapping[str, int], given: Mapping[str, int]
    ) -> tuple[list[int], list[int]] | None:
        axes = self._completed(axes, given)
        for each in self.definition.constraints or ():
            with suppress(Exception):
                if not eval(each, {"__builtins__": {}}, axes):
                    return None
        return [prod(shape) for shape in shapes_of(self.definition, axes).values()], []

    def _require_code(self) -> None:
        try:
            tree = ast.parse(self.definition.reference)
        except (SyntaxError, ValueError) as error:
            line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise InputError(f"{self.path}: line {line} of `reference`: {cause}") from None
        defined = {each.name for each in tree.body if isinstance(each, ast.FunctionDef)}
        for name in filter(None, ("run", self.definition.custom_inputs_entrypoint)):
            if name not in defined:
                raise InputError(f"{self.path}: `reference` defines no function {name}")

    def _require_fit(self, place: str, workload: Workload) -> None:
        for name, axis in self.sizes.items():
            if axis.type == "var" and workload.axes.get(name, -1) < 0:
                raise InputError(f"{place}: the axis {name} needs a size from 0 up")
        for name in workload.inputs.keys() - self.definition.inputs.keys():
            raise InputError(f"{place}: the definition has no input {quoted(name)}")
