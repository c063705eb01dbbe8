"""PyTorch's interpolation. Its mode for oneDNN's `nearest` is nearest-exact."""

import numpy as np
import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.resampling import Resampling
from benchpy.numerics.expectation import Tensors
from benchpy.reference import resampling as reference

_LINEAR = ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_TIES = "finds the nearest input with a rounded ratio, which moves a tie here"


def prepare(problem: Resampling, _: Tensors, context: Context) -> Plan:
    shape, is_linear = problem.shape, problem.alg == "linear"
    binding = Binding(problem, context, is_composite=is_linear or problem.dir == "BWD_D")
    require(is_linear or not any(_rounds_to_other_inputs(*each) for each in shape.axes), _TIES)
    rank = len(shape.axes)
    name = _LINEAR[rank - 1] if is_linear else f"_upsample_nearest_exact{rank}d"
    sizes = (shape.outputs, shape.src) if problem.dir == "BWD_D" else (shape.outputs,)
    name += "_backward" if problem.dir == "BWD_D" else ""
    source, target = problem.data_names
    # A linear operator also takes align_corners.
    arguments = (binding.tensor(source), *sizes, *((False,) if is_linear else ()))
    operator = getattr(torch.ops.aten, name).default
    return binding.plan(name.lstrip("_"), lambda: {target: operator(*arguments)})


def _rounds_to_other_inputs(input_size: int, output_size: int) -> bool:
    ratio = np.float32(input_size) / np.float32(output_size)
    found = np.floor((np.arange(output_size, dtype=np.float32) + np.float32(0.5)) * ratio)
    return bool((found != reference.nearest(input_size, output_size).inputs).any())
