"""A failure says where the wrong elements are, and a crash says in which function it was."""

import platform
import subprocess
import tracemalloc

import numpy as np
import pytest
from in_process import NATIVE, verdict_of
from support import EDGES, benchpy, problems

from benchpy.backends.protocol import Backend
from benchpy.harness.check.axis_names import axis_names
from benchpy.harness.check.compare import ErrorTally
from benchpy.harness.process.symbols import place_at
from benchpy.numerics.expectation import Expectation
from benchpy.tensors.dtypes import numpy_type

IMAGES = ("image", "channel", "row", "column")


def summary(got, names=(), expected=1.0):
    tally = ErrorTally()
    tally.add(Expectation("dst", np.full(got.shape, expected), 1e-6), got, names)
    return next(line for line in tally.report().splitlines() if line.startswith("dst: "))


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[:, 16:20, :, -1], "channels 16 to 19, last column"),
        (np.s_[1, 3, 0, 7], "last image, channel 3, row 0, column 7"),
        (np.s_[:, :, [0, -1]], "first and last row"),
        (np.s_[..., 1::2], "odd columns"),
        (np.s_[:, ::2], "even channels"),
        (np.s_[..., 7::8], "every 8th column from 7"),
        (np.s_[..., 3:12:3], "every 3rd column from 3 to 9"),
        (np.s_[..., np.arange(50) % 16 >= 12], "columns 12 to 15 of every 16"),
        (np.s_[..., [1, 4, 8, 9, 10]], "columns 1, 4 and 8 to 10"),
        (np.s_[..., [1, 4, 8, 11, 30]], "5 columns from 1 to 30"),
        (np.s_[..., [0, 4, 8, 20, 28]], "5 columns from 0 to 28 in steps that are multiples of 4"),
        (np.indices((2, 20, 5, 50)).sum(0) % 2 == 0, "spread along every axis"),
    ],
)
def test_patterns(index, words):
    got = np.ones((2, 20, 5, 50), "f")
    got[index] = 5
    assert summary(got, IMAGES).endswith(f"far off: {words}")


def test_axes_with_other_names_or_none():
    got = np.ones((4, 9), "f")
    got[-1, 2:5] = 0
    assert summary(got, ("B", "2*D")) == (
        "dst: 3 of 36 elements are zero: last index along B, indices 2 to 4 along 2*D"
    )
    assert summary(got).endswith("last index along axis 0, indices 2 to 4 along axis 1")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_kinds(dtype):
    got = np.array([1, 1, np.nan, -np.inf, 0, 1.01, 3, 3], numpy_type(dtype))
    got[:1].view(np.uint8)[:] = 0xFF
    kinds = "2 far off, 1 unwritten, 1 NaN, 1 infinite, 1 zero, 1 slightly off"
    assert f"7 of 8 elements are wrong ({kinds})" in summary(got)


def test_other_kinds_and_rank_0():
    assert summary(np.array(2, "f")) == "dst: its one element is far off"
    assert summary(np.full(3, -1, np.int8), expected=-2) == "dst: all 3 elements are slightly off"
    assert "instead of NaN" in summary(np.ones(3), expected=np.nan)
    tally = ErrorTally()
    tally.add(Expectation("dst", np.float64(0), 0), np.array(0, "f"))
    assert (tally.total, tally.errors, tally.report()) == (1, 0, "")


def test_pieces_add_up_in_bounded_memory():
    size, piece = 1 << 21, 1 << 17
    got, tally = np.zeros(size, "f"), ErrorTally()
    tracemalloc.start()
    for first in range(piece, size, piece):
        tally.add(Expectation("dst", np.ones(piece), 0, first), got)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 << 20 and f"from {piece} to {size - 1}" in tally.report()


