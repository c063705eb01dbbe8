"""The cffi builds: the runtime, and the CPU kernels once for each instruction set.

setup.py runs this file, so it imports nothing from benchpy.
"""

import os
import platform
import re
import shlex
import subprocess
import sysconfig
from functools import cache, partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from cffi import FFI

CPU, RUNTIME = Path("benchpy/kernels/cpu"), Path("benchpy/kernels/runtime")


class Build(NamedTuple):
    machine: str  # Empty for any.
    lanes: int
    registers: int
    flags: tuple[str, ...] = ()

    @property
    def options(self) -> list[str]:
        # ISO C mode forbids fusing a multiplication with an addition unless asked.
        common = ["-std=c11", "-O2", "-g1", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi"]
        # GCC interleaves independent chains only if asked; Clang does so anyway.
        common += _if_accepted(("-fschedule-insns", "-fsched-pressure"))
        if self.machine == "x86_64":  # Before binutils 2.36, the assembler lacks one or both.
            name, instruction = _RECENT_INSTRUCTIONS[self.lanes]
            program = f'__asm__("{instruction}"); int main(void) {{ return 0; }}'
            common += _if_accepted((f"-DASSEMBLES_{name}",), program)
        return [*common, f"-DLANES={self.lanes}", f"-DREGISTERS={self.registers}", *self.flags]


_RECENT_INSTRUCTIONS = {
    8: ("AVX_VNNI", "{vex} vpdpbusd %ymm0, %ymm1, %ymm2"),
    16: ("BF16", "vdpbf16ps %zmm0, %zmm1, %zmm2"),
}
_AVX2 = ("-mavx2", "-mfma", "-mf16c")
BUILDS = {
    "avx512": Build("x86_64", 16, 32, (*_AVX2, *(f"-mavx512{x}" for x in ("f", "vl", "bw", "dq")))),
    "avx2": Build("x86_64", 8, 16, _AVX2),
    "neon": Build("aarch64", 4, 32),
    "generic": Build("", 4, 16),
}


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))


def buildable() -> list[str]:
    names = [isa for isa, build in BUILDS.items() if build.machine in ("", platform.machine())]
    best = os.environ.get("BENCHPY_MAX_ISA") or names[0]
    if best not in names:
        raise SystemExit(f"BENCHPY_MAX_ISA={best}: this machine builds {', '.join(names)}")
    return names[names.index(best) :]


def runtime() -> FFI:
    ffi = FFI()
    ffi.cdef((RUNTIME / "api.h").read_text())
    ffi.set_source(
        "benchpy.kernels._runtime",
        '#include <stdint.h>\n#include "api.h"',
        sources=sorted(map(str, RUNTIME.glob("*.c"))),
        depends=[str(RUNTIME / "api.h")],
        include_dirs=[str(RUNTIME)],
        extra_compile_args=["-std=c11", "-O2", "-fvisibility=hidden"],
    )
    return ffi


def module(isa: str) -> FFI:
    ffi, headers = FFI(), _api_headers()
    for text in headers.values():
        ffi.cdef(re.sub(r"(?m)^#.*", "", text))  # cffi has no preprocessor.
    ffi.set_source(
        f"benchpy.kernels._{isa}",
        "\n".join(f'#include "{name}"' for name in headers),
        sources=sorted(map(str, CPU.rglob("*.c"))),
        depends=sorted(map(str, CPU.rglob("*.h"))),
        include_dirs=[str(CPU)],
        # Hidden, because every module has the same symbols.
        extra_compile_args=[*BUILDS[isa].options, "-fvisibility=hidden", *_openmp()],
        extra_link_args=_openmp(),
    )
    return ffi


def _api_headers() -> dict[str, str]:
    """The text of each family's api.h, by the name that C includes it under.

    cffi must see a type before its first use, so a header comes after those that it includes.
    """
    texts = {f"{path.parent.name}/api.h": path.read_text() for path in sorted(CPU.glob("*/api.h"))}
    includes = {name: re.findall(r'(?m)^#include "(.+)"', text) for name, text in texts.items()}
    for name, included in includes.items():
        if others := sorted(set(included) - set(texts)):
            raise SystemExit(f'{name} includes "{others[0]}", but may include only "FAMILY/api.h"')
    return {name: texts[name] for name in TopologicalSorter(includes).static_order()}


@cache
def _if_accepted(
    flags: tuple[str, ...], program: str = "int main(void) { return 0; }"
) -> list[str]:
    command = [*compiler(), *flags, "-Werror", "-xc", "-", "-o", os.devnull]
    works = subprocess.run(command, input=program, text=True, capture_output=True).returncode == 0
    return list(flags) if works else []


def _openmp() -> list[str]:
    """Without it the kernels run on one thread."""
    return _if_accepted(
        ("-fopenmp",), "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }"
    )


# cffi's setuptools hook asks for each module by the name of a global.
globals().update({isa: partial(module, isa) for isa in BUILDS})
