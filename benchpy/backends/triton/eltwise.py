"""Plans the element-wise kernel."""

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import Launch, tile
from benchpy.backends.triton.program import Program
from benchpy.drivers.eltwise import Eltwise
from benchpy.kernels.gpu import activations, eltwise
from benchpy.numerics.bounds import as_f32
from benchpy.numerics.expectation import Tensors

_TILE = 1024


def prepare(problem: Eltwise, _: Tensors, context: Context) -> Plan:
    program, is_backward = Program(problem, context), problem.dir == "BWD_D"
    # The order of the elements is of no matter, but padding has to stay zero.
    layout = program.specs[problem.data_name].layout
    tag = problem.tag if layout and layout.size == problem.shape.size else "abx"
    (elements,) = tile(_TILE, problem.shape.size)
    arguments = {
        "data": program.data(problem.data_name, tag),
        "diff_dst": program.data("diff_dst", tag),
        "out": program.data("diff_src" if is_backward else "dst", tag),
        "count": elements.size,
        "FUNCTION": activations.ALGORITHMS[problem.alg][is_backward],
        "ALPHA": as_f32(problem.alpha),
        "BETA": as_f32(problem.beta),
        "BLOCK": elements.block,
    }
    return program.plan("flat", Launch(eltwise.apply, elements.blocks, arguments))
