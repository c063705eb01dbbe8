"""One time step of each recurrent cell. A step returns its new state and its own backward pass.

Per-gate values are lists in oneDNN's gate order. `zx` is x @ weights_layer + bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# An array, or anything with the same arithmetic.
Matrix = Any

RELU_SLOPE = float(np.float32(0.9))


class Storage(NamedTuple):
    """How intermediate values are rounded when they are stored in a narrower type."""

    # Rounds a hidden state, or any other operand of a matrix product in the forward pass.
    state: Callable[[Matrix], Matrix] = lambda value: value
    # Rounds an LSTM's cell state, the gates that the backward pass reads, and their gradients.
    other: Callable[[Matrix], Matrix] = lambda value: value


# Stores every value without rounding.
WHOLE = Storage()


class Weights(NamedTuple):
    """The weights of one layer in one direction. Those that the cell does not use are None."""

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
    # For each matrix of a weights tensor: the product's left operand, and the product's gradient.
    products: dict[str, list[tuple[Matrix, Matrix]]]
    # For each peephole or extra bias vector: the terms whose sum over the batch is its gradient.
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

    def plus_peephole(total: Matrix, gate: int, x: Matrix) -> Matrix:
        return total if w.peephole is None else total + w.peephole[gate] * x

    i, f = (_logistic(plus_peephole(z[gate], gate, c)) for gate in (0, 1))
    g = np.tanh(z[2])
    new_c = w.storage.other(f * c + i * g)
    o, squashed = _logistic(plus_peephole(z[3], 2, new_c)), np.tanh(new_c)
    m, gates = w.storage.state(o * squashed), (i, f, g, o)

    def backward(dh: Matrix, dc: Matrix) -> Gradients:
        i, f, g, o = map(w.storage.other, gates)
        dh = dh if w.projection is None else w.storage.other(dh)
        dm = dh if w.projection is None else dh @ w.projection.T
        do = dm * squashed * o * (1 - o)
        e = plus_peephole(dc + dm * o * (1 - squashed * squashed), 2, do)
        dz = [e * g * i * (1 - i), e * c * f * (1 - f), e * i * (1 - g * g), do]
        dz = [w.storage.other(each) for each in dz]
        return Gradients(
            through(dz, w.iter),
            plus_peephole(plus_peephole(e * f, 0, dz[0]), 1, dz[1]),
            dz,
            {"weights_iter": [(h, each) for each in dz], "weights_projection": [(m, dh)]},
            {} if w.peephole is None else {"weights_peephole": [dz[0] * c, dz[1] * c, do * new_c]},
        )

    return Step(m if w.projection is None else w.storage.state(m @ w.projection), new_c, backward)


def gru(zx: list[Matrix], h: Matrix, w: Weights, attention: Matrix) -> Step:
    """One step of any of the four GRU variants. `attention` is 0 for those without attention."""
    stored = w.storage.other
    u, r = (stored(_logistic(zx[gate] + h @ w.iter[gate])) for gate in (0, 1))
    resets_first = w.reset_bias is None
    operand = w.storage.state(r * h) if resets_first else h
    product = operand @ w.iter[2] if resets_first else operand @ w.iter[2] + w.reset_bias
    n = stored(np.tanh(zx[2] + (product if resets_first else r * product)))
    kept = (1 - attention) * u

    def backward(dh: Matrix, _: Matrix) -> Gradients:
        dkept, dn = dh * (h - n), stored(dh * (1 - kept) * (1 - n * n))
        dproduct = dn if resets_first else stored(dn * r)
        doperand = dproduct @ w.iter[2].T
        dr = stored((doperand * h if resets_first else dn * product) * r * (1 - r))
        du = stored(dkept * kept * (1 - u))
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
    """Backpropagate through x @ matrix for each matrix, and return the summed gradient of x."""
    first, *rest = (each @ matrix.T for each, matrix in zip(gradients, matrices, strict=True))
    return sum(rest, first)


def _logistic(z: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh(0.5 * z)
