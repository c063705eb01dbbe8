"""Plans the kernels of local response normalization."""

from math import prod

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import Launch, programs, tile
from benchpy.backends.triton.program import Program
from benchpy.drivers.lrn import Lrn
from benchpy.kernels.gpu import lrn
from benchpy.numerics.expectation import Tensors

_TILE, _PLANAR_TILE = 1024, 512
_LONGEST_REACH_FOR_RUNS = 3
# The length of a run, forward and backward, and the lanes of a tile. If w is innermost, a long run
# would put a warp's loads far apart.
_RUNS, _INNERMOST_RUNS = (8, 8), (1, 2)
_RUN_TILE, _INNERMOST_RUN_TILE = 256, 512


def prepare(problem: Lrn, _: Tensors, context: Context) -> Plan:
    program, given, count = Program(problem, context), problem.parameters, prod(problem.shape.dims)
    tag, is_backward = program.first_match("src", "axb", "abx"), problem.dir == "BWD_D"
    box, inputs = _box(problem, tag), ("src", "diff_dst")
    common = {"FORMULA": lrn.Formula(given.k, given.weight, given.beta), "BOX": box}

    def launch(kernel: object, *names: str, **others: object) -> Launch:
        arguments = common | program.tensors(names, tag) | {"C": lanes} | others
        return Launch(kernel, programs(rows, lanes), arguments, flushes_denormals=True)

    if box.depth == box.height == 1 and box.w <= _LONGEST_REACH_FOR_RUNS:
        run = min(box.width, (_RUNS if box.channels > 1 else _INNERMOST_RUNS)[is_backward])
        runs = count // box.channels // box.width * -(-box.width // run)
        rows, lanes = tile(
            _RUN_TILE if box.channels > 1 else _INNERMOST_RUN_TILE, runs, box.channels
        )
        kernel = lrn.backward_in_runs if is_backward else lrn.forward_in_runs
        names = (*inputs, "diff_src") if is_backward else ("src", "dst")
        return program.plan("runs", launch(kernel, *names, RUN=run, RUNS=rows))

    elements = _TILE if box.channels > 1 else _PLANAR_TILE
    rows, lanes = tile(elements, count // box.channels, box.channels)
    if not is_backward:
        return program.plan("windows", launch(lrn.forward, "src", "dst", PIXELS=rows))
    terms = program.scratch(count)
    return program.plan(
        "two_passes",
        launch(lrn.terms_of_gradient, *inputs, terms=terms, PIXELS=rows),
        launch(lrn.backward, *inputs, "diff_src", terms=terms, PIXELS=rows),
    )


def _box(problem: Lrn, tag: str) -> lrn.Box:
    channels, spatial = problem.shape.ic, problem.shape.spatial
    if problem.alg == "ACROSS":
        sizes, inner = [1, 1, channels], prod(spatial) if tag == "abx" else 1
    else:
        sizes, inner = [1, 1, 1, *spatial][-3:], channels if tag == "axb" else 1
    reaches = [min(problem.parameters.reach, size - 1) for size in sizes]
    return lrn.Box._make([*sizes, inner, *reaches, prod(2 * each + 1 for each in reaches)])
