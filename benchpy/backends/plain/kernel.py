"""The decorator, and the record that it makes of a function."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from pathlib import Path
from types import FrameType
from typing import Any, overload

Function = Callable[..., Any]
Where = Callable[[Any], object]


class Kernel:
    """A function with what it declares. Calling it calls the function."""

    def __init__(
        self,
        function: Function,
        arrays: str,
        where: Where | None,
        strided: bool,
        options: Mapping[str, object],
        frame: FrameType,
        line: int,
    ) -> None:
        """`frame` and `line` are where the decorator stands."""
        update_wrapper(self, function, updated=())
        self.function, self.arrays, self.where, self.options = function, arrays, where, options
        self.strided = strided
        self.place = f"{Path(frame.f_code.co_filename).name}:{line}"
        # A second `def` of the same name would otherwise hide the first.
        hidden = frame.f_locals.get(getattr(function, "__name__", ""))
        self.earlier: list[Kernel] = hidden.alternatives if isinstance(hidden, Kernel) else []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    @property
    def alternatives(self) -> list["Kernel"]:
        """The kernels that were defined under this name, in the file's order."""
        return [*self.earlier, self]

    def signature(self) -> inspect.Signature:
        """The parameters that are still free. Raises ValueError if the function hides them."""
        # A PyTorch module, compiled or not, takes the parameters of its `forward`.
        module = getattr(self.function, "_orig_mod", self.function)
        signature = inspect.signature(getattr(module, "forward", self.function))
        inner = inspect.unwrap(self.function)
        fixed = inner.keywords if isinstance(inner, partial) else {}
        free = [each for name, each in signature.parameters.items() if name not in fixed]
        return signature.replace(parameters=free)


@overload
def kernel(
    function: Function,
    /,
    *,
    arrays: str = ...,
    where: Where | None = ...,
    strided: bool = ...,
    **options: object,
) -> Kernel: ...
@overload
def kernel(
    *, arrays: str = ..., where: Where | None = ..., strided: bool = ..., **options: object
) -> Callable[[Function], Kernel]: ...
def kernel(
    function: Function | None = None,
    /,
    *,
    arrays: str = "numpy",
    where: Where | None = None,
    strided: bool = False,
    **options: object,
) -> Kernel | Callable[[Function], Kernel]:
    """Declare a function as the kernel of the driver or op whose name it has.

    Its parameters are bound by name to tensors, options or `problem`. It writes the outputs that
    are parameters, and returns the others. `arrays` is "numpy" or "torch". Each other keyword lists
    the supported values of an option, as in dt="f32,bf16". `where` takes a problem, and returns
    whether the kernel supports it. A `strided` kernel takes inputs with any strides, and is also
    checked on padded, transposed and very distant rows.
    """
    frame = sys._getframe(1)
    line = frame.f_lineno

    def declare(function: Function) -> Kernel:
        if not callable(function):
            raise TypeError(f'benchpy.kernel takes keywords, as in dt="f32", not {function!r}')
        return Kernel(function, arrays, where, strided, options, frame, line)

    return declare if function is None else declare(function)
