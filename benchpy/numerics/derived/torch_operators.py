"""Which rule each of PyTorch's operators takes."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch

from benchpy.numerics.derived import formats, rules, sums
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.forks import Order
from benchpy.numerics.derived.torch_call import Call
from benchpy.numerics.derived.torch_tensors import Tensors, as_array, as_tensor, wide_type
from benchpy.numerics.derived.trace import Operation
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

# An entry may return NotImplemented, to have the operator taken apart.
OPERATORS: dict[str, Callable[[Call], Any]] = {}


def listed(table: dict[str, Any], names: str) -> Callable[[Any], Any]:
    """A # in a name stands for 1, 2 and 3."""

    def register(function: Any) -> Any:
        table.update(
            {name.replace("#", rank): function for name in names.split() for rank in "123"}
        )
        return function

    return register


def without_rule(call: Call) -> Any:
    is_matrix = "linalg" in call.name or call.name in _OLDER_LINALG
    axes = call["dim"] if "fft" in call.name else (-2, -1)[not is_matrix :]
    operation = call.operation()
    try:
        if torch.Tag.pointwise in call.operator.tags or call.name.startswith("special_"):
            found = rules.elementwise(call.trace, operation._replace(name=f"torch.{call.name}"))
        else:
            found = rules.opaque(call.trace, operation, axes, is_matrix, "sample" in call.name)
    except (Untraceable, MemoryError):
        raise
    except Exception as error:
        cause, *_ = f"{type(error).__name__}: {error}".splitlines()
        raise Untraceable(
            f"{call.title} has no rule, and does not run in float64 ({cause}); "
            "let it take float64, or write it with other operators"
        ) from error
    places = _VECTORS.get(call.name, ())
    if places and found[places[0]].values.ndim > 1:
        rules.with_either_sign(call.trace, call.title, *(found[each] for each in places))
    return call.results(found)


_OLDER_LINALG = (
    *("cholesky", "cholesky_solve", "cholesky_inverse", "triangular_solve", "geqrf", "ormqr"),
    "lu_unpack",
)
# The results that hold a factorization's vectors: as columns, and then as rows.
_VECTORS = {"_linalg_svd": (0, 2), "_linalg_eigh": (1,), "linalg_eig": (1,)}


# Tensors from nothing, and casts.


@listed(
    OPERATORS,
    "zeros ones full scalar_tensor eye zeros_like ones_like full_like new_zeros new_ones new_full "
    "_efficientzerotensor arange linspace range",
)
def _made(call: Call) -> Any:
    model, is_spaced = call.typed, call.name in ("arange", "linspace", "range")
    if is_spaced and any(map(torch.is_tensor, call.given.values())):
        return NotImplemented
    if model._is_zerotensor():
        model = torch.zeros(model.shape, dtype=model.dtype)
    values = as_array(model)
    if call.name not in ("zeros", "ones", "zeros_like", "_efficientzerotensor"):
        wide = as_array(call.run(dtype=wide_type(model.dtype)))
        values = wide if wide.shape == values.shape else values
    found = rules.made(call.trace, values, formats.name_of(model.dtype), is_spaced)
    return call.tensors.tensor(found, model)