@pytest.mark.parametrize(
    ("words", "output", "index", "ending"),
    [
        ("--pool ic20ih8kh2sh2", "dst", np.s_[:, 16:, :, -1], "channels 16 to 19, last column"),
        (
            "--conv --dir=BWD_W g3ic6iw5oc9kw3",
            "diff_weights",
            np.s_[1, 0],
            "group 1, output channel 0",
        ),
        ("--rnn t3mb2sic4", "dst_layer", np.s_[-1], "last step"),
    ],
)
def test_a_verdict_names_the_axes(words, output, index, ending):
    def prepare(problem, inputs, context):
        plan = NATIVE.prepare(problem, inputs, context)

        def outputs():
            found = {name: np.array(values) for name, values in plan.outputs().items()}
            found[output][index] = np.nan
            return found

        return plan._replace(outputs=outputs)

    verdict = verdict_of(problems(words)[0], Backend("wrong", prepare))
    assert verdict.details.endswith(f"NaN: {ending}")


def test_every_axis_has_a_name_or_none_has():
    for problem in problems(EDGES):
        for spec in (each for each in problem.tensors().values() if each.role.is_written):
            assert len(axis_names(problem, spec)) in (0, len(spec.shape)), problem
            assert axis_names(problem, spec._replace(axis_names=("B",))) == ("B",)


CRASHES = """
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
static volatile int zero, one = 1;
static int load_tile(float *src) { return src[-1] + src[8]; }
__attribute__((visibility("hidden"))) int divide(void) { return one / zero; }
static void *in_thread(void *_) { return *(void *volatile *)0; }
int overrun(float *src) { return load_tile(src); }
int division(float *src) { return divide(); }
int illegal(float *src) { __asm__(".long 0x0b0f0000 >> SHIFT"); return 0; }
int bus(float *src) { return *(char *)mmap(0, 9, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0); }
int endless(float *src) { return endless(src) + 1; }
int jump(float *src) { return ((int (*)(void))8)(); }
int threads(float *src) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) pthread_create(all + i, 0, in_thread, 0);
    return pthread_join(all[0], 0);
}
"""
CALLER = """
import ctypes, os, shutil
def eltwise(problem, tensors):
    library, function = problem.shape.name.split(".")
    if library == "deleted":
        shutil.copy("full.so", "deleted.so")
    loaded = ctypes.CDLL(f"./{library}.so")
    if library == "deleted":
        os.remove("deleted.so")
    loaded[function](ctypes.c_void_p(tensors["src"].ctypes.data))
"""


def test_a_crash_names_its_function(tmp_path):
    is_x86 = platform.machine() == "x86_64"
    (tmp_path / "mine.py").write_text(CALLER)
    (tmp_path / "k.c").write_text(CRASHES.replace("SHIFT", "16" if is_x86 else "28"))
    for name, flags in (("full", []), ("stripped", ["-s"])):
        command = ["cc", "-w", "-shared", "-fPIC", "-pthread", *flags, "k.c", f"-o{name}.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
    cases = {
        "full.overrun": ("SIGSEGV", "byte 32 of 32\nit crashed in load_tile (full.so+0x"),
        "full.bus": ("SIGBUS", "it crashed in bus (full.so+0x"),
        "full.illegal": ("SIGILL", "it crashed in illegal (full.so+0x"),
        "full.endless": ("SIGSEGV", "it crashed in endless ("),
        "full.threads": ("SIGSEGV", "it crashed in in_thread ("),
        "full.jump": ("SIGSEGV", "it crashed by jumping to 0x8"),
        "stripped.overrun": ("SIGSEGV", "which has no symbol there"),
        "deleted.bus": ("SIGBUS", "it crashed in bus (deleted.so)"),
    }
    if is_x86:  # Arm divides by zero without a fault.
        cases["full.division"] = ("SIGFPE", "it crashed in divide (full.so+0x")
    descriptors = [f"8_n{name}" for name in cases]
    run = benchpy(["--backend=mine.py", "--mode=C", "--eltwise", *descriptors], cwd=tmp_path)
    assert run.column("reason") == [f"crashed: {signal}" for signal, _ in cases.values()]
    for (_, words), output in zip(cases.values(), run.out.split("__REPRO"), strict=False):
        assert words in output
    # A file that is cut short, or is no library, has no places.
    (tmp_path / "cut.so").write_bytes((tmp_path / "full.so").read_bytes()[:100])
    assert [place_at(tmp_path / name, 0) for name in ("cut.so", "k.c", "none")] == [None] * 3
