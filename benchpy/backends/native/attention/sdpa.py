"""Plans attention: the layouts, the blocks of rows and keys, and the backward pass's parts."""

from math import prod, sqrt

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    balanced_size,
    ceil_div,
    kernels_for,
    round_up,
    threads_for,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.sdpa import Sdpa
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout

# Waking a thread costs about as much as this many multiply-adds.
_MIN_THREAD_WORK = 1 << 15
# A block's scores, keys and values stay in the first two levels of the cache.
_BLOCK_KEYS, _BACKWARD_BLOCK_KEYS, _DECODED_KEYS = 192, 96, 64
# The backward pass splits a key head's rows until each thread has this many tasks.
_TASKS_PER_THREAD = 2


def prepare(problem: Sdpa, _: Tensors, context: Context) -> Plan:
    planner = _Planner(problem, context)
    return planner.backward() if problem.dir == "BWD_D" else planner.forward()


class _Planner:
    def __init__(self, problem: Sdpa, context: Context) -> None:
        self.problem, self.context, self.shape = problem, context, problem.shape
        self.program, self.kernels = Program(problem, context), kernels_for(context.isa)
        self.depth, self.value_depth = self.shape.query[-1], self.shape.value[-1]
        self.heads, self.rows = prod(self.shape.key[:2]), self.shape.group * self.shape.queries
        self.width = self.kernels.tile_vectors * self.kernels.lanes
        work = self.heads * max(self.rows, 4) * self.shape.keys * (self.depth + self.value_depth)
        self.threads = threads_for(work, _MIN_THREAD_WORK, context.threads)

    def forward(self) -> Plan:
        lanes = self.kernels.lanes
        most = min(self.kernels.lib.MAX_DECODED_ROWS, lanes * 3 // 4)
        decodes = self.rows <= most and self.value_depth % lanes == 0
        fields = self._fields(_DECODED_KEYS if decodes else _BLOCK_KEYS)
        if decodes:
            blocks = ceil_div(self.threads, max(1, self.heads))
            fields |= {
                "block_rows": max(1, ceil_div(self.rows, blocks)),
                "block_keys": _DECODED_KEYS,
            }
        fields |= self._scratch(self.depth + self.value_depth + fields["block_keys"])
        fields["dst"] = self._heads("dst")
        call = self.kernels.bind("decoding_run" if decodes else "attention_run", fields)
        return self.program.plan(f"{self.context.isa}:{'decoding' if decodes else 'tiles'}", call)

    def backward(self) -> Plan:
        """A forward pass would have kept its result and its log sums, so it runs now, untimed."""
        program, lanes = self.program, self.kernels.lanes
        dst = Layout.from_tag("abx", self.shape.dst)
        forward: Fields = self._fields(_BACKWARD_BLOCK_KEYS) | {
            "dst": _heads(program.floats(dst.size), dst),
            "log_sums": program.floats(self.heads * self.rows),
        }
        depths = 3 * round_up(self.depth, lanes) + 2 * round_up(self.value_depth, lanes)
        forward |= self._scratch(depths + 2 * forward["block_keys"])
        program.plan("", self.kernels.bind("attention_run", forward)).run()
        diff_key = program.buffer("diff_key", program.layout("diff_key", "abdc"), "f32")
        diff_value = program.plain("diff_value", "f32")
        wanted = ceil_div(self.threads * _TASKS_PER_THREAD, max(1, self.heads))
        is_even = self.heads % self.threads == 0
        parts = 1 if is_even else max(1, min(wanted, ceil_div(self.rows, forward["block_rows"])))
        part_step = round_up(diff_key.size + diff_value.size, CACHE_LINE_FLOATS)
        fields = {
            "forward": forward,
            "diff_dst": self._heads("diff_dst"),
            "diff_query": self._heads("diff_query"),
            "totals": {
                "parts": parts,
                "part_step": part_step,
                "weights_size": diff_key.size,
                "bias_size": diff_value.size,
                "weights": diff_key,
                "bias": diff_value,
                "partials": program.floats((parts - 1) * part_step),
            },
        }
        call = self.kernels.bind("attention_gradients_run", fields)
        return program.plan(f"{self.context.isa}:tiles", call)

    def _fields(self, block_keys: int) -> Fields:
        shape, kernels, offset = self.shape, self.kernels, self.problem.causal_offset
        vectors = balanced_size(ceil_div(self.rows, kernels.lanes), kernels.tile_vectors)
        return {
            "threads": self.threads,
            "images": shape.key[0],
            "key_heads": shape.key[1],
            "group": shape.group,
            "queries": shape.queries,
            "keys": shape.keys,
            "depth": self.depth,
            "value_depth": self.value_depth,
            "scale": 1 / sqrt(self.depth),
            "query": self._heads("query"),
            "key": self._heads("key", contiguous=2),
            "value": self._heads("value"),
            "mask": self._heads("mask") if "mask" in self.program.specs else {},
            "causal_offset": shape.keys if offset is None else offset,
            "block_rows": vectors * kernels.lanes,
            "block_keys": round_up(balanced_size(shape.keys, block_keys), kernels.tile_rows),
        }

    def _scratch(self, rows: int) -> Fields:
        step = round_up(rows * self.width, CACHE_LINE_FLOATS)
        return {"scratch": self.program.floats(self.threads * step), "scratch_step": step}

    def _heads(self, name: str, contiguous: int = 3) -> Fields:
        """A tensor in f32, in its own layout if that is contiguous along this axis."""
        layout = self.program.specs[name].layout
        if not layout or layout.is_blocked or layout.dim_blocks[contiguous][0].stride != 1:
            layout = self.program.layout(name, "abcd" if contiguous == 3 else "abdc")
        return _heads(self.program.buffer(name, layout, "f32"), layout, contiguous)


def _heads(data: Array, layout: Layout, contiguous: int = 3) -> Fields:
    """The Heads struct. A dimension of size 1 gets a step of 0, so that it broadcasts."""
    steps = [level.stride if level.size > 1 else 0 for (level,) in layout.dim_blocks]
    del steps[contiguous]
    return {"data": data} | dict(zip(("image_step", "head_step", "row_step"), steps, strict=True))
