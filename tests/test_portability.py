"""The kernels where this CPU would not run them: 16 lanes wide under sanitizers, and on Arm."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest
from foreign import BUILD, build_package
from support import EDGE_OPTIONS, ROOT, TYPED_EDGES, assert_all_pass, benchpy

ARM, ARM_COMPILER = ROOT / ".arm", "aarch64-linux-gnu-gcc"
EDGES = " ".join(f"--{name} {options} edge" for name, options in EDGE_OPTIONS.items())
# Emulated, the edge files would take minutes.
SMOKE = " ".join(f"--{name} smoke" for name in EDGE_OPTIONS) + " --conv --alg=wino"
SMOKE += " --wtag=any,abx,xba --dir=FWD_B,BWD_D,BWD_WB ic19ih14oc35kh3ph1"
SMOKE += " ic3ih23oc9kh7sh2 ic33iw20oc33kw3sw2 ic5ih9oc7kh5"
# Five of each, so that one of each is in any shard.
INTEGERS = (
    "--conv --dt=u8:s8:u8,s8:s8:s32,s16:s16:s32 --mb=1,2,3,4,5 ic9iw9oc19kw3 g21ic21iw9oc21kw3"
)
CHECK = "--mode=C --threads=3 --timeout=200"


def with_workers(folder, command):
    """The option for a `native` whose workers start through `command`."""
    script = folder / "python"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    script.chmod(0o755)
    return f"--backend=native@{script}"


def test_sixteen_lanes_pass_without_avx512_under_the_sanitizers(tmp_path):
    sanitizers = [
        "-DQUICK_BUILD",
        "-O1",
        "-g0",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    options = [*BUILD["Build"]("", 16, 32).options, *sanitizers]
    build_package(tmp_path, "generic", "gcc", options, sysconfig.get_path("include"))
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = [f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", f"PYTHONPATH={tmp_path}"]
    backend = with_workers(tmp_path, ["env", *settings, sys.executable])
    lanes = "from benchpy.kernels import isa; print(isa.load('generic').lib.vector_lanes)"
    assert subprocess.check_output([tmp_path / "python", "-P", "-c", lanes]) == b"16\n"
    run = benchpy(f"{backend} {CHECK} --isa=generic --shard=5/5 {EDGES} {TYPED_EDGES}")
    assert run.err == ""
    assert_all_pass(run, may_be_mistrusted=True)


@pytest.mark.skipif(platform.machine() == "aarch64", reason="NEON is this CPU's own")
@pytest.mark.skipif(
    not (ARM.exists() and shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")),
    reason="needs `make arm`, gcc-aarch64-linux-gnu and qemu-user",
)
def test_neon_passes_under_qemu(tmp_path):
    options = [*BUILD["BUILDS"]["neon"].options, "-DQUICK_BUILD"]
    build_package(tmp_path, "neon", ARM_COMPILER, options, ARM / "include/python3.11")
    path = os.pathsep.join(map(str, (tmp_path, ARM / "packages")))
    emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
    python = ["env", f"PYTHONPATH={path}", *emulator, ARM / "bin/python3.11"]
    run = benchpy(
        f"{with_workers(tmp_path, python)} {CHECK} --isa=neon --shard=1/5 {SMOKE} {INTEGERS}"
    )
    assert {"neon:direct_sdot", "neon:depthwise_sdot", "neon:direct_words"} <= {
        impl.partition("+")[0] for impl in run.column("impl")
    }
    assert_all_pass(run, may_be_mistrusted=True)
    assert {impl.partition(":")[0] for impl in run.column("impl") if impl} == {"neon"}
