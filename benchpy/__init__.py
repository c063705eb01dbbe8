"""A correctness and performance harness for deep-learning primitives."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from benchpy.errors import InputError, Unsupported

if TYPE_CHECKING:
    from benchpy.api import cases, check, run
    from benchpy.app.closeness import assert_close
    from benchpy.app.speedup import benchmark
    from benchpy.app.verification import verify
    from benchpy.backends.plain.kernel import kernel
    from benchpy.backends.protocol import Plan
    from benchpy.backends.user import backend_argument
    from benchpy.devices.bound_call import bind
    from benchpy.drivers.ops.declaration import Input, op

__all__ = [
    "Input",
    "InputError",
    "Plan",
    "Unsupported",
    "assert_close",
    "backend_argument",
    "benchmark",
    "bind",
    "cases",
    "check",
    "kernel",
    "op",
    "run",
    "verify",
]
__version__ = "0.1.0"

# These import numpy, and a worker has to load oneDNN before that.
_HOMES = {
    "Plan": "backends.protocol",
    "assert_close": "app.closeness",
    "backend_argument": "backends.user",
    "benchmark": "app.speedup",
    "bind": "devices.bound_call",
    "verify": "app.verification",
    **dict.fromkeys(("Input", "op"), "drivers.ops.declaration"),
    "kernel": "backends.plain.kernel",
    **dict.fromkeys(("cases", "check", "run"), "api"),
}


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "reference"]
