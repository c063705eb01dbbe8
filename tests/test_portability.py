"""The kernels as this machine would not build them: under sanitizers, for Arm, by other tools."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
from foreign import build_package, made_once
from outcomes import assert_recorded
from support import (
    EDGES,
    NARROW_GROUPS,
    ROOT,
    SMOKE,
    TYPED_EDGES,
    TYPED_PATHS,
    assert_all_pass,
    benchpy,
    fifths,
    listed,
    needs_avx2,
)

pytestmark = pytest.mark.full  # Each build takes most of a minute.

ARM, ARM_COMPILER = ROOT / ".arm", "aarch64-linux-gnu-gcc"
# Wide enough for whole tiles of Winograd's algorithm, in each layout of the weights.
WINOGRAD = "--conv --alg=wino --wtag=any,abx,xba --dir=FWD_B,BWD_D,BWD_WB ic19ih14oc35kh3ph1"
WINOGRAD += " ic3ih23oc9kh7sh2 ic33iw20oc33kw3sw2 ic5ih9oc7kh5"
INTEGERS = (
    "--conv --dt=u8:s8:u8,s8:s8:s32,s16:s16:s32 --mb=1,2,3,4,5 ic9iw9oc19kw3 g21ic21iw9oc21kw3"
)
GROUPED = (
    "--matmul --dt=s8:s4:f32,s8:s8:f32 --attr-scales=wei:per_ocic:f16:32x1 1x64:64x19 7x96:96x70"
)
LONG_RUNS = {"edges": EDGES, "typed_edges_default_fill": TYPED_EDGES, "smoke": SMOKE}
EVERY_EDGE = [*fifths("edges"), *fifths("typed_edges_default_fill")]
CHECK = "--mode=C --threads=3 --timeout=200"


def write_python(folder, command):
    """A script that stands for a Python, and starts it through `command`."""
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)


@pytest.fixture(scope="session")
def sanitized_python(tmp_path_factory):
    """One whose `generic` kernels have the lanes, registers and dot products of AVX-512."""

    def build(folder):
        options = ["-ULANES", "-DLANES=16", "-UREGISTERS", "-DREGISTERS=32", "-DQUICK_BUILD"]
        options += ["-DEMULATES_PRODUCTS", "-O1", "-g0"]
        options += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        build_package(folder, "generic", "gcc", sysconfig.get_path("include"), options)
        runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
        settings = [f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", f"PYTHONPATH={folder}"]
        write_python(folder, ["env", *settings, sys.executable])

    python = made_once(tmp_path_factory, "sanitized", build) / "python"
    lanes = "from benchpy.kernels import isa; print(isa.load('generic').lib.vector_lanes)"
    assert subprocess.check_output([python, "-P", "-c", lanes]) == b"16\n"
    return python


@pytest.fixture(scope="session")
def arm_python(tmp_path_factory):
    """One for Arm, under qemu, whose kernels are built as they ship."""
    if platform.machine() == "aarch64":
        pytest.skip("NEON is this CPU's own")
    if not (ARM.exists() and shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")):
        pytest.skip("needs `make arm`, gcc-aarch64-linux-gnu and qemu-user")

    def build(folder):
        options = ["-DNDEBUG", "-fwrapv"]  # Python adds these to every extension's.
        build_package(folder, "neon", ARM_COMPILER, ARM / "include/python3.11", options)
        path = os.pathsep.join(map(str, (folder, ARM / "packages")))
        emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
        write_python(folder, ["env", f"PYTHONPATH={path}", *emulator, ARM / "bin/python3.11"])

    return made_once(tmp_path_factory, "arm", build) / "python"


def check_shard(python, isa, name, shard):
    run = benchpy(
        f"--backend=native@{python} {CHECK} --isa={isa} --shard={shard} {LONG_RUNS[name]}"
    )
    assert run.err == ""
    assert_recorded(run, name, shard_of=listed(LONG_RUNS[name]))
    assert {impl.partition(":")[0] for impl in run.column("impl") if impl} == {isa}


@pytest.mark.parametrize(("name", "shard"), EVERY_EDGE)
def test_sixteen_lanes_pass_without_avx512_under_the_sanitizers(sanitized_python, name, shard):
    check_shard(sanitized_python, "generic", name, shard)


def test_the_dot_products_pass_without_their_instructions(sanitized_python):
    run = benchpy(f"--backend=native@{sanitized_python} {CHECK} --isa=generic {TYPED_PATHS}")
    assert_all_pass(run)
    impls = " ".join(run.column("impl"))
    assert all(each in impls for each in ("bf16_pairs", "grouped_vnni", ":vnni"))


@pytest.mark.parametrize(("name", "shard"), [("smoke", "1/5"), *EVERY_EDGE])
def test_neon_passes_under_qemu(arm_python, name, shard):
    check_shard(arm_python, "neon", name, shard)


def test_neons_winograd_and_integer_kernels_pass_under_qemu(arm_python):
    words = f"{WINOGRAD} {INTEGERS} {GROUPED} {NARROW_GROUPS}"
    run = benchpy(f"--backend=native@{arm_python} {CHECK} --isa=neon {words}")
    assert_all_pass(run)
    assert {
        "neon:grouped_sdot",
        "neon:direct_sdot",
        "neon:depthwise_sdot",
        "neon:direct_words",
    } <= {impl.partition("+")[0] for impl in run.column("impl")}


OLD_ASSEMBLER = """#!/bin/sh
for last; do :; done
if grep -qE '\\{vex\\}|vdpbf16ps' "$last"; then echo "no such instruction" >&2; exit 1; fi
exec as "$@"
"""


@needs_avx2
@pytest.mark.parametrize("tools", ["clang", "old assembler"])
def test_the_smoke_files_pass_with_other_tools(tools, tmp_path):
    if tools == "clang" and not shutil.which("clang"):
        pytest.skip("Clang is not installed")
    (tmp_path / "as").write_text(OLD_ASSEMBLER)
    (tmp_path / "as").chmod(0o755)
    compiler = "clang" if tools == "clang" else f"gcc -B{tmp_path}"
    # In a process of its own, since the build remembers what the compiler accepts.
    options = ["-DNDEBUG", "-fwrapv", "-DQUICK_BUILD", "-O1"]
    arguments = f"'avx2', {compiler!r}, {sysconfig.get_path('include')!r}, {options}"
    script = f"from foreign import build_package; build_package('{tmp_path}', {arguments})"
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT / "tests",
        env=os.environ | {"CC": compiler},
        check=True,
    )
    write_python(tmp_path, ["env", f"PYTHONPATH={tmp_path}", sys.executable])
    words = f"--backend=native@{tmp_path}/python {CHECK} --isa=avx2"
    assert_recorded(benchpy(f"{words} {SMOKE}"), "smoke")
    assert_all_pass(run := benchpy(f"{words} {INTEGERS}"))
    assert tools == "clang" or not any("vnni" in each for each in run.column("impl"))
