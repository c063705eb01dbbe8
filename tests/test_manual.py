"""The manual's examples run, its links lead somewhere, and its tables say what is so."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from support import ROOT, assert_all_pass, benchpy, needs_onednn, problems, some_quick

from benchpy.drivers import DRIVERS
from benchpy.drivers.base.skipping import skip_reason

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A synopsis, with placeholders; or a command that needs a GPU, or minutes.
NOT_TO_RUN = re.compile(r"\[|\b(BASELINE|OLD|FILE)\b|--engine=gpu|\.onnx|--timeout=600")


def name_of(page):
    return str(page.relative_to(ROOT))


def fenced(page, language):
    return list(map(dedent, re.findall(rf"```{language}\n(.*?) *```", page.read_text(), re.DOTALL)))


def commands(page):
    found = re.findall(r"^    (?:\$ )?(benchpy .*)", page.read_text(), re.MULTILINE)
    return [each for each in found if not NOT_TO_RUN.search(each)] + fenced(page, "sh")


def shell(script, folder, **environment):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=os.environ | {"PATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    return done.returncode, done.stdout + done.stderr


def table_rows(page, start):
    lines = (each for each in (ROOT / page).read_text().splitlines() if re.match(start, each))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def write_the_readmes_files(folder):
    for name, text in zip(("ops.py", "kernel.py"), fenced(PAGES[0], "python")[:2], strict=True):
        (folder / name).write_text(text)


def test_the_readmes_first_example_fails_as_shown_and_passes_once_mended(tmp_path):
    write_the_readmes_files(tmp_path)
    command = commands(PAGES[0])[0]
    *lines, status = shell(command, tmp_path)[1].splitlines()
    assert len(lines) == 3 and all(f"    {line}\n" in PAGES[0].read_text() for line in lines)
    assert status.startswith("0:FAILED (errors:262144 total:262144)")
    kernel = tmp_path / "kernel.py"
    kernel.write_text(kernel.read_text().replace(")) + eps)", ") + eps))"))
    assert shell(command.partition("|")[0], tmp_path)[0] == 0


def test_the_example_of_assert_close_passes():
    exec(fenced(ROOT / "docs" / "ops.md", "python")[0] + "\ntest_rmsnorm()", {"__name__": "mine"})


def test_the_example_of_verify_and_benchmark_passes(capsys):
    exec(fenced(ROOT / "docs" / "functions.md", "python")[0], {"__name__": "mine"})
    assert "speedup" in capsys.readouterr().out


@needs_onednn
@pytest.mark.parametrize("page", some_quick(filter(commands, PAGES), 4), ids=name_of)
def test_commands_run(page, tmp_path):
    """In a folder with the files that the reader is taken to have. A fifth of a plain run's cases
    are enough."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "mine.py").write_text(fenced(ROOT / "docs" / "kernels.md", "python")[0])
    write_the_readmes_files(tmp_path)
    shutil.copy(ROOT / "examples" / "numpy_kernel.py", tmp_path / "old.py")
    (tmp_path / "new.py").write_text(
        "from benchpy import backends\nprepare = backends.load('native', '').prepare"
    )
    if page.name == "regressions.md":
        names = ("old.csv", "new.csv")
        copies = "; ".join(f"cp run.csv {each}" for each in names)
        shell(f"benchpy --csv=run.csv --pool --mb=1 alexnet; {copies}", tmp_path)
    for command in commands(page):
        command = command.replace("benchpy gate", "benchpy gate --budget=2")
        is_plain = re.fullmatch(r"benchpy --[^|\n]*", command)
        status, output = shell(command + " --shard=1/5" * bool(is_plain), tmp_path)
        # Beside other tests, timings are too noisy for a gate always to decide.
        assert status in ((0, 3) if re.match("benchpy (gate|compare)", command) else (0,)), (
            command + output[-2000:]
        )


def test_the_python_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(fenced(ROOT / "docs" / "python.md", "python")[0])
    status, output = shell("python example.py", tmp_path)
    assert (status, "gbps" in output) == (0, True)