@listed(OPERATORS, "empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
def _empty(call: Call) -> Any:
    found, wide = call.typed, wide_type(call.typed.dtype)
    call.tensors.add_exact(found)
    found.untyped_storage().fill_(0)
    whole = found.as_strided([found.untyped_storage().nbytes() // found.itemsize], [1], 0)
    numpy_type, name = formats.numpy_type(formats.name_of(wide)), formats.name_of(found.dtype)
    call.tensors.write(whole, rules.unwritten(call.trace, whole.shape, name, numpy_type))
    return found


def cast(tensors: Tensors, x: Estimate, dtype: torch.dtype, is_internal: bool = False) -> Estimate:
    name = formats.name_of(dtype)

    def convert(values: Array) -> Array:
        given = as_tensor(values.real if name != "bool" else values)
        return as_array((given.float() if dtype.is_floating_point else given).to(dtype), copy=True)

    is_wide = (dtype.is_floating_point and not formats.is_tiny_float(name)) or dtype.is_complex
    return rules.cast(tensors.trace, x, name, None if is_wide else convert, is_internal)


@listed(OPERATORS, "_to_copy")
def _cast(call: Call) -> Any:
    if call["dtype"] in (None, call.first.dtype):
        return call.by(rules.move)
    given = call.tensors.estimate(call.first)
    return call.results(cast(call.tensors, given, call["dtype"], call.tensors.is_in_operator))


def reinterpreted(tensors: Tensors, tensor: torch.Tensor, dtype: torch.dtype) -> Estimate:
    def convert(values: Array) -> Array:
        return as_array(as_tensor(values).to(tensor.dtype, copy=True).contiguous().view(dtype))

    given = tensors.estimate(tensor)
    return rules.reinterpreted(tensors.trace, given, formats.name_of(dtype), convert)


@listed(OPERATORS, "_local_scalar_dense")
def _item(call: Call) -> Any:
    return call.tensors.followed(call.first).item()


@listed(OPERATORS, "is_same_size _assert_async _assert_tensor_metadata _linalg_check_errors")
def _untraced(call: Call) -> Any:
    return None if call.name.startswith("_assert") else call.run()


# Elementwise operators: PyTorch's name, and numpy's where that differs.

_SAME_NAMES = (
    *("add", "square", "reciprocal", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2"),
    *("log10", "log1p", "tanh", "erf", "erfc", "erfinv", "sin", "cos", "tan", "sinh", "cosh"),
    *("hypot", "logaddexp", "maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "sign"),
    *("heaviside", "copysign", "floor_divide", "remainder", "fmod", "where", "signbit", "isnan"),
    *("isinf", "logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and"),
    *("bitwise_or", "bitwise_xor", "frexp"),
)
_ELEMENTWISE = {name: name for name in _SAME_NAMES}
_ELEMENTWISE |= {"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"}
_ELEMENTWISE |= {"neg": "negative", "abs": "absolute", "sigmoid": "expit", "round": "rint"}
_ELEMENTWISE |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_ELEMENTWISE |= {"eq": "equal", "ne": "not_equal", "bitwise_not": "invert", "sgn": "sign"}
_ELEMENTWISE |= {"lgamma": "gammaln", "atan2": "arctan2"}
_ELEMENTWISE |= {"bitwise_left_shift": "left_shift", "bitwise_right_shift": "right_shift"}
_ELEMENTWISE |= {"__lshift__": "left_shift", "__rshift__": "right_shift"}
_ELEMENTWISE |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_MODIFIERS = ("alpha", "rounding_mode", "decimals")


@listed(OPERATORS, " ".join(_ELEMENTWISE))
def _elementwise(call: Call) -> Any:
    if call["alpha"] not in (None, 1) or call["rounding_mode"] or call["decimals"]:
        return NotImplemented
    numbers = [name for name in call.given if name not in _MODIFIERS]
    operation = call.operation(_ELEMENTWISE[call.name], numbers)
    return call.results(rules.elementwise(call.trace, operation))


# Operators that move elements.


@listed(
    OPERATORS,
    "clone lift_fresh_copy cat stack flip roll repeat tril triu index_select gather take "
    "embedding index_copy slice_scatter select_scatter diagonal_scatter as_strided_scatter im2col "
    "slice_backward select_backward pixel_shuffle pixel_unshuffle channel_shuffle reflection_pad#d "
    "replication_pad#d upsample_nearest#d _upsample_nearest_exact#d complex any all nan_to_num "
    "_conj_physical conj_physical max_unpool#d index_fill constant_pad_nd masked_fill fill zero",
)
def _move(call: Call) -> Any:
    if call.name == "nan_to_num" and call.first.is_floating_point():
        limits = torch.finfo(call.first.dtype)
        ends = {"posinf": limits.max, "neginf": limits.min}
        call.given |= {name: end for name, end in ends.items() if call[name] is None}
    operation = call.operation(numbers=["value"])
    if call["value"] is not None:  # It is stored in the tensor's type.
        *others, value = operation.operands
        stored = (
            value
            if value.dtype == operation.dtypes[0]
            else cast(call.tensors, value, call.first.dtype)
        )
        operation = operation._replace(operands=[*others, stored])
    return call.results(rules.move(call.trace, operation))


@listed(
    OPERATORS,
    "index _unsafe_index masked_select masked_scatter nonzero nonzero_static repeat_interleave",
)
def _move_by_mask(call: Call) -> Any:
    if call.name.startswith("nonzero") and call.first.dtype != torch.bool:
        is_not_zero = cast(call.tensors, call.tensors.estimate(call.first), torch.bool)
        call.given["self"] = call.tensors.tensor(is_not_zero)
    _follow_masks(call)
    return call.by(rules.move)


def _follow_masks(call: Call) -> None:
    """A mask decides a shape, which all runs must share."""

    def followed(x: Any) -> Any:
        is_mask = torch.is_tensor(x) and x.dtype in (torch.bool, torch.uint8)
        return call.tensors.followed(x) if is_mask else x

    for name in ("indices", "mask", "self" if call.name.startswith("nonzero") else ""):
        if name in call.given:
            call.given[name] = mapped(followed, call.given[name])


@listed(OPERATORS, "scatter index_put _index_put_impl _unsafe_index_put scatter_reduce put")
def _scatter(call: Call) -> Any:
    _follow_masks(call)
    if call["accumulate"] or (call["reduce"] in ("add", "sum") and call["value"] is None):
        return _linear(call)
    if call["reduce"] in ("amax", "amin"):
        return call.by(rules.pick)
    return without_rule(call) if call["reduce"] else _move(call)


# Sums.


@listed(OPERATORS, "sum")
def _sum(call: Call) -> Any:
    return call.by(sums.linear, sums.terms_along(call.first.shape, call.axes), call.axes)


@listed(
    OPERATORS,
    "cumsum scatter_add index_add embedding_dense_backward col2im unfold_backward avg_pool#d "
    "avg_pool#d_backward _adaptive_avg_pool#d _adaptive_avg_pool#d_backward "
    "max_pool#d_with_indices_backward adaptive_max_pool#d_backward upsample_nearest#d_backward "
    "reflection_pad#d_backward replication_pad#d_backward",
)
def _linear(call: Call) -> Any:
    if call["alpha"] not in (None, 1):
        return NotImplemented
    operation = call.operation()
    if call.name == "cumsum":
        terms = call.first.size(call["dim"]) if call.first.dim() else 1
    elif "avg_pool" in call.name:
        window = prod(leaves(call["kernel_size"] or 1))
        terms = max(window, call.first.numel() // max(1, call.typed.numel())) + 1
    else:
        terms = sums.most_terms(operation) if call.trace.is_noisy else 1
    return call.results(sums.linear(call.trace, operation, terms))


@listed(OPERATORS, "prod cumprod")
def _product(call: Call) -> Any:
    return call.by(sums.product, sums.terms_along(call.first.shape, call.axes))


# Sums of products.


@listed(OPERATORS, "mm bmm mv dot vdot _int_mm")
def _matrix_product(call: Call) -> Any:
    if call["out_dtype"]:
        return NotImplemented
    call.typed = call.typed_by_way_of_f32()
    return call.by(sums.bilinear, call.first.size(-1))


@listed(OPERATORS, "convolution")
def _convolution(call: Call) -> Any:
    if call["bias"] is not None:
        return NotImplemented
    call.typed = call.typed_by_way_of_f32()
    return call.by(
        sums.bilinear, call.first.size(1) // call["groups"] * prod(call["weight"].shape[2:])
    )


@listed(OPERATORS, "convolution_backward")
def _convolution_gradients(call: Call) -> Any:
    gradient, wanted = call["grad_output"], call["output_mask"]
    if sum(wanted) != 1 or wanted[2]:
        return NotImplemented
    place, terms = wanted.index(True), gradient.numel() // gradient.size(1)
    own, other = "weight", "input"
    if wanted[0]:
        own, other = other, own
        terms = gradient.size(1) // call["groups"] * prod(call["weight"].shape[2:])

    def function(of_output: Array, operand: Array) -> list[Array]:
        given = {"grad_output": as_tensor(of_output), other: as_tensor(operand)}
        return [as_array(call.run_wide(**given, **{own: call[own].double()})[place])]

    operands = [call.tensors.estimate(each) for each in (gradient, call[other])]
    operation = Operation(call.name, function, operands, [formats.name_of(call[own].dtype)])
    found = call.tensors.tensor(sums.bilinear(call.trace, operation, terms), call[own])
    return tuple(found if is_wanted else None for is_wanted in wanted)


# Selections.


@listed(
    OPERATORS,
    "amax amin aminmax cummax cummin _cummax_helper _cummin_helper nanmedian mode equal "
    "max_pool#d_with_indices adaptive_max_pool#d fractional_max_pool#d searchsorted bucketize "
    "isin _unique2 unique_dim unique_consecutive",
)
def _pick(call: Call) -> Any:
    return call.by(rules.pick)


@listed(OPERATORS, "histc")
def _histogram(call: Call) -> Any:
    return call.by(rules.counted)


@listed(OPERATORS, "max min median kthvalue sort topk argmax argmin")
def _selection(call: Call) -> Any:
    has_values = not call.name.startswith("arg")
    if call["other"] is not None:
        return NotImplemented
    if (has_values and call["dim"] is None) or not call.first.numel() or not call.first.dim():
        return _pick(call)
    x = call.tensors.estimate(call.first)
    indices = as_array(leaves(call.run_wide(self=as_tensor(x.values)))[-1])
    if call["dim"] is None:
        (x,) = rules.move(
            call.trace,
            call.operation()._replace(function=lambda each: [each.flatten()], dtypes=[x.dtype]),
        )
    axis = (call["dim"] or 0) % x.values.ndim
    order = _order(call, axis, x.values.shape[axis])
    shape = [len(order.places) if n == axis else size for n, size in enumerate(x.values.shape)]
    found = rules.select(call.trace, x, indices.reshape(shape), order, has_values)
    return mapped(lambda each: each.view(indices.shape), call.results(found))


def _order(call: Call, axis: int, length: int) -> Order:
    if call.name == "sort":
        return Order(axis, range(length), call["descending"], is_stable=bool(call["stable"]))
    if call.name == "topk":
        groups = None if call["sorted"] else (np.arange(length) >= call["k"]).astype(int)
        return Order(axis, range(call["k"]), call["largest"], groups)
    if call.name in ("median", "kthvalue"):
        place = (length - 1) // 2 if call.name == "median" else call["k"] - 1
        return Order(axis, range(place, place + 1))
    return Order(axis, range(1), call.name.endswith("max"), nan_first=True)
