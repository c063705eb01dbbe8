"""Plans bands.c: the input of a box, converted to the type that a kernel multiplies."""

from math import prod

from benchpy.backends.native.common.kernels import Fields, kernels_for, l2_floats, per_thread
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.common.window import Axis


def most_outputs(axes: list[Axis], pixel_size: int) -> int:
    """How many outputs a box may have, so that its band takes about a quarter of L2."""
    inputs = prod(axis.in_step for axis in axes) / prod(axis.out_step for axis in axes)
    return int(l2_floats() / 4 / (max(inputs, 1 / 8) * pixel_size))


def banded_input(
    program: Program, source: Fields, window: Fields, pixel_size: int, dtype: str = "f32"
) -> Fields:
    """The BandedInput struct, from a Source. `pixel_size` counts dwords of `dtype`."""
    context = program.context
    kernels = kernels_for(context.isa)
    fields = {"tensor": source, "type": kernels.type_of(dtype)}
    if source["type"] != fields["type"]:
        pixels = kernels.bind("largest_band", window)()
        assert isinstance(pixels, int)
        fields["bands"] = per_thread(context, context.threads, pixels * pixel_size)
    return fields
