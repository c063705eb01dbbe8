"""The column `libraries`: PATH#CHECKSUM for each shared library that a back end loaded."""

from collections.abc import Iterable

SEPARATOR = "; "


def checksums(cells: Iterable[str]) -> dict[str, str]:
    """By path, for the libraries that these cells name with a checksum."""
    named = (each.rpartition("#") for cell in set(cells) for each in cell.split(SEPARATOR))
    return {path: checksum for path, _, checksum in named if path}


def sameness_notes(baseline: Iterable[str], candidate: Iterable[str]) -> list[str]:
    """Two sides that were meant to be two builds may have loaded one, or copies of one."""
    old, new = checksums(baseline), checksums(candidate)
    same = ", ".join(sorted(path for path in new if new[path] in old.values()))
    if not same:
        return []
    if set(old.values()) == set(new.values()):
        return [f"both sides loaded the same libraries, so this may be one build twice: {same}"]
    return [f"both sides loaded the same {same}"]
