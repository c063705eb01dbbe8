"""A solution of another harness's problem, or that problem's reference as the baseline.

The solution is loaded for its first case. So one that crashes or does not compile fails that case.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from typing import Any

from benchpy.backends import function as functions
from benchpy.backends import torch as pytorch
from benchpy.backends.protocol import Backend, Context, KernelMistake, Plan
from benchpy.drivers.foreign import modules, records
from benchpy.drivers.foreign.problem import ForeignProblem
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors

# Beside the copy of a solution's JSON, this folder has its files.
SOURCES = "sources"
_COMPILED_FOR_GPUS = {"cuda", "cuda_cpp", "cutlass", "cudnn", "cublas"}
_GPU_PACKAGES = {"triton", "tilelang", "cutlass", "cuda", "cudnn", "cupy", "flashinfer", "tvm_ffi"}
_NO_GPU = re.compile(r"cuda|nvcc|nvidia|\bgpu\b|active driver", re.IGNORECASE)
_NO_COMPILER = re.compile("Ninja is required|CUDA_HOME|find C compiler|'which', 'c\\+\\+'")


def load(path: str, isa: str) -> Backend:
    """Without a path, it is the baseline."""
    library = pytorch.load("", isa)
    torch, binding = sys.modules["torch"], import_module("benchpy.backends.torch.binding")
    torch.set_grad_enabled(False)
    latest: dict[str, tuple[Callable[..., Any], bool]] = {}
    tried: set[str] = set()

    def prepare(problem: ForeignProblem, _: Tensors, context: Context) -> Plan:
        binding.use_engine(problem, context)
        device = context.engine.replace("gpu", "cuda")
        if (key := f"{problem} {device}") not in latest:
            latest.clear()
            with _skipping_if_absent(device):
                latest[key] = _function(path, problem, device)
        function, takes_outputs = latest[key]
        plan = functions.plan(function, problem, context, context.on_device, takes_outputs)
        if key in tried:
            return plan

        def first_run() -> None:
            with _skipping_if_absent(device):
                plan.run()
            tried.add(key)

        return plan._replace(run=lambda: plan.run() if key in tried else first_run())

    return library._replace(prepare=prepare)


def _function(path: str, problem: Any, device: str) -> tuple[Callable[..., Any], bool]:
    """Also return whether it takes its outputs."""
    if not path:
        return problem.baseline(device), False
    if path.lower().endswith(".py"):
        sys.path.append(str(Path(path).resolve().parent))
        module = modules.run(path, problem.resized)
        if not callable(getattr(module, "ModelNew", None)):
            raise KernelMistake("the solution defines no class ModelNew")
        return problem.built(module.ModelNew, device), False
    solution = records.converted(records.read_json(path), records.Solution, path)
    folder, spec = Path(path).parent / SOURCES, solution.spec
    file, _, name = spec.entry_point.partition("::")
    if file.endswith(".py"):
        sys.path[:0] = map(str, (folder, (folder / file).parent))
        module = modules.run(str(folder / file), lambda _, value: value)
    else:
        module = _extension(solution, folder, device)
    if not callable(function := getattr(module, name, None)):
        raise KernelMistake(f"the solution's {file} defines no function {name}")
    return function, spec.destination_passing_style


def _extension(solution: records.Solution, folder: Path, device: str) -> Any:
    spec, options = solution.spec, solution.spec.compile_options or {}
    if _COMPILED_FOR_GPUS & {spec.language, *spec.languages} and device == "cpu":
        raise Unsupported(_needs_gpu("it is written in CUDA"))
    if (spec.binding or ("torch" if spec.languages else "tvm-ffi")) != "torch":
        raise Unsupported("C++ is compiled only with the binding torch")
    for tool in (each for each in ("c++", "ninja") if not shutil.which(each)):
        raise Unsupported(f"it needs a compiler: {tool} was not found")
    paths = (folder / each.path for each in solution.sources)
    return import_module("torch.utils.cpp_extension").load(
        "benchpy_solution",
        [str(each) for each in paths if each.suffix in (".cu", ".cpp", ".cc", ".cxx", ".c")],
        extra_cflags=options.get("cflags"),
        extra_cuda_cflags=options.get("cuda_cflags"),
        extra_ldflags=options.get("ld_flags"),
        extra_include_paths=[str(folder)],
        build_directory=str(folder.parent),
    )


@contextmanager
def _skipping_if_absent(device: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if reason := _what_is_absent(error, device):
            raise Unsupported(reason) from error
        raise


def _what_is_absent(error: Exception, device: str) -> str:
    """Why a solution cannot run on this machine, if that is what an exception shows."""
    if isinstance(error, SyntaxError | Unsupported | KernelMistake):
        return ""
    message = str(error).strip().partition("\n")[0]
    missing = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if missing in _GPU_PACKAGES:
        return f"it needs the package {missing}"
    # Such as `assert x.is_cuda`.
    asserted = extract_tb(error.__traceback__)[-1].line if isinstance(error, AssertionError) else ""
    if device == "cpu" and _NO_GPU.search(f"{message} {asserted}"):
        return _needs_gpu(message or asserted or "")
    return f"it needs a compiler: {message}" if _NO_COMPILER.search(message) else ""


def _needs_gpu(cause: str) -> str:
    return f"it needs a GPU, and --engine=gpu: {cause}"
