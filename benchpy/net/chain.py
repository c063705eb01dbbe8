"""A net on one back end, inside a worker. It grows pass by pass, and each pass runs at once.

Every call is an ordinary problem. Where a layer leaves a layout free, the back end is asked for its
choice, and the call then names that as a tag. So where two calls differ in layout, a reorder
problem converts between them, and no plan can pack weights in advance that training changes.
"""

from functools import partial
from math import log2, sqrt
from typing import NamedTuple

import numpy as np

from benchpy.backends.protocol import Backend, Tensor
from benchpy.devices.device import Placement
from benchpy.drivers.base.inputs import data_sets
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import Dimensions
from benchpy.drivers.base.weighted import Weighted
from benchpy.drivers.reorder import Reorder
from benchpy.harness.check.call import CheckFailed
from benchpy.harness.check.checker import Checker, Note
from benchpy.harness.check.context import Neighbours, Resources
from benchpy.harness.timing.loop import TimingLoop
from benchpy.harness.timing.new_data import Variation
from benchpy.harness.timing.timed_call import TimedCall
from benchpy.net.call import NetCall, chosen_layouts
from benchpy.net.layers import Layer, Pass, passes
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind, TensorSpec

# The mean square of `fills.dense`.
_DENSE_POWER = 35 / 24
# Where a layer's input comes from: which neighbour gives it, and under which name.
_SOURCES = {"src": (-1, "dst"), "diff_dst": (1, "diff_src")}
# A reorder takes gradients back as if they were data.
_AS_GRADIENTS = {"src": "diff_dst", "dst": "diff_src"}

# A layer's number, and the name of one of its tensors.
_Key = tuple[int, str]


class PassCalls(NamedTuple):
    """The numbers of a pass's calls. All but its `own` are reorders."""

    numbers: range
    own: int


