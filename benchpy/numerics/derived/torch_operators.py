"""Which rule each of PyTorch's operators takes, and the operators that we take apart ourselves."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch

from benchpy.numerics.derived.estimate import Estimate, NoRule
from benchpy.numerics.derived.rules import Rules
from benchpy.numerics.derived.torch_variances import estimate, with_variance
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

aten = torch.ops.aten

_NARROW_NAMES = {torch.float16: "f16", torch.bfloat16: "bf16"}
_INDEX_ARGUMENTS = ("index", "indices", "mask", "repeats")


class Call:
    """An operator with its arguments."""

    def __init__(
        self, rules: Rules, operator: Any, arguments: Any, options: dict[str, Any]
    ) -> None:
        self.rules, self._operator = rules, operator
        self.name: str = operator.overloadpacket.__name__
        self._positional = [each.name for each in operator._schema.arguments[: len(arguments)]]
        self.given: dict[str, Any] = dict(zip(self._positional, arguments, strict=True)) | options
        self.first: Any = arguments[0] if arguments else None

    def __getitem__(self, name: str) -> Any:
        """An argument, or its default; None if the operator has no such argument."""
        return self.given.get(name, self._defaults.get(name))

    def run(self, /, **changes: Any) -> Any:
        """Call the operator itself, with float64 in place of any other float type."""
        given = self.given | changes
        if isinstance(given.get("dtype"), torch.dtype) and given["dtype"].is_floating_point:
            given["dtype"] = torch.float64
        arguments = [given.pop(name) for name in self._positional]
        return self._operator(*arguments, **given)

    def function_of(self, *names: str, output: int = 0, **fixed: Any) -> Callable[..., Array]:
        """The operator as a numpy function of some of its arguments."""

        def apply(*arrays: Array) -> Array:
            tensors = {name: _tensor(each) for name, each in zip(names, arrays, strict=True)}
            return np.asarray(leaves(self.run(**tensors, **fixed))[output].numpy())

        return apply

    @property
    def data_names(self) -> list[str]:
        """The arguments that hold tensors other than indices and masks."""
        return [
            name
            for name, value in self.given.items()
            if name not in _INDEX_ARGUMENTS and any(map(torch.is_tensor, leaves(value)))
        ]

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that a reduction runs over."""
        rank, dims = self.first.dim(), leaves(self["dim"])
        return (
            tuple(dim % rank for dim in dims)
            if rank and dims not in ([], [None])
            else tuple(range(rank))
        )

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {each.name: each.default_value for each in self._operator._schema.arguments}


# An entry may return NotImplemented, to have the operator taken apart.
OPERATORS: dict[str, Callable[[Call], Any]] = {}
# These run while operators are traced, so their parts get rules.
COMPOSITES: dict[str, Callable[..., Any]] = {}


def _listed(table: dict[str, Any], names: str) -> Callable[[Any], Any]:
    """A # in a name stands for 1, 2 and 3."""

    def register(function: Any) -> Any:
        table.update(
            {name.replace("#", rank): function for name in names.split() for rank in "123"}
        )
        return function

    return register


def _tensor(array: Array) -> torch.Tensor:
    is_usable = array.flags.writeable and all(each >= 0 for each in array.strides)
    return torch.from_numpy(np.asarray(array) if is_usable else np.array(array))


def _values(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.numpy())


# Tensors from nothing, and casts.


@_listed(
    OPERATORS,
    "zeros ones full scalar_tensor eye lift_fresh lift_fresh_copy zeros_like "
    "ones_like full_like new_zeros new_ones new_full zero",
)
def _constant(call: Call) -> Any:
    found = call.run()
    return (
        found
        if found.is_complex()
        else with_variance(found, Estimate.constant(_values(found)).variance)
    )


@_listed(OPERATORS, "arange linspace")
def _evenly_spaced(call: Call) -> Any:
    found = call.run()
    return with_variance(found, Estimate.evenly_spaced(_values(found)).variance)


