"""One time step of each recurrent cell. A step returns its new state and its own backward pass.

Everything per gate is a list in oneDNN's gate order. `zx` is x @ weights_layer + bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# An array, or anything with the same arithmetic.
Matrix = Any

RELU_SLOPE = float(np.float32(0.9))


class Storage(NamedTuple):
    """What becomes of a value that is kept for later, in a type narrower than the arithmetic's."""

    # A state, or what else a matrix product takes in the forward pass.
    state: Callable[[Matrix], Matrix] = lambda value: value
    # An LSTM's cell state, the gates that the backward pass reads, and their gradients.
    other: Callable[[Matrix], Matrix] = lambda value: value


WHOLE = Storage()


class Weights(NamedTuple):
    """Of one layer and direction. What a cell lacks is None."""

    iter: list[Matrix]
    peephole: Matrix
    projection: Matrix
    # The bias inside a linear-before-reset cell's reset gate.
    reset_bias: Matrix
    storage: Storage = WHOLE


class Gradients(NamedTuple):
    h: Matrix
    c: Matrix
    zx: list[Matrix]
    # For each matrix of a weights tensor: what it multiplied, and the gradient of that product.
    products: dict[str, list[tuple[Matrix, Matrix]]]
    # For each further vector of a tensor: the terms that add up over the batch to its gradient.
    sums: dict[str, list[Matrix]]
    attention: Matrix = None


class Step(NamedTuple):
    h: Matrix
    c: Matrix
    backward: Callable[[Matrix, Matrix], Gradients]


def vanilla(activation: str, zx: list[Matrix], h: Matrix, w: Weights) -> Step:
    z = zx[0] + h @ w.iter[0]
    if activation == "RELU":
        slope = RELU_SLOPE + (1 - RELU_SLOPE) * np.heaviside(z, 0)
        new = z * slope
    else:
        new = np.tanh(z) if activation == "TANH" else _logistic(z)
        gate = w.storage.other(new)
        slope = 1 - gate * gate if activation == "TANH" else gate * (1 - gate)

    def backward(dh: Matrix, _: Matrix) -> Gradients:
        dz = w.storage.other(dh * slope)
        return Gradients(dz @ w.iter[0].T, None, [dz], {"weights_iter": [(h, dz)]}, {})

    return Step(w.storage.state(new), None, backward)


def lstm(zx: list[Matrix], h: Matrix, c: Matrix, w: Weights) -> Step:
    z = [each + h @ matrix for each, matrix in zip(zx, w.iter, strict=True)]
    peephole = [0, 0, 0] if w.peephole is None else w.peephole
    i, f, g = _logistic(z[0] + peephole[0] * c), _logistic(z[1] + peephole[1] * c), np.tanh(z[2])
    new_c = w.storage.other(f * c + i * g)
    o, squashed = _logistic(z[3] + peephole[2] * new_c), np.tanh(new_c)
    m, gates = w.storage.state(o * squashed), (i, f, g, o)

    def backward(dh: Matrix, dc: Matrix) -> Gradients:
        i, f, g, o = map(w.storage.other, gates)
        dh = dh if w.projection is None else w.storage.other(dh)
        dm = dh if w.projection is None else dh @ w.projection.T
        do = dm * squashed * o * (1 - o)
        e = dc + dm * o * (1 - squashed * squashed) + do * peephole[2]
        dz = [e * g * i * (1 - i), e * c * f * (1 - f), e * i * (1 - g * g), do]
        dz = [w.storage.other(each) for each in dz]
        return Gradients(
            through(dz, w.iter),
            e * f + dz[0] * peephole[0] + dz[1] * peephole[1],
            dz,
            {"weights_iter": [(h, each) for each in dz], "weights_projection": [(m, dh)]},
            {"weights_peephole": [dz[0] * c, dz[1] * c, do * new_c]},
        )

    return Step(m if w.projection is None else w.storage.state(m @ w.projection), new_c, backward)


def gru(zx: list[Matrix], h: Matrix, w: Weights, attention: Matrix) -> Step:
    """All four GRUs. Without attention, `attention` is 0."""
    keep = w.storage.other
    u, r = (keep(_logistic(zx[gate] + h @ w.iter[gate])) for gate in (0, 1))
    resets_first = w.reset_bias is None
    operand = w.storage.state(r * h) if resets_first else h
    product = operand @ w.iter[2] if resets_first else operand @ w.iter[2] + w.reset_bias
    n = keep(np.tanh(zx[2] + (product if resets_first else r * product)))
    kept = (1 - attention) * u

    def backward(dh: Matrix, _: Matrix) -> Gradients:
        dkept, dn = dh * (h - n), keep(dh * (1 - kept) * (1 - n * n))
        dproduct = dn if resets_first else keep(dn * r)
        doperand = dproduct @ w.iter[2].T
        dr = keep((doperand * h if resets_first else dn * product) * r * (1 - r))
        du = keep(dkept * kept * (1 - u))
        direct = dh * kept + (doperand * r if resets_first else doperand)
        return Gradients(
            direct + through([du, dr], w.iter[:2]),
            None,
            [du, dr, dn],
            {"weights_iter": [(h, du), (h, dr), (operand, dproduct)]},
            {} if resets_first else {"bias": [dproduct]},
            -(dkept * u).sum(axis=1),
        )

    return Step(w.storage.state(kept * h + (1 - kept) * n), None, backward)


def through(gradients: list[Matrix], matrices: list[Matrix]) -> Matrix:
    """The gradient of what each of the matrices multiplied."""
    first, *rest = (each @ matrix.T for each, matrix in zip(gradients, matrices, strict=True))
    return sum(rest, first)


def _logistic(z: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh(0.5 * z)
