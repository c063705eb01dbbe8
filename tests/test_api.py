"""The Python API, and the examples."""

import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, assert_all_pass, read_rows
from support import benchpy as command

import benchpy

COPY = "def reorder(problem, tensors):\n    tensors['dst'][...] = tensors['src']{}\n"


def test_run_gives_the_rows_of_the_csv_and_prints_nothing(tmp_path, capfd):
    results = benchpy.run(f"--csv={tmp_path}/a.csv --pool --dt=f32,s4 'ic2iw5kw2n=a'")
    assert results.ok and results
    assert [(row.status, row["name"]) for row in results] == [("PASSED", "=a"), ("SKIPPED", "=a")]
    frame = results.to_frame()
    assert list(frame) == list(read_rows(tmp_path / "a.csv")[0])
    assert frame.gflops.isna().tolist() == [False, True]
    assert capfd.readouterr() == ("", "")


def test_a_failed_run_is_false(tmp_path):
    (tmp_path / "mine.py").write_text(COPY.format("+ 1"))
    results = benchpy.run([f"--backend={tmp_path}/mine.py", "--reorder", "3"])
    assert (results.ok, bool(results), len(results)) == (False, False, 1)


@pytest.mark.parametrize("words", ["--pool ic1", "--pool 'open"])
def test_bad_input_raises(words):
    with pytest.raises(benchpy.InputError):
        benchpy.run(words)


def test_cases_print_as_their_words():
    problems = benchpy.cases("--pool --alg=max,avg_p ic1iw4kw2")
    assert [each.alg for each in problems] == ["max", "avg_p"]
    assert benchpy.cases(str(problems[1])) == problems[1:]


def test_check_follows_the_file_as_it_is_edited(tmp_path):
    (problem,), file = benchpy.cases("--reorder 2x3"), tmp_path / "mine.py"
    file.write_text(COPY.format("+ 0"))
    benchpy.check(problem, file)
    with pytest.raises(benchpy.Unsupported, match="no function pool"):
        benchpy.check("--pool ic1iw4kw2", file)
    file.write_text(COPY.format("+ 1"))
    with pytest.raises(AssertionError, match=r"errors:6 total:6.*2x3\n.*\[DST\].*bound"):
        benchpy.check(problem, file)


def test_check_says_what_a_back_end_is():
    with pytest.raises(TypeError, match=r"a FILE\.py or a module"):
        benchpy.check("--reorder 3", lambda problem, tensors: None)


def test_importing_the_package_loads_no_numpy():
    code = "import benchpy, sys; assert 'numpy' not in sys.modules; benchpy.reference.conv.forward"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
    assert all(getattr(benchpy, name) for name in benchpy.__all__)


def test_the_example_suite_passes(tmp_path):
    suite = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:hypothesispytest",
    ]
    done = subprocess.run([*suite, ROOT / "examples"], capture_output=True, text=True, cwd=tmp_path)
    assert "9 passed" in done.stdout


def test_the_c_example_passes_every_fill():
    words = "--fill=all --eltwise --alpha=0,0.1 --tag=abx,aBx16b --inplace=0,1 2x19x5"
    assert_all_pass(command(f"--backend=examples/c_kernel.py {words}", cwd=ROOT))


def test_an_exception_shows_only_the_users_frames(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def reorder(p, tensors):\n    tensors['dst'] = tensors['src']\n"
        "def pool(p, t):\n    1 / 0\n"
    )
    run = command("--backend=mine.py --pool ic1iw4kw2 --reorder 3", cwd=tmp_path)
    assert run.out.splitlines()[1:3] == [
        f'  File "{tmp_path}/mine.py", line 4, in pool',
        "    1 / 0",
    ]
    assert "write into the tensor instead" in run.rows[1]["reason"]


@pytest.mark.parametrize(("text", "cause"), [("def f(:", "SyntaxError"), ("exit(3)", "SystemExit")])
def test_a_file_that_does_not_import_is_bad_input(tmp_path, text, cause):
    (tmp_path / "mine.py").write_text(text)
    run = command("--backend=mine.py --reorder 3", cwd=tmp_path)
    assert run.status == 2
    assert cause in run.err and "line 1" in run.err and "user.py" not in run.err


def test_a_dump_holds_the_inputs_and_both_outputs(tmp_path):
    crash = "def lrn(problem, tensors):\n    import ctypes; ctypes.string_at(0)\n"
    (tmp_path / "mine.py").write_text(COPY.format("* 2") + crash)
    words = "--backend=native,mine.py --dump=a/b --reorder --sdt=bf16 2x3_n../x --lrn ic4"
    run = command(words, cwd=tmp_path)
    files = sorted(tmp_path.glob("a/b/*"))
    assert [f"saved a/b/{each.name}" in run.out for each in files] == [True, True]
    wrong, crashed = (dict(np.load(each)) for each in files)
    assert np.array_equal(wrong["expected_dst"], wrong["src"])
    assert np.array_equal(wrong["actual_dst"], 2 * wrong["src"])
    assert set(crashed) == {"src", "expected_dst", "bound_dst"}


def test_check_sees_an_edit_of_a_module_or_a_library_that_the_kernel_loads(tmp_path):
    def write(factor, offset):
        (tmp_path / "helper.py").write_text(f"OFFSET = {offset}")
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "factor.so"]
        if factor is not None:
            subprocess.run(command, input=f"int factor = {factor};", text=True, check=True)

    (tmp_path / "mine.py").write_text(
        "import ctypes, helper\n"
        "def reorder(problem, tensors):\n"
        f"    factor = ctypes.c_int.in_dll(ctypes.CDLL('{tmp_path}/factor.so'), 'factor').value\n"
        "    tensors['dst'][...] = tensors['src'] * factor + helper.OFFSET\n"
    )
    for wrong, right in (((None, 1), (None, 0)), ((2, 0), (1, 0))):
        write(1, 0)
        benchpy.check("--reorder 9", tmp_path / "mine.py")
        write(*wrong)
        with pytest.raises(AssertionError, match="errors:"):
            benchpy.check("--reorder 9", tmp_path / "mine.py")
        write(*right)
        benchpy.check("--reorder 9", tmp_path / "mine.py")
