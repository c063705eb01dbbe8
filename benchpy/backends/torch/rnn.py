"""PyTorch's recurrent networks: the tanh cell, LSTM, and its GRU, which is linear before reset."""

from itertools import product

import torch
from torch.backends.cudnn.rnn import get_cudnn_mode

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results, gradients
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.rnn import Rnn
from benchpy.numerics.expectation import Tensors

# Each cell's operator, and oneDNN's gates in PyTorch's order.
_CELLS = {
    "VANILLA_RNN": ("rnn_tanh", [0]),
    "VANILLA_LSTM": ("lstm", [0, 1, 2, 3]),
    "LBR_GRU": ("gru", [1, 0, 2]),
}


def prepare(problem: Rnn, _: Tensors, context: Context) -> Plan:
    _require_same_meaning(problem)
    binding, shape, (operator, _gates) = (
        Binding(problem, context, is_composite=True),
        problem.shape,
        _CELLS[problem.alg],
    )
    given = {
        name: binding.tensor(name).requires_grad_(problem.is_backward)
        for name, spec in problem.forward_tensors().items()
        if spec.role.is_filled
    }
    is_packed = problem.is_backward or not problem.tensors()["weights_layer"].layout
    packed = _parameters(problem, given) if is_packed else None
    if packed and binding.is_gpu:
        _flatten(problem, packed)
    states = [name for name in ("iter", "iter_c") if f"src_{name}" in given]

    def in_time_order(steps: torch.Tensor) -> torch.Tensor:
        return steps.flip(0) if problem.direction == "right2left" else steps

    def forward() -> Results:
        first = [given[f"src_{name}"].flatten(0, 1) for name in states]
        dst, *last = getattr(torch, operator)(
            in_time_order(given["src_layer"]),
            first if operator == "lstm" else first[0],
            packed or _parameters(problem, given),
            has_biases=True,
            num_layers=shape.l,
            dropout=0,
            train=problem.prop != "FWD_I",
            bidirectional=problem.directions == 2,
            batch_first=False,
        )
        dst = torch.add(*dst.chunk(2, dim=2)) if problem.direction == "sum" else in_time_order(dst)
        stacked = (each.unflatten(0, (shape.l, -1)) for each in last)
        return {"dst_layer": dst} | {f"dst_{n}": x for n, x in zip(states, stacked, strict=True)}

    compute = gradients(forward(), given, binding) if problem.is_backward else forward
    return binding.plan(operator, compute)


def _require_same_meaning(problem: Rnn) -> None:
    shape = problem.shape
    require(problem.alg in _CELLS, "has no attention, and its GRU is linear before reset")
    is_tanh = problem.alg != "VANILLA_RNN" or problem.activation == "TANH"
    require(is_tanh, "has no logistic cell, and its relu has no slope")
    require(not problem.with_peephole, "has no peepholes")
    require(not problem.with_projection or shape.dic < shape.dhc, "projects to fewer channels only")
    require(shape.l == 1 or problem.directions == 1, "feeds each layer with both directions")
    require(shape.sic == shape.dic, "needs as many channels in the first state as in the others")


def _flatten(problem: Rnn, parameters: list[torch.Tensor]) -> None:
    """Move the parameters into one buffer, as nn.RNN does. Otherwise each call to cuDNN would."""
    shape, cell = problem.shape, _CELLS[problem.alg][0].upper()
    copies = [each.detach().clone() for each in parameters]
    sizes = (shape.dhc, shape.dic if problem.with_projection else 0, shape.l)
    mode, per_stack = get_cudnn_mode(cell), len(copies) // shape.l // problem.directions
    torch._cudnn_rnn_flatten_weight(
        copies, per_stack, shape.slc, mode, *sizes, False, problem.directions == 2
    )
    for each, copy in zip(parameters, copies, strict=True):
        each.data = copy


def _parameters(problem: Rnn, given: Results) -> list[torch.Tensor]:
    """Return, for each layer and direction, both weights, both biases and any projection."""
    gates, parameters = _CELLS[problem.alg][1], []
    for stack in product(range(problem.shape.l), range(problem.directions)):
        for name in ("weights_layer", "weights_iter"):
            parameters.append(given[name][stack][:, gates].flatten(1).T.contiguous())
        bias = given["bias"][stack]
        recurrent_bias = torch.zeros_like(bias[gates])
        if problem.alg == "LBR_GRU":
            recurrent_bias[2] = bias[3]
        parameters += [bias[gates].flatten(), recurrent_bias.flatten()]
        if problem.with_projection:
            parameters.append(given["weights_projection"][stack].T.contiguous())
    return parameters
