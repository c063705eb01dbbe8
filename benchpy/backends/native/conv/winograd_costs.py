"""Chooses the tilings and the blocks of a Winograd convolution, by an estimate of its cycles.

The estimate counts several kinds of work for the busiest thread, and weights each by its cost.
"""

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import product
from math import prod
from typing import NamedTuple

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    balanced_size,
    ceil_div,
    kernels_for,
    l2_floats,
    round_up,
)
from benchpy.backends.native.conv.winograd_tiles import FoldedAxis, Tiling
from benchpy.drivers.base.weighted import Weighted


class Work(NamedTuple):
    multiplying: float  # cycles of the register tile at its peak
    sums: float  # vectors of sums stored
    calls: float  # calls of the panel product
    transforming: float  # vectors of points that a transform reads or writes
    patches: float  # runs of channels transformed
    streaming: float  # floats that the products prefetch from beyond L2
    spilling: float  # floats that a transform moves from or to beyond L2


# A least-squares fit to the times of 4,700 schemes for 338 random layers, with AVX2 and AVX-512, on
# a CPU with 1 MiB of L2 per core. benchmarks/winograd_fit.py makes such a fit.
CYCLES_PER_UNIT = Work(1.35, 3, 110, 9, 220, 0.22, 0.22)
_BLOCK_TILES = (6, 12, 18, 24, 36, 48, 72, 108, 144)
_WIDTHS = (64, 128, 256)
_TASK_ROWS = (16, 32, 48, 64, 96, 128, 192, 256)
# Block sizes are searched only for this many tilings: the best ones at a medium block size.
_SHORT_LIST = 6
# The limit on the entries in one axis's table of tile extents.
_LARGEST_TABLE = 1 << 21
# Zero phases with fewer channels are not skipped: the extra product calls would cost more.
_MIN_SKIPPED_CHANNELS = 32


class Scheme(NamedTuple):
    """A tiling with its block sizes.

    At each point, a group's forward or backward-by-data pass is a matrix product [tiles][depth] *
    [depth][columns].
    """

    # The folds in the kernel's order, and which of depth, height and width each is.
    folds: tuple[FoldedAxis, ...]
    order: tuple[int, ...]
    points: int
    tiles: int
    depth: int
    columns: int
    nonzero_share: float
    panel_width: int
    set_width: int = 0
    block_tiles: int = 0
    # Only for the weight gradient.
    task_rows: int = 0
    parts: int = 1

    @property
    def name(self) -> str:
        tilings = (str(fold.tiling) for fold in self.folds if fold.tiling.points > 1)
        return "_".join(["winograd", *dict.fromkeys(tilings)])