def test_the_walk_through_adds_a_primitive(tmp_path):
    package = tmp_path / "benchpy"
    shutil.copytree(ROOT / "benchpy", package)
    for folder in ("reference", "inputs"):
        shutil.copytree(ROOT / folder, package / folder)
    reference, driver = fenced(ROOT / "docs" / "architecture.md", "python")
    (package / "reference" / "negate.py").write_text(reference)
    (package / "drivers" / "negate.py").write_text(driver)
    with (package / "drivers" / "__init__.py").open("a") as listing:
        listing.write("from benchpy.drivers.negate import Negate\nDRIVERS['negate'] = Negate\n")
    for name, sign in (("right", "-"), ("wrong", "+")):
        kernel = f"def negate(problem, tensors): tensors['dst'][...] = {sign}tensors['src']"
        (tmp_path / f"{name}.py").write_text(kernel)
    script = "benchpy --backend=right.py,wrong.py --negate --tag=abx,axb 2x19x7 || true"
    script += "; benchpy fuzz --negate --backend=right.py --cases=20"
    status, output = shell(script, tmp_path, PYTHONPATH=str(tmp_path))
    assert (status, re.findall("passed:([0-9]+).*failed:([0-9]+)", output)) == (
        0,
        [("2", "2"), ("20", "0")],
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in (
            re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings
        )


def test_the_readme_leads_to_every_page():
    assert [
        each for each in map(name_of, PAGES[1:]) if f"({each})" not in PAGES[0].read_text()
    ] == []


# For each driver: its type options with T for the type, and a problem.
PROBES = {
    **dict.fromkeys(("conv", "deconv"), "--dt=T ic1iw1oc1kw1"),
    "ip": "--dt=T ic1oc1",
    "pool": "--dt=T ic1iw1kw1",
    "lrn": "--dt=T ic1",
    "bnorm": "--dt=T --flags=G ic1",
    **dict.fromkeys(("eltwise", "shuffle"), "--dt=T 2x2"),
    **dict.fromkeys(("softmax", "concat", "sum", "reorder"), "--sdt=T 2x2"),
    "rnn": "--cfg=T sic1",
    "matmul": "--dt=T 2x2:2x2",
    "sdpa": "--dt=T 1x1x2x2:1x1x2x2:1x1x2x2",
    "lnorm": "--dt=T 2x2",
    "gnorm": "--dt=T g1ic1",
    **dict.fromkeys(("binary", "reduction", "prelu"), "--sdt=T 2x2:2x1"),
    "resampling": "--sdt=T ic1iw1ow1",
}


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_support_table_says_what_is_skipped(driver):
    (row,) = table_rows("docs/types.md", rf"\| {driver} \|")
    scale = "msrc0" if driver == "concat" else "src"
    types = {"int8": "u8u8u8u8" if driver == "rnn" else "u8", "f32": "f32"}
    columns = [
        ("bf16", ""),
        ("f8_e4m3", ""),
        ("f4_e2m1", ""),
        (types["int8"], ""),
        ("s32", ""),
        ("f32", "--attr-post-ops=sum"),
        ("f32", f"--attr-scales={scale}:common:2"),
        (types["int8"], "--attr-zero-points=src:common:2"),
    ]
    for cell, (dtype, attribute) in zip(row[1:], columns, strict=True):
        if driver != "rnn" or dtype not in (
            "s32",
            "f8_e4m3",
            "f4_e2m1",
        ):  # Those are no --cfg at all.
            (problem,) = problems(f"--{driver} {attribute} {PROBES[driver].replace('T', dtype)}")
            assert bool(cell) != bool(skip_reason(problem)), problem


def test_the_findings_pass_on_native():
    rows = table_rows("docs/findings.md", r"\| `--")
    found = [re.sub(r"--isa=\w+", "", row[0].split("`")[1]) for row in rows]
    assert_all_pass(benchpy("--mode=C -", input="\n".join(found)))
