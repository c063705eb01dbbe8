"""An option takes effect or is refused, and no report is lost."""

import os
import shutil
import subprocess

import pytest
from support import COMMAND, assert_all_pass, benchpy, listed, needs_onednn, problems

from benchpy.drivers import DRIVERS
from benchpy.drivers.base.skipping import skip_reason
from benchpy.errors import InputError
from benchpy.reports.files import report_files
from benchpy.syntax.batch import bundled_names

LACKING = ("buffer-prefix=nowhere", "attr-same-pd-check=true", "check-alg=alg_1")
LACKING += ("debug-check-ws=true", "attr-acc-mode=s32")
BACKWARD = (
    *("--lrn --dir=BWD_D {} ic8ih3", "--pool --dir=BWD_D {} ic8ih4kh2"),
    *("--shuffle --dir=BWD_D {} 2x8", "--eltwise --dir=BWD_D {} 2x8"),
    *("--softmax --dir=BWD_D {} 2x8", "--bnorm --dir=BWD_DW {} ic8ih3"),
    *("--conv --dir=BWD_D {} ic8ih5oc8kh3", "--sum {} 2x8"),
)
STAND_IN = """
static struct { int major, minor, patch; const char *hash; unsigned cpu, gpu; } version =
    {3, 1, 0, "", RUNTIME, 0};
void *dnnl_version(void) { return &version; }
int dnnl_engine_create(void) { return 0; }
int dnnl_stream_create(void) { return 0; }
"""


def test_an_option_for_a_lacking_feature_skips_its_cases():
    names = [each.partition("=")[0] for each in LACKING]
    words = [f"--{given} ic3 --{name}=" for given, name in zip(LACKING, names, strict=True)]
    run = benchpy(f"--mode=C --bnorm {' '.join(words)} --fast-ref=false ic3")
    assert run.column("reason") == [*(f"Case not supported: --{each}" for each in names), ""]


def test_integers_may_be_summed_in_s32():
    assert not skip_reason(*problems("--ip --dt=u8:s8:u8 --attr-acc-mode=s32 ic3oc2"))


@needs_onednn
@pytest.mark.parametrize(
    ("options", "logged"),
    [
        ("--attr-scratchpad=library", set()),
        ("", {"attr-scratchpad:user"}),
        (
            "--attr-scratchpad=user --attr-deterministic=true --attr-acc-mode=relaxed",
            {"attr-scratchpad:user", "attr-deterministic:1", "attr-acc-mode:relaxed"},
        ),
    ],
)
def test_attributes_reach_onednn(options, logged):
    words = " ".join(each.format(options) for each in BACKWARD)
    run = benchpy(f"--backend=onednn --mode=C {words}", env=os.environ | {"ONEDNN_VERBOSE": "1"})
    assert_all_pass(run)
    calls = [line.split(",") for line in run.err.splitlines() if ",exec," in line]
    assert {frozenset(each[9].split()) for each in calls} == {frozenset(logged)}


def test_attributes_reach_pytorch(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "spy.py").write_text(
        "import torch\nfrom benchpy import backends\n"
        "prepare = backends.load('torch', '').prepare\n"
        "torch.Tensor.tanh = lambda x: torch.tanh(x) * torch.are_deterministic_algorithms_enabled()"
    )
    words = "--eltwise --alg=tanh --attr-deterministic=true,false 9 --attr-deterministic="
    run = benchpy(f"--mode=C --backend=spy.py {words} --attr-scratchpad=user 9", cwd=tmp_path)
    assert run.column("status") == ["PASSED", "FAILED", "SKIPPED"]


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
@pytest.mark.parametrize(
    ("runtime", "threads", "refusal"),
    [
        (1, 1, ""),
        (2, 999, ""),
        (4, len(os.sched_getaffinity(0)), ""),
        (8, None, "thread pool"),
        (512, None, "SYCL"),
    ],
)
def test_onednns_runtime_decides_the_thread_count(tmp_path, runtime, threads, refusal):
    library = tmp_path / "libdnnl.so"
    command = ["cc", "-shared", "-fPIC", f"-DRUNTIME={runtime}", "-xc", "-", "-o", library]
    subprocess.run(command, input=STAND_IN, text=True, check=True)
    run = benchpy(f"--backend=onednn@{library} --threads=999 --lrn --dt=s4 ic3")
    assert run.column("threads") == ([str(threads)] if threads else [])
    assert (run.status == 2) == bool(refusal) and refusal in run.err


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_bundled_file_leaves_the_options_as_it_found_them(driver):
    start = f"--{driver} --attr-fpmath=bf16"
    edges = listed(f"{start} edge")
    for name in bundled_names(driver):
        assert listed(f"{start} {name} edge") == listed(f"{start} {name}") + edges


def test_nor_does_it_change_the_driver():
    assert listed("--lrn net/alexnet_train ic3")[-1] == "lrn ic3"


def test_a_users_file_sets_options_for_what_follows(tmp_path):
    (tmp_path / "smoke").write_text("--tag=axb ic2")
    assert listed(["--lrn", tmp_path / "smoke", "ic3"])[-1] == "lrn --tag=axb ic3"


@pytest.mark.parametrize("option", ["csv", "json", "junit"])
def test_a_report_that_another_run_is_writing_is_refused(tmp_path, option):
    path = tmp_path / "report"
    with report_files({option: str(path)}, []) as files:
        files[option].append("first")
        run = benchpy(f"--{option}={path} --mode=L --lrn ic3", report=False)
    assert (run.status, "another run" in run.err, path.read_text()) == (2, True, "first")


@pytest.mark.parametrize(("mode", "name"), [("w", "/dev/stdout"), ("a", "out")])
def test_a_report_on_a_redirected_stdout_loses_nothing(tmp_path, mode, name):
    (path := tmp_path / "out").write_text("earlier\n")
    with path.open(mode) as file:
        words = [f"--csv={name}", "--mode=L", "--lrn", "ic3", "ic4"]
        subprocess.run([*COMMAND, *words], stdout=file, cwd=tmp_path, check=True)
    starts = ["earlier"] if mode == "a" else []
    starts += ["problem,", "lrn ic3,", "0:LISTED", "lrn ic4,", "1:LISTED", "tests:2", "total:"]
    assert all(a.startswith(b) for a, b in zip(path.read_text().splitlines(), starts, strict=True))


@pytest.mark.parametrize(("closed", "status"), [(0, 0), (1, 2), (2, 0)])
def test_a_closed_standard_stream_gives_no_traceback(closed, status):
    run = benchpy("--mode=C --lrn ic3", preexec_fn=lambda: os.close(closed))
    assert (run.status, "Traceback" in run.err) == (status, False)


def test_a_driver_that_only_benchdnn_has_is_named_as_such():
    with pytest.raises(InputError, match="lacks this driver of benchdnn"):
        listed("--zeropad 2x2")
