"""Creates a oneDNN primitive, and binds a problem's tensors to its arguments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from benchpy.backends.onednn.attributes import PrimitiveAttributes
from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.tensors.bits import address
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer, is_packed
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind, TensorSpec

FORWARD_TRAINING, FORWARD_INFERENCE, BACKWARD, BACKWARD_DATA = 64, 96, 128, 160

_QUERY_IMPL, _QUERY_STRIDES, _QUERY_ARGUMENT = 8, 14, 255
_QUERY_BLOCK_COUNT, _QUERY_BLOCK_SIZES, _QUERY_BLOCK_DIMS = 263, 264, 265
_QUERY_FORMAT, _BLOCKED_FORMAT = 262, 2
# oneDNN cannot step through the implementations of these operations.
_WITHOUT_NEXT_IMPL = ("reorder", "concat", "sum")
_SECOND_VERSIONS = ("layer_normalization_forward", "layer_normalization_backward", "binary")
_ALIGNMENT = 64


def forward_kind(direction: str) -> int:
    """Return the forward propagation kind. A backward pass follows a training forward pass."""
    return FORWARD_INFERENCE if direction == "FWD_I" else FORWARD_TRAINING


class Primitive:
    """A primitive descriptor: an operation, its implementation, and its layouts for `any`."""

    def __init__(
        self,
        library: Library,
        operation: str,
        *arguments: object,
        of: Problem | PrimitiveAttributes | None = None,
    ) -> None:
        """Create the descriptor. `of` gives its attributes, directly or as a problem's."""
        self._library, self._operation, self._arguments = library, operation, arguments
        self._attributes = (
            of if isinstance(of, PrimitiveAttributes) else PrimitiveAttributes(library, of)
        )
        # The descriptors of arguments for which the library keeps none.
        self.own_descs = dict(self._attributes.descs)
        engine = () if operation == "reorder" else (library.engine,)
        self.desc = library.create(
            f"{operation}_primitive_desc_create" + ("_v2" if operation in _SECOND_VERSIONS else ""),
            *engine,
            *arguments,
            self._attributes.handle,
            destroy="primitive_desc_destroy",
        )

    @classmethod
    def reorder(
        cls,
        library: Library,
        src: Handle,
        dst: Handle,
        of: Problem | PrimitiveAttributes | None = None,
    ) -> Self:
        return cls(library, "reorder", src, library.engine, dst, library.engine, of=of)

    @property
    def impl(self) -> str:
        name = self._library.query("primitive_desc_query", "char *", self.desc, _QUERY_IMPL, 0)
        return self._library.text(name)

    def choose_impl(self, context: Context) -> None:
        """Step to the first implementation that the user allows."""
        while not context.accepts(self.impl):
            if self._operation in _WITHOUT_NEXT_IMPL:
                raise Unsupported("Skip-impl option hit")
            self._library.call("primitive_desc_next_impl", self.desc)

    def plan(self, specs: dict[str, TensorSpec], context: Context, **extra: Array) -> Plan:
        self.choose_impl(context)
        data = {name: self._place(context, name, spec) for name, spec in specs.items()}
        return Plan(self.impl, self.bind(context, data | extra), context.outputs)

    def allocate(self, context: Context, name: str) -> Array:
        """Allocate an argument that is not one of the problem's tensors."""
        return context.scratch(self._size(name) + -self._size(name) % _ALIGNMENT)

    def workspace(self, context: Context, **inputs: Array) -> dict[str, Array]:
        """Run this forward pass once, and return the workspace that its backward pass needs."""
        if not self._size("workspace"):
            return {}
        kept = {"workspace": self.allocate(context, "workspace")}
        self.bind(context, inputs | kept | {"dst": self.allocate(context, "dst")})()
        return kept

    def converted(self, context: Context, name: str, desc: Handle, data: Array) -> Array:
        """Reorder data into the layout that this primitive wants for an argument."""
        copy = self.allocate(context, name)
        # For an int8 rnn, the reorder of the weights needs the quantization attributes too.
        of = self._attributes if self._attributes.applies_to_weights_reorder else None
        reorder = self.reorder(self._library, desc, self.desc_of(name), of)
        reorder.bind(context, {"src": data, "dst": copy})()
        return copy

    def bind(self, context: Context, data: dict[str, Array]) -> Callable[[], None]:
        library = self._library
        unbound = [n for n in ("scratchpad", "workspace") if n not in data and self._size(n)]
        data = {name: self.allocate(context, name) for name in unbound} | data
        memories = {
            self._attributes.argument(name): library.create(
                "memory_create",
                self.desc_of(name),
                library.engine,
                library.ffi.cast("void *", address(buffer)),
                destroy="memory_destroy",
            )
            for name, buffer in data.items()
        }
        primitive = library.create("primitive_create", self.desc, destroy="primitive_destroy")
        arguments = library.ffi.new("argument[]", list(memories.items()))
        execute = library.lib.dnnl_primitive_execute
        call = partial(execute, primitive, library.stream, len(memories), arguments)
        return Call(library, call, (self, memories, data)).run

    def desc_of(self, name: str) -> Handle:
        query = self._library.lib.dnnl_primitive_desc_query_md
        number = self._attributes.argument(name)
        return self.own_descs.get(name) or query(self.desc, _QUERY_ARGUMENT, number)

    def _size(self, name: str) -> int:
        return int(self._library.lib.dnnl_memory_desc_get_size(self.desc_of(name)))

    def _place(self, context: Context, name: str, spec: TensorSpec) -> Array:
        def query(what: int, kind: str = "dim *") -> Any:
            return self._library.query("memory_desc_query", kind, self.desc_of(name), what)

        if spec.layout or 0 in spec.shape:  # oneDNN leaves the layout of an empty tensor open.
            return context.tensor(name).data
        # Packed weights are opaque, and the library may append compensation sums to integer
        # weights.
        is_opaque = (
            spec.kind is Kind.WEIGHTS and is_integer(spec.dtype) and not is_packed(spec.dtype)
        )
        if is_opaque or query(_QUERY_FORMAT, "int") != _BLOCKED_FORMAT:
            plain = describe(self._library, spec._replace(tag="abx"))
            return self.converted(context, name, plain, context.tensor(name).data)
        sizes, dims = query(_QUERY_BLOCK_SIZES), query(_QUERY_BLOCK_DIMS)
        blocks = [(sizes[i], dims[i]) for i in range(query(_QUERY_BLOCK_COUNT, "int"))]
        layout = Layout.blocked(
            spec.shape, list(query(_QUERY_STRIDES)[0 : len(spec.shape)]), blocks
        )
        size = self._size(name) * 8 // DATA_TYPES[spec.dtype].bits
        return context.tensor(name, replace(layout, least_size=size)).data


@dataclass(frozen=True, slots=True)
class Call:
    library: Library
    execute: Callable[[], int]
    # The objects that C holds pointers into.
    kept_alive: object

    def run(self) -> None:
        if status := self.execute():
            self.library.check(status, "primitive_execute")
