"""Whose kernels run. Nothing here may import numpy: oneDNN has to be loaded before it."""

from importlib import import_module
from typing import TYPE_CHECKING

from benchpy.backend_names import is_users_file
from benchpy.errors import InputError, quoted, suggestion

if TYPE_CHECKING:
    from benchpy.backends.protocol import Backend

BUNDLED = ("native", "onednn", "torch", "triton", "onnxruntime", "openvino")
# The name of a user's file as a module. So a file called numpy.py or pool.py hides nothing.
USER_MODULE = "benchpy_user_backend"
# For `benchpy eval`: a problem's reference, or with @PATH a solution. No comma list can name it.
BASELINE = "eval,"


def load(name: str, isa: str) -> "Backend":
    """Load `NAME`, `NAME@ARGUMENT` or a user's file. `isa` is empty unless the user chose one."""
    package, _, argument = name.partition("@")
    if package == BASELINE:
        package = "solution"
    elif is_users_file(name):
        package, argument = "user", name
    elif package == "torch":
        package = "torch_and_ops"
    elif package not in BUNDLED:
        raise InputError(
            f"{quoted(name)} is not {', '.join(BUNDLED)} or a FILE.py{suggestion(package, BUNDLED)}"
        )
    backend: Backend = import_module(f"{__name__}.{package}").load(argument, isa)
    return backend
