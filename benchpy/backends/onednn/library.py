"""Finding libdnnl and calling it. Constants are those of its dnnl_types.h."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from cffi import FFI

from benchpy.backends.onednn import runtime
from benchpy.errors import InputError, Unsupported

HOW_TO_INSTALL = (
    "run `micromamba create -p DIR -c conda-forge 'onednn=3.13.4=omp*'` "
    "and set BENCHPY_LIBDNNL=DIR/lib/libdnnl.so"
)

# A pointer or other C value of cffi's.
Handle = Any

_CPU_ENGINE = _IN_ORDER = 1
_OUT_OF_MEMORY, _UNIMPLEMENTED, _LAST_IMPL = 1, 3, 4
# oneDNN's cap for each `--isa`. It includes the dot-product instructions, which `native` uses too.
_MAX_ISA = {"avx512": "AVX512_CORE_BF16", "avx2": "AVX2_VNNI", "generic": "SSE41"}
_MOST_TAGS = 4096


class Library:
    def __init__(self, path: str, isa: str) -> None:
        if isa in _MAX_ISA:
            os.environ["ONEDNN_MAX_CPU_ISA"] = _MAX_ISA[isa]
        path = path or os.environ.get("BENCHPY_LIBDNNL") or "libdnnl.so.3"
        self.ffi = FFI()
        self._declared: set[str] = set()
        self.ffi.cdef(Path(__file__).with_name("api.h").read_text())
        try:
            lib: Any = self.ffi.dlopen(str(Path(path).absolute()) if Path(path).exists() else path)
            self.lib, version = lib, lib.dnnl_version()
        except (OSError, AttributeError) as error:
            cause = str(error).partition(".  Additionally")[0]
            raise InputError(f"oneDNN was not found ({cause}); {HOW_TO_INSTALL}") from error
        self.description = f"oneDNN {version.major}.{version.minor}.{version.patch} ({path})"
        if version.major != 3:
            raise InputError(f"{self.description} is not version 3; {HOW_TO_INSTALL}")
        try:
            self.fixed_threads = runtime.fixed_threads(version.cpu)
        except InputError as error:
            raise InputError(f"{self.description} {error}; {HOW_TO_INSTALL}") from None
        self.engine = self.create("engine_create", _CPU_ENGINE, 0)
        self.stream = self.create("stream_create", self.engine, _IN_ORDER)

    def declare(self, function: str, parameters: list[str]) -> None:
        """Add a function that api.h lacks."""
        if function not in self._declared:
            self._declared.add(function)
            self.ffi.cdef(f"int dnnl_{function}({', '.join(parameters)});")

    def call(self, function: str, *arguments: object) -> None:
        if not hasattr(self.lib, f"dnnl_{function}"):
            raise Unsupported(f"Case not supported: this oneDNN has no dnnl_{function}")
        self.check(getattr(self.lib, f"dnnl_{function}")(*arguments), function)

    def check(self, status: int, function: str) -> None:
        if status in (_UNIMPLEMENTED, _LAST_IMPL):
            raise Unsupported(
                "Skip-impl option hit" if status == _LAST_IMPL else "Case not supported"
            )
        if status == _OUT_OF_MEMORY:
            raise MemoryError
        if status:
            raise RuntimeError(f"dnnl_{function}: {self.text(self.lib.dnnl_status2str(status))}")

    def create(self, function: str, *arguments: object, destroy: str = "") -> Handle:
        """Call a function whose first argument receives a handle."""
        slot = self.ffi.new("handle *")
        self.call(function, slot, *arguments)
        return self.ffi.gc(slot[0], getattr(self.lib, f"dnnl_{destroy}")) if destroy else slot[0]

    def query(self, function: str, kind: str, *arguments: object) -> Any:
        """Call a function whose last argument receives a value of C type `kind`."""
        slot = self.ffi.new(self.ffi.getctype(kind, "*"))
        self.call(function, *arguments, slot)
        return slot[0]

    def text(self, pointer: Handle) -> str:
        return os.fsdecode(self.ffi.string(pointer))

    @cached_property
    def tags(self) -> dict[str, int]:
        """The library's number for each format tag. It is queried because versions differ."""
        found = {}
        for number in range(_MOST_TAGS):
            name = self.text(self.lib.dnnl_fmt_tag2str(number))
            if name == "format_tag_last":
                break
            found[name] = number
        return found
