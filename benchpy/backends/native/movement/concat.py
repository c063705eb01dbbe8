"""Plans a concatenation: one call of join.c if no source needs converting, or else a copy of
each."""

from dataclasses import replace

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import Call
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.movement import join
from benchpy.backends.protocol import Context, Plan, Tensor
from benchpy.drivers.base.multi_input import leading_tag
from benchpy.drivers.concat import Concat
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.layout import Layout


def prepare(problem: Concat, _: Tensors, context: Context) -> Plan:
    program, names, axis = Program(problem, context), problem.source_names, problem.axis
    specs = program.specs
    tag = specs["dst"].tag
    if tag == tags.ANY:
        tag = leading_tag([specs[name] for name in names])
    tag = tag if problem.joins_whole_blocks(tag) else "axb"
    layout, layouts = program.layout("dst", tag), [program.layout(name, tag) for name in names]
    target, sources = program.buffer("dst", layout), [context.tensor(name) for name in names]
    only_moves = not problem.operands and specs["dst"].dtype == problem.sdt
    if only_moves and all(map(Layout.same_places, (each.layout for each in sources), layouts)):
        lengths = [
            each.dim_blocks[axis][0].size * each.dim_blocks[axis][0].stride for each in layouts
        ]
        runs = [join.Run(each.data, 0, n, n) for each, n in zip(sources, lengths, strict=True)]
        return program.plan(f"{context.isa}:runs", join.bind(runs, target, context))
    calls, first = list[Call](), 0
    for number, (source, own) in enumerate(zip(sources, layouts, strict=True)):
        outer, *blocks = layout.dim_blocks[axis]
        along = (outer._replace(size=own.dim_blocks[axis][0].size), *blocks)
        dim_blocks = (*layout.dim_blocks[:axis], along, *layout.dim_blocks[axis + 1 :])
        part = Tensor(replace(own, dim_blocks=dim_blocks), target[layout.offset(axis, first) :])
        scale = program.data(f"msrc{number}_scales")
        arithmetic = copies.Arithmetic(
            {} if scale is None else {"src_scales": scale},
            rounds_down=problem.attributes.rounds_down,
        )
        calls += copies.copy(source, part, context, arithmetic)
        first += own.shape[axis]
    return program.plan(f"{context.isa}:pieces", *calls)
