"""Where the sums of a matrix product go: straight to a tensor, or through the epilogue."""

from benchpy.backends.native.common import epilogue
from benchpy.backends.native.common.kernels import Fields
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul.micro_kernels import Method
from benchpy.numerics.epilogue import Step
from benchpy.tensors.layout import Layout


def results_in(
    program: Program, method: Method, name: str, layout: Layout, steps: list[Step], axis: int = 1
) -> Fields:
    """The Matmul struct's fields for an output whose columns are along `axis`."""
    dtype = program.specs[name].dtype
    are_integers = method.instruction.sums_integers and method.loop != "GROUPED"
    has_type = dtype == ("s32" if are_integers else "f32")
    converts = are_integers and dtype == "f32" and method.loop == "TILE"
    if (has_type or converts) and not steps and not program.problem.attributes.rounds_down:
        return {"c": program.buffer(name, layout), "converts_sums": converts}
    fields = epilogue.fields(program, name, layout, axis=axis, steps=steps)
    return {"epilogue": fields | {"has_integer_sums": are_integers}}
