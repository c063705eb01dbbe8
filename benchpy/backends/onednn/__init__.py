"""The real oneDNN, loaded at run time: the speed yardstick, and a witness for the references."""

from functools import partial
from typing import TYPE_CHECKING

from benchpy.backends.onednn.library import Library

if TYPE_CHECKING:
    from benchpy.backends.protocol import Backend


def load(path: str, isa: str) -> "Backend":
    # The library may need a newer libstdc++ than the one that numpy would bring in.
    library = Library(path, isa)

    from benchpy.backends.onednn import conv, pool
    from benchpy.backends.protocol import Backend

    drivers = {"conv": conv.prepare, "pool": pool.prepare}
    return Backend.of(library.description, {n: partial(f, library) for n, f in drivers.items()})
