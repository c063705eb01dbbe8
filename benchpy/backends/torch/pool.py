"""PyTorch's pooling. It has backward operators for 2D and 3D, so 1D gets a height of one."""

from math import prod

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.pool import Pool
from benchpy.numerics.expectation import Tensors
from benchpy.reference.pool import tap_counts
from benchpy.reference.window import Axis


def prepare(problem: Pool, _: Tensors, context: Context) -> Plan:
    binding = Binding(problem, context, is_composite=problem.dir == "BWD_D")
    is_1d = len(problem.shape.axes) == 1
    axes = [Axis(1, 1, 1), *problem.shape.axes] if is_1d else list(problem.shape.axes)
    window, is_max = _window(problem, axes), problem.alg == "max"
    name = f"max_pool{len(axes)}d_with_indices" if is_max else f"avg_pool{len(axes)}d"
    forward, backward = (getattr(torch.ops.aten, name + each) for each in ("", "_backward"))

    def with_height(name: str) -> torch.Tensor:
        return binding.tensor(name).unsqueeze(2) if is_1d else binding.tensor(name)

    def without_height(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.squeeze(2) if is_1d else tensor

    # The backward pass of average pooling uses only this tensor's shape.
    source = "src" if "src" in problem.tensors() else "diff_src"
    src = with_height(source)
    if problem.dir != "BWD_D":

        def pool() -> Results:
            found = forward(with_height(source), *window)
            return {"dst": without_height(found[0] if is_max else found)}

        return binding.plan(name, pool)
    max_indices = forward(src, *window)[1:] if is_max else ()
    # Allocate it now. Each call makes a new view of it, because a net rebinds the tensor.
    binding.tensor("diff_dst")
    return binding.plan(
        f"{name}_backward",
        lambda: {
            "diff_src": without_height(
                backward(with_height("diff_dst"), src, *window, *max_indices)
            )
        },
    )


def _window(problem: Pool, axes: list[Axis]) -> tuple[object, ...]:
    """Return the operator's arguments that follow its input."""
    _, outputs, kernel, strides, padding, dilation = zip(*axes, strict=True)
    require(all(2 * a.padding <= a.kernel for a in axes), "pads by half the kernel at most")
    modes = [mode for mode in (False, True) if outputs == tuple(_outputs(a, mode) for a in axes)]
    require(modes, "pads both ends alike, and gets another output size")
    if problem.alg == "max":
        require(tap_counts(axes).all(), "gives -inf for a window that lies wholly in padding")
        return kernel, strides, padding, [each + 1 for each in dilation], modes[0]
    require(not any(dilation), "has no dilated average")
    fits = len(axes) < 3 or all(axis.kernel <= axis.input for axis in axes)
    require(fits, "needs an input as large as the kernel for a 3D average")
    # By default, PyTorch's divisor omits the part of a window that extends past the padding.
    divisor = prod(kernel) if problem.alg == "avg_p" else None
    return kernel, strides, padding, modes[0], problem.alg == "avg_p", divisor


def _outputs(axis: Axis, ceil_mode: bool) -> int:
    room = axis.input + 2 * axis.padding - axis.extent
    if not ceil_mode:
        return room // axis.stride + 1
    count = (room + axis.stride - 1) // axis.stride + 1
    # PyTorch drops a last window that starts in the right padding.
    return count - 1 if (count - 1) * axis.stride >= axis.input + axis.padding else count
