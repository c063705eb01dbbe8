"""Plans a grouped product: groups of like size are one batch of the typed product.

Each batch gets the micro-kernel that suits its size. A task beyond its group's rows does nothing.
"""

from collections import defaultdict
from statistics import median_low

import numpy as np

from benchpy.backends.native.matmul import product
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.micro_kernels import Case, Method, method_for
from benchpy.backends.native.matmul.planner import BATCHED, Planner, strides
from benchpy.backends.native.matmul.results import results_in
from benchpy.backends.protocol import Plan
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.matmul.groups import ROWS, Groups
from benchpy.tensors.dtypes import Array, is_packed
from benchpy.tensors.layout import Layout


class ExpertsPlanner(Planner):
    @property
    def groups(self) -> Groups:
        assert self.problem.groups
        return self.problem.groups

    def plan(self) -> Plan:
        program, sizes = self.program, np.array(self.groups.sizes)
        instruction, dst, a = self.instruction(), self.destination(), self.source()
        usual = self._sizes_of(median_low(sizes[sizes > 0].tolist() or [0]), 1)
        case = Case(self.context, usual, a, self.weights(usual), instruction, shared_scratch={})
        # All groups' weights are packed for the usual group's micro-kernel.
        packed_for = None if case.b.is_plain else method_for(case)
        b = self.packed_weights(case, packed_for) if packed_for else case.b
        bias = program.plain("bias", "f32") if "bias" in program.specs else None
        program.plain("offsets")
        calls, names = [], set()
        for members in self._batches():
            batch = case._replace(sizes=self._sizes_of(int(sizes[members].max()), len(members)))
            method = _with_same_packing(method_for(batch), packed_for, batch)
            steps = epilogue_steps(self.problem)
            results = results_in(program, method, "dst", dst, steps, self.rank - 1)
            results |= {"bias": bias, "c_row_step": strides(dst)[-2]}
            results["batch_offsets"] = self._batch_offsets(members)
            calls.append(product.bind(batch._replace(b=b), method, results))
            names.add(method.name)
        return program.plan(f"{self.context.isa}:experts:{'+'.join(sorted(names))}", *calls)

    def weights(self, sizes: Sizes) -> Factor:
        """If the groups split K, they start anywhere in the weights, so those cannot be packed."""
        if self.groups.axis == ROWS:
            return super().weights(sizes)
        dtype, layout = self.problem.dt[1], self.plain("weights", -1, -2)
        layout = self.layouts["weights"] = layout or self.program.layout("weights", "ab")
        dtype = "f32" if is_packed(dtype) or dtype in ("s16", "s32") else dtype
        data, lines = self.program.buffer("weights", layout, dtype), (sizes.columns, self.shape.k)
        return Factor.plain(dtype, data, lines, strides(layout)[::-1])._replace(
            **self.quantization("wei")
        )

    def offsets(self, layout: Layout) -> Array:
        """For an array with a first dimension of groups."""
        return np.arange(len(self.groups.sizes)) * strides(layout)[0] * (layout.shape[0] > 1)

    def _sizes_of(self, size: int, batch: int) -> Sizes:
        if self.groups.axis == ROWS:
            return Sizes(size, self.shape.n, self.shape.k, batch)
        return Sizes(self.shape.m, self.shape.n, size, batch)

    def _batches(self) -> list[list[int]]:
        """The groups of each, the largest first. Rows may differ up to twofold, but K may not."""
        found = defaultdict(list)
        for group, size in enumerate(self.groups.sizes):
            if self.groups.axis != ROWS:
                found[size].append(group)
            elif size:
                found[(size - 1).bit_length()].append(group)
        return [found[key] for key in sorted(found, reverse=True)]

    def _batch_offsets(self, members: list[int]) -> Array:
        groups, splits_rows = self.groups, self.groups.axis == ROWS
        starts = np.array([each.start for each in groups.ranges])
        columns = {product.BIAS_OFFSET: np.arange(len(starts)) * self.shape.n}
        if splits_rows:
            columns[product.OWN_ROWS] = np.array(groups.sizes)
        for name, layout in self.layouts.items():
            dim = 1 if name.startswith("src") and not splits_rows else 0
            along_starts = starts * strides(layout)[dim] * (layout.shape[dim] > 1)
            columns[BATCHED.index(name)] = (
                self.offsets(layout) if len(layout.shape) == 3 else along_starts
            )
        return product.batch_offsets({place: each[members] for place, each in columns.items()})


def _with_same_packing(method: Method, packed_for: Method | None, case: Case) -> Method:
    if not packed_for:
        return method
    own, given = ((m.tag("k", "n"), product.packed_type(case, m)) for m in (method, packed_for))
    return method if own == given else packed_for