@_listed(OPERATORS, "empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
def _empty(call: Call) -> Any:
    return call.run().zero_()


@_listed(OPERATORS, "_to_copy")
def _cast(call: Call) -> Any:
    if call.first.is_complex():
        return call.first
    found, given = call.run(), estimate(call.first)
    if found.is_floating_point():
        widened = Estimate(_values(found), given.variance)
        return with_variance(
            found, call.rules.cast(widened, _NARROW_NAMES.get(call["dtype"], "f32"))
        )
    if found.dtype == torch.bool:
        return with_variance(
            found, call.rules.elementwise("not_equal", _values(found), given, estimate(0))
        )
    return with_variance(found, call.rules.elementwise("trunc", _values(found), given))


@_listed(OPERATORS, "_local_scalar_dense")
def _item(call: Call) -> Any:
    if call.first.is_floating_point():
        raise NoRule("a tensor became a Python number, whose error cannot be followed")
    return call.run()


@_listed(OPERATORS, "nonzero equal is_same_size _assert_async _assert_tensor_metadata")
def _untracked(call: Call) -> Any:
    return None if call.name.startswith("_assert") else call.run()


# Elementwise operators: PyTorch's name, and numpy's where that differs.

_SAME_NAMES = (
    *("add", "square", "reciprocal", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2"),
    *("log10", "log1p", "tanh", "erf", "erfc", "erfinv", "sin", "cos", "tan", "sinh", "cosh"),
    *("hypot", "logaddexp", "maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "sign"),
    *("heaviside", "copysign", "floor_divide", "remainder", "fmod", "where", "signbit", "isnan"),
    *("isinf", "logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and"),
    *("bitwise_or", "bitwise_xor"),
)
_ELEMENTWISE = {name: name for name in _SAME_NAMES}
_ELEMENTWISE |= {"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"}
_ELEMENTWISE |= {"neg": "negative", "abs": "absolute", "sigmoid": "expit", "round": "rint"}
_ELEMENTWISE |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_ELEMENTWISE |= {"eq": "equal", "ne": "not_equal", "bitwise_not": "invert", "sgn": "sign"}
_ELEMENTWISE |= {"lgamma": "gammaln", "atan2": "arctan2"}
_ELEMENTWISE |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}


@_listed(OPERATORS, " ".join(_ELEMENTWISE))
def _elementwise(call: Call) -> Any:
    operands = [each for name, each in call.given.items() if name not in ("alpha", "rounding_mode")]
    is_complex = any(map(_is_complex, operands))
    if (
        call["alpha"] not in (None, 1)
        or call["rounding_mode"]
        or call["decimals"] is not None
        or is_complex
    ):
        return NotImplemented
    found, given = call.run(), [estimate(each) for each in operands]
    if operands[0] is operands[-1]:
        given = [given[0], *given[1:-1], given[0]][: len(given)]
    return with_variance(
        found, call.rules.elementwise(_ELEMENTWISE[call.name], _values(found), *given)
    )


@_listed(COMPOSITES, "add")
def _add(a: Any, b: Any, alpha: float = 1) -> Any:
    if alpha != 1:
        return a + b * alpha
    (p, q), (r, s) = _parts(a), _parts(b)
    return _complex(p + r, q + s)


@_listed(COMPOSITES, "sub")
def _subtract(a: Any, b: Any, alpha: float = 1) -> Any:
    return a + b * -alpha


@_listed(COMPOSITES, "div")
def _rounded_quotient(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if not rounding_mode:
        return NotImplemented
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    return torch.floor_divide(a - torch.fmod(a, b), b)


def _is_complex(x: Any) -> bool:
    return bool(x.is_complex()) if torch.is_tensor(x) else isinstance(x, complex)


def _parts(x: Any) -> tuple[Any, Any]:
    """The real and the imaginary part. A rotary embedding is often written with complex numbers."""
    if not torch.is_tensor(x):
        return x.real, x.imag
    if not x.is_complex():
        return x, 0
    real, imaginary = _as_real(x).unbind(-1)
    return real, -imaginary if x.is_conj() else imaginary


@_listed(COMPOSITES, "mul")
def _complex_product(a: Any, b: Any) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    return _complex(p * r - q * s, p * s + q * r)


@_listed(COMPOSITES, "sgn")
def _complex_sign(x: Any) -> Any:
    return x * torch.hypot(*_parts(x)).reciprocal()


@_listed(COMPOSITES, "sum")
def _complex_sum(x: Any, *arguments: Any, **options: Any) -> Any:
    return _complex(*(each.sum(*arguments, **options) for each in _parts(x)))


@_listed(COMPOSITES, "complex")
def _complex(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


@_listed(COMPOSITES, "polar")
def _polar(size: Any, angle: Any) -> Any:
    return _complex(size * angle.cos(), size * angle.sin())


@_listed(COMPOSITES, "clamp")
def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    def limit(value: Any) -> Any:
        return (
            value
            if torch.is_tensor(value)
            else torch.scalar_tensor(value, dtype=torch.result_type(x, value))
        )

    x = x if min is None else torch.maximum(x, limit(min))
    return x if max is None else torch.minimum(x, limit(max))


COMPOSITES |= {
    "relu": lambda x: _clamp(x, 0),
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "fill": lambda x, value: torch.zeros_like(x).copy_(torch.as_tensor(value)),
}


# Operators that move elements.


@_listed(
    OPERATORS,
    "clone cat stack flip roll repeat repeat_interleave tril triu index _unsafe_index index_select "
    "gather take embedding masked_select masked_scatter index_copy index_fill slice_scatter "
    "select_scatter diagonal_scatter as_strided_scatter slice_backward select_backward im2col "
    "constant_pad_nd pixel_shuffle pixel_unshuffle reflection_pad#d replication_pad#d "
    "upsample_nearest#d",
)
def _move(call: Call) -> Any:
    found = call.run()
    data = {name: call[name] for name in call.data_names}
    if call["value"] is not None:
        data["value"] = call["value"]

    def variance_of(given: Any) -> Any:
        variance = estimate(_as_real(given)).whole_variance
        if not torch.is_tensor(given):
            return float(variance)
        return torch.view_as_complex(_tensor(variance)) if given.is_complex() else _tensor(variance)

    is_exact = all(estimate(_as_real(each)).variance is None for each in leaves(data))
    variance = None if is_exact else _values(_as_real(call.run(**mapped(variance_of, data))))
    with_variance(_as_real(found), _with_doubtful_indices(call, _as_real(found), variance))
    return found


def _as_real(given: Any) -> Any:
    """A complex tensor as pairs of floats. Conjugation changes no variance."""
    if not (torch.is_tensor(given) and _is_complex(given)):
        return given
    return torch.view_as_real(given.conj() if given.is_conj() else given)


def _with_doubtful_indices(call: Call, found: torch.Tensor, variance: Array | None) -> Array | None:
    """What an index in doubt may reach can be anything."""
    for index in leaves([call["index"], call["indices"]]):
        if (
            torch.is_tensor(index)
            and index.dtype != torch.bool
            and estimate(index).whole_variance.any()
        ):
            doubt: Any = estimate(index).whole_variance > 0
            if "scatter" in call.name and index.dim():
                doubt = doubt.any(call["dim"], keepdims=True)
            doubt = doubt.reshape(doubt.shape + (1,) * (found.dim() - doubt.ndim))
            fits = doubt.ndim == found.dim() and all(
                a in (1, b) for a, b in zip(doubt.shape, found.shape, strict=True)
            )
            if not fits or call.name in ("index_select", "index_add"):
                doubt = True
            variance = np.where(
                np.broadcast_to(doubt, found.shape), np.inf, 0 if variance is None else variance
            )
    return variance


@_listed(OPERATORS, "scatter index_put _index_put_impl _unsafe_index_put scatter_reduce")
def _scatter(call: Call) -> Any:
    if call["accumulate"] or call["reduce"] in ("add", "sum", "mean"):
        return _linear(call)
    if call["reduce"] in ("amax", "amin") and estimate(call.first).variance is None:
        found = call.run()
        return with_variance(
            found,
            call.rules.monotone(call.function_of("src"), _values(found), estimate(call["src"])),
        )
    if call["reduce"]:
        raise NoRule(f"there is no rule for this scatter with the reduction {call['reduce']}")
    return _move(call)


# Sums.


@_listed(OPERATORS, "sum")
def _sum(call: Call) -> Any:
    if call.first.is_complex():
        return NotImplemented
    found = call.run()
    return with_variance(found, call.rules.sum(_values(found), estimate(call.first), call.axes))


@_listed(
    OPERATORS,
    "cumsum scatter_add index_add embedding_dense_backward col2im unfold_backward avg_pool#d "
    "avg_pool#d_backward _adaptive_avg_pool#d _adaptive_avg_pool#d_backward "
    "max_pool#d_with_indices_backward adaptive_max_pool#d_backward upsample_nearest#d_backward "
    "reflection_pad#d_backward replication_pad#d_backward",
)
def _linear(call: Call) -> Any:
    found, names = call.run(), call.data_names
    positive = {"alpha": abs(call["alpha"])} if call["alpha"] else {}
    apply, operands = call.function_of(*names, **positive), [estimate(call[each]) for each in names]
    terms = max(prod(leaves(call["kernel_size"] or 1)), call.first.numel() // max(1, found.numel()))
    if call.name == "cumsum":
        terms = call.first.size(call["dim"]) if call.first.dim() else 1
    elif call.rules.tracks_errors and "avg_pool" not in call.name:
        terms = int(apply(*(np.ones(each.values.shape) for each in operands)).max(initial=1))
    variance = call.rules.linear(apply, _values(found), operands, terms)
    return with_variance(found, _with_doubtful_indices(call, found, variance))


@_listed(OPERATORS, "prod cumprod")
def _product(call: Call) -> Any:
    found, axes = call.run(), call.axes

    def apply(each: Array) -> Array:
        total = each.cumsum(axes[0] if axes else None) if call.name == "cumprod" else each.sum(axes)
        return np.asarray(total).reshape(found.shape)

    terms = prod(call.first.shape[axis] for axis in axes)
    return with_variance(
        found, call.rules.product(apply, _values(found), estimate(call.first), terms)
    )


@_listed(COMPOSITES, "mean")
def _mean(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // max(1, total.numel()))


@_listed(COMPOSITES, "var_mean")
def _var_mean(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    mean = _mean(x, dim, True)
    total = (x - mean).square().sum(dim, keepdim)
    count = x.numel() // max(1, total.numel()) - (1 if correction is None else correction)
    return total / max(count, 0), mean.reshape(total.shape)


COMPOSITES |= {
    "var": lambda *arguments, **options: _var_mean(*arguments, **options)[0],
    "any": lambda x, dim=None, keepdim=False: (x != 0).sum(dim, keepdim) > 0,
    "all": lambda x, dim=None, keepdim=False: (x == 0).sum(dim, keepdim) == 0,
}


@_listed(COMPOSITES, "_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """The modes are 0 for a sum, 1 for a mean and 2 for a maximum."""
    count = len(offsets) - include_last_offset
    bags = torch.bucketize(torch.arange(len(indices)), offsets[1:count], right=True)
    rows = table.index_select(0, indices)
    rows = rows if weights is None else rows * weights[:, None]
    rows, kept = rows[indices != padding_idx], bags[indices != padding_idx]
    sizes, found = torch.bincount(kept, minlength=count), table.new_zeros(count, table.size(1))
    if mode == 2:
        places = kept[:, None].expand_as(rows)
        found = found.scatter_reduce(0, places, rows, "amax", include_self=False)
    else:
        found = found.index_add(0, kept, rows)
    return found / sizes.clamp(1)[:, None] if mode == 1 else found, bags, sizes, sizes


@_listed(COMPOSITES, "_embedding_bag_backward")
def _embedding_bag_gradient(
    gradient: Any,
    indices: Any,
    _: Any,
    bags: Any,
    sizes: Any,
    __: Any,
    count: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Any,
    padding_idx: int = -1,
) -> Any:
    if mode == 2 or scale_grad_by_freq or sparse:
        raise NoRule("an embedding bag's gradient has a rule only for a dense sum or mean")
    rows = (gradient / sizes.clamp(1)[:, None] if mode == 1 else gradient)[bags]
    rows = (rows if weights is None else rows * weights[:, None])[indices != padding_idx]
    return gradient.new_zeros(count, gradient.size(1)).index_add(
        0, indices[indices != padding_idx], rows
    )


# Sums of products.


def _contraction(
    call: Call, found: Any, names: tuple[str, str], terms: int, output: int = 0, **fixed: Any
) -> Any:
    apply = call.function_of(*names, output=output, **fixed)
    left, right = (estimate(call[each]) for each in names)
    return with_variance(found, call.rules.bilinear(apply, _values(found), left, right, terms))


@_listed(OPERATORS, "mm bmm mv dot _int_mm")
def _matrix_product(call: Call) -> Any:
    left, right = call.data_names
    return _contraction(call, call.run(), (left, right), call.first.size(-1))


@_listed(OPERATORS, "convolution")
def _convolution(call: Call) -> Any:
    if call["bias"] is not None:
        return NotImplemented
    terms = call.first.size(1) // call["groups"] * prod(call["weight"].shape[2:])
    return _contraction(call, call.run(), ("input", "weight"), terms)


@_listed(COMPOSITES, "convolution")
def _convolution_and_bias(x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    return aten.convolution(x, weight, None, *geometry) + bias.reshape(-1, *[1] * (x.dim() - 2))


@_listed(OPERATORS, "convolution_backward")
def _convolution_gradients(call: Call) -> Any:
    found, gradient = list(call.run()), call["grad_output"]
    positions = gradient.numel() // gradient.size(1)
    factors = (
        ("weight", gradient.size(1) // call["groups"] * prod(call["weight"].shape[2:])),
        ("input", positions),
    )
    for output, (other, terms) in enumerate(factors):
        if call["output_mask"][output]:
            mask = [each == output for each in range(3)]
            _contraction(
                call, found[output], ("grad_output", other), terms, output, output_mask=mask
            )
    if call["output_mask"][2]:
        axes = (0, *range(2, gradient.dim()))
        with_variance(found[2], call.rules.sum(_values(found[2]), estimate(gradient), axes))
    return tuple(found)


@_listed(COMPOSITES, "_safe_softmax")
def _attention_probabilities(scores: Any, dim: int, dtype: Any = None) -> Any:
    """Only attention uses this softmax. It gives zeros for a row that is masked in full."""
    return torch.where((scores == -torch.inf).all(dim, keepdim=True), 0, scores.softmax(dim))


# Selections.


@_listed(
    OPERATORS,
    "amax amin max min median kthvalue cummax cummin sort topk max_pool#d_with_indices "
    "adaptive_max_pool#d",
)
def _selection(call: Call) -> Any:
    if call["other"] is not None:
        return NotImplemented
    found, given = call.run(), estimate(call.first)
    values, *indices = leaves(found)
    with_variance(values, call.rules.monotone(call.function_of("self"), _values(values), given))
    if indices and call.name in ("max", "min", "sort", "topk") and call.first.dim():
        descending = call.name == "max" or bool(call["descending"] or call["largest"])
        _with_ranks(call, indices[0], call["dim"], descending, given)
    return found


@_listed(OPERATORS, "argmax argmin")
def _arg_extreme(call: Call) -> Any:
    is_flat = call["dim"] is None or not call.first.dim()
    given = estimate(call.first)
    if is_flat:
        given = Estimate(*(None if each is None else each.reshape(-1) for each in given))  # type: ignore[arg-type]
    return _with_ranks(
        call, call.run(), 0 if is_flat else call["dim"], call.name == "argmax", given
    )


def _with_ranks(call: Call, indices: Any, axis: int, descending: bool, given: Estimate) -> Any:
    count = indices.size(axis) if call.name in ("sort", "topk") else 1
    variance = call.rules.ranks(given, axis, descending, count)
    return with_variance(indices, None if variance is None else variance.reshape(indices.shape))
