"""Plans attention: the layouts, the blocks of rows and keys, and the backward pass's parts."""

from math import gcd, prod, sqrt

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    balanced_size,
    ceil_div,
    kernels_for,
    l2_floats,
    per_thread,
    round_up,
    threads_for,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul.instructions import BF16_PAIRS, for_floats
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
_FEWEST_PART_KEYS = 256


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
        fields: Fields = self._fields(_BLOCK_KEYS) | {"dst": self._heads("dst")}
        if decodes:
            fields |= {"block_rows": max(1, self.rows), "block_keys": _DECODED_KEYS}
        if self._suits_pairs(fields):
            fields["products"] = self.kernels.lib.BF16_PAIRS
        blocks = ceil_div(self.rows, fields["block_rows"])
        if not decodes and self._converts_keys:
            fields["task_blocks"] = self._task_blocks(blocks)
        tasks = self.heads * ceil_div(blocks, fields["task_blocks"])
        if (parts := key_parts(tasks, self.shape.keys, self.threads)) > 1:
            rows = self.heads * blocks * parts * fields["block_rows"]
            fields |= {
                "key_parts": parts,
                "partials": self.program.floats(rows * (self.value_depth + 2)),
            }
        rows = fields["task_blocks"] * (self.depth + self.value_depth) + 2 * fields["block_keys"]
        fields["scratch"] = per_thread(self.context, self.threads, rows * self.width)
        call = self.kernels.bind("decoding_run" if decodes else "attention_run", fields)
        return self.program.plan(f"{self.context.isa}:{'decoding' if decodes else 'tiles'}", call)

    @property
    def _converts_keys(self) -> bool:
        return any(self.program.specs[name].dtype != "f32" for name in ("key", "value"))

    def _suits_pairs(self, fields: Fields) -> bool:
        specs, names = self.program.specs, ("query", "key")
        steps = (
            fields[name][f"{axis}_step"] for name in names for axis in ("image", "head", "row")
        )
        is_even = not any(each % 2 for each in (self.depth, *steps))
        may_pair = is_even and specs["value"].dtype == "bf16"
        query, key = (specs[name].dtype for name in names)
        return for_floats(self.context, query, key, may_pair) is BF16_PAIRS

    def _task_blocks(self, blocks: int) -> int:
        """Blocks of rows share converted keys, as long as that leaves each thread several tasks."""
        fitting = l2_floats() // 4 // ((self.depth + self.value_depth) * self.width)
        spare = self.heads * blocks // (self.threads * 2 * _TASKS_PER_THREAD)
        return balanced_size(blocks, min(self.kernels.lib.MAX_TASK_BLOCKS, fitting, spare))

    def backward(self) -> Plan:
        """A forward pass would have kept its result and its log sums, so it runs now, untimed."""
        program, lanes = self.program, self.kernels.lanes
        dst = Layout.from_tag("abx", self.shape.dst)
        forward: Fields = self._fields(_BACKWARD_BLOCK_KEYS) | {
            "dst": _heads(program.floats(dst.size), dst),
            "log_sums": program.floats(self.heads * self.rows),
        }
        depths = 3 * round_up(self.depth, lanes) + 2 * round_up(self.value_depth, lanes)
        rows = depths + 2 * forward["block_keys"]
        forward["scratch"] = per_thread(self.context, self.threads, rows * self.width)
        program.plan("", self.kernels.bind("attention_run", forward)).run()
        fields = {
            "forward": forward,
            "diff_dst": self._heads("diff_dst"),
            "diff_query": self._heads("diff_query"),
            **self._key_gradients(ceil_div(self.rows, forward["block_rows"])),
        }
        call = self.kernels.bind("attention_gradients_run", fields)
        return program.plan(f"{self.context.isa}:tiles", call)

    def _key_gradients(self, blocks: int) -> Fields:
        program, fields = self.program, Fields()
        wanted = ceil_div(self.threads * _TASKS_PER_THREAD, max(1, self.heads))
        is_even = self.heads % self.threads == 0 or self.heads >= 8 * self.threads
        parts = 1 if is_even else max(1, min(wanted, blocks))
        layouts = {
            "diff_key": program.layout("diff_key", "abdc"),
            "diff_value": program.layout("diff_value", "abx"),
        }
        if parts == 1 and self._converts_keys and self.heads:
            fields = {
                name: program.target(name, x, may_stream=False) for name, x in layouts.items()
            }
            keys, values = (
                program.floats(x.size // self.heads * self.threads) for x in layouts.values()
            )
        else:
            keys, values = (program.buffer(name, x, "f32") for name, x in layouts.items())
        part_step = round_up(keys.size + values.size, CACHE_LINE_FLOATS)
        totals = {
            "parts": parts,
            "part_step": part_step,
            "weights_size": keys.size,
            "bias_size": values.size,
            "weights": keys,
            "bias": values,
            "partials": program.floats((parts - 1) * part_step),
        }
        return fields | {"totals": totals}

    def _fields(self, block_keys: int) -> Fields:
        shape, kernels, offset = self.shape, self.kernels, self.problem.causal_offset
        channels = sum(round_up(each, kernels.lanes) for each in (self.depth, self.value_depth))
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
            "block_keys": (
                keys := round_up(balanced_size(shape.keys, block_keys), kernels.tile_rows)
            ),
            "task_blocks": 1,
            "key_parts": 1,
            "stages": per_thread(self.context, self.threads, keys * channels),
        }

    def _heads(self, name: str, contiguous: int = 3) -> Fields:
        """A tensor in its own layout, if that is contiguous along this axis."""
        layout, is_plain = self.program.specs[name].layout, False
        if layout and not layout.is_blocked:
            *_, row_step, step = (blocks[0].stride for blocks in layout.dim_blocks)
            # Decoding reads 16-bit values by dwords.
            is_plain = row_step == 1 if contiguous == 2 else step == 1
            is_plain &= name != "value" or row_step % 2 == self.value_depth % 2
        if not layout or not is_plain:
            layout = self.program.layout(name, "abcd" if contiguous == 3 else "abdc")
        source = self.program.source(name, layout)
        return _heads(source["data"], layout, contiguous) | {"type": source["type"]}


def key_parts(tasks: int, keys: int, threads: int) -> int:
    """Split the keys only if whole rows would leave threads idle."""
    if not 0 < tasks < _TASKS_PER_THREAD * threads or tasks % threads == 0:
        return 1
    return max(1, min(threads // gcd(tasks, threads), keys // _FEWEST_PART_KEYS))


def _heads(data: Array, layout: Layout, contiguous: int = 3) -> Fields:
    """The Heads struct. A dimension of size 1 gets a step of 0, so that it broadcasts."""
    steps = [level.stride if level.size > 1 else 0 for (level,) in layout.dim_blocks]
    del steps[contiguous]
    return {"data": data} | dict(zip(("image_step", "head_step", "row_step"), steps, strict=True))
