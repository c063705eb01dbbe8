"""A net on one back end, inside a worker. It grows pass by pass, each run as soon as it is added.

Every link is an ordinary problem. Where a layer leaves a layout free, the back end is asked for its
choice, and the link then names that as a tag. So whatever differs between two links is converted by
a reorder problem, and a plan keeps nothing of the weights that training changes.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import log2, sqrt
from time import perf_counter

import numpy as np

from benchpy.backends.protocol import Backend, Tensor
from benchpy.drivers.base.inputs import data_sets
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import Dimensions
from benchpy.drivers.base.weighted import Weighted
from benchpy.drivers.reorder import Reorder
from benchpy.harness.check.context import Limits, Neighbours
from benchpy.harness.check.trial import CheckFailed, Note
from benchpy.net.layers import Layer, Pass, passes
from benchpy.net.link import Link
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, is_integer, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import Buffer, Placement
from benchpy.tensors.spec import TensorSpec

_MOST_STEPS_KEPT = 10_000
# The mean square of `fills.dense`.
_DENSE_POWER = 35 / 24
# Where a layer's input comes from: how many layers on, and under which name.
_SOURCES = {"src": (-1, "dst"), "diff_dst": (1, "diff_src")}
# A reorder takes gradients back as if they were data.
_AS_GRADIENTS = {"src": "diff_dst", "dst": "diff_src"}

_Key = tuple[int, str]


class Chain:
    def __init__(
        self, backend: Backend, layers: list[Layer], seed: int, checks: bool, note: Note
    ) -> None:
        self._new_link = partial(Link, backend, seed=seed, note=note)
        self._layers, self._seed, self._checks = layers, seed, checks
        self.passes = passes(layers)
        self._trained = {each.layer for each in self.passes if each.is_backward}
        # Each tensor in every layout in which it is at hand, the first being its own.
        self._held: dict[_Key, list[Tensor]] = {}
        self._handover: dict[int, object] = {}
        self._calls: list[Callable[[], object]] = []
        # In the order of their calls; and of each pass, its links' numbers and its own link's.
        self.links: list[Link] = []
        self.spans: list[tuple[range, int]] = []
        # The first link of the latest pass that was wrong, or the one that raised.
        self.culprit: tuple[Link, BaseException] | None = None
        # For each recent step, the clock before and after every call.
        self.steps: deque[list[float]] = deque(maxlen=_MOST_STEPS_KEPT)

    def run(self) -> None:
        clock = [perf_counter()]
        try:
            for call in self._calls:
                call()
                clock.append(perf_counter())
        except (Exception, SystemExit) as error:
            self.culprit = self.links[len(clock) - 1], error
            raise
        self.steps.append(clock)

    def add(self, limits: Limits) -> bool:
        """Add the next pass. Return whether it left values that later ones can work on."""
        self._limits, self.culprit = limits, None
        try:
            self._add(self.passes[len(self.spans)])
        except (Exception, SystemExit) as error:
            self.culprit = self._latest, error
            return False
        return True

    def _add(self, added: Pass) -> None:
        first, given = len(self.links), added.problem.tensors()
        names = _AS_GRADIENTS if added.is_backward and added.problem.is_forward else {}
        keys = {name: (added.layer, names.get(name, name)) for name in given}
        problem = self._settled(added, keys)
        shared, drawn = dict[str, Tensor](), dict[str, Array]()
        for name, spec in problem.tensors().items():
            if spec.role.is_filled and spec.layout:
                shared[name] = self._tensor(keys[name], given[name], spec.tag)
            elif spec.role.is_filled:
                drawn |= self._drawn(keys[name], spec)
        own = len(self.links)
        for name, tensor in self._connect(problem, self._limits, shared, drawn).outputs.items():
            self._held[keys[name]] = [tensor]
        if "diff_weights" in given:  # It must lie as the weights that it will change.
            spec = given["diff_weights"]
            self._tensor(keys["diff_weights"], spec, spec.tag if spec.layout else "abx")
        self.spans.append((range(first, len(self.links)), own))

    def _settled(self, added: Pass, keys: dict[str, _Key]) -> Problem:
        """With a tag for every tensor, but for weights that are packed once and for all."""
        problem, layer = added.problem, added.layer
        self._latest = self._new_link(problem, self._limits)
        if self._layers[layer].follows:
            src = self._layers[layer].spec("src")
            tag = self._own(layer, "src", src).layout.tag
            name = next(name for name in keys if keys[name][1] in ("src", "diff_src"))
            problem = _with_tag(problem, name, tag)
        free = [
            name
            for name, spec in problem.own_tensors().items()
            if not spec.layout and (name != "weights" or layer in self._trained)
        ]
        self._latest = self._new_link(problem, self._limits)
        for name, layout in (self._latest.free_layouts(free) if free else {}).items():
            problem = _with_tag(problem, name, layout.tag)
        return problem

    def _tensor(self, key: _Key, spec: TensorSpec, tag: str) -> Tensor:
        """A tensor in some layout, after a reorder unless it is at hand in that one."""
        own, wanted = self._own(*key, spec), Layout.from_tag(tag, spec.shape)
        for each in self._held[key]:
            if each.layout.same_places(wanted) and each.data.size >= wanted.size:
                return Tensor(wanted, each.data)
        dims, dtype = Dimensions(spec.shape), spec.dtype
        reorder = Reorder(shape=dims, sdt=dtype, ddt=dtype, stag=own.layout.tag, dtag=tag)
        link = self._connect(reorder, Limits(*self._limits[:2]), {"src": own}, {})
        self._held[key].append(link.outputs["dst"])
        return link.outputs["dst"]

    def _own(self, layer: int, name: str, spec: TensorSpec) -> Tensor:
        if (layer, name) not in self._held:
            self._held[layer, name] = self._first_held(layer, name, spec)
        return self._held[layer, name][0]

    def _first_held(self, layer: int, name: str, spec: TensorSpec) -> list[Tensor]:
        """What a neighbour gave, or else fresh data."""
        step, output = _SOURCES.get(name, (0, name))
        if given := self._held.get((layer + step, output)):
            if (shape := given[0].layout.shape) == spec.shape:
                return given
            plain = self._tensor((layer + step, output), spec._replace(shape=shape), "abx")
            return [Tensor(Layout.from_tag("abx", spec.shape), plain.data)]
        layout = spec.layout or Layout.from_tag("abx", spec.shape)
        if name == "diff_dst":  # A loss would leave it as the net's output lies.
            layout = Layout.from_tag(self._held[layer, "dst"][0].layout.tag, spec.shape)
        dtype = numpy_type(spec.dtype)
        data = Buffer(layout.size * dtype.itemsize, Placement.TIMING).bytes.view(dtype)
        layout.write(data, self._drawn((layer, name), spec)[name])
        return [Tensor(layout, data)]

    def _drawn(self, key: _Key, spec: TensorSpec) -> Tensors:
        layer, name = key
        problem = self._layers[layer].problem
        src = self._held[layer, "src"][0] if name == "weights" else None
        return _data_set(problem, src).inputs({name: spec}, self._seed, layer)

    def _connect(
        self, problem: Problem, limits: Limits, shared: dict[str, Tensor], drawn: Tensors
    ) -> Link:
        link = self._latest = self._new_link(problem, limits)
        self._calls.append(
            link.connect(Neighbours(shared, self._handover), drawn, self._checks).run
        )
        self.links.append(link)
        try:
            link.run_once()
        except CheckFailed as error:
            # Later passes are checked on what they get, right or wrong, if it is numbers at all.
            if not link.outputs or not all(np.isfinite(x).all() for _, x in link.outputs.values()):
                raise
            self.culprit = self.culprit or (link, error)
        return link


def _with_tag(problem: Problem, tensor: str, tag: str) -> Problem:
    """Set the option that lays out this tensor. It may lay out others too."""
    return problem.replaced(**{problem.tensors()[tensor].tag_option: tag})


def _data_set(problem: Problem, src: Tensor | None) -> DataSet:
    """The driver's own, but with weights that bring this src's sums to a size of about 1. So
    values neither grow nor fade along a deep net."""
    sets = data_sets(problem, "default")
    if not isinstance(problem, Weighted):
        return sets[0]
    if is_integer(problem.dt[1]):
        return sets[-1]  # Made for sums that a narrow dst can hold.
    power = np.square(src.logical()[:1], dtype=np.float64).mean() if src and src.data.size else 1
    size = sqrt(_DENSE_POWER * problem.terms * (power if 0 < power < np.inf else 1))
    # In coarse steps, so that the back ends' roundings do not give each its own weights.
    weights = fills.scaled(2 ** (-round(4 * log2(size)) / 4))
    own = {**sets[0].own_fills, "weights": weights, "bias": fills.scaled(1 / 8)}
    return sets[0]._replace(own_fills=own)
