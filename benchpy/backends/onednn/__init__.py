"""The oneDNN back end, loaded at run time. It is the speed baseline, and checks the references."""

from typing import TYPE_CHECKING

from benchpy.backends.onednn.library import Library

if TYPE_CHECKING:
    from benchpy.backends.protocol import Backend


def load(path: str, isa: str) -> "Backend":
    # The library may need a newer libstdc++ than the one that numpy would bring in.
    library = Library(path, isa)

    from benchpy.backends.protocol import Backend

    backend = Backend.of_package(library.description, __name__, library)
    return backend._replace(fixed_threads=library.fixed_threads)