class Estimator:
    def __init__(self, problem: Weighted, isa: str, threads: int) -> None:
        self.problem, self.kernels, self.threads = problem, kernels_for(isa), threads
        self.inputs, self.outputs = problem.group_channels

    def tilings(self) -> Iterator[Scheme]:
        """Schemes without their blocks. One or two axes are transformed, and come last."""
        transposed, geometry = self.problem.is_transposed, window.geometry(self.problem)
        skips = (self.outputs if transposed else self.inputs) >= _MIN_SKIPPED_CHANNELS
        choices = [
            {
                fold: fold.nonzero().mean() if skips else 1
                for fold in FoldedAxis.choices(axis, transposed)
                if fold.tiles * max(fold.in_phases, fold.out_phases) <= _LARGEST_TABLE
            }
            for axis in geometry
        ]
        for folds in product(*choices):
            order = tuple(sorted(range(3), key=lambda axis: folds[axis].tiling.points > 1))
            if folds[order[0]].tiling.points > 1 or folds[order[2]].tiling.points == 1:
                continue
            if self._is_too_inexact([fold.tiling for fold in folds]):
                continue
            columns = self.outputs * prod(fold.out_phases for fold in folds)
            vectors = balanced_size(
                ceil_div(columns, self.kernels.lanes), self.kernels.tile_vectors
            )
            yield Scheme(
                folds=tuple(folds[axis] for axis in order),
                order=order,
                points=prod(fold.tiling.points for fold in folds),
                tiles=self.problem.shape.mb * prod(fold.tiles for fold in folds),
                depth=self.inputs * prod(fold.in_phases for fold in folds),
                columns=columns,
                nonzero_share=prod(each[fold] for each, fold in zip(choices, folds, strict=True)),
                panel_width=vectors * self.kernels.lanes,
            )

    def _is_too_inexact(self, tilings: list[Tiling]) -> bool:
        """F(6,3) beside another axis of 8 points comes within a tenth of the error bound."""
        outputs = [each.taps if self.problem.is_for_weights else each.outputs for each in tilings]
        return 6 in outputs and sum(each.points == 8 for each in tilings) == 2

    def blockings(self, scheme: Scheme) -> list[Scheme]:
        for_weights = self.problem.is_for_weights
        # Narrow tasks serve only to give many threads something to do.
        widths = (scheme.panel_width, *_WIDTHS) if self.threads > 2 else _WIDTHS
        parts = {1, *(ceil_div(self.threads, 1 << i) for i in range(8))} if for_weights else {1}
        sizes = product(_BLOCK_TILES, widths, _TASK_ROWS if for_weights else [0], sorted(parts))
        return list(dict.fromkeys(self.blocked(scheme, *each) for each in sizes))

    def blocked(self, scheme: Scheme, tiles: int, width: int, rows: int, parts: int) -> Scheme:
        """The scheme with near-equal blocks of about these sizes."""
        panels, parts = ceil_div(scheme.columns, scheme.panel_width), min(parts, scheme.tiles)
        tiles = balanced_size(ceil_div(scheme.tiles, parts), tiles)
        if not self.problem.is_for_weights:
            tiles = min(round_up(tiles, self.kernels.tile_rows), scheme.tiles)
        return scheme._replace(
            set_width=balanced_size(panels, width // scheme.panel_width) * scheme.panel_width,
            block_tiles=tiles,
            task_rows=min(round_up(balanced_size(scheme.depth, rows), 8), scheme.depth)
            if rows
            else 0,
            parts=parts,
        )

    def first_guess(self, tiling: Scheme) -> float:
        """The cycles at a medium block size."""
        return self.cycles(self.blocked(tiling, 36, 64, 64, 1))

    def cycles(self, scheme: Scheme) -> float:
        return sum(map(prod, zip(self.work(scheme), CYCLES_PER_UNIT, strict=True)))

    def work(self, scheme: Scheme) -> Work:
        return self._for_weights(scheme) if self.problem.is_for_weights else self._for_data(scheme)

    def _for_data(self, s: Scheme) -> Work:
        blocks, sets = ceil_div(s.tiles, s.block_tiles), ceil_div(s.columns, s.set_width)
        tasks = ceil_div(self.problem.groups * blocks * sets, self.threads)
        tiles, columns = s.tiles / blocks, s.columns / sets
        is_uneven = self.problem.groups * blocks % self.threads > 0
        input_transforms = min(tasks, ceil_div(tasks, sets) + (0.5 if is_uneven else 0))
        scratch = s.points * tiles * (s.depth + columns)
        # The weights stream through L2 and evict the scratch, even if it would fit alone.
        set_size = s.points * s.depth * columns * s.nonzero_share
        evicted, weights_evicted = (
            _evicted_share(scratch + set_size),
            _evicted_share(scratch + set_size * sets),
        )
        transformed_in, outputs = input_transforms * tiles * s.depth, tasks * tiles * columns
        return self._total(
            self._products(s, tasks, tiles, s.depth),
            self._transforms(
                s,
                input_transforms * tiles,
                s.depth,
                self.inputs * self._contiguous_phases(s, False),
            ),
            self._transforms(
                s, tasks * tiles, columns, self.outputs * self._contiguous_phases(s, True)
            ),
            streaming=tasks
            * (
                set_size * (weights_evicted if blocks > 1 else _evicted_share(set_size * tasks))
                + evicted * s.points * tiles * s.depth
            ),
            spilling=evicted * s.points * (transformed_in + outputs),
        )

    def _for_weights(self, s: Scheme) -> Work:
        row_sets, sets = ceil_div(s.depth, s.task_rows), ceil_div(s.columns, s.set_width)
        tasks = ceil_div(self.problem.groups * s.parts * row_sets * sets, self.threads)
        tiles, rows, columns = s.tiles / s.parts, s.depth / row_sets, s.columns / sets
        blocks = ceil_div(ceil_div(s.tiles, s.parts), s.block_tiles)
        diff_dst_transforms = tasks if blocks > 1 else ceil_div(tasks, row_sets)
        evicted = _evicted_share(s.points * (tiles / blocks * (rows + columns) + rows * columns))
        moved = tiles * (tasks * rows + diff_dst_transforms * columns) + tasks * rows * columns
        added = (s.parts - 1) * prod(self.problem.weights_shape) / self.threads
        return self._total(
            self._products(s, tasks * blocks, rows, tiles / blocks),
            self._transforms(
                s, tasks * tiles, rows, self.inputs * self._contiguous_phases(s, False)
            ),
            self._transforms(s, diff_dst_transforms * tiles + tasks * rows, columns, self.outputs),
            streaming=evicted
            * s.points
            * tasks
            * (tiles * (rows + columns) + 2 * blocks * rows * columns),
            spilling=evicted * s.points * moved + 2 * added,
        )

    def _products(self, s: Scheme, count: float, rows: float, depth: float) -> Work:
        vectors = s.panel_width // self.kernels.lanes
        panels = ceil_div(s.columns, s.panel_width) / ceil_div(s.columns, s.set_width)
        calls = count * s.points * panels * s.nonzero_share
        # A depth step takes at least the latency of a multiply-add, however small the tile.
        step_cycles = max(rows * vectors / 2, 4 * ceil_div(round(rows), self.kernels.tile_rows))
        return Work(calls * depth * step_cycles, calls * rows * vectors, calls, 0, 0, 0, 0)

    def _transforms(self, s: Scheme, patches: float, folded: float, longest_run: int) -> Work:
        run = min(folded, longest_run, 8 * self.kernels.lanes)
        runs = patches * folded / run
        passes = sum(fold.tiling.points > 1 for fold in s.folds)
        vectors = runs * ceil_div(round(run), self.kernels.lanes) * s.points * passes / 2
        return Work(0, 0, 0, vectors, runs, 0, 0)

    def _contiguous_phases(self, s: Scheme, of_output: bool) -> int:
        """How many phases are adjacent in memory."""
        width = s.folds[2]
        if self.problem.groups > 1 or s.order[2] != 2 or width.axis.gap > 1:
            return 1
        return width.axis.stride if of_output == width.transposed else 1

    def _total(self, *parts: Work, streaming: float, spilling: float) -> Work:
        return Work(*map(sum, zip(*parts, strict=True)))._replace(
            streaming=streaming, spilling=spilling
        )


@lru_cache(maxsize=4)
def cheapest(problem: Weighted, isa: str, threads: int) -> tuple[Scheme, float] | None:
    """The best scheme and its cycles. None for an empty batch, or axes too long to plan."""
    if not problem.shape.mb:
        return None
    estimator = Estimator(problem, isa, threads)
    tilings = nsmallest(_SHORT_LIST, estimator.tilings(), estimator.first_guess)
    best = min(
        (each for s in tilings for each in estimator.blockings(s)),
        key=estimator.cycles,
        default=None,
    )
    return best and (best, estimator.cycles(best))


def _evicted_share(floats: float) -> float:
    """The share of a working set that is evicted from L2 before it is used again."""
    return min(1, max(0, floats / l2_floats() - 0.7))
