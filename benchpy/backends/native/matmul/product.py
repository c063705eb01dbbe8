"""Plans matmul.c for a chosen micro-kernel: its tasks, and each thread's scratch memory."""

from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    FLOAT_BYTES,
    Call,
    Fields,
    ceil_div,
    per_thread,
    round_up,
    scratch,
)
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.instructions import BYTE_PAIRS, WORDS
from benchpy.backends.native.matmul.micro_kernels import Case, Method, method_for
from benchpy.tensors.dtypes import DATA_TYPES, Array, largest_finite, lowest, numpy_type

_TASKS_PER_THREAD = 4
_FEWEST_TASK_ROWS = 48
# With fewer rows, searching the weights for large ones costs more than byte pairs gain.
_FEWEST_ROWS_TO_SEARCH = 12
# A part of the depth has at least this many multiply-adds, and this many for each of its sums.
_MIN_PART_WORK, _SHORTEST_PART = 1 << 17, 256
# In bytes. A sweep reads shorter pieces of b's rows more slowly than whole rows.
_LONG_RUN = 4096
# Where the data of b, and the last three fields, are in the BatchOffsets struct.
B_OFFSET, C_OFFSET, BIAS_OFFSET, OWN_ROWS = 3, 6, 7, 8


class Tasks(NamedTuple):
    """The blocks of a Method, made small enough to keep all threads busy."""

    rows: int
    width: int
    panels: int
    chunk: int
    depth_parts: int

    def count(self, sizes: Sizes) -> int:
        blocks = ceil_div(sizes.rows, self.rows) * ceil_div(sizes.columns, self.width * self.panels)
        return sizes.batch * blocks * self.depth_parts


