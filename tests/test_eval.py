"""`benchpy eval`, on problem files of our own in each of the three formats."""

import json
import shlex

import pytest
import torch
from safetensors.torch import save_file
from support import ROOT, benchpy

from benchpy.drivers.foreign import shrinking
from benchpy.errors import InputError
from benchpy.evaluation.command import Command
from benchpy.evaluation.running import Evaluation

PROBLEM = (ROOT / "examples/eval/problem.py").read_text()
SOLUTION = (ROOT / "examples/eval/solution.py").read_text()
ACTIVE, RESULT = (
    "torch.maximum(x, x * self.slope)",
    "(x + self.layer.bias).addmm_(active, self.layer.weight.T)",
)
TIMED = f"""self.calls = getattr(self, "calls", 0) + 1
        if self.calls < 40:
            __import__("time").sleep(0.001)
            self.kept = {RESULT}
        return self.kept"""
# What each changes in the right solution, and its status and reason.
SOLUTIONS = {
    "right": ("", "", "PASSED", ""),
    "cached": (RESULT, f"vars(self).setdefault('kept', {RESULT})", "FAILED", "errors"),
    "constant": (RESULT, "torch.zeros_like(x)", "FAILED", "the given values"),
    "positive": (ACTIVE, "x", "FAILED", "values from 0.5 to 2"),
    "in place": (ACTIVE, f"{ACTIVE}; x.mul_(1)", "FAILED", "crashed"),
    "timed": (f"return {RESULT}", TIMED, "FAILED", "after timing"),
    "syntax": ("class ModelNew", "class", "FAILED", "SyntaxError"),
    "unnamed": ("ModelNew", "Model", "FAILED", "no class ModelNew"),
    "cuda": ("active =", "assert x.is_cuda; active =", "SKIPPED", "needs a GPU"),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.full
def test_each_solution_in_a_folder_gets_its_row(tmp_path):
    write(tmp_path / "bench/level2/7_Residual.py", PROBLEM)
    write(tmp_path / "bench/level2/8_Unsolved.py", PROBLEM)
    write(tmp_path / "runs/level_1_problem_7_sample_0_kernel.py", SOLUTION)
    for number, (old, new, *_) in enumerate(SOLUTIONS.values()):
        name = f"runs/level_2_problem_7_sample_{number}_kernel.py"
        write(tmp_path / name, SOLUTION.replace(old, new))
    run = benchpy("eval bench/level2 runs --max-elements=500 --max-ms-per-prb=100", cwd=tmp_path)
    for row, (name, (*_, status, reason)) in zip(run.rows, SOLUTIONS.items(), strict=True):
        assert row["status"] == status and reason in row["reason"], name
    right = run.rows[0]
    assert right["descriptor"] == "batch_size=16 features=16"
    speedup = float(right["baseline_ms"]) / float(right["time_min_ms"])
    assert float(right["speedup"]) == pytest.approx(speedup, 1e-4)
    assert run.status == 1 and "fast_0: 0.111 (1 of 9)" in run.out
    assert "without a solution: 1" in run.out and "of other problems: 1" in run.out
    again = benchpy([*shlex.split(right["repro"])[1:], "--mode=C"], cwd=tmp_path)
    assert again.column("problem") == [right["problem"]] and again.status == 0


@pytest.mark.full
def test_a_solution_that_hangs_costs_one_row(tmp_path):
    write(tmp_path / "problem.py", "\ufeff" + PROBLEM.replace("\n", "\r\n"))
    write(tmp_path / "hangs.py", "import time\ntime.sleep(999)")
    write(tmp_path / "my, own.py", SOLUTION)
    words = ["eval", "problem.py", "hangs.py", "my, own.py", "--timeout=15", "--dt=bf16"]
    run = benchpy([*words, "--set=features=24", "--mode=C"], cwd=tmp_path)
    assert run.column("status") == ["FAILED", "PASSED"] and "timed out" in run.rows[0]["reason"]


GROUPED = """
import torch
class Model(torch.nn.GroupNorm):
    def forward(self, a, b):
        return super().forward(a @ b)
side, groups = 4096, 512
channels = side
def get_init_inputs():
    return [groups, channels]
def get_inputs():
    return [torch.rand(side, side).triu(), torch.rand(side, channels)]
"""


def problems_of(path, *words):
    command = Command.read(words)
    return command.problems(command.file(str(path)))


def test_sizes_shrink_together_and_a_triangle_stays_one(tmp_path):
    (problem,) = problems_of(write(tmp_path / "p.py", GROUPED), "--max-elements=5000")
    assert str(problem.shape) == "side=64 groups=64 channels=64"
    for number, data_set in enumerate(problem.data_sets().default):
        inputs = data_set.inputs(problem.tensors(), 0, number)
        assert not torch.from_numpy(inputs["a"]).tril(-1).any() and inputs["b"][1, :].any()


def test_small_sizes_shrink_only_for_the_inputs_sake():
    def counts(sizes):
        return [sizes["batch"] * 100], [sizes["kernel"] * 1000]

    sizes = {"batch": 12, "kernel": 3}
    assert shrinking.shrunk(sizes, list(sizes), counts, 150) == {"batch": 1, "kernel": 3}


def test_a_problem_that_cannot_run_is_skipped_with_the_cause(tmp_path):
    for old, new, cause in [
        ("= 64", "= 10**12", "--max-elements shrinks it"),
        (" + x\n", " + nn.functional.dropout(x)\n", "random numbers"),
        ("import torch\n", "import torch, no_such_package\n", "no_such_package"),
    ]:
        path = write(tmp_path / f"{len(new)}.py", PROBLEM.replace(old, new, 1))
        assert cause in problems_of(path)[0].unsupported_feature()


REFERENCE = """import torch
def run(cache, kv_indptr, kv_indices, gain):
    ends = kv_indptr.tolist()
    rows = [cache[kv_indices[a:b].long()].float().sum(0) for a, b in zip(ends, ends[1:])]
    return (torch.stack(rows) * gain).to(cache.dtype)
"""
DEFINITION = {
    "name": "paged_sum",
    "axes": {name: {"type": "var"} for name in ("batch", "pages", "len_indptr", "used")}
    | {"half": {"type": "const", "value": 4}, "width": {"type": "expr", "expression": "2 * half"}},
    "constraints": ["len_indptr == batch + 1", "used == kv_indptr[-1].item()"],
    "inputs": {
        "cache": {"shape": ["pages", "width"], "dtype": "bfloat16"},
        "kv_indptr": {"shape": ["len_indptr"], "dtype": "int32"},
        "kv_indices": {"shape": ["used"], "dtype": "int32"},
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"sums": {"shape": ["batch", "width"], "dtype": "bfloat16"}},
    "reference": REFERENCE,
}
WORKLOAD = {
    "uuid": "w1",
    "axes": {"batch": 2, "pages": 9, "len_indptr": 3, "used": 4},
    "inputs": {"cache": {"type": "random"}, "gain": {"type": "scalar", "value": 1.5}}
    | {
        name: {"type": "safetensors", "path": "blob/w1.safetensors", "tensor_key": name}
        for name in ("kv_indptr", "kv_indices")
    },
}
WRITING = """from helper import run
def go(*arguments):
    *inputs, sums = arguments
    assert inputs[2].tolist() == [8, 0, 3, 5] or len(inputs[2]) > 4
    sums.copy_(run(*inputs) * FACTOR)
"""


ESCAPING = {"sources": [{"path": "../k.py", "content": ""}]}


def solution(factor=1, **spec):
    sources = {"k.py": WRITING.replace("FACTOR", str(factor)), "helper.py": REFERENCE, "k.cu": ""}
    return {
        "definition": "paged_sum",
        "spec": {"language": "python", "entry_point": "k.py::go"} | spec,
        "sources": [{"path": path, "content": content} for path, content in sources.items()],
    }


@pytest.fixture
def data_set(tmp_path):
    """In the layout of FlashInfer-Bench."""
    write(tmp_path / "definitions/paged/paged_sum.json", DEFINITION)
    lines = [
        {"definition": "other", "workload": {}},
        {"definition": "paged_sum", "workload": WORKLOAD},
    ]
    write(tmp_path / "workloads/all.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)))
    write(tmp_path / "solutions/a.json", solution())
    tensors = {"kv_indptr": [0, 1, 4], "kv_indices": [8, 0, 3, 5]}
    (tmp_path / "blob").mkdir()
    save_file(
        {n: torch.tensor(x).int() for n, x in tensors.items()}, tmp_path / "blob/w1.safetensors"
    )
    return tmp_path


def test_a_data_set_of_flashinfer_bench(data_set):
    write(data_set / "solutions/b.json", solution(1.05))
    write(data_set / "solutions/c.json", solution(language="cuda", entry_point="k.cu::go"))
    run = benchpy(f"eval {data_set} --mode=C")
    assert run.column("status") == ["PASSED", "FAILED", "SKIPPED"]
    assert run.column("warning") == [""] * 3 and "needs a GPU" in run.rows[2]["reason"]


def test_a_folder_of_sol_execbench_whose_tensors_are_absent(tmp_path):
    write(tmp_path / "L1/paged/definition.json", DEFINITION)
    larger = WORKLOAD | {"axes": WORKLOAD["axes"] | {"used": 7}}
    write(tmp_path / "L1/paged/workload.jsonl", larger)
    write(tmp_path / "L1/paged/solution.json", solution())
    (row,) = benchpy(f"eval {tmp_path}").rows
    assert row["status"] == "PASSED" and float(row["speedup"]) > 0
    assert "blob/w1.safetensors is absent" in row["warning"]


def test_made_up_indices_keep_to_the_constraints(data_set):
    path = data_set / "definitions/paged/paged_sum.json"
    (problem,) = problems_of(path, "--set=batch=5", "--set=used=11")
    values = problem.example.arguments.values
    assert values["kv_indptr"].tolist()[::5] == [0, 11] and len(set(values["kv_indptr"])) == 6
    assert values["kv_indices"].min() >= 0 and values["kv_indices"].max() < 9


@pytest.mark.parametrize(
    ("file", "content", "words", "message"),
    [
        ("definitions/paged/paged_sum.json", '{\n"axes": }', "", "paged_sum.json:2: not JSON"),
        ("definitions/paged/paged_sum.json", DEFINITION | {"axes": {}}, "", "unknown axis 'pages'"),
        ("definitions/paged/paged_sum.json", DEFINITION | {"reference": "\ndef"}, "", "line 2 of"),
        ("workloads/all.jsonl", '\n{"axes": {"batch": "2"}}', "", "all.jsonl:2: Expected `int`"),
        ("workloads/all.jsonl", {"axes": {"batch": 2}}, "", "the axis pages needs a size"),
        ("solutions/a.json", solution(entry_point="k.py"), "", "FILE::FUNCTION"),
        ("solutions/a.json", solution() | ESCAPING, "", "leads out"),
        ("x.txt", "", "--set=bach=3", "did you mean batch"),
        ("x.txt", "", "--dt=bf16", "gives each tensor its type"),
        ("x.txt", "", "--backend=torch", "no such option"),
        ("x.txt", "", "--max-elements=0", "--max-elements=0"),
    ],
)  # fmt: skip
def test_a_mistake_names_its_place(data_set, file, content, words, message):
    write(data_set / file, content)
    with pytest.raises(InputError) as caught:
        Evaluation([str(data_set), *words.split()])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= 64", "= (", r"p\.py:\d+: SyntaxError"),
        ("def get_inputs", "def other", "defines get_inputs"),
    ],
)
def test_a_malformed_python_file_names_its_place(tmp_path, old, new, message):
    paths = write(tmp_path / "p.py", PROBLEM.replace(old, new)), write(tmp_path / "s.py", SOLUTION)
    with pytest.raises(InputError, match=message):
        Evaluation(list(map(str, paths)))


@pytest.mark.full
def test_a_stopped_evaluation_goes_on(tmp_path):
    examples = ROOT / "examples" / "eval"
    for name in ("first.py", "second.py"):
        (tmp_path / name).write_text((examples / "solution.py").read_text())
    words = f"eval {examples}/problem.py first.py second.py --max-elements=500 --mode=C --csv=a.csv"
    benchpy(words, report=False, cwd=tmp_path)
    header, first, _ = (tmp_path / "a.csv").read_text().splitlines(True)
    (tmp_path / "a.csv").write_text(header + first)
    assert benchpy("report a.csv", report=False, cwd=tmp_path).status == 1
    resumed = benchpy(f"{words} --resume", report=False, cwd=tmp_path)
    assert "first.py" not in resumed.out and "fast_0: 1.000 (2 of 2)" in resumed.out
    assert benchpy("report a.csv", report=False, cwd=tmp_path).status == 0