class Chain:
    def __init__(
        self, backend: Backend, layers: list[Layer], seed: int, checks: bool, note: Note
    ) -> None:
        self._new_checker = partial(Checker, backend, note=note)
        self._layers, self._seed, self._checks = layers, seed, checks
        self.passes = passes(layers)
        self._trained = {each.layer for each in self.passes if each.is_backward}
        # Each tensor in every layout in which it exists, starting with the one it was written in.
        self._held: dict[_Key, list[Tensor]] = {}
        self._handover: dict[int, object] = {}
        # The data and the weights that no call writes, but that a real net's steps would change.
        self._sources: dict[_Key, tuple[Tensor, TensorSpec]] = {}
        self.calls: list[NetCall] = []
        self.added: list[PassCalls] = []
        # In the latest pass: the checker of the first call that was wrong or raised, and its error.
        self.failure: tuple[Checker, BaseException] | None = None

    def add(self, resources: Resources) -> bool:
        """Add the next pass. Return whether it left values that later ones can work on."""
        self._resources, self.failure = resources, None
        try:
            self._add(self.passes[len(self.added)])
        except (Exception, SystemExit) as error:
            self.failure = self._latest, error
            return False
        return True

    def timing_loop(self) -> TimingLoop:
        """A backward plan may keep what it computed from the forward pass's inputs. So the
        gradient is varied first, for the backward passes, and the other sources last."""
        calls = [call.timed() for call in self.calls]
        backward = [
            calls[number]
            for each, added in zip(self.passes, self.added, strict=True)
            for number in added.numbers
            if each.is_backward
        ]
        gradients = [key for key in self._sources if key[1] == "diff_dst"]
        others = [key for key in self._sources if key not in gradients]
        forward = [call for call in calls if call.checker.problem.is_forward]
        variations = [self._variation(gradients, backward), self._variation(others, forward)]
        return TimingLoop(calls, variations)

    def _variation(self, keys: list[_Key], calls: list[TimedCall]) -> Variation:
        sources = {f"{layer} {name}": (layer, name) for layer, name in keys}

        def draw(seed: int) -> Tensors:
            return {
                label: self._drawn(key, self._sources[key][1], seed)[key[1]]
                for label, key in sources.items()
            }

        def read() -> Tensors:
            return {label: self._sources[key][0].logical().copy() for label, key in sources.items()}

        def write(values: Tensors) -> None:
            for label, key in sources.items():
                layout, data = self._sources[key][0]
                layout.write(data, values[label])

        return Variation(draw, read, write, calls)

    def _add(self, added: Pass) -> None:
        first, given = len(self.calls), added.problem.tensors()
        names = _AS_GRADIENTS if added.is_backward and added.problem.is_forward else {}
        keys = {name: (added.layer, names.get(name, name)) for name in given}
        problem = self._with_tags(added, keys)
        shared, drawn = dict[str, Tensor](), dict[str, Array]()
        for name, spec in problem.tensors().items():
            if spec.role.is_filled and spec.layout:
                shared[name] = self._in_layout(keys[name], given[name], spec.tag)
            elif spec.role.is_filled:
                drawn |= self._drawn(keys[name], spec, self._seed)
        own = len(self.calls)
        for name, tensor in self._connect(problem, self._resources, shared, drawn).outputs.items():
            self._held[keys[name]] = [tensor]
        for name, spec in given.items():
            # The weights' gradient must end in the layout of the weights that it will update.
            if spec.gradient_of and spec.kind is Kind.WEIGHTS:
                self._in_layout(keys[name], spec, spec.tag if spec.layout else "abx")
        self.added.append(PassCalls(range(first, len(self.calls)), own))

    def _with_tags(self, added: Pass, keys: dict[str, _Key]) -> Problem:
        """The pass with a tag for every tensor, except for weights that are packed only once."""
        problem, layer = added.problem, added.layer
        self._latest = self._new_checker(problem, self._resources)
        if self._layers[layer].takes_any_layout:
            tag = self._original(layer, "src", self._layers[layer].spec("src")).layout.tag
            name = next(name for name in keys if keys[name][1] in ("src", "diff_src"))
            problem = _with_tag(problem, name, tag)
        free = [
            name
            for name, spec in problem.own_tensors().items()
            if not spec.layout and (spec.kind is not Kind.WEIGHTS or layer in self._trained)
        ]
        self._latest = self._new_checker(problem, self._resources)
        for name, layout in (chosen_layouts(self._latest, free) if free else {}).items():
            problem = _with_tag(problem, name, layout.tag)
        return problem

    def _in_layout(self, key: _Key, spec: TensorSpec, tag: str) -> Tensor:
        """A tensor in some layout. This adds a reorder unless it exists in that one."""
        original, wanted = self._original(*key, spec), Layout.from_tag(tag, spec.shape)
        for each in self._held[key]:
            if each.layout.same_places(wanted) and each.data.size >= wanted.size:
                return Tensor(wanted, each.data)
        dims, dtype = Dimensions(spec.shape), spec.dtype
        reorder = Reorder(shape=dims, sdt=dtype, ddt=dtype, stag=original.layout.tag, dtag=tag)
        unfiltered = self._resources._replace(impl_option="skip-impl", impl_names=())
        call = self._connect(reorder, unfiltered, {"src": original}, {})
        self._held[key].append(call.outputs["dst"])
        return call.outputs["dst"]

    def _original(self, layer: int, name: str, spec: TensorSpec) -> Tensor:
        if (layer, name) not in self._held:
            self._held[layer, name] = self._received_or_drawn(layer, name, spec)
        return self._held[layer, name][0]

    def _received_or_drawn(self, layer: int, name: str, spec: TensorSpec) -> list[Tensor]:
        """What a neighbouring layer wrote, or else fresh data."""
        step, output = _SOURCES.get(name, (0, name))
        if given := self._held.get((layer + step, output)):
            if (shape := given[0].layout.shape) == spec.shape:
                return given
            plain = self._in_layout((layer + step, output), spec._replace(shape=shape), "abx")
            return [Tensor(Layout.from_tag("abx", spec.shape), plain.data)]
        layout = spec.layout or Layout.from_tag("abx", spec.shape)
        if name == "diff_dst":  # A loss would give it the layout of the net's output.
            layout = Layout.from_tag(self._held[layer, "dst"][0].layout.tag, spec.shape)
        nbytes = DATA_TYPES[spec.dtype].nbytes(layout.size)
        buffer = self._resources.host.allocate(nbytes, Placement.TIMING)
        data = buffer.bytes.view(numpy_type(spec.dtype))
        layout.write(data, self._drawn((layer, name), spec, self._seed)[name])
        if name in _SOURCES or spec.kind is Kind.WEIGHTS:
            self._sources[layer, name] = Tensor(layout, data), spec
        return [Tensor(layout, data)]

    def _drawn(self, key: _Key, spec: TensorSpec, seed: int) -> Tensors:
        layer, name = key
        src = self._held[layer, "src"][0] if spec.kind is Kind.WEIGHTS else None
        return _data_set(self._layers[layer].problem, src).inputs({name: spec}, seed, layer)

    def _connect(
        self, problem: Problem, resources: Resources, shared: dict[str, Tensor], drawn: Tensors
    ) -> NetCall:
        checker = self._latest = self._new_checker(problem, resources)
        call = NetCall(checker, Neighbours(shared, self._handover), drawn, self._checks)
        self.calls.append(call)
        try:
            call.run_once()
        except CheckFailed as error:
            # Later passes are checked on what they get, right or wrong, as long as it is finite.
            if not call.outputs or not all(np.isfinite(x).all() for _, x in call.outputs.values()):
                raise
            self.failure = self.failure or (checker, error)
        return call


def _with_tag(problem: Problem, tensor: str, tag: str) -> Problem:
    """Set the option that lays out this tensor. It may lay out others too."""
    return problem.replaced(**{problem.tensors()[tensor].tag_option: tag})


def _data_set(problem: Problem, src: Tensor | None) -> DataSet:
    """The driver's own data set, but with weights that bring this src's sums to a size of about 1.

    So values neither grow nor fade along a deep net.
    """
    sets = data_sets(problem)
    if not isinstance(problem, Weighted):
        return sets[0]
    if is_integer(problem.dt[1]):
        return sets[-1]  # This one has sums that a narrow dst can hold.
    power = np.square(src.logical()[:1], dtype=np.float64).mean() if src and src.data.size else 1
    size = sqrt(_DENSE_POWER * problem.terms * (power if 0 < power < np.inf else 1))
    # The scale moves in coarse steps, so that all back ends get the same weights.
    weights = fills.scaled(2 ** (-round(4 * log2(size)) / 4))
    own = {**sets[0].own_fills, "weights": weights, "bias": fills.scaled(1 / 8)}
    return sets[0]._replace(own_fills=own)