def tasks_for(case: Case, method: Method, may_split_depth: bool = True) -> Tasks:
    sizes, threads = case.sizes, case.threads
    rows, columns, _, batch, _ = sizes
    may_split_depth &= not case.is_grouped
    goes_along_rows = method.loop == "SWEPT" or (method.loop == "TILE" and case.waits_for_rows)
    if may_split_depth and goes_along_rows and (tasks := _with_long_runs(case, method)):
        return tasks
    # A micro-kernel without panels takes its whole block as one, of whole cache lines.
    unit = method.width if method.takes_panels else min(method.width, CACHE_LINE_FLOATS)
    units, most = ceil_div(columns, unit), max(1, method.panels * method.width // unit)
    shares_work = case.converts_a(method.instruction) or method.loop == "GROUPED"
    wanted = threads * _TASKS_PER_THREAD
    if method.loop == "SWEPT" or (case.is_row_major and rows <= _FEWEST_TASK_ROWS and most > 1):
        wanted = threads  # Long runs along b's rows matter more than balance.
    elif shares_work and rows > _FEWEST_TASK_ROWS:
        wanted = 2 * threads
    elif not method.converts_b and units <= 2:
        wanted *= 4  # Without copies, smaller tasks balance better.
    wanted = 1 if threads == 1 and most > 1 else wanted
    down, across = ceil_div(max(1, rows), method.rows), ceil_div(units, most)
    while (count := max(1, batch) * down * across) < wanted or (
        count < 8 * threads and count % threads
    ):
        height, breadth = ceil_div(rows, down + 1), ceil_div(units, across + 1) * unit
        splits_rows = rows > down * _FEWEST_TASK_ROWS
        if across < units and (breadth >= height or not splits_rows) and method.loop != "OUTER":
            across += 1
        elif splits_rows:
            down += 1
        elif across < units:
            across += 1
        else:
            break
    task_rows = (
        round_up(ceil_div(max(1, rows), down), case.kernels.tile_rows) if down > 1 else max(1, rows)
    )
    task_units = ceil_div(units, across)
    width, panels = (unit, task_units) if method.takes_panels else (unit * task_units, 1)
    tasks = Tasks(task_rows, width, panels, method.chunk, 1)
    return _with_depth_parts(case, method, tasks) if may_split_depth else tasks


def _with_long_runs(case: Case, method: Method) -> Tasks | None:
    """Threads share b's rows instead of its columns, if that keeps them all equally busy."""
    rows, columns, *_ = case.sizes
    most = method.width * max(1, method.panels)
    across = max(ceil_div(columns, most), columns * case.b.bits // 8 // _LONG_RUN)
    width, panels = round_up(ceil_div(columns, across), CACHE_LINE_FLOATS), 1
    if method.takes_panels:
        width, panels = method.width, ceil_div(width, method.width)
    tasks = _with_depth_parts(case, method, Tasks(max(1, rows), width, panels, method.chunk, 1))
    return tasks if tasks.depth_parts > 1 and tasks.count(case.sizes) % case.threads == 0 else None


def _with_depth_parts(case: Case, method: Method, tasks: Tasks) -> Tasks:
    """Split the depth only if whole sums would leave threads idle."""
    sizes, count = case.sizes, tasks.count(case.sizes)
    if not 0 < count < case.threads:
        return tasks
    block = min(sizes.rows, tasks.rows) * min(sizes.columns, tasks.width * tasks.panels)
    shortest = max(_SHORTEST_PART, _MIN_PART_WORK // (max(block, 16) * sizes.parts))
    parts = max(1, min(ceil_div(case.threads, count), sizes.depth // shortest))
    if method.has_chunks_outermost:  # The layout fixes the chunks.
        return tasks._replace(depth_parts=min(parts, ceil_div(sizes.depth, tasks.chunk)))
    unit = np.lcm(method.group or 1, 64).item()
    chunks = round_up(ceil_div(sizes.depth, tasks.chunk), parts)
    chunk = round_up(ceil_div(sizes.depth, chunks), unit) if parts > 1 else tasks.chunk
    return tasks._replace(chunk=chunk, depth_parts=max(1, min(parts, ceil_div(sizes.depth, chunk))))


def packed(case: Case, method: Method, data: Array) -> Factor:
    """b, from weights in the layout of the method's tag."""
    sizes, width = case.sizes, method.width
    b = case.b._replace(data=data, dtype=packed_type(case, method))
    if not method.takes_panels:
        return b._replace(line_step=max(2, sizes.depth), depth_step=1)
    if method.has_chunks_outermost:
        panel = method.chunk * width
        return b._replace(packing=(panel, ceil_div(sizes.columns, width) * panel, 0))
    part = round_up(sizes.depth, method.per_dword) * width
    return b._replace(packing=(sizes.parts * part, 0, part))


def packed_type(case: Case, method: Method) -> str:
    is_tile_of_integers = method.loop == "TILE" and case.instruction.sums_integers
    return method.instruction.weights_type if is_tile_of_integers else case.b.dtype


def batch_offsets(columns: dict[int, Array]) -> Array:
    """The BatchOffsets structs, from the values of some of their fields, by position."""
    table = np.zeros((max(each.size for each in columns.values()), OWN_ROWS + 1), np.int64)
    for position, each in columns.items():
        table[:, position] = each.ravel()
    return table


def product_fields(
    case: Case, method: Method, results: Fields, tasks: Tasks | None = None
) -> Fields:
    """The Matmul struct. `results` has its fields about c, the bias and the batch."""
    tasks, kernels, sizes = tasks or tasks_for(case, method), case.kernels, case.sizes
    b = case.b
    if b.packing and not method.has_chunks_outermost:
        b = b._replace(packing=(b.packing[0], tasks.chunk * method.width, b.packing[2]))
    fields = results | sizes._asdict()
    fields |= {
        "threads": case.threads,
        "kernel": getattr(kernels.lib, method.loop),
        "products": getattr(kernels.lib, method.instruction.products),
        "a": case.a.fields(kernels),
        "b": b.fields(kernels),
        "panel_width": tasks.width,
        "strip_panels": min(method.strip_panels, tasks.panels),
        "task_panels": tasks.panels,
        "task_rows": tasks.rows,
        "depth_chunk": tasks.chunk,
        "depth_parts": tasks.depth_parts,
        "group_size": method.group or tasks.chunk,
    }
    fields |= _for_a(case, method, fields) | _for_b(case, method, fields)
    if tasks.depth_parts > 1:
        count = tasks.depth_parts * sizes.batch * sizes.rows * sizes.parts * sizes.columns
        fields["partials"] = scratch(case.context, count * FLOAT_BYTES)
    elif _is_flat(case, results, tasks):
        sums = _per_thread(case, "sums", tasks.rows * sizes.columns)
        fields |= {"is_flat": True, "sums": sums, "sums_pitch": sizes.columns}
    elif results.get("epilogue") and (tasks.chunk < sizes.depth or not method.takes_panels):
        fields["sums_pitch"] = pitch = _padded(tasks.width * tasks.panels)
        fields["sums"] = _per_thread(case, "sums", tasks.rows * pitch)
    return fields


def _is_flat(case: Case, results: Fields, tasks: Tasks) -> bool:
    """Whether rows are too short to go through the epilogue one by one, and need not."""
    columns, epilogue = case.sizes.columns, results.get("epilogue")
    is_narrow = 2 * columns <= case.kernels.lanes and columns <= tasks.width
    is_dense = results["c_row_step"] == columns
    return bool(epilogue and not epilogue["has_arithmetic"] and is_narrow and is_dense)


def bind(case: Case, method: Method, results: Fields) -> Call:
    """Plain weights of s8 may be too large for byte pairs, so each call looks at them first."""
    kernels, b, context = case.kernels, case.b, case.context
    exact = kernels.bind("matmul_run", product_fields(case, method, results))
    takes_bytes = case.a.dtype in ("s8", "u8") and b.dtype == "s8" and not case.a.has_groups
    has_pairs = kernels.lib.has_products(kernels.lib.BYTE_PAIRS)
    if not (method.instruction is WORDS and method.converts_b and takes_bytes and has_pairs):
        return exact
    in_range = lowest(case.a.dtype) <= case.a.zero_point <= largest_finite(case.a.dtype)
    is_wanted = context.accepts(f"{context.isa}:direct_{BYTE_PAIRS.name}")
    if not (in_range and is_wanted) or case.sizes.rows < _FEWEST_ROWS_TO_SEARCH:
        return exact
    paired = case._replace(instruction=BYTE_PAIRS)
    fast = kernels.bind("matmul_run", product_fields(paired, method_for(paired, True), results))
    assert b.data is not None
    weights = {"threads": case.threads, "count": b.data.size, "data": b.data}
    are_small = kernels.bind("suit_byte_pairs", weights)
    return lambda: fast() if are_small() else exact()


def _for_a(case: Case, method: Method, fields: Fields) -> Fields:
    a, instruction, found = case.a, method.instruction, Fields()
    rows, chunk = fields["task_rows"], fields["depth_chunk"]
    if method.loop == "GROUPED" or (method.loop == "STREAMED" and case.b.zero_points):
        found["a_groups"] = _per_thread(
            case, "a_groups", 2 * rows * (chunk // fields["group_size"])
        )
    if method.loop == "GROUPED" or case.converts_a(instruction):
        # On its way, a row may be floats, and have a dword cleared after it.
        pitch = _padded(min(chunk, case.sizes.depth) + 1)
        found |= {"a_rows": _per_thread(case, "a_rows", rows * pitch), "a_pitch": pitch}
        found["a_type"] = case.kernels.type_of(instruction.data_type)
    if case.instruction.sums_integers:
        found["a_shift"], left = instruction.shift_and_zero_point(a.dtype, a.zero_point)
        if left:
            found["a_zero_points"] = scratch(case.context, chunk)
            found["a_zero_points"].view(numpy_type(instruction.data_type)).fill(left)
    return found


def _for_b(case: Case, method: Method, fields: Fields) -> Fields:
    b, found = case.b, Fields()
    width, strip = fields["panel_width"], fields["strip_panels"]
    terms = round_up(min(fields["depth_chunk"], case.sizes.depth), 8)
    if method.loop == "SWEPT":
        return {"b_converted": _per_thread(case, "b_converted", fields["task_rows"] * width)}
    if not method.takes_panels:
        return found
    if b.has_groups or method.loop != "TILE":
        groups = fields["depth_chunk"] // fields["group_size"]
        found["b_groups"] = _per_thread(case, "b_groups", 2 * groups * strip * width)
    if b.is_plain and method.per_dword > 1:
        found["arranged_step"] = step = _padded(terms * DATA_TYPES[b.dtype].bits // 32 * width)
        found["b_arranged"] = _per_thread(case, "b_arranged", strip * step)
    is_ragged = b.is_plain and method.per_dword == 1 and case.sizes.columns % case.kernels.lanes
    if method.converts_b or is_ragged:
        found["converted_step"] = step = _padded(
            terms * width // (1 + (method.instruction is WORDS))
        )
        found |= {
            "b_converted": _per_thread(case, "b_converted", strip * step),
            "converts_b": method.converts_b,
        }
    return found


def _per_thread(case: Case, name: str, floats: int) -> Fields:
    """The PerThread struct for a field. The batches of a grouped product share theirs."""
    shared = {} if case.shared_scratch is None else case.shared_scratch
    if name not in shared or shared[name][0] < floats:
        shared[name] = floats, per_thread(case.context, case.threads, floats)
    return shared[name][1]


def _padded(floats: int) -> int:
    """An odd number of cache lines, so that rows or panels do not conflict in a few cache sets."""
    return (ceil_div(floats, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS
