"""Compiles the kernels in a checkout, so that an instruction set is built when it is first used.

python -m benchpy.kernels.on_demand best|all|ISA
"""

import fcntl
import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from benchpy.kernels import build, isa

_ROOT = Path(__file__).parents[2]
_FILES_PER_LINE = 8


def compile_module(
    name: str,
    folder: Path,
    compiler: Sequence[str],
    more_options: Sequence[str],
    report: Callable[[int, int], object] = lambda done, count: None,
) -> None:
    """Build the runtime or one instruction set into `folder`, on every core."""
    with TemporaryDirectory(dir=folder, prefix=".build") as temporary, chdir(_ROOT):
        ffi, wrapper = getattr(build, name)(), f"{temporary}/{name}.c"
        with redirect_stdout(None):
            ffi.emit_c_code(wrapper)
        extension = ffi._assigned_source[3]  # The keywords of set_source.
        options = [*extension["extra_compile_args"], "-fPIC", *more_options]
        options += [f"-I{each}" for each in extension["include_dirs"]]
        # Most files include the intrinsics, which take a seventh of the time unless precompiled.
        prelude = Path(temporary, "prelude.h")
        prelude.write_text("" if name == "runtime" else '#include "common/simd.h"\n')
        subprocess.check_call([*compiler, *options, "-c", prelude, "-o", f"{prelude}.gch"])
        sources = [[wrapper], *(["-include", str(prelude), each] for each in extension["sources"])]
        objects = [f"{temporary}/{number}.o" for number in range(len(sources))]
        commands = [
            [*compiler, *options, "-c", *a, "-o", b] for a, b in zip(sources, objects, strict=True)
        ]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for done, _ in enumerate(pool.map(subprocess.check_call, commands), 1):
                report(done, len(commands))
        module = Path(temporary, f"_{name}.abi3.so")
        link = [*compiler, *extension.get("extra_link_args", ()), *more_options, "-shared"]
        subprocess.check_call([*link, *objects, "-o", module])
        module.replace(folder / module.name)


def _build(name: str) -> None:
    def report(done: int, count: int) -> None:
        if done % _FILES_PER_LINE == 1 or done == count:
            print(
                f"benchpy: compiling the {name} kernels: {done} of {count} files", file=sys.stderr
            )

    # Python adds the first two to every extension's options.
    options = ["-DNDEBUG", "-fwrapv", f"-I{sysconfig.get_path('include')}"]
    options += shlex.split(os.environ.get("CFLAGS", ""))
    with isa.ON_DEMAND.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not isa.ON_DEMAND.with_name(f"_{name}.abi3.so").exists():  # Another may have built it.
            compile_module(name, isa.ON_DEMAND.parent, build.compiler(), options, report)
            isa.ON_DEMAND.touch()


if __name__ == "__main__":
    supported = isa.supported()
    for each in {"best": supported[:1], "all": supported}.get(sys.argv[1], sys.argv[1:]):
        if not isa.is_built(each):
            _build(each)
