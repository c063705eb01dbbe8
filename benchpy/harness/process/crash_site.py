"""The words for where in the machine code a worker crashed."""

from pathlib import Path

from benchpy.harness.process.symbols import demangled, place_at

_DELETED = " (deleted)"


def described(instruction: int, mapping: str, exported_function: str) -> str:
    """`mapping` is the line of the worker's /proc/self/maps that holds the instruction, if any."""
    fields = mapping.split(maxsplit=5)
    if len(fields) < 5 or "x" not in fields[1]:
        return f"it crashed by jumping to {instruction:#x}, where there is no code"
    addresses, _, first_offset, _, _, *name = fields
    if not name or not name[0].startswith("/"):
        return "it crashed in code that was generated at run time"
    path, function = Path(name[0].removesuffix(_DELETED)), exported_function
    offset = instruction - int(addresses.partition("-")[0], 16) + int(first_offset, 16)
    library = path.name
    if not name[0].endswith(_DELETED) and (place := place_at(path, offset)):
        library, function = f"{path.name}+{place.address:#x}", place.function
    if function:
        return f"it crashed in {demangled(function)} ({library})"
    return f"it crashed in {library}, which has no symbol there"
