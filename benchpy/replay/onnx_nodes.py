"""Translates ONNX's operators into problems for inference."""

from collections.abc import Callable
from math import prod
from typing import Any

import onnx

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.onnx_shapes import Shapes
from benchpy.replay.operands import Tensor, Window
from benchpy.replay.operations import Builder

_FORWARD = "FWD_I"
_LARGEST = 3.4e38
# Each function's algorithm, alpha and beta. The node's attributes of those names replace the two.
_FUNCTIONS: dict[str, tuple[str, float, float]] = {
    **{
        x: (x.lower(), 0, 0) for x in ("Relu", "Tanh", "Exp", "Log", "Sqrt", "Abs", "Mish", "Round")
    },
    "Sigmoid": ("logistic", 0, 0),
    "Neg": ("linear", -1, 0),
    "Reciprocal": ("pow", 1, -1),
    "LeakyRelu": ("relu", 0.01, 0),
    "Elu": ("elu", 1, 0),
    "Softplus": ("soft_relu", 1, 0),
    "Swish": ("swish", 1, 0),
    "HardSigmoid": ("hardsigmoid", 0.2, 0.5),
    "HardSwish": ("hardswish", 1 / 6, 0.5),
}
_BINARY = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")}
_BINARY |= {"Sum": "add", "Equal": "eq", "Less": "lt", "Greater": "gt"}
_BINARY |= {"LessOrEqual": "le", "GreaterOrEqual": "ge"}
# Each one's algorithm and power.
_REDUCTIONS = {f"Reduce{name}": (name.lower(), 1) for name in ("Sum", "Mean", "Max", "Min")}
_REDUCTIONS |= {"ReduceProd": ("mul", 1), "ReduceSumSquare": ("norm_lp_power_p_sum", 2)}
_REDUCTIONS |= {"ReduceL1": ("norm_lp_sum", 1), "ReduceL2": ("norm_lp_sum", 2)}
_CELLS = {"LSTM": "VANILLA_LSTM", "GRU": "VANILLA_GRU", "RNN": "VANILLA_RNN"}


