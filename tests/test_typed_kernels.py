"""Narrow types in the C kernels: their paths, their memory, and how they share one long sum."""

import numpy as np
import pytest
from in_process import NATIVE, dense_inputs, native_outputs
from support import ISAS, TYPED_PATHS, assert_all_pass, benchpy, problems, some_quick

from benchpy.backends.native.common.kernels import Kernels, ceil_div
from benchpy.backends.native.common.program import Program
from benchpy.devices.device import Placement
from benchpy.harness.check.context import SCRATCH, GuardedContext, Resources
from benchpy.tensors.dtypes import numpy_type


@pytest.mark.parametrize("isa", some_quick(ISAS, 3))
def test_each_typed_path_passes(isa):
    assert_all_pass(benchpy(f"--mode=C --isa={isa} --threads=3 {TYPED_PATHS}"))


def planned(words, threads):
    """The context of a plan that has not run."""
    (problem,) = problems(words)
    specs = {name: spec for name, spec in problem.tensors().items() if spec.role.is_filled}
    inputs = {name: np.zeros(spec.shape, numpy_type(spec.dtype)) for name, spec in specs.items()}
    context = GuardedContext(problem, inputs, Resources(threads, ISAS[0]), Placement.TIMING)
    NATIVE.prepare(problem, inputs, context)
    return context


def product_tasks(fields):
    across = ceil_div(fields["columns"], fields["panel_width"] * fields["task_panels"])
    return ceil_div(fields["rows"], fields["task_rows"]) * across * fields["depth_parts"]


@pytest.mark.parametrize(
    ("words", "tasks"),
    [
        ("--matmul 64x65536:65536x64", product_tasks),
        ("--sdpa 1x8x1x64:1x1x64x32000:1x1x32000x64", lambda fields: fields["key_parts"]),
        ("--softmax 1x151936", lambda fields: fields["parts"]),
    ],
)
def test_one_long_sum_has_a_task_for_each_of_64_threads(words, tasks, monkeypatch):
    bound = []
    monkeypatch.setattr(Kernels, "bind", lambda _, name, fields, *more: bound.append(fields))
    monkeypatch.setattr(Program, "plan", lambda *_: None)
    planned(words, 64)
    assert tasks(bound[-1]) >= 64


@pytest.mark.parametrize(
    "words",
    [
        "--matmul 3x90000:90000x9",
        "--sdpa 1x4x1x32:1x1x32x9000:1x1x9000x32",
        "--softmax 1x151936",
    ],
)
def test_a_split_sum_does_not_depend_on_scheduling(words):
    (problem,) = problems(words)
    inputs = dense_inputs(problem)
    results = {native_outputs(problem, inputs, threads=7)["dst"].tobytes() for _ in range(8)}
    assert len(results) == 1


@pytest.mark.parametrize(
    "words",
    [
        "--matmul --dt=bf16 --wtag=ab 4096x1024:1024x4096",
        "--matmul --dt=f32:u4:f32 --wtag=ba --attr-scales=wei:3:f16:32x1 1x8192:8192x8192",
        "--ip --dir=FWD_I --dt=bf16 --wtag=ab mb1ic4096oc4096",
        "--sdpa --dt=bf16 --ktag=abdc 1x32x1x128:1x8x128x8192:1x8x8192x128",
        "--conv --dt=bf16 --dir=FWD_I mb32ic64ih56oc64kh3ph1",
        "--conv --dt=f16 --dir=BWD_W mb32ic64ih56oc64kh3ph1",
        "--conv --dt=bf16 --dir=FWD_I g64mb32ic64ih56oc64kh3ph1",
        "--lnorm --dt=bf16 8192x1024",
        "--softmax --sdt=bf16 --ddt=bf16 8192x1024",
        "--eltwise --dt=f16 8192x1024",
        "--binary --sdt=bf16:bf16 --ddt=bf16 8192x1024:1x1024",
        "--reduction --sdt=bf16 --ddt=bf16 8192x1024:8192x1",
        "--pool --dt=u8 --dir=FWD_I --tag=axb mb32ic64ih112kh3sh2",
        "--bnorm --dt=bf16 mb32ic64ih56",
        "--lrn --dt=bf16 mb32ic64ih56",
    ],
)
def test_scratch_memory_is_far_smaller_than_a_copy_in_f32(words):
    (problem,) = problems(words)
    copy = 4 * max(np.prod(spec.shape) for spec in problem.tensors().values())
    scratch = sum(size for name, _, size in planned(words, 2).extents() if name == SCRATCH)
    assert scratch < copy / 8
