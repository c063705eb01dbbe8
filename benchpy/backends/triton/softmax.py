"""Plans the softmax kernels."""

from math import prod

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import Launch, programs, span, tile, warps_for, whole
from benchpy.backends.triton.program import Program
from benchpy.drivers.softmax import Softmax
from benchpy.kernels.gpu import softmax
from benchpy.kernels.gpu.tiles import Span
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags

_TILE, _PER_THREAD = 1024, 16
# The most values that a program holds in registers, and its block of a line that has more.
_LARGEST_TILE, _CHUNK = 32768, 8192
# Where lines lie side by side, a tile has at least so many of them: a sector of memory.
_FEWEST_LANES = 16


def prepare(problem: Softmax, _: Tensors, context: Context) -> Plan:
    program, is_backward = Program(problem, context), problem.dir == "BWD_D"
    names = ("dst", "diff_dst", "diff_src") if is_backward else ("src", "dst")
    layout = program.specs["diff_src" if is_backward else "src"].layout
    tag = layout.tag if layout and not layout.is_blocked else "abx"
    order = [*map(tags.LETTERS.index, tags.resolve(tag, len(problem.shape.dims))[0])]
    sizes, axis = [problem.shape.dims[dim] for dim in order], order.index(problem.axis)

    line = whole(sizes[axis])
    inner = span(prod(sizes[axis + 1 :]), max(_FEWEST_LANES, _TILE // line.block))
    if line.block * inner.block * (len(names) - 1) > _LARGEST_TILE:
        line = Span(line.size, _CHUNK // inner.block)
    (outer,) = tile(_TILE // (line.block * inner.block), prod(sizes[:axis]))
    arguments = program.tensors(names, tag)
    arguments |= {"ALG": problem.alg, "OUTER": outer, "LINE": line, "INNER": inner}
    kernel = softmax.backward if is_backward else softmax.forward
    warps = warps_for(_PER_THREAD, outer, line, inner)
    impl = "registers" if line.blocks == 1 else "two_sweeps"
    return program.plan(impl, Launch(kernel, programs(outer, inner), arguments, warps))
