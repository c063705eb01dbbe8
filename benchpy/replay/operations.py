"""The problem for each kind of operation in a model, whichever framework describes it.

Each function returns a problem, or raises InputError with the reason why there is none.
"""

from collections.abc import Sequence
from contextlib import suppress
from math import prod

from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.skipping import explained, skip_reason
from benchpy.errors import InputError
from benchpy.grammar.values import show_real
from benchpy.replay.operands import Sizes, Tensor, Window, keyed
from benchpy.syntax.job import read_problem
from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES
from benchpy.tensors.layout import Layout


class Builder:
    """Makes the problems of one operation, and notes what it had to assume."""

    def __init__(self) -> None:
        self.assumptions: list[str] = []

    def matmul(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, post_ops: str = ""
    ) -> Problem:
        """The operands broadcast as in numpy, where either may also be a vector."""
        b = b.at_rank(2).transposed() if len(b.dims) == 1 else b
        rank = max(2, len(a.dims), len(b.dims))
        a, b = (_batches_unexpanded(each.at_rank(rank)) for each in (a, b))
        (stag, src_strides), (wtag, weights_strides) = map(self._tag_or_strides, (a, b))
        options = {
            "dt": f"{a.type}:{b.type}:{'s32' if DATA_TYPES[a.type].is_integer else a.type}",
            "stag": stag,
            "wtag": tags.ANY if b.is_constant else wtag,
            "dtag": "abx",
            "strides": _joined(src_strides, weights_strides, ""),
            "attr-post-ops": post_ops,
        }
        if bias:
            sizes = bias.unexpanded().at_rank(rank).dims
            mask = sum(1 << dim for dim, size in enumerate(sizes) if size > 1)
            options |= {"bia-dt": bias.type, "bia_mask": str(mask)}
        return _problem("matmul", options, f"{a}:{b}")

    def conv(
        self,
        direction: str,
        src: Tensor,
        weights: Tensor,
        window: Window,
        groups: int,
        has_bias: bool,
        deconv_outputs: Sizes = (),
    ) -> Problem:
        """With `deconv_outputs` it is a transposed convolution, whose result has those sizes."""
        mb, ic, *inputs = src.dims
        oc = weights.dims[1] * groups if deconv_outputs else weights.dims[0]
        sizes = window.descriptor(inputs, deconv_outputs or window.outputs(inputs))
        # Frameworks give the result channels last if either operand has them so.
        tag = "axb" if "axb" in (self._tag(src), self._tag(weights)) else "abx"
        is_free = weights.is_constant or groups > 1 or deconv_outputs
        if is_free and not weights.is_constant:
            self.assumptions.append("the tag any for the weights of grouped and transposed convs")
        options = {
            "dir": direction,
            "dt": src.type,
            "bia-dt": src.type if has_bias else "",
            "stag": src.tag,
            "wtag": tags.ANY if is_free else weights.tag,
            "dtag": tag,
        }
        descriptor = f"{f'g{groups}' if groups > 1 else ''}mb{mb}ic{ic}oc{oc}{sizes}"
        return _problem("deconv" if deconv_outputs else "conv", options, descriptor)

    def pool(
        self, direction: str, alg: str, src: Tensor, window: Window, rounds_up: bool
    ) -> Problem:
        src = src.at_rank(len(window.kernel) + 2)
        mb, ic, *inputs = src.dims
        sizes = window.descriptor(inputs, window.outputs(inputs, rounds_up))
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "alg": alg}
        return _problem("pool", options, f"mb{mb}ic{ic}{sizes}")

    def adaptive_pool(self, direction: str, alg: str, src: Tensor, outputs: Sizes) -> Problem:
        pairs = list(zip(src.dims[-len(outputs) :], outputs, strict=True))
        if any(size % count for size, count in pairs):
            raise InputError("its windows differ in size")
        kernel, zeros = [size // count for size, count in pairs], [0] * len(outputs)
        window = Window(kernel, kernel, zeros, zeros, [1] * len(outputs))
        return self.pool(direction, alg, src, window, False)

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

    def softmax(self, direction: str, alg: str, src: Tensor, axis: int) -> Problem:
        options = {"dir": direction, "sdt": src.type, "ddt": src.type, "stag": self._tag(src)}
        options |= {"alg": alg, "axis": str(axis % max(1, len(src.dims)))}
        return _problem("softmax", options, str(src))

    def sdpa(
        self,
        direction: str,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        causal: bool,
    ) -> Problem:
        """The keys have a row each, as frameworks store them."""
        query, key, value = (each.at_rank(4) for each in (query, key, value))
        tensors = {"qtag": query, "ktag": key.transposed(), "vtag": value}
        options = {"dir": direction, "dt": query.type, "mask": "causal_top_left" if causal else ""}
        options |= {name: self._tag(each) for name, each in tensors.items()}
        if mask:
            batches, heads, queries, _ = mask.at_rank(4).unexpanded().dims
            options["mask"] = "buffer" if heads > 1 else "buffer_2d" if queries > 1 else "buffer_1d"
            options["mdt"] = query.type
            if batches > 1 and heads == 1:
                self.assumptions.append("one attention mask for the whole batch")
        return _problem("sdpa", options, ":".join(map(str, tensors.values())))

    def eltwise(
        self, direction: str, src: Tensor, alg: str, alpha: float = 0, beta: float = 0
    ) -> Problem:
        options = {"dir": direction, "dt": src.type, "tag": self._tag(src), "alg": alg}
        options |= {"alpha": show_real(alpha), "beta": show_real(beta)}
        return _problem("eltwise", options, str(src))

    def binary(self, alg: str, a: Tensor, b: Tensor, ddt: str = "", **attributes: str) -> Problem:
        rank = max(1, len(a.dims), len(b.dims))
        a, b = a.at_rank(rank), b.at_rank(rank).unexpanded()
        # The result has the sizes of an expanded operand too, so one of the two must keep them.
        sizes = zip(a.dims, a.unexpanded().dims, b.dims, strict=True)
        a = a.unexpanded() if all(size in others for size, *others in sizes) else a
        (first_tag, first_strides), (second_tag, second_strides) = map(self._tag_or_strides, (a, b))
        options = {
            "sdt": f"{a.type}:{b.type}",
            "ddt": ddt or max(a.type, b.type, key=lambda each: DATA_TYPES[each].largest_finite),
            "stag": f"{first_tag or 'abx'}:{second_tag or tags.ANY}",
            "strides": _joined(first_strides, second_strides, ""),
            "alg": alg,
        }
        options |= {f"attr-{name.replace('_', '-')}": text for name, text in attributes.items()}
        return _problem("binary", options, f"{a}:{b}")

    def reduction(self, alg: str, src: Tensor, axes: Sizes, p: float = 1) -> Problem:
        """No `axes` stand for all."""
        rank = len(src.dims)
        reduced = {each % max(1, rank) for each in axes} or set(range(rank))
        dst = Tensor(tuple(1 if dim in reduced else n for dim, n in enumerate(src.dims)), src.dtype)
        if dst.dims == src.dims:
            return self.reorder(src, dst)
        options = {"sdt": src.type, "ddt": src.type, "stag": self._tag(src), "alg": alg}
        return _problem("reduction", options | {"p": show_real(p)}, f"{src}:{dst}")

    def prelu(self, direction: str, src: Tensor, weights: Tensor) -> Problem:
        weights = weights.at_rank(len(src.dims)).unexpanded()
        options = {"dir": direction, "sdt": f"{src.type}:{weights.type}"}
        return _problem("prelu", options | {"stag": f"{self._tag(src)}:any"}, f"{src}:{weights}")

    def resampling(self, direction: str, alg: str, src: Tensor, outputs: Sizes) -> Problem:
        options = {"dir": direction, "sdt": src.type, "ddt": src.type, "tag": self._tag(src)}
        return _problem("resampling", options | {"alg": alg}, _image(src) + keyed("o", outputs))

    def reorder(self, src: Tensor, dst: Tensor) -> Problem:
        if src.at_rank(len(dst.dims)).dims != dst.dims or 0 in src.strides:
            self.assumptions.append("a whole source where a copy repeats its values")
            src = Tensor(dst.dims, src.dtype)
        src = src.at_rank(len(dst.dims))
        (stag, src_strides), (dtag, dst_strides) = map(self._tag_or_strides, (src, dst))
        options = {"sdt": src.type, "ddt": dst.type, "stag": stag, "dtag": dtag}
        return _problem(
            "reorder", options | {"strides": _joined(src_strides, dst_strides)}, str(dst)
        )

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

    def rnn(self, alg: str, src: Tensor, hidden: int, layers: int, both_ways: bool) -> Problem:
        """src is steps x batch x channels."""
        steps, mb, channels = src.dims
        if layers > 1 and (both_ways or channels != hidden):
            raise InputError("its layers differ in their numbers of inputs")
        options = {"cfg": src.type, "alg": alg, "direction": "concat" if both_ways else ""}
        options["activation"] = "TANH" if alg == "VANILLA_RNN" else ""
        return _problem(
            "rnn", options, f"l{layers}t{steps}mb{mb}sic{hidden}slc{channels}dhc{hidden}"
        )

    def _tag(self, tensor: Tensor) -> str:
        if not tensor.is_dense:
            self.assumptions.append("no gaps or repeats where a driver takes no strides")
        return tensor.tag

    def _tag_or_strides(self, tensor: Tensor) -> tuple[str, str]:
        if not tensor.is_dense:
            with suppress(InputError):  # Raised if the elements overlap.
                Layout.from_strides(tensor.strides, tensor.dims)
                return "", "x".join(map(str, tensor.strides))
        return self._tag(tensor), ""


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
