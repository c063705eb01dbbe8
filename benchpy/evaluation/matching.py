"""Finds the problems and the solutions in folders, and pairs them by their harnesses' naming."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchpy.drivers.foreign import records
from benchpy.errors import InputError, quoted

_PROBLEM = re.compile(r"([0-9]+)_.*\.py", re.IGNORECASE)
_SOLUTION = re.compile(r"level_([0-9]+)_problem_([0-9]+)_sample_[0-9]+_kernel\.py", re.IGNORECASE)


class Matched(NamedTuple):
    # The solutions of each problem that has some.
    solutions: dict[str, list[str]]
    unsolved: int
    # The solutions in a folder that belong to none of the problems.
    strays: int


def matched(problems: str, solutions: Sequence[str]) -> Matched:
    """Without solutions, those are looked for in the problems' folder."""
    for each in (each for each in (problems, *solutions) if not Path(each).exists()):
        raise InputError(f"{quoted(each)}: no such file or folder")
    is_folder = Path(problems).is_dir()
    keys = dict(_problems_in(Path(problems))) if is_folder else {problems: _key(Path(problems))}
    if not keys:
        raise InputError(f"{problems}: no problem is in this folder")
    found: dict[str, list[str]] = {each: [] for each in keys}
    strays = 0
    for given in solutions or [problems] * is_folder:
        is_named = not Path(given).is_dir()
        if (
            is_named
            and not is_folder
            and given.lower().endswith(".py")
            and keys[problems][0] == "py"
        ):
            found[problems].append(given)
            continue
        for path, key in (
            [(given, _solved_by(Path(given)))] if is_named else _solutions_in(Path(given))
        ):
            owners = [each for each, own in keys.items() if _is_for(key, own)]
            if is_named and not owners:
                raise InputError(f"{path} is not a solution of {problems}, going by its name")
            if owners[1:]:
                raise InputError(f"{path} could be a solution of {owners[0]} or of {owners[1]}")
            strays += not owners
            for each in owners:
                found[each].append(path)
    if not any(found.values()):
        raise InputError(f"no solution of {problems} was found; name solutions after the problem")
    solved = {problem: list(dict.fromkeys(each)) for problem, each in found.items() if each}
    return Matched(solved, len(found) - len(solved), strays)


# The format, and then the level and the number, or the definition's name. A level may be unknown.
Key = tuple[str, str, str]


def _is_for(solution: Key, problem: Key) -> bool:
    return solution == problem or (not problem[1] and solution[::2] == problem[::2])


def _key(problem: Path) -> Key:
    if problem.suffix.lower() != ".py":
        path = str(problem)
        return "json", "", records.converted(records.read_json(path), records.Definition, path).name
    level = re.fullmatch("level_?([0-9]+)", problem.resolve().parent.name, re.IGNORECASE)
    number = _PROBLEM.fullmatch(problem.name)
    return "py", str(int(level[1])) if level else "", str(int(number[1])) if number else ""


def _solved_by(solution: Path) -> Key:
    if solution.suffix.lower() != ".py":
        path = str(solution)
        found = records.converted(records.read_json(path), records.Solution, path)
        return "json", "", found.definition
    numbers = _SOLUTION.fullmatch(solution.name)
    return ("py", str(int(numbers[1])), str(int(numbers[2]))) if numbers else ("", "", "")


def _problems_in(folder: Path) -> Iterator[tuple[str, Key]]:
    for path in _files(folder):
        if _PROBLEM.fullmatch(path.name) or _has_field(path, "axes"):
            yield str(path), _key(path)


def _solutions_in(folder: Path) -> Iterator[tuple[str, Key]]:
    for path in _files(folder):
        if _SOLUTION.fullmatch(path.name) or _has_field(path, "spec"):
            yield str(path), _solved_by(path)


def _files(folder: Path) -> list[Path]:
    """In the order of their numbers, and without hidden ones."""

    def order(path: Path) -> list[str]:
        return [
            each.zfill(20) if each.isdecimal() else each for each in re.split(r"(\d+)", str(path))
        ]

    files = (each for each in folder.rglob("*") if each.is_file())
    shown = (x for x in files if not any(p.startswith(".") for p in x.relative_to(folder).parts))
    return sorted(shown, key=order)


def _has_field(path: Path, name: str) -> bool:
    record = records.read_json(str(path)) if path.suffix.lower() == ".json" else None
    return isinstance(record, dict) and name in record
