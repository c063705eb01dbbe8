"""Plans the forward pass of a recurrent network, layer by layer."""

from typing import NamedTuple

import numpy as np

from benchpy.backends.native.rnn.planner import Phase, RnnPlanner, Weights
from benchpy.backends.protocol import Context
from benchpy.drivers.rnn import Rnn
from benchpy.tensors.dtypes import Array


class LayerState(NamedTuple):
    """What one layer of one direction leaves for the backward pass."""

    position: tuple[int, int]
    reverse: bool
    x: Array
    # The operands of rnn_cells.c that both passes share.
    cell: dict[str, Array | list[Array]]
    h: Array
    new_h: Array
    # The matrix a of the second product: the projection, or a GRU's candidate.
    inner: Array


class Forward(RnnPlanner):
    def __init__(self, problem: Rnn, context: Context) -> None:
        super().__init__(problem, context)
        names = [n for n in ("layer", "iter", "projection") if f"weights_{n}" in problem.tensors()]
        self._weights = {name: self.weights(f"weights_{name}", transposed=False) for name in names}
        self._trains = problem.prop != "FWD_I"
        shape, width = self.shape, problem.gates * self.shape.dhc
        self._product = self.every_step(self.matrices(shape.mb, width))
        self._gates = self.matrices(shape.t, shape.mb, width)
        self.stacks: list[list[LayerState]] = [[] for _ in range(problem.directions)]
        for direction, stack in enumerate(self.stacks):
            for layer in range(shape.l):
                x = stack[-1].new_h if stack else self.tensor("src_layer")
                stack.append(self._layer((layer, direction), x))
            if not problem.is_backward:
                first = direction * shape.dic if problem.direction == "concat" else 0
                output = self.tensor("dst_layer")[..., first : first + shape.dic]
                self.copy(
                    stack[-1].new_h, output, adds=direction > 0 and problem.direction == "sum"
                )
        if problem.direction == "sum" and not problem.is_backward:
            self.fake_quantize("dst_layer", self.tensor("dst_layer"))

    def _layer(self, position: tuple[int, int], x: Array) -> LayerState:
        problem, shape = self.problem, self.shape
        reverse = problem.direction == "right2left" or position[1] == 1
        weights = {name: each[position[0]][position[1]] for name, each in self._weights.items()}
        bias = self.tensor("bias")[position]
        # The gates' values overwrite their inputs.
        is_first = position == (0, 0)
        gates = self.matrices(*self._gates.shape) if self._trains and not is_first else self._gates
        self.multiply(x, weights["layer"], gates, bias)
        h, new_h = self._states("iter", position, reverse, shape.sic, shape.dic)
        inner = self.matrices(shape.t if self._trains else 1, shape.mb, shape.dhc)
        inner = inner if self._trains else self.every_step(inner[0])
        cell: dict[str, Array | list[Array]] = {"h": h, "new_h": new_h, "inner": inner}
        cell["input"] = self.gates_of(gates)
        if self._trains or problem.alg.endswith("GRU"):
            cell["gate"] = self.gates_of(gates)
        if problem.alg == "VANILLA_LSTM":
            cell["c"], cell["new_c"] = self._states(
                "iter_c", position, reverse, shape.dhc, shape.dhc
            )
        if problem.with_peephole:
            cell["peephole"] = [*map(self.every_step, self.tensor("weights_peephole")[position])]
        if problem.alg.startswith("LBR"):
            cell["reset_bias"] = self.every_step(bias[3])
        if "AUGRU" in problem.alg:
            cell["attention"] = self.tensor("attention")
        layer = LayerState(position, reverse, x, cell, h, new_h, inner)
        self.add_recurrence(
            self._phases(layer, weights), cell | {"product": self.gates_of(self._product)}, reverse
        )
        for name, states in (("dst_iter", new_h), ("dst_iter_c", cell.get("new_c"))):
            if name in problem.tensors() and isinstance(states, np.ndarray):
                self.copy(states[0 if reverse else -1], self.tensor(name)[position])
        return layer

    def _states(
        self, name: str, position: tuple[int, int], reverse: bool, before: int, after: int
    ) -> tuple[Array, Array]:
        """The states before and after each step, as two overlapping views of t + 1 matrices."""
        states = self.matrices(self.shape.t + 1, self.shape.mb, max(before, after))
        first = states[-1 if reverse else 0, :, :before]
        self.copy(self.tensor(f"src_{name}")[position], first)
        if name == "iter":
            self.fake_quantize("src_iter", first)
        old, new = (states[1:], states[:-1]) if reverse else (states[:-1], states[1:])
        return old[..., :before], new[..., :after]

    def _phases(self, layer: LayerState, weights: dict[str, Weights]) -> list[Phase]:
        algorithm, recurrent, product = self.problem.alg, weights["iter"], self._product
        if algorithm == "VANILLA_RNN":
            return [
                Phase(layer.h, recurrent, product, f"{self.problem.activation.lower()}_forward")
            ]
        if self.problem.with_projection:
            rounding = "projection_forward" if self.problem.quantization else ""
            return [
                Phase(layer.h, recurrent, product, "lstm_forward", {"new_h": layer.inner}),
                Phase(layer.inner, weights["projection"], layer.new_h, rounding),
            ]
        if algorithm == "VANILLA_LSTM":
            return [Phase(layer.h, recurrent, product, "lstm_forward")]
        if algorithm.startswith("LBR"):
            return [Phase(layer.h, recurrent, product, "lbr_forward")]
        candidate = self.gates_of(product)[2]
        return [
            Phase(layer.h, recurrent.gates(0, 2), product, "gru_gates_forward"),
            Phase(layer.inner, recurrent.gates(2, 3), candidate, "gru_candidate_forward"),
        ]
