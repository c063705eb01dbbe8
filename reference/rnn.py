"""Stacks of recurrent layers. Tensors have oneDNN's names and shapes.

`algorithm`, `activation` and `direction` are spelt as on the command line. With the directions
concat and sum, each direction is a separate stack, and only their top layers' outputs are combined.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import rnn_cells as cells
from .rnn_cells import WHOLE, Gradients, Matrix, Step, Storage, Weights

Tensors = Mapping[str, Matrix]
# The algorithm, the activation and the storage.
_Cell = tuple[str, str, Storage]


def forward(
    tensors: Tensors,
    algorithm: str,
    activation: str = "TANH",
    direction: str = "left2right",
    storage: Storage = WHOLE,
) -> dict[str, Matrix]:
    """Return dst_layer, dst_iter and, for LSTM, dst_iter_c."""
    tops: list[Matrix] = []
    states: list[list[dict[str, Matrix]]] = []
    for stack in _stacks(tensors, (algorithm, activation, storage), direction, keeps_steps=False):
        states.append([])
        for layer in stack:
            states[-1].append(layer.last_state)
        tops.append(layer.output)
    joined = tops[0] + tops[1] if direction == "sum" else np.concatenate(tops, axis=2)
    return {"dst_layer": joined} | _by_layer_and_direction(states)


def backward(
    tensors: Tensors,
    algorithm: str,
    activation: str = "TANH",
    direction: str = "left2right",
    storage: Storage = WHOLE,
) -> dict[str, Matrix]:
    """The gradient of each input of `forward`, given diff_dst_layer, diff_dst_iter and so on."""
    stacks = _stacks(tensors, (algorithm, activation, storage), direction, keeps_steps=True)
    shared: dict[str, Matrix] = {}
    own: list[list[dict[str, Matrix]]] = [[] for _ in stacks]
    for number, stack in enumerate(stacks):
        diff_above = tensors["diff_dst_layer"].astype(np.float64)
        if direction == "concat":
            width = diff_above.shape[2] // 2
            diff_above = diff_above[:, :, number * width : (number + 1) * width]
        for layer in reversed(list(stack)):
            own[number].insert(0, layer.backward(diff_above))
            diff_above = own[number][0].pop("diff_src_layer")
            if "attention" in tensors:
                _accumulate(shared, "diff_attention", own[number][0].pop("diff_attention"))
        _accumulate(shared, "diff_src_layer", diff_above)
    return shared | _by_layer_and_direction(own)


class _Layer:
    """One layer of one direction. Creating it runs its forward pass."""

    def __init__(
        self,
        own: Tensors,
        x: Matrix,
        attention: Matrix,
        cell: _Cell,
        reverse: bool,
        keeps_steps: bool,
    ) -> None:
        self._tensors, self._shape, self._has_attention = own, x.shape, attention is not None
        self._x = x.reshape(x.shape[0] * x.shape[1], x.shape[2])
        gates = range(own["weights_layer"].shape[1])
        self._input_weights = [own["weights_layer"][:, gate] for gate in gates]
        weights = Weights(
            [own["weights_iter"][:, gate] for gate in gates],
            own.get("weights_peephole"),
            own.get("weights_projection"),
            own["bias"][3] if cell[0].startswith("LBR") else None,
            cell[2],
        )
        zx = [self._x @ self._input_weights[gate] + own["bias"][gate] for gate in gates]
        self._order = range(x.shape[0])[:: -1 if reverse else 1]
        self._steps: dict[int, Step] = {}
        h, c, batch, outputs = own["src_iter"], own.get("src_iter_c"), x.shape[1], {}
        for t in self._order:
            now = [each[t * batch : (t + 1) * batch] for each in zx]
            if cell[0] == "VANILLA_RNN":
                step = cells.vanilla(cell[1], now, h, weights)
            elif cell[0] == "VANILLA_LSTM":
                step = cells.lstm(now, h, c, weights)
            else:
                step = cells.gru(now, h, weights, attention[t] if self._has_attention else 0)
            if keeps_steps:
                self._steps[t] = step
            outputs[t], h, c = step.h, step.h, step.c
        self.output = np.stack([outputs[t] for t in sorted(outputs)])
        self.last_state = {"dst_iter": h} | ({} if c is None else {"dst_iter_c": c})

    def backward(self, diff_above: Matrix) -> dict[str, Matrix]:
        found: dict[int, Gradients] = {}
        dh, dc = self._tensors["diff_dst_iter"], self._tensors.get("diff_dst_iter_c")
        for t in reversed(self._order):
            found[t] = self._steps[t].backward(dh + diff_above[t], dc)
            dh, dc = found[t].h, found[t].c
        steps = [found[t] for t in sorted(found)]
        dzx = _over_time([step.zx for step in steps])
        gradients = {
            "src_layer": cells.through(dzx, self._input_weights).reshape(*self._shape),
            "src_iter": dh,
            "src_iter_c": dc,
            "weights_layer": np.stack([self._x.T @ each for each in dzx], axis=1),
        }
        for name in self._tensors.keys() & steps[0].products.keys():
            pairs = zip(*(step.products[name] for step in steps), strict=True)
            matrices = [left.T @ right for left, right in map(_over_time, pairs)]
            gradients[name] = np.stack(matrices, axis=1).reshape(*self._tensors[name].shape)
        for name in self._tensors.keys() & {"bias", *steps[0].sums}:
            terms = _over_time([step.sums.get(name, []) for step in steps])
            terms = dzx + terms if name == "bias" else terms
            gradients[name] = np.stack([each.sum(axis=0) for each in terms])
        if self._has_attention:
            attention = np.stack([step.attention for step in steps])
            gradients["attention"] = attention.reshape(*self._shape[:2], 1)
        return {f"diff_{name}": each for name, each in gradients.items() if each is not None}


def _stacks(
    tensors: Tensors, cell: _Cell, direction: str, keeps_steps: bool
) -> list[Iterator[_Layer]]:
    """For each direction, its layers from the bottom up. Each runs when it is reached."""
    tensors = {name: each.astype(np.float64, copy=False) for name, each in tensors.items()}
    names = [name for name in tensors if name.startswith(_PER_LAYER)]
    layers, directions = tensors["bias"].shape[:2]

    def stack(number: int) -> Iterator[_Layer]:
        x, reverse = tensors["src_layer"], direction == "right2left" or number == 1
        for place in range(layers):
            own = {name: tensors[name][place, number] for name in names}
            layer = _Layer(own, x, tensors.get("attention"), cell, reverse, keeps_steps)
            x = layer.output
            yield layer

    return [stack(number) for number in range(directions)]


_PER_LAYER = ("src_iter", "weights", "bias", "diff_dst_iter")


def _over_time(steps: Any) -> list[Matrix]:
    """Take one list of matrices per time step, and concatenate the matching matrices by rows."""
    return [np.concatenate(each) for each in zip(*steps, strict=True)]


def _accumulate(totals: dict[str, Matrix], name: str, term: Matrix) -> None:
    totals[name] = totals[name] + term if name in totals else term


def _by_layer_and_direction(stacks: list[list[dict[str, Matrix]]]) -> dict[str, Matrix]:
    return {
        name: np.stack([np.stack([layer[name] for layer in stack]) for stack in stacks], axis=1)
        for name in stacks[0][0]
    }
