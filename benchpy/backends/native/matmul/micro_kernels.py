"""The table of micro-kernels: which products each takes, with what instruction, in what blocks."""

from collections.abc import Callable
from math import gcd, lcm
from typing import NamedTuple

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    FLOAT_BYTES,
    Fields,
    Kernels,
    balanced_size,
    ceil_div,
    kernels_for,
    l2_floats,
    outgrows_caches,
    round_up,
    threads_for,
)
from benchpy.backends.native.matmul import instructions
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.instructions import BF16_PAIRS, FLOATS, WORDS, Instruction
from benchpy.backends.protocol import Context

# Waking a thread, and even the shortest row, cost about as much as this many multiply-adds.
_MIN_THREAD_WORK, _LEAST_ROW_WORK = 1 << 15, 64
# The chunk in use and the next one stay in L2, beside the rows of a.
_CHUNKS_IN_L2 = 4
# The most rows of a for which each way of reading b is the fastest.
_MOST_SWEPT_ROWS_IN_CACHE, _MOST_SWEPT_ROWS_OF_PAIRS, _MOST_SWEPT_ROWS = 2, 4, 8
_MOST_STREAMED_ROWS, _MOST_UNCOPIED_ROWS, _MOST_DOTTED_ROWS = 8, 24, 32
_MOST_WIDENED_ROWS = 48
_FEWEST_SWEPT_COLUMNS, _MOST_DOTTED_COLUMNS = 256, 4
# A dot product of fewer terms spends most of its time adding up the lanes.
_SHORTEST_DOT, _LONG_DOT = 64, 4096
# Short rows of a are converted in blocks of this size.
_DOTTED_TERMS = 1 << 14
# A sweep's block of c stays in L1.
_SWEPT_SUMS = 1 << 13
# An outer product's block of b fills half of a 32 KiB L1.
_OUTER_FLOATS = 1 << 12
# How many rows of a large row-major b are read side by side.
_SHORT_CHUNK = 128
# A strip has at least two cache lines of each row of b. With few rows of a, it has these columns.
_STRIP_BITS, _WIDE_STRIP = 1024, 256
# A block of a that is converted takes 3/8 of L2, with so many rows, and serves so many columns.
_CONVERTED_ROWS, _COLUMNS_PER_CONVERSION = 192, 1024
# If b is copied too, a large L2 takes more rows, down to this many dwords of each.
_SHORTEST_CONVERTED = 256
# A panel this small takes less time than setting up its task, so a task takes so many columns.
_TINY_ROWS, _TINY_DEPTH, _TINY_PANELS_COLUMNS = 48, 16, 2048
# The block of a micro-kernel that unpacks b in registers. Its scales stay in L1.
_UNPACKING_ROWS, _UNPACKING_CHUNK = 64, 512
# The most terms that a dword holds.
_FULL_DWORD = 8
# Sums of this many products of bytes are exact as floats. Byte pairs hold fewer in 16 bits.
_LARGEST_GROUP, _LARGEST_GROUP_OF_PAIRS = 256, 32


class Case(NamedTuple):
    """What the choice of a micro-kernel depends on."""

    context: Context
    sizes: Sizes
    a: Factor
    b: Factor
    # FLOATS, BF16_PAIRS if the factors may be rounded to that, or the one for sums of integers.
    instruction: Instruction
    # Set for the batches of a grouped product: the floats and the struct of each scratch array.
    shared_scratch: dict[str, tuple[int, Fields]] | None = None

    @property
    def is_grouped(self) -> bool:
        return self.shared_scratch is not None

    @property
    def kernels(self) -> Kernels:
        return kernels_for(self.context.isa)

    @property
    def threads(self) -> int:
        rows, columns, depth, batch, parts = self.sizes
        work = max(rows, 4) * max(depth * columns, _LEAST_ROW_WORK) * parts * batch
        return threads_for(work, _MIN_THREAD_WORK, self.context.threads)

    @property
    def full_width(self) -> int:
        return self.kernels.tile_vectors * self.kernels.lanes

    @property
    def is_row_major(self) -> bool:
        return self.b.is_plain and not self.b.has_contiguous_lines

    @property
    def has_plain_floats(self) -> bool:
        """Whether b's values are floats of 16 bits or more, as they lie."""
        return self.b.dtype in ("f32", "bf16", "f16") and not self.b.has_groups

    @property
    def b_is_cached(self) -> bool:
        """Whether b fits the L2 caches of about two threads."""
        pitch = self.b.depth_step if self.is_row_major else self.sizes.columns
        return self.sizes.depth * pitch * self.b.bits // 32 <= l2_floats() * 5 // 2

    @property
    def waits_for_rows(self) -> bool:
        """Whether reading a row-major b from memory takes longer than the arithmetic."""
        is_short = self.sizes.rows <= _MOST_UNCOPIED_ROWS
        return self.is_row_major and is_short and not self.b_is_cached

    @property
    def has_conflicts(self) -> bool:
        """Rows that are a multiple of 4 KiB apart compete for a few sets of the cache."""
        return self.b.depth_step * self.b.bits % (8 * 4096) == 0

    def accepts(self, name: str) -> bool:
        return self.context.accepts(f"{self.context.isa}:{name}")

    def converts_a(self, instruction: Instruction) -> bool:
        a, per_dword = self.a, instruction.per_dword
        is_shifted = a.has_groups or (a.zero_point and instruction is WORDS)
        is_in_dwords = a.line_step % per_dword == self.sizes.depth % per_dword == 0
        return bool(
            a.dtype != instruction.data_type or is_shifted or a.depth_step != 1 or not is_in_dwords
        )


