"""Intercepts PyTorch's operators, and finds each its rule.

An operator without a rule of its own is taken apart by our composites or by PyTorch's
decompositions. One that has none of those either is run in float64 as it is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from benchpy.numerics.derived import formats, rules
from benchpy.numerics.derived.estimate import Untraceable
from benchpy.numerics.derived.torch_attention import attention
from benchpy.numerics.derived.torch_call import Call
from benchpy.numerics.derived.torch_composites import COMPOSITES
from benchpy.numerics.derived.torch_operators import OPERATORS, cast, reinterpreted, without_rule
from benchpy.numerics.derived.torch_tensors import Tensors
from benchpy.numerics.derived.trees import leaves, mapped

# These give another view of a storage, although their schemas do not say so.
_ALSO_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
# These work in the type that they are given, as if their operand had been cast to it.
_TYPED_REDUCTIONS = (
    "sum",
    "nansum",
    "mean",
    "prod",
    "cumsum",
    "cumprod",
    "linalg_vector_norm",
    "norm",
)
# PyTorch's decompositions of these lose accuracy, or compute something else.
_KEPT_WHOLE = ("fft", "special_", "linalg_cross")
_LEAVING = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__)


class Functions(TorchFunctionMode):  # type: ignore[misc]
    """What has to be caught before it becomes operators, or never does."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            return attention(*arguments, **options)
        redispatch = getattr(torch.overrides, "redispatch_function", None)
        if function is torch.nn.functional.multi_head_attention_forward and redispatch:
            with self:
                return redispatch(function, types, arguments, options)
        if function in _LEAVING and arguments[0].is_floating_point():
            raise Untraceable(
                "a tensor became a numpy array, whose error cannot be followed; write the "
                "reference in one library, or make that part a torch.library op"
            )
        if function is torch.Tensor.tolist or function in _LEAVING:
            with torch._C._DisableTorchDispatch():
                return function(self._tensors.followed(arguments[0]), *arguments[1:], **options)
        return function(*arguments, **options)


class Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors
        self._taken_apart: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or PyTorch would import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, operator: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if not hasattr(operator, "overloadpacket"):
            raise Untraceable(
                f"PyTorch's {operator.name()} takes a function, which cannot be traced; "
                "write it out with plain operators"
            )
        arguments, options = mapped(_on_cpu, [arguments, options or {}])
        if _is_composite(operator):
            with self:
                return operator.decompose(*arguments, **options)
        call = Call(self._tensors, operator, arguments, options)
        if call.name == "view" and isinstance(arguments[-1], torch.dtype):
            return self._bits(*arguments)
        if _is_view(operator):
            return call.run()
        if call.written and (found := self._in_place(call, arguments, options)) is not None:
            return found
        if call.name in _TYPED_REDUCTIONS and call["dtype"] is not None:
            return self._in_named_type(call)
        rule = OPERATORS.get(call.name) if operator.namespace == "aten" else None
        if rule and (found := rule(call)) is not NotImplemented:
            return found
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        is_integer = all(
            self._tensors.is_exact_integer(x) for x in leaves(call.given) if torch.is_tensor(x)
        )
        if is_integer and not is_random and not any(map(_is_float, leaves(call.typed))):
            return call.by(rules.move)
        if operator not in self._taken_apart:
            for parts in _decompositions(operator):
                with self._inside(operator):
                    found = parts(*arguments, **options)
                if found is not NotImplemented:
                    return found
        if is_random:
            name = [*self._taken_apart, operator][0].overloadpacket.__name__
            raise Untraceable(f"PyTorch's {name} gives random numbers; pass them as an argument")
        return without_rule(call)

    def _in_place(self, call: Call, arguments: Any, options: dict[str, Any]) -> Any:
        """Compute a new tensor, and copy that into the target. None if the operator cannot."""
        outs = [each.name for each in call.operator._schema.arguments if each.is_out]
        name = (
            call.name.replace("__i", "__")
            if call.name.endswith("__")
            else call.name.removesuffix("_")
        )
        pure = getattr(torch.ops.aten, name, None) if call.operator.namespace == "aten" else None
        target = call[call.written[0]]
        if (
            len(call.written) > 1
            or not torch.is_tensor(target)
            or not pure
            or not (outs or name != call.name)
        ):
            return None
        if torch.Tag.nondeterministic_seeded in call.operator.tags:
            return None
        if name == "copy":
            found = arguments[1]
        else:
            with self:
                found = pure(*arguments, **{k: v for k, v in options.items() if k not in outs})
        if outs and target.shape != found.shape:
            target.resize_(found.shape)
        estimate = self._tensors.estimate(found)
        if found.dtype != target.dtype:
            estimate = cast(self._tensors, estimate, target.dtype, self._tensors.is_in_operator)
        self._write(target, estimate)
        return target

    def _write(self, target: torch.Tensor, estimate: Any) -> None:
        self._tensors.write(target, estimate)
        if viewed := self._tensors.viewed.get(target.untyped_storage()):
            base, dtype, shape = viewed
            bits = target.new_empty(0, dtype=dtype).set_(target.untyped_storage(), 0, shape)
            self._write(base, reinterpreted(self._tensors, bits, base.dtype))

    def _bits(self, tensor: torch.Tensor, dtype: torch.dtype) -> Any:
        """A view as another type is a copy here, and what is written to it is copied back."""
        if dtype == tensor.dtype:
            return tensor.view(tensor.shape)
        found = self._tensors.tensor(reinterpreted(self._tensors, tensor, dtype))
        self._tensors.viewed[found.untyped_storage()] = tensor, dtype, found.shape
        return found

    def _in_named_type(self, call: Call) -> Any:
        """The operand and the result are cast. In between, a narrow type sums in f32."""
        dtype = call["dtype"]
        is_narrow = formats.name_of(dtype) in formats.NARROW
        with self:
            given = call.first.to(dtype)
            found = call.run(self=given.float() if is_narrow else given, dtype=None)
            return found.to(dtype.to_real() if "norm" in call.name else dtype)

    @contextmanager
    def _inside(self, operator: Any) -> Iterator[None]:
        """A decomposition may end in the operator that it stands for."""
        self._taken_apart.append(operator)
        self._tensors.is_in_operator = True
        try:
            with self:
                yield
        finally:
            self._taken_apart.pop()
            self._tensors.is_in_operator = bool(self._taken_apart)


def _decompositions(operator: Any) -> Iterator[Callable[..., Any]]:
    name = operator.overloadpacket.__name__
    if operator.namespace == "prims":
        yield operator.impl_aten
    elif operator.namespace == "aten" and name in COMPOSITES:
        yield COMPOSITES[name]
    if operator.namespace == "aten" and not any(each in name for each in _KEPT_WHOLE):
        for table in (_core_decompositions(), decomposition_table):
            if operator in table:
                yield table[operator]


@cache
def _core_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions())


@cache
def _is_composite(operator: Any) -> bool:
    """Whether PyTorch itself has no more than a formula of other operators for it."""
    keys = torch._C.DispatchKey
    if not torch._C._dispatch_has_kernel(operator.name()):
        return False
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    own = (keys.CPU, keys.CompositeExplicitAutograd, keys.CompositeExplicitAutogradNonFunctional)
    return bool(has_kernel(operator.name(), keys.CompositeImplicitAutograd)) and not any(
        has_kernel(operator.name(), key) for key in own
    )


@cache
def _is_view(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    is_view = operator.is_view or name in _ALSO_VIEWS or torch.Tag.inplace_view in operator.tags
    return bool(
        is_view or operator.namespace == "profiler" or name in ("resize_", "resize_as_", "set_")
    )


def _is_float(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and (result.is_floating_point() or result.is_complex())


def _on_cpu(given: Any) -> Any:
    """Tensors that the reference holds itself, and devices that it names, come to the CPU."""
    if isinstance(given, torch.device) and given.type != "meta":
        return torch.device("cpu")
    return (
        given.cpu()
        if isinstance(given, torch.Tensor) and not (given.is_cpu or given.is_meta)
        else given
    )
