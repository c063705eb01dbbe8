"""A C library in several builds: the back end's argument, `bind`, and which library was loaded."""

import ctypes
import shlex
import shutil
import subprocess
from importlib import import_module

import numpy as np
import pytest
from cffi import FFI
from support import ROOT, benchpy

from benchpy import bind

EXAMPLE = ROOT / "examples" / "library"
*BUILDS, GATE = (EXAMPLE / "rows.py").read_text().split('"""')[1].strip().splitlines()[2:]
PROBLEM = GATE.partition(" -- ")[2]

# More integers and more floats than there are registers, in turns.
TYPES = ["int8_t", "float", "uint16_t", "double", "int32_t", "float", "int64_t", "double"] * 3
VALUES = [-3, 0.5, 65535, -1.25, -70000, 3.0, -(2**40), 1e300] * 3
SIGNATURE = f"int store(double *out, {', '.join(f'{t} x{n}' for n, t in enumerate(TYPES))})"
SOURCE = f"""#include <stdint.h>
{SIGNATURE} {{ {"".join(f"out[{n}] += x{n};" for n in range(len(TYPES)))} return 7; }}"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    (folder / "store.c").write_text(SOURCE)
    for command in (*BUILDS, "cc -O2 -shared -fPIC store.c -o store.so"):
        subprocess.check_call(shlex.split(command), cwd=folder)
    return folder


def test_one_file_gates_two_builds(built):
    """Whether the second is found to be slower is a figure of `make bench SETS=library`."""
    run = benchpy(GATE.replace("benchpy gate", "gate --budget=3"), cwd=built)
    assert run.column("verdict")[0] in ("slower", "same", "faster", "inconclusive")
    assert "the same" not in run.out


def test_a_gate_says_when_both_sides_loaded_one_build(built):
    shutil.copy(built / "old.so", built / "copy.so")
    run = benchpy(f"gate rows.py@old.so rows.py@copy.so --budget=0.01 -- {PROBLEM}", cwd=built)
    assert "note: both sides loaded the same libraries" in run.out


def test_a_report_names_the_library_and_a_rebuilt_one_makes_another_run(built, tmp_path):
    shutil.copy(built / "old.so", tmp_path / "mine.so")
    words = f"--backend={built}/rows.py@mine.so --csv=a.csv --resume {PROBLEM}"
    assert benchpy(words, report=False, cwd=tmp_path).status == 0
    assert f",{tmp_path}/mine.so#" in (tmp_path / "a.csv").read_text()
    shutil.copy(built / "new.so", tmp_path / "mine.so")
    run = benchpy(words, report=False, cwd=tmp_path)
    assert run.status == 2 and "mine.so has changed" in run.err


def test_each_back_end_gets_its_own_argument(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import benchpy\n"
        "def lrn(problem, tensors): raise benchpy.Unsupported(repr(benchpy.backend_argument()))"
    )
    run = benchpy("--backend=mine.py,mine.py@4,mine.py@a@b.py --lrn ic3", cwd=tmp_path)
    assert run.column("reason") == ["None", "''4'", "''a@b.py'"]
    assert "no text follows" in benchpy("--backend=mine.py@ --lrn ic3", cwd=tmp_path).err


def with_argtypes(folder):
    function = ctypes.CDLL(folder / "store.so").store
    kinds = (getattr(ctypes, f"c_{each.removesuffix('_t')}") for each in TYPES)
    function.argtypes = [ctypes.POINTER(ctypes.c_double), *kinds]
    return function, VALUES


def with_ndpointer(folder):
    function, values = with_argtypes(folder)
    function.argtypes = [np.ctypeslib.ndpointer(np.float64), *function.argtypes[1:]]
    return function, values


def without_argtypes(folder):
    kinds = {"float": ctypes.c_float, "double": ctypes.c_double}
    values = [kinds.get(kind, int)(value) for kind, value in zip(TYPES, VALUES, strict=True)]
    return ctypes.CDLL(folder / "store.so").store, values


def opened_by_cffi(folder):
    ffi = FFI()
    ffi.cdef(f"{SIGNATURE};")
    opened_by_cffi.library = ffi.dlopen(str(folder / "store.so"))
    return opened_by_cffi.library.store, VALUES


def compiled_by_cffi(folder):
    ffi = FFI()
    ffi.cdef(f"{SIGNATURE};")
    ffi.set_source("_store", SOURCE)
    ffi.compile(tmpdir=str(folder))
    return import_module("_store").lib.store, VALUES


@pytest.mark.parametrize(
    "load", [with_argtypes, with_ndpointer, without_argtypes, opened_by_cffi, compiled_by_cffi]
)
def test_a_bound_call_gets_the_same_arguments_from_c_as_from_python(built, load, monkeypatch):
    monkeypatch.syspath_prepend(built)
    (function, values), out = load(built), np.zeros(len(TYPES))
    call = bind(function, out, *values)
    assert call() == 7 and out.tolist() == VALUES
    call.repeat(3)
    assert out.tolist() == [4 * each for each in VALUES]


def test_what_cannot_be_bound_is_refused(built):
    out = np.zeros(len(TYPES))
    for cause, (function, values) in {
        "a function of ctypes or cffi": (print, []),
        "takes 25 arguments, not 2": (with_argtypes(built)[0], [1]),
        "argument 3 .* a float or a double": (without_argtypes(built)[0], VALUES),
        "argument 2 .* does not fit": (opened_by_cffi(built)[0], [300, *VALUES[1:]]),
    }.items():
        with pytest.raises(TypeError, match=cause):
            bind(function, out, *values)
