"""The problem for each kind of operation in a model, whichever framework describes it.

Each function returns a problem, or raises InputError with the reason why there is none.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.skipping import explained, skip_reason
from benchpy.errors import InputError
from benchpy.grammar.values import show_real
from benchpy.reference import resampling
from benchpy.replay.operands import Quantization, Sizes, Tensor, Window, keyed, promoted
from benchpy.syntax.job import read_problem
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array, is_integer, largest_finite, lowest
from benchpy.tensors.layout import Layout

LARGEST = 3.4e38
# Each algorithm that gives the same with its operands swapped.
_SWAPPED = {name: name for name in ("add", "mul", "min", "max", "eq", "ne")}
_SWAPPED |= {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
# A model's scales would make each layer another problem, and suit none of benchpy's data.
_COMMON_SCALE, _COMMON_ZERO_POINT = 0.5, 2
_IN_FLOATS = "it computes in f32, and then rounds and saturates"


class Builder:
    """Makes the problems of one operation, and notes each way in which they differ from it."""

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes

    def note(self, difference: str) -> None:
        self.notes.append(difference)

    def matmul(
        self,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None = None,
        post_ops: str = "",
        ddt: str = "",
        quantized: Mapping[str, Quantization] = {},
    ) -> Problem:
        """The operands broadcast as in numpy, where either may also be a vector."""
        b = b.at_rank(2).transposed() if len(b.dims) == 1 else b
        rank = max(2, len(a.dims), len(b.dims))
        a, b = (_batches_unexpanded(each.at_rank(rank)) for each in (a, b))
        (stag, src_strides), (wtag, weights_strides) = map(self._tag_or_strides, (a, b))
        if "s32" in (a.type, b.type):
            self.note(_IN_FLOATS)
        options = {
            "dt": f"{a.type}:{b.type}:{ddt or ('s32' if is_integer(a.type) else a.type)}",
            "stag": stag,
            "wtag": tags.ANY if b.is_constant else wtag,
            "dtag": "abx",
            "strides": _joined(src_strides, weights_strides, ""),
            "attr-post-ops": post_ops,
        }
        if is_integer(b.type) and not is_integer(a.type):
            options["attr-fpmath"] = f"{'strict' if a.type == 'f32' else a.type}:true"
        if bias:
            options |= {"bia-dt": bias.type, "bia_mask": str(bias.mask(rank))}
        return _problem("matmul", options | _quantizing(quantized), f"{a}:{b}")

    def gemm(
        self,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        activation: str = "",
        ddt: str = "",
    ) -> Problem:
        """alpha * a * b + beta * bias, and then the activation."""
        steps = [times(alpha)]
        if bias and beta and (alpha, beta) != (1, 1):
            added = f"add:{bias.type}:{bias.mask(max(2, len(a.dims), len(b.dims)))}"
            steps, bias = [times(alpha / beta), added, times(beta)], None
        post_ops = "+".join(filter(None, [*steps, activation]))
        return self.matmul(a, b, bias if beta else None, post_ops, ddt)

    def dynamic_quantization(self, src: Tensor) -> list[Problem]:
        """Find the range of a tensor, and then convert it to u8."""
        self.note("its range takes two reductions, and nothing computes the scale from them")
        flat = Tensor((prod(src.dims),), src.dtype)
        ends = [self.reduction(alg, flat, ()) for alg in ("min", "max")]
        return [*ends, self.reorder(src, src._replace(dtype="u8"), {"dst": Quantization(0, 0)})]

    def dynamic_matmul(
        self,
        a: Tensor,
        b: Tensor,
        weights: Quantization,
        bias: Tensor | None,
        activation: str = "",
    ) -> list[Problem]:
        quantized = {"src": Quantization(0, 0), "wei": weights}
        product = self.matmul(a._replace(dtype="u8"), b, bias, activation, a.type, quantized)
        return [*self.dynamic_quantization(a), product]

    def conv(
        self,
        direction: str,
        src: Tensor,
        weights: Tensor,
        window: Window,
        groups: int,
        has_bias: bool,
        deconv_outputs: Sizes = (),
        ddt: str = "",
        quantized: Mapping[str, Quantization] = {},
    ) -> Problem:
        """With `deconv_outputs` it is a transposed convolution, whose result has those sizes."""
        mb, ic, *inputs = src.dims
        oc = weights.dims[1] * groups if deconv_outputs else weights.dims[0]
        sizes = window.descriptor(inputs, deconv_outputs or window.outputs(inputs))
        # Frameworks give the result channels last if either operand has them so.
        tag = "axb" if "axb" in (self._tag(src), self._tag(weights)) else "abx"
        is_free = weights.is_constant or groups > 1 or deconv_outputs
        if is_free and not weights.is_constant:
            self.note("the weights have the tag any")
        options = {
            "dir": direction,
            "dt": f"{src.type}:{weights.type}:{ddt or src.type}",
            "bia-dt": ("f32" if quantized else src.type) if has_bias else "",
            "stag": src.tag,
            "wtag": tags.ANY if is_free else weights.tag,
            "dtag": tag,
        }
        descriptor = f"{f'g{groups}' if groups > 1 else ''}mb{mb}ic{ic}oc{oc}{sizes}"
        return _problem(
            "deconv" if deconv_outputs else "conv", options | _quantizing(quantized), descriptor
        )

    def pool(
        self, direction: str, alg: str, src: Tensor, window: Window, outputs: Sizes
    ) -> Problem:
        """A last window may overhang the padding, and an average then counts no further."""
        src = src.at_rank(len(window.kernel) + 2)
        mb, ic, *inputs = src.dims
        sizes = window.descriptor(inputs, outputs)
        if alg == "avg_p" and list(outputs) != window.outputs(inputs):
            if any([*window.left, *window.right]):
                self.note("its last windows count what lies beyond the padding")
            else:
                alg = "avg_np"
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "alg": alg}
        return _problem("pool", options, f"mb{mb}ic{ic}{sizes}")

    def adaptive_pool(self, direction: str, alg: str, src: Tensor, outputs: Sizes) -> Problem:
        pairs = list(zip(src.dims[-len(outputs) :], outputs, strict=True))
        if any(size % count for size, count in pairs):
            raise InputError("its windows differ in size")
        kernel, zeros = [size // count for size, count in pairs], [0] * len(outputs)
        window = Window(kernel, kernel, zeros, zeros, [1] * len(outputs))
        return self.pool(direction, alg, src, window, outputs)

    def bnorm(self, direction: str, src: Tensor, flags: str, eps: float) -> Problem:
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "flags": flags}
        return _problem("bnorm", options, f"{_image(src)}eps{show_real(eps)}")

    def gnorm(self, direction: str, src: Tensor, groups: int, flags: str, eps: float) -> Problem:
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "flags": flags}
        return _problem("gnorm", options, f"g{groups}{_image(src)}eps{show_real(eps)}")

    def lnorm(
        self, direction: str, src: Tensor, axes: int, scale: Tensor | None, flags: str, eps: float
    ) -> Problem:
        """It normalizes the last `axes` dimensions together."""
        if axes > 1:
            src = Tensor((*src.dims[:-axes], prod(src.dims[-axes:])), src.dtype)
        src = src.at_rank(max(2, len(src.dims)))
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "flags": flags}
        options |= {"ss_dt": scale.type if scale else "", "eps": show_real(eps)}
        return _problem("lnorm", options, str(src))

    def lrn(self, src: Tensor, size: int, alpha: float, beta: float, k: float) -> Problem:
        parameters = f"ls{size}alpha{show_real(alpha)}beta{show_real(beta)}k{show_real(k)}"
        options = {"dir": "FWD_I", "dt": src.type, "tag": self._tag(src)}
        return _problem("lrn", options, _image(src) + parameters)

    def softmax(self, direction: str, alg: str, src: Tensor, axis: int, ddt: str = "") -> Problem:
        options = {
            "dir": direction,
            "sdt": src.type,
            "ddt": ddt or src.type,
            "stag": self._tag(src),
        }
        options |= {"alg": alg, "axis": str(axis % max(1, len(src.dims)))}
        return _problem("softmax", options, str(src))

    def sdpa(
        self,
        direction: str,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        causal: str,
    ) -> Problem:
        """The keys have a row each, as frameworks store them.

        `causal` is empty, or the corner in which the diagonal of that mask lies.
        """
        query, key, value = (each.at_rank(4) for each in (query, key, value))
        tensors = {"qtag": query, "ktag": key.transposed(), "vtag": value}
        queries, keys = query.dims[2], key.dims[2]
        if causal == "bottom_right" and queries in (1, keys):
            causal = "" if queries < keys else "top_left"
        options = {"dir": direction, "dt": query.type, "mask": causal and f"causal_{causal}"}
        options |= {name: self._tag(each) for name, each in tensors.items()}
        if mask:
            sizes = mask.at_rank(4).unexpanded().dims[:3]
            smallest = "buffer" if sizes[1] > 1 else "buffer_2d" if sizes[2] > 1 else "buffer_1d"
            options |= {"mask": smallest, "mdt": query.type if is_integer(mask.type) else mask.type}
            if sizes not in ((1, 1, 1), (1, 1, queries), query.dims[:3]):
                self.note(f"its mask of {mask} has another shape")
            if is_integer(mask.type):
                self.note("its mask is added, not a condition")
            if causal:
                self.note("it has its mask, but is not causal too")
        return _problem("sdpa", options, ":".join(map(str, tensors.values())))

    def eltwise(
        self,
        direction: str,
        src: Tensor,
        alg: str,
        alpha: float = 0,
        beta: float = 0,
        post_ops: str = "",
    ) -> Problem:
        if src.type == "s32" or (is_integer(src.type) and alg not in ("relu", "clip")):
            self.note(_IN_FLOATS)
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "alg": alg}
        options |= {"alpha": show_real(alpha), "beta": show_real(beta), "attr-post-ops": post_ops}
        return _problem("eltwise", options, str(src))

    def clip(self, direction: str, src: Tensor, low: float, high: float) -> Problem:
        low, high = max(low, -LARGEST), min(high, LARGEST)
        function = ("relu", 0, 0) if (low, high) == (0, LARGEST) else ("clip", low, high)
        return self.eltwise(direction, src, *function)

    def power(self, direction: str, src: Tensor, exponent: float) -> Problem:
        function = ("square", 0, 0) if exponent == 2 else ("pow", 1, exponent)
        return self.eltwise(direction, src, *function)

    def binary(
        self,
        alg: str,
        a: Tensor,
        b: Tensor,
        ddt: str = "",
        scales: tuple[float, float] = (1, 1),
        post_ops: str = "",
    ) -> Problem:
        """Libraries expect the operand that broadcasts second, so it goes there if it can."""
        if alg in _SWAPPED and prod(a.unexpanded().dims) < prod(b.unexpanded().dims):
            alg, a, b, scales = _SWAPPED[alg], b, a, (scales[1], scales[0])
        rank = max(1, len(a.dims), len(b.dims))
        expanded = b.at_rank(rank)
        a, b = a.at_rank(rank), expanded.unexpanded()
        # The result has the sizes of an expanded operand too, so one of the two must keep them.
        if any(
            size > max(others) for size, *others in zip(expanded.dims, a.dims, b.dims, strict=True)
        ):
            b = expanded
        sizes = zip(a.dims, a.unexpanded().dims, b.dims, strict=True)
        a = a.unexpanded() if all(size in others for size, *others in sizes) else a
        (first_tag, first_strides), (second_tag, second_strides) = map(self._tag_or_strides, (a, b))
        ddt = ddt or promoted(a.type, b.type)
        if is_integer(ddt) and ("s32" in (a.type, b.type) or alg in ("add", "sub", "mul", "div")):
            self.note(_IN_FLOATS)
        factors = zip(("src", "src1"), scales, strict=True)
        options = {
            "sdt": f"{a.type}:{b.type}",
            "ddt": ddt,
            "stag": f"{first_tag or 'abx'}:{second_tag or tags.ANY}",
            "strides": _joined(first_strides, second_strides, ""),
            "alg": alg,
            "attr-scales": "+".join(f"{n}:common:{show_real(x)}" for n, x in factors if x != 1),
            "attr-post-ops": post_ops,
        }
        return _problem("binary", options, f"{a}:{b}")

    def select(self, condition: Tensor, a: Tensor, b: Tensor) -> Problem:
        dims = np.broadcast_shapes(condition.dims, a.dims, b.dims)
        if prod(a.dims) != prod(dims) or prod(condition.dims) != prod(dims):
            self.note("its condition and first operand are whole, where they broadcast")
        return self.binary("select", a if a.dims == dims else Tensor(dims, a.dtype), b)

    def reduction(self, alg: str, src: Tensor, axes: Sizes, p: float = 1, ddt: str = "") -> Problem:
        """No `axes` stand for all."""
        rank = len(src.dims)
        reduced = {each % max(1, rank) for each in axes} or set(range(rank))
        sizes = tuple(1 if dim in reduced else n for dim, n in enumerate(src.dims))
        dst = Tensor(sizes, ddt or src.dtype)
        if dst.dims == src.dims:
            return self.of_single_terms(alg, src, p, dst.dtype)
        if src.type == "s32" or (is_integer(dst.type) and alg not in ("min", "max")):
            self.note(_IN_FLOATS)
        options = {"sdt": src.type, "ddt": dst.type, "stag": self._tag(src), "alg": alg}
        return _problem("reduction", options | {"p": show_real(p)}, f"{src}:{dst}")

    def of_single_terms(self, alg: str, src: Tensor, p: float, ddt: str = "") -> Problem:
        """A reduction along no axis."""
        if alg == "norm_lp_sum":
            return self.eltwise("FWD_I", src, "abs")
        if alg == "norm_lp_power_p_sum":
            return self.power("FWD_I", src, p)
        return self.reorder(src, Tensor(src.dims, ddt or src.dtype))

    def prelu(self, direction: str, src: Tensor, weights: Tensor) -> Problem:
        weights = weights.at_rank(len(src.dims)).unexpanded()
        options = {"dir": direction, "sdt": f"{src.type}:{weights.type}"}
        return _problem("prelu", options | {"stag": f"{self._tag(src)}:any"}, f"{src}:{weights}")

    def resampling(
        self, direction: str, alg: str, src: Tensor, positions: Sequence[Array]
    ) -> Problem:
        """`positions` says for each spatial axis where among the inputs each output lies."""
        for size, given in zip(src.dims[2:], positions, strict=True):
            if alg == "nearest":
                own = resampling.nearest(size, len(given)).inputs[0]
            else:
                own = resampling.positions(size, len(given))
            if not np.allclose(given.clip(0, size - 1), own, 0, 1e-6):
                self.note("its outputs lie at oneDNN's positions, which differ by up to a pixel")
        options = {"dir": direction, "sdt": src.type, "ddt": src.type, "tag": self._tag(src)}
        outputs = keyed("o", list(map(len, positions)))
        return _problem("resampling", options | {"alg": alg}, _image(src) + outputs)

    def cast(self, src: Tensor, dst: Tensor) -> Problem:
        is_narrower = largest_finite(dst.type) < largest_finite(src.type)
        if is_integer(dst.type) and (is_narrower or lowest(dst.type) > lowest(src.type)):
            self.note("it rounds and saturates, where a cast cuts off bits")
        return self.reorder(src, dst)

    def reorder(
        self, src: Tensor, dst: Tensor, quantized: Mapping[str, Quantization] = {}
    ) -> Problem:
        if src.at_rank(len(dst.dims)).dims != dst.dims or 0 in src.strides:
            self.note("its source is whole, where a copy repeats values")
            src = Tensor(dst.dims, src.dtype)
        src = src.at_rank(len(dst.dims))
        (stag, src_strides), (dtag, dst_strides) = map(self._tag_or_strides, (src, dst))
        options = {"sdt": src.type, "ddt": dst.type, "stag": stag, "dtag": dtag}
        options |= {"strides": _joined(src_strides, dst_strides)} | _quantizing(quantized)
        return _problem("reorder", options, str(dst))

    def concat(self, sources: Sequence[Tensor], axis: int) -> Problem:
        sources = [each for each in sources if prod(each.dims)]
        if not sources:
            raise InputError("its tensors are empty, or too many for the trace to list")
        options = {"sdt": sources[0].type, "ddt": sources[0].type}
        options |= {
            "stag": ":".join(map(self._tag, sources)),
            "axis": str(axis % len(sources[0].dims)),
        }
        return _problem("concat", options, ":".join(map(str, sources)))

    def rnn(
        self,
        alg: str,
        src: Tensor,
        hidden: int,
        layers: int,
        direction: str,
        activation: str = "TANH",
        has_peephole: bool = False,
        outputs: int = 0,
    ) -> Problem:
        """src is steps x batch x channels. Other `outputs` than `hidden` come from a projection."""
        (steps, mb, channels), outputs = src.dims, outputs or hidden
        if layers > 1 and (direction == "concat" or channels != outputs):
            raise InputError("its layers differ in their numbers of inputs")
        options = {"cfg": src.type, "alg": alg, "direction": direction}
        options["activation"] = activation if alg == "VANILLA_RNN" else ""
        options |= {"with-peephole": str(has_peephole), "with-projection": str(outputs != hidden)}
        sizes = f"sic{outputs}slc{channels}dhc{hidden}dic{outputs}"
        return _problem("rnn", options, f"l{layers}t{steps}mb{mb}{sizes}")

    def _tag(self, tensor: Tensor) -> str:
        if not tensor.is_dense:
            self.note("its tensors have no gaps or repeats, because the driver takes no strides")
        return tensor.tag

    def _tag_or_strides(self, tensor: Tensor) -> tuple[str, str]:
        if not tensor.is_dense:
            with suppress(InputError):  # Raised if the elements overlap.
                Layout.from_strides(tensor.strides, tensor.dims)
                return "", "x".join(map(str, tensor.strides))
        return self._tag(tensor), ""


def times(factor: float) -> str:
    """The post-op that multiplies, if there is anything to do."""
    return "" if factor == 1 else f"linear:{show_real(factor)}"


def _quantizing(quantized: Mapping[str, Quantization]) -> dict[str, str]:
    """The options for the scales and zero points of tensors, by benchdnn's names of those."""

    def entry(name: str, mask: int, common: float, dtype: str, groups: str) -> str:
        return (
            f"{name}:{mask}:{dtype}:{groups}".rstrip(":")
            if mask
            else f"{name}:common:{common}:{dtype}"
        )

    scales, zero_points = [], []
    for name, each in quantized.items():
        if each.scales is not None:
            scales.append(entry(name, each.scales, _COMMON_SCALE, each.scales_type, each.groups))
        if each.zero_points is not None:
            dtype = each.zero_points_type
            zero_points.append(
                entry(name, each.zero_points, _COMMON_ZERO_POINT, dtype, each.groups)
            )
    return {"attr-scales": "+".join(scales), "attr-zero-points": "+".join(zero_points)}


def _problem(driver: str, options: dict[str, str], descriptor: str) -> Problem:
    words = (f"--{name}={text}" for name, text in options.items() if text)
    problem = read_problem([f"--{driver}", *words, descriptor], validates=True)
    if reason := skip_reason(problem):
        raise InputError(explained(reason, problem))
    if not all(prod(spec.shape) for spec in problem.tensors().values()):
        raise InputError("its tensors are empty")
    return problem


def _batches_unexpanded(matrices: Tensor) -> Tensor:
    return matrices.unexpanded() if all(matrices.strides[-2:]) else matrices


def _joined(*strides: str) -> str:
    return ":".join(strides) if any(strides) else ""


def _image(tensor: Tensor) -> str:
    mb, ic, *spatial = tensor.dims
    return f"mb{mb}ic{ic}{keyed('i', spatial)}"
