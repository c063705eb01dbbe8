"""One time step of each recurrent cell. A step returns its new state and its own backward pass.

Everything per gate is a list in oneDNN's gate order. `zx` is x @ weights_layer + bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# An array, or anything with the same arithmetic.
Matrix = Any

RELU_SLOPE = float(np.float32(0.9))


class Weights(NamedTuple):
    """Of one layer and direction. What a cell lacks is None."""

    iter: list[Matrix]
    peephole: Matrix
    projection: Matrix
    # The bias inside a linear-before-reset cell's reset gate.
    reset_bias: Matrix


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
        slope = 1 - new * new if activation == "TANH" else new * (1 - new)

    def backward(dh: Matrix, _: Matrix) -> Gradients:
        dz = dh * slope
        return Gradients(dz @ w.iter[0].T, None, [dz], {"weights_iter": [(h, dz)]}, {})

    return Step(new, None, backward)


def lstm(zx: list[Matrix], h: Matrix, c: Matrix, w: Weights) -> Step:
    z = [each + h @ matrix for each, matrix in zip(zx, w.iter, strict=True)]
    peephole = [0, 0, 0] if w.peephole is None else w.peephole
    i, f, g = _logistic(z[0] + peephole[0] * c), _logistic(z[1] + peephole[1] * c), np.tanh(z[2])
    new_c = f * c + i * g
    o, squashed = _logistic(z[3] + peephole[2] * new_c), np.tanh(new_c)
    m = o * squashed

    def backward(dh: Matrix, dc: Matrix) -> Gradients:
        dm = dh if w.projection is None else dh @ w.projection.T
        do = dm * squashed * o * (1 - o)
        e = dc + dm * o * (1 - squashed * squashed) + do * peephole[2]
        dz = [e * g * i * (1 - i), e * c * f * (1 - f), e * i * (1 - g * g), do]
        return Gradients(
            through(dz, w.iter),
            e * f + dz[0] * peephole[0] + dz[1] * peephole[1],
            dz,
            {"weights_iter": [(h, each) for each in dz], "weights_projection": [(m, dh)]},
            {"weights_peephole": [dz[0] * c, dz[1] * c, do * new_c]},
        )

    return Step(m if w.projection is None else m @ w.projection, new_c, backward)


def gru(zx: list[Matrix], h: Matrix, w: Weights, attention: Matrix) -> Step:
    """All four GRUs. Without attention, `attention` is 0."""
    u, r = (_logistic(zx[gate] + h @ w.iter[gate]) for gate in (0, 1))
    resets_first = w.reset_bias is None
    operand = r * h if resets_first else h
    product = operand @ w.iter[2] if resets_first else operand @ w.iter[2] + w.reset_bias
    n = np.tanh(zx[2] + (product if resets_first else r * product))
    kept = (1 - attention) * u

    def backward(dh: Matrix, _: Matrix) -> Gradients:
        dkept, dn = dh * (h - n), dh * (1 - kept) * (1 - n * n)
        dproduct = dn if resets_first else dn * r
        doperand = dproduct @ w.iter[2].T
        dr = (doperand * h if resets_first else dn * product) * r * (1 - r)
        du = dkept * kept * (1 - u)
        direct = dh * kept + (doperand * r if resets_first else doperand)
        return Gradients(
            direct + through([du, dr], w.iter[:2]),
            None,
            [du, dr, dn],
            {"weights_iter": [(h, du), (h, dr), (operand, dproduct)]},
            {} if resets_first else {"bias": [dproduct]},
            -(dkept * u).sum(axis=1),
        )

    return Step(kept * h + (1 - kept) * n, None, backward)


def through(gradients: list[Matrix], matrices: list[Matrix]) -> Matrix:
    """The gradient of what each of the matrices multiplied."""
    first, *rest = (each @ matrix.T for each, matrix in zip(gradients, matrices, strict=True))
    return sum(rest, first)


def _logistic(z: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh(0.5 * z)