class Method(NamedTuple):
    """A micro-kernel with the largest blocks that suit it. `loop` is its name in matmul/api.h."""

    name: str
    loop: str
    instruction: Instruction
    width: int
    chunk: int
    rows: int = 1024
    panels: int = 1
    strip_panels: int = 1
    group: int = 0
    # How many terms a dword of a packed panel holds.
    per_dword: int = 1
    # Whether b is converted to the instruction's type; if not, only a ragged panel is.
    converts_b: bool = False

    @property
    def takes_panels(self) -> bool:
        return self.loop in ("TILE", "STREAMED", "GROUPED")

    @property
    def has_chunks_outermost(self) -> bool:
        """Weights are then packed so that they and their scales are all read in order."""
        return self.loop in ("STREAMED", "GROUPED")

    def tag(self, depth: str, column: str, part: str = "") -> str:
        """The layout for weights that are free, from the letters of their axes."""
        if self.loop == "DOTTED":
            return f"{column}{depth}"
        panel = f"{self.width}{column}" + f"{self.per_dword}{depth}" * (self.per_dword > 1)
        if self.has_chunks_outermost:
            return f"{depth.upper()}{column.upper()}{self.chunk // self.per_dword}{depth}{panel}"
        return f"{column.upper()}{part}{depth.upper() if self.per_dword > 1 else depth}{panel}"


