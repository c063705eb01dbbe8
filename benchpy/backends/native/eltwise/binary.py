"""Plans binary.c: the layout of each tensor, and the nests of loops over them."""

from collections.abc import Sequence
from math import prod

from benchpy.backends.native.common.kernels import (
    Call,
    Fields,
    Structs,
    ceil_div,
    even_share,
    kernels_for,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.binary import Binary
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.layout import DimBlock, Layout
from benchpy.tensors.nests import Loop, Nest, coalesced, nests, share_loops

# Waking a thread costs about as much as combining half of this many elements in the cache.
_SMALLEST_TASK = 1 << 14


def prepare(problem: Binary, _: Tensors, context: Context) -> Plan:
    program = Program(problem, context)
    names = [name for name in ("src0", "src1", "condition") if name in program.specs]
    scales = [program.data(name) for name in ("src_scales", "src1_scales")]
    return plan(program, problem.alg, names, {"scales": scales})


def plan(program: Program, algorithm: str, inputs: Sequence[str], fields: Fields) -> Plan:
    """Work in the order of dst. If its layout is free, it follows the largest input's."""
    specs, impl = program.specs, f"{program.context.isa}:runs"
    shape = specs["dst"].shape
    if not prod(shape):
        return program.plan_of_nothing(impl)
    fixed = (specs[name] for name in inputs if specs[name].layout)
    leading = specs["dst"].layout or max(fixed, key=lambda spec: prod(spec.shape)).layout
    assert leading
    tag = leading.tag
    out = specs["dst"].layout
    if not out or _loops_of([out])[0].loops[0].trip_count == 1:
        out = Layout.from_tag(tag, shape)
    layouts: list[Layout] = []
    for name in inputs:
        own = specs[name].layout
        layouts.append(own if own and _fits(own, layouts, out) else program.layout(name, tag))
    fields |= {
        "threads": program.context.threads,
        "kind": getattr(kernels_for(program.context.isa).lib, f"POST_OP_{algorithm.upper()}"),
        "in": [program.source(name, each) for name, each in zip(inputs, layouts, strict=True)],
        "out": program.target("dst", out, dirties_padding=True),
    }
    spread = [_broadcast(each, shape) for each in layouts]
    # Without a condition, the second operand stands in for it.
    every_nest = _loops_of([*spread, *spread[-1:] * (3 - len(spread)), out])
    return program.plan(impl, *(_bind(program, nest, fields) for nest in every_nest))


def _fits(layout: Layout, others: list[Layout], out: Layout) -> bool:
    """Whether an input is contiguous or constant along dst's runs, so that it needs no reorder."""
    every = [*(_broadcast(each, out.shape) for each in (layout, *others)), out]
    return share_loops(*every) and all(each.loops[0].steps[0] <= 1 for each in _loops_of(every))


def _broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    dims = zip(layout.shape, shape, layout.dim_blocks, strict=True)
    blocks = (own if size == wanted else (DimBlock(wanted, 1, 0),) for size, wanted, own in dims)
    return Layout(shape, tuple(blocks))


def _loops_of(layouts: Sequence[Layout]) -> list[Nest]:
    """Nests of at least two loops, of which the first has a step of 1 in the last layout."""
    found, single = [], Loop(1, (1,) * len(layouts))
    for nest in nests([range(size) for size in layouts[0].shape], layouts):
        loops = coalesced(sorted(nest.loops, key=lambda loop: loop.steps[-1]))
        if not loops or loops[0].steps[-1] != 1:
            loops.insert(0, single)
        found.append(nest._replace(loops=(*loops, single)[: max(2, len(loops))]))
    return found


def _bind(program: Program, nest: Nest, fields: Fields) -> Call:
    kernels = kernels_for(program.context.isa)
    size = task_size(
        prod(each.trip_count for each in nest.loops), fields["threads"], _SMALLEST_TASK
    )
    piece_size = min(nest.loops[0].trip_count, size)
    pieces = ceil_div(nest.loops[0].trip_count, piece_size)
    pieces *= prod(each.trip_count for each in nest.loops[1:])
    loops = [{"count": count, "steps": steps} for count, steps in nest.loops]
    own = {
        "loop_count": len(loops),
        "loops": Structs("BinaryLoop", loops),
        "starts": nest.starts,
        "piece_size": piece_size,
        "task_pieces": even_share(pieces, size // piece_size, fields["threads"]),
    }
    return kernels.bind("binary_run", fields | own)