class Node(Builder):
    def __init__(self, node: onnx.NodeProto, shapes: Shapes) -> None:
        super().__init__()
        self.kind, self._node, self._shapes = node.op_type, node, shapes

    def problem(self) -> Problem:
        try:
            return RULES[self.kind](self)
        except InputError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise InputError("its inputs or attributes are not the usual ones") from None

    def _input(self, position: int = 0) -> Tensor:
        return self._shapes.tensor(self._node.input[position])

    def _optional(self, position: int) -> Tensor | None:
        return self._input(position) if any(self._node.input[position : position + 1]) else None

    def _output(self) -> Tensor:
        return self._shapes.tensor(self._node.output[0])

    def _attribute(self, name: str, default: Any = None) -> Any:
        found = (onnx.helper.get_attribute_value(x) for x in self._node.attribute if x.name == name)
        return next(found, default)

    def _setting(self, name: str, position: int, default: Any) -> Any:
        """A value that older versions give as an attribute, and newer ones as an input."""
        if not self._optional(position):
            return self._attribute(name, default)
        if (values := self._shapes.values.get(self._node.input[position])) is None:
            raise InputError(f"its {name} is not known before the model runs")
        return values.tolist() if isinstance(default, list) else values.item()

    def _window(self, kernel: list[int], inputs: Tensor, outputs: Tensor) -> Window:
        """The right padding follows from the sizes, whichever way the node pads and rounds."""
        ones = [1] * len(kernel)
        strides, dilations = self._attribute("strides", ones), self._attribute("dilations", ones)
        axes = zip(inputs.dims[2:], outputs.dims[2:], kernel, strides, dilations, strict=True)
        totals = [(o - 1) * s + (k - 1) * d + 1 - i for i, o, k, s, d in axes]
        left = self._attribute("pads", [0] * len(kernel))[: len(kernel)]
        if (mode := self._attribute("auto_pad", b"")).startswith(b"SAME"):
            left = [(max(0, total) + (mode == b"SAME_LOWER")) // 2 for total in totals]
        right = [total - first for total, first in zip(totals, left, strict=True)]
        return Window(kernel, strides, left, right, dilations)

    def _matmul(self) -> Problem:
        a, b = self._input(0), self._input(1)
        a = a.transposed() if self._attribute("transA") else a
        b = b.transposed() if self._attribute("transB") else b
        return self.matmul(a, b, self._optional(2) if self.kind == "Gemm" else None)

    def _conv(self) -> Problem:
        src, weights, dst, is_plain = (
            self._input(),
            self._input(1),
            self._output(),
            self.kind == "Conv",
        )
        window = self._window(list(weights.dims[2:]), *((src, dst) if is_plain else (dst, src)))
        common = (src, weights, window, self._attribute("group", 1), bool(self._optional(2)))
        return self.conv(_FORWARD, *common, () if is_plain else dst.dims[2:])

    def _pool(self) -> Problem:
        src, alg = self._input(), "avg_p" if self._attribute("count_include_pad") else "avg_np"
        kernel = self._attribute("kernel_shape", list(src.dims[2:]))
        window = self._window(kernel, src, self._output())
        return self.pool(_FORWARD, "max" if "Max" in self.kind else alg, src, window, False)

    def _resize(self) -> Problem:
        src, dst, mode = self._input(), self._output(), self._attribute("mode", b"nearest").decode()
        if mode == "cubic" or src.dims[:2] != dst.dims[:2]:
            raise InputError("it is cubic, or resizes more than the spatial axes")
        self.assumptions.append("oneDNN's positions for a resizing, which may differ by a pixel")
        return self.resampling(_FORWARD, mode.removeprefix("bi"), src, dst.dims[2:])

    def _batch_norm(self) -> Problem:
        return self.bnorm(_FORWARD, self._input(), "GCH", self._attribute("epsilon", 1e-5))

    def _group_norm(self) -> Problem:
        src, eps = self._input(), self._attribute("epsilon", 1e-5)
        return self.gnorm(_FORWARD, src, self._attribute("num_groups", src.dims[1]), "CH", eps)

    def _layer_norm(self) -> Problem:
        src, eps = self._input(), self._attribute("epsilon", 1e-5)
        flags = "C" + "H" * bool(self._optional(2)) + "M" * (self.kind != "LayerNormalization")
        axes = len(src.dims) - self._attribute("axis", -1) % len(src.dims)
        return self.lnorm(_FORWARD, src, axes, self._input(1), flags, eps)

    def _lrn(self) -> Problem:
        defaults = {"size": None, "alpha": 1e-4, "beta": 0.75, "bias": 1}
        return self.lrn(self._input(), *(self._attribute(*each) for each in defaults.items()))

    def _softmax(self) -> Problem:
        src, is_old = self._input(), self._shapes.opset < 13
        axis = self._attribute("axis", 1 if is_old else -1) % len(src.dims)
        if is_old:  # These take all dimensions from the axis on together.
            src = Tensor((*src.dims[:axis], prod(src.dims[axis:])), src.dtype)
        return self.softmax(_FORWARD, self.kind.upper(), src, axis)

    def _attention(self) -> Problem:
        tensors = [self._input(position) for position in range(3)]
        if len(tensors[0].dims) == 3:  # The heads lie side by side in the last dimension.
            heads = map(self._attribute, ("q_num_heads", "kv_num_heads", "kv_num_heads"))
            tensors = [
                Tensor((*x.dims[:2], count, x.dims[2] // count), x.dtype).permuted([0, 2, 1, 3])
                for x, count in zip(tensors, heads, strict=True)
            ]
        if self._optional(4):
            raise InputError("it keeps a cache of keys")
        query, key, value = tensors
        return self.sdpa(
            _FORWARD, query, key, value, self._optional(3), self._attribute("is_causal", 0)
        )

    def _recurrent(self) -> Problem:
        alg = "LBR_GRU" if self._attribute("linear_before_reset") else _CELLS[self.kind]
        src = self._input().permuted([1, 0, 2] if self._attribute("layout") else [0, 1, 2])
        both_ways = self._attribute("direction") == b"bidirectional"
        return self.rnn(alg, src, self._input(2).dims[-1], 1, both_ways)

    def _function(self) -> Problem:
        alg, alpha, beta = _FUNCTIONS[self.kind]
        parameters = self._attribute("alpha", alpha), self._attribute("beta", beta)
        return self.eltwise(_FORWARD, self._input(), alg, *parameters)

    def _gelu(self) -> Problem:
        alg = "gelu_tanh" if self._attribute("approximate") == b"tanh" else "gelu_erf"
        return self.eltwise(_FORWARD, self._input(), alg)

    def _clip(self) -> Problem:
        low, high = self._setting("min", 1, -_LARGEST), self._setting("max", 2, _LARGEST)
        return self.eltwise(
            _FORWARD, self._input(), "clip", max(low, -_LARGEST), min(high, _LARGEST)
        )

    def _power(self) -> Problem:
        exponent = self._setting("exponent", 1, 1)
        return self.eltwise(
            _FORWARD, self._input(), *(("square",) if exponent == 2 else ("pow", 1, exponent))
        )

    def _binary(self) -> Problem:
        if len(self._node.input) != 2:
            raise InputError("it does not have two operands")
        return self.binary(_BINARY[self.kind], self._input(0), self._input(1), self._output().type)

    def _where(self) -> Problem:
        dst = self._output()
        if self._input(0).dims != dst.dims or self._input(1).dims != dst.dims:
            self.assumptions.append("a whole condition and first operand where those broadcast")
        return self.binary("select", dst, self._input(2))

    def _prelu(self) -> Problem:
        return self.prelu(_FORWARD, self._input(0), self._input(1))

    def _reduction(self) -> Problem:
        alg, p = _REDUCTIONS[self.kind]
        axes = self._setting("axes", 1, [])
        if not axes and self._attribute("noop_with_empty_axes"):
            return self._cast()
        return self.reduction(alg, self._input(), axes, p)

    def _transpose(self) -> Problem:
        src = self._input()
        order = self._attribute("perm", range(len(src.dims))[::-1])
        return self.reorder(src.permuted(order), self._output())

    def _cast(self) -> Problem:
        return self.reorder(self._input(), self._output())

    def _concat(self) -> Problem:
        return self.concat(
            list(map(self._input, range(len(self._node.input)))), self._attribute("axis")
        )


RULES: dict[str, Callable[[Node], Problem]] = {
    **dict.fromkeys(("MatMul", "Gemm", "MatMulInteger"), Node._matmul),
    **dict.fromkeys(("Conv", "ConvTranspose"), Node._conv),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), Node._pool),
    **dict.fromkeys(("Resize", "Upsample"), Node._resize),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), Node._group_norm),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), Node._layer_norm),
    **dict.fromkeys(("Softmax", "LogSoftmax"), Node._softmax),
    **dict.fromkeys(_CELLS, Node._recurrent),
    **dict.fromkeys(_FUNCTIONS, Node._function),
    **dict.fromkeys(_BINARY, Node._binary),
    **dict.fromkeys(_REDUCTIONS, Node._reduction),
    "BatchNormalization": Node._batch_norm,
    "LRN": Node._lrn,
    "Attention": Node._attention,
    "Gelu": Node._gelu,
    "Clip": Node._clip,
    "Pow": Node._power,
    "Where": Node._where,
    "PRelu": Node._prelu,
    "Transpose": Node._transpose,
    "Cast": Node._cast,
    "Concat": Node._concat,
}