def panel_width(kernels: Kernels, columns: int, threads: int) -> int:
    """As wide as the register tile, unless that leaves threads without a panel."""
    vectors = ceil_div(columns, kernels.lanes)
    most = min(kernels.tile_vectors, max(2, vectors // threads))
    return balanced_size(vectors, most) * kernels.lanes


def suits_dots(sizes: Sizes) -> bool:
    """Whether b is so narrow that it pays to have its columns contiguous."""
    is_thin = sizes.rows <= _MOST_SWEPT_ROWS and sizes.depth >= _LONG_DOT
    most = _MOST_DOTTED_COLUMNS * (3 if is_thin else 1)
    return sizes.columns <= most and _repays_adding_lanes(sizes) and sizes.parts == 1


def _repays_adding_lanes(sizes: Sizes) -> bool:
    """With one column, four rows share that work, so even a short sum repays it."""
    return sizes.depth >= _SHORTEST_DOT or (sizes.columns == 1 and sizes.rows > _MOST_DOTTED_ROWS)


def _in_groups(case: Case, method: Method, group: int, largest: int = 0) -> Method:
    """Fit the chunk to whole dwords, and to groups that divide it and the real groups."""
    chunk = round_up(balanced_size(case.sizes.depth, method.chunk), _FULL_DWORD)
    if largest:
        group = gcd(group, largest) if group > largest else group
    elif group > chunk and gcd(group, _LARGEST_GROUP) >= 2 * _FULL_DWORD:
        group = gcd(group, _LARGEST_GROUP)
    chunk = round_up(chunk, lcm(group or 1, _FULL_DWORD))
    return method._replace(chunk=chunk, group=group)


def _unpacking(case: Case, name: str, loop: str, instruction: Instruction) -> Method:
    """The blocks of the two micro-kernels that unpack b in registers."""
    width, rows = case.full_width, _UNPACKING_ROWS
    chunk, strip = _UNPACKING_CHUNK, _WIDE_STRIP // width
    if case.b.has_contiguous_lines:  # Each column should be read in one long run.
        chunk, strip = _LONG_DOT, max(1, 2 * CACHE_LINE_FLOATS // width)
    elif case.is_row_major:
        chunk = _SHORT_CHUNK
    panels = l2_floats() // 4 // min(rows, max(1, case.sizes.rows)) // width
    per_dword = instructions.DWORD_BITS // case.b.bits
    return Method(name, loop, instruction, width, chunk, rows, panels, strip, per_dword=per_dword)


def _grouped(case: Case) -> Method | None:
    a, b, depth = case.a, case.b, case.sizes.depth
    group = gcd(a.group(depth), b.group(depth))
    has_types = a.dtype == "s8" and b.dtype in ("s8", "u8", "s4", "u4") and not a.zero_points
    if case.instruction is not FLOATS or not has_types or a.depth_step != 1 or not group:
        return None
    for instruction in instructions.for_groups(case.context, b.bits):
        name = f"grouped_{instruction.name}"
        if group % _FULL_DWORD == 0 and case.accepts(name):
            is_paired = instruction.products == "BYTE_PAIRS"
            largest = _LARGEST_GROUP_OF_PAIRS if is_paired else _LARGEST_GROUP
            return _in_groups(case, _unpacking(case, name, "GROUPED", instruction), group, largest)
    return None


def _streamed(case: Case) -> Method | None:
    b, (rows, _, depth, *_) = case.b, case.sizes
    if case.instruction is not FLOATS or b.bits > 8 or rows > _MOST_STREAMED_ROWS:
        return None
    if b.group(depth) % (instructions.DWORD_BITS // b.bits) or case.sizes.parts > 1:
        return None
    return _in_groups(case, _unpacking(case, "streamed", "STREAMED", FLOATS), b.group(depth))


def _dotted(case: Case) -> Method | None:
    (rows, columns, depth, *_), instruction, name = case.sizes, case.instruction, "dots"
    if case.b.is_plain:
        # With 16 registers, a tile of dot products loads too much for each multiply-add.
        # Halves are the exception: transposing them for the register tile costs even more.
        is_cramped = case.kernels.tile_vectors < 4 and case.b.bits != 16
        most = _MOST_DOTTED_ROWS // 3 if is_cramped else _MOST_DOTTED_ROWS
        has_few = rows <= most or columns <= _MOST_DOTTED_COLUMNS
        suits = case.b.has_contiguous_lines and has_few and _repays_adding_lanes(case.sizes)
    else:
        suits = suits_dots(case.sizes)
    if instruction.sums_integers:
        # Widening a to words takes its zero point out, which a dot product has no other way to do.
        has_zero_point = case.a.zero_point or case.a.dtype != instruction.data_type
        if instruction.products != "BYTE_DOTS" or has_zero_point:
            is_slower = instruction.products == "BYTE_DOTS" and columns > _MOST_DOTTED_COLUMNS
            suits &= not (is_slower and rows > _MOST_SWEPT_ROWS)
            instruction = WORDS
        name = instruction.name
        suits &= case.b.dtype == "s8" and case.accepts(name)
    if not suits or not (instruction.sums_integers or case.has_plain_floats):
        return None
    width, chunk, rows = panel_width(case.kernels, columns, case.context.threads), depth, 1024
    if case.converts_a(instruction):  # Many columns share the conversion.
        width = round_up(columns, _MOST_DOTTED_COLUMNS)
        rows = max(_MOST_DOTTED_ROWS, _DOTTED_TERMS // max(depth, _SHORTEST_DOT))
        chunk = l2_floats() // 2 // min(rows, max(1, case.sizes.rows)) * instruction.per_dword
    return _in_groups(case, Method(name, "DOTTED", instruction, width, chunk, rows), 0)


def _outer(case: Case) -> Method | None:
    _, columns, depth, *_ = case.sizes
    if not (case.is_row_major and case.has_plain_floats and case.b.dtype == "f32"):
        return None
    if not 0 < depth <= case.kernels.lib.MAX_OUTER_DEPTH or columns < _FEWEST_SWEPT_COLUMNS:
        return None
    width = round_up(balanced_size(columns, _OUTER_FLOATS // depth), case.full_width)
    return Method("outer", "OUTER", FLOATS, width, depth)


def _swept(case: Case) -> Method | None:
    (rows, columns, depth, *_), b = case.sizes, case.b
    are_integers = case.instruction.sums_integers
    instruction, name = (WORDS, WORDS.name) if are_integers else (FLOATS, "sweeps")
    has_type = b.dtype == "s8" and case.accepts(name) if are_integers else case.has_plain_floats
    # The register tile would first have to pack the pairs, so sweeps win sooner.
    fewest = _FEWEST_SWEPT_COLUMNS // (4 if case.instruction is BF16_PAIRS else 1)
    if not (case.is_row_major and has_type) or columns < fewest:
        return None
    if case.b_is_cached or are_integers:
        most = _MOST_SWEPT_ROWS_IN_CACHE
    elif b.bits < 32:
        most = _MOST_SWEPT_ROWS_OF_PAIRS if case.instruction is BF16_PAIRS else _MOST_SWEPT_ROWS
    else:  # From the last level, a panel's short pieces of rows come fast enough for more rows.
        is_far = outgrows_caches(depth * b.depth_step * FLOAT_BYTES)
        most = _MOST_SWEPT_ROWS if is_far or case.has_conflicts else _MOST_SWEPT_ROWS // 2
    if rows > most:
        return None
    width = (_SWEPT_SUMS if rows > 2 else l2_floats() // 4) // max(1, rows)
    chunk = l2_floats() // 4 // max(1, rows) if case.converts_a(instruction) else depth
    return _in_groups(case, Method(name, "SWEPT", instruction, width, chunk), 0)


def _reads_floats_in_place(case: Case) -> bool:
    """A copy pays off only if enough rows of a pass over it, and if b outgrows the cache."""
    b, rows = case.b, case.sizes.rows
    if not case.has_plain_floats or b.has_contiguous_lines:
        return False
    if b.bits < 32 and (rows > _MOST_WIDENED_ROWS or b.depth_step % 2):
        return False
    if b.bits < 32 and b.is_plain and not case.b_is_cached:
        return False  # A panel's piece of a row is too short.
    is_friendly = case.b_is_cached and b.depth_step % case.kernels.lanes == 0
    return not b.is_plain or rows <= _MOST_UNCOPIED_ROWS or (is_friendly and not case.has_conflicts)


def _tile(case: Case) -> Method:
    (rows, columns, depth, *_), b, instruction = case.sizes, case.b, case.instruction
    width = panel_width(case.kernels, columns, 1 if case.waits_for_rows else case.context.threads)
    if instruction is FLOATS:
        converts, per_dword = not _reads_floats_in_place(case), 32 // b.bits if b.bits <= 8 else 1
        name = "copied_panels" if converts else "panels"
    else:
        converts = b.is_plain and instruction is WORDS and b.bits == 8
        name, per_dword = instruction.name, instruction.per_dword
    room, copies = l2_floats() // _CHUNKS_IN_L2, b.is_plain and (converts or per_dword > 1)
    # A strip of narrow values is wider, so that it has whole cache lines of each row.
    strip = (
        ceil_div(_STRIP_BITS // b.bits, width)
        if copies and case.is_row_major and b.bits < 32
        else 1
    )
    chunk, panels, most_rows = room // (strip * width) * instruction.per_dword, strip, 1024
    if case.waits_for_rows:
        # Go along the rows of b, so that memory is read in long runs.
        chunk, panels = min(chunk, _SHORT_CHUNK), room // max(1, rows) // width
        if copies:
            strip = _WIDE_STRIP // width
    elif case.converts_a(instruction):
        # Each row of a is converted once for many panels, and b once for many rows.
        most_rows, served = _CONVERTED_ROWS, _COLUMNS_PER_CONVERSION
        block = l2_floats() * 3 // 8
        if copies and block > most_rows * _SHORTEST_CONVERTED:
            most_rows, served = block // _SHORTEST_CONVERTED, 2 * served
        chunk = min(chunk, block // min(most_rows, max(1, rows)) * instruction.per_dword)
        panels = max(strip, served // width)
    if rows <= _TINY_ROWS and depth <= _TINY_DEPTH * instruction.per_dword:
        panels = strip = _TINY_PANELS_COLUMNS // width
    method = Method(
        name, "TILE", instruction, width, chunk, most_rows, panels, strip, 0, per_dword, converts
    )
    return _in_groups(case, method, b.group(depth))


# The first that takes a case gets it. The register tile takes any.
_MICRO_KERNELS: tuple[Callable[[Case], Method | None], ...] = (
    _grouped,
    _streamed,
    _dotted,
    _outer,
    _swept,
)


def method_for(case: Case, needs_tile: bool = False) -> Method:
    found = (each(case) for each in _MICRO_KERNELS if case.sizes.depth and not needs_tile)
    return next(filter(None, found), None) or _tile(case)
