"""Plans the backward pass of a recurrent network: first the time steps, then the products that sum
over all of them."""

import numpy as np

from benchpy.backends.native.common.kernels import ceil_div
from benchpy.backends.native.matmul.instructions import BF16_PAIRS
from benchpy.backends.native.rnn.forward import Forward, LayerState
from benchpy.backends.native.rnn.planner import Phase, RnnPlanner, Weights, all_rows
from benchpy.backends.protocol import Context
from benchpy.drivers.rnn import Rnn
from benchpy.tensors.dtypes import Array, numpy_type


class Backward(RnnPlanner):
    def __init__(self, problem: Rnn, context: Context) -> None:
        super().__init__(problem, context)
        names = [n for n in ("layer", "iter", "projection") if f"weights_{n}" in problem.tensors()]
        # Request the weights before the forward pass does, so that those with the tag `any` get
        # this pass's layout.
        self._weights = {name: self.weights(f"weights_{name}", transposed=True) for name in names}
        forward = Forward(problem, context)
        forward.program.plan("", *forward.calls).run()

        shape, self._adds = self.shape, problem.flags != "O"
        self._delta = self.matrices(shape.t, shape.mb, problem.gates * shape.dhc)
        # The gradients of the recurrent products differ only if they are linear before reset.
        self._iter_delta = self._delta
        if problem.alg.startswith("LBR"):
            self._iter_delta = self.matrices(*self._delta.shape)
        if self._weights["layer"][0][0].instruction is BF16_PAIRS:
            most = shape.t * shape.mb * max(problem.gates * shape.dhc, shape.dic)
            self._rounded = self.program.floats(ceil_div(most, 2)).view(numpy_type("bf16"))
        self._ones = self.program.floats(max(shape.t * shape.mb, shape.dhc))
        self._ones.fill(1)
        between = self.matrices(shape.t, shape.mb, shape.slc)
        for direction, stack in enumerate(forward.stacks):
            first = direction * shape.dic if problem.direction == "concat" else 0
            diff_output = self.tensor("diff_dst_layer")[..., first : first + shape.dic]
            for layer in reversed(stack):
                self._layer(layer, diff_output)
                is_bottom = layer is stack[0]
                diff_output = self.tensor("diff_src_layer") if is_bottom else between
                inputs = self._of(layer, "layer").stacked()
                self.multiply(self._delta, inputs, diff_output, adds=is_bottom and direction > 0)

    def _of(self, layer: LayerState, name: str) -> Weights:
        return self._weights[name][layer.position[0]][layer.position[1]]

    def _layer(self, layer: LayerState, diff_output: Array) -> None:
        problem, shape, position = self.problem, self.shape, layer.position
        dh = self.matrices(shape.mb, max(shape.sic, shape.dic))
        self.copy(self.tensor("diff_dst_iter")[position], dh[:, : shape.dic])
        own: dict[str, Array] = {"diff_output": diff_output, "dh": self.every_step(dh)}
        if problem.alg == "VANILLA_LSTM":
            own["dc"] = self.every_step(self.matrices(shape.mb, shape.dhc))
            self.copy(self.tensor("diff_dst_iter_c")[position], own["dc"][0])
        if problem.with_projection:
            own["total_dh"] = self.matrices(shape.t, shape.mb, shape.dic)
        if "AUGRU" in problem.alg:
            own["attention_terms"] = self.matrices(shape.t, shape.mb, shape.dhc)
        gated = {"delta": self._delta}
        if problem.alg.startswith("LBR"):
            gated["iter_delta"] = self._iter_delta
        if problem.with_peephole:
            gated["peephole_terms"] = self.matrices(shape.t, shape.mb, 3 * shape.dhc)
        phases = self._phases(layer, own)
        cell = layer.cell | own | {name: self.gates_of(each) for name, each in gated.items()}
        # A step has as many columns as its output. Its input can have another size only if there is
        # a single step, and that step has no product.
        back, *others = phases
        own_columns = back._replace(b=back.b._replace(columns=shape.dic))
        self.add_recurrence([own_columns, *others], cell, not layer.reverse)

        self.multiply(back.a[-1 if layer.reverse else 0], back.b, dh, adds=back.adds)
        self.copy(dh[:, : shape.sic], self.tensor("diff_src_iter")[position])
        if "dc" in own:
            self.copy(own["dc"][0], self.tensor("diff_src_iter_c")[position])
        self._sum_over_steps(layer, own | gated)

    def _phases(self, layer: LayerState, own: dict[str, Array]) -> list[Phase]:
        """The first phase's product takes the gradient one step back."""
        problem, recurrent, dh = self.problem, self._of(layer, "iter"), own["dh"]
        back = Phase(self._iter_delta, recurrent.stacked(), dh, "", lag=1)
        if problem.alg == "VANILLA_RNN":
            return [back._replace(function=f"{problem.activation.lower()}_backward")]
        if problem.alg.startswith("LBR"):
            return [back._replace(function="lbr_backward", adds=True)]
        if problem.alg == "VANILLA_LSTM" and not problem.with_projection:
            return [back._replace(function="lstm_backward")]
        product = self.every_step(self.matrices(self.shape.mb, self.shape.dhc))
        if problem.with_projection:
            zeros = self.every_step(self.program.zeros(self.shape.dhc))
            operands: dict[str, Array | list[Array]] = {"diff_output": zeros, "dh": product}
            return [
                back._replace(function="projection_backward"),
                Phase(
                    own["total_dh"],
                    self._of(layer, "projection"),
                    product,
                    "lstm_backward",
                    operands,
                ),
            ]
        gates, candidate = np.split(self._delta, [2 * self.shape.dhc], axis=-1)
        return [
            Phase(
                gates,
                recurrent.gates(0, 2).stacked(),
                dh,
                "gru_candidate_backward",
                adds=True,
                lag=1,
            ),
            Phase(
                candidate,
                recurrent.gates(2, 3),
                product,
                "gru_gates_backward",
                {"product": [product]},
            ),
        ]

    def _sum_over_steps(self, layer: LayerState, found: dict[str, Array]) -> None:
        def gradient(name: str) -> Array:
            return np.asarray(self.tensor(f"diff_{name}")[layer.position])

        def as_matrix(name: str) -> Array:
            return gradient(name).reshape(len(gradient(name)), -1)

        algorithm, split = self.problem.alg, 2 * self.shape.dhc
        self._outer_products(layer.x, self._delta, as_matrix("weights_layer"))
        recurrent = as_matrix("weights_iter")
        if algorithm in ("VANILLA_GRU", "VANILLA_AUGRU"):
            self._outer_products(layer.h, self._delta[..., :split], recurrent[:, :split])
            self._outer_products(layer.inner, self._delta[..., split:], recurrent[:, split:])
        else:
            self._outer_products(layer.h, self._iter_delta, recurrent)
        self._column_sums(self._delta, gradient("bias"))
        if algorithm.startswith("LBR"):
            self._column_sums(self._iter_delta[..., split:], gradient("bias")[3])
        if "total_dh" in found:
            self._outer_products(layer.inner, found["total_dh"], gradient("weights_projection"))
        if "peephole_terms" in found:
            self._column_sums(found["peephole_terms"], gradient("weights_peephole"))
        if "attention_terms" in found:
            ones = self._ones[: self.shape.dhc, None]
            self.multiply(found["attention_terms"], ones, self.tensor("diff_attention"))

    def _outer_products(self, inputs: Array, gradients: Array, total: Array) -> None:
        rows = all_rows(gradients)
        if self._weights["layer"][0][0].instruction is BF16_PAIRS:
            rounded = self._rounded[: rows.size].reshape(rows.shape)
            self.copy(rows, rounded)
            rows = rounded
        self.multiply(all_rows(inputs).T, rows, total, adds=self._adds)

    def _column_sums(self, terms: Array, total: Array) -> None:
        rows = all_rows(terms)
        ones = self._ones[None, : len(rows)]
        self.multiply(ones, rows, total.reshape(1, -1), adds=self._adds)
