"""From a problem's tensors to a oneDNN primitive with its arguments bound."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.protocol import Context, Plan
from benchpy.errors import Unsupported
from benchpy.tensors import tags
from benchpy.tensors.dtypes import BITS, Array
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import address
from benchpy.tensors.spec import TensorSpec

FORWARD_TRAINING, FORWARD_INFERENCE, BACKWARD, BACKWARD_DATA = 64, 96, 128, 160

_TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}
ARGUMENTS = {
    **{"src": 1, "src_layer": 1, "src_add": 2, "src_iter": 2, "src_iter_c": 3, "attention": 4},
    **{"dst": 17, "dst_layer": 17, "dst_iter": 18, "dst_iter_c": 19},
    **{"weights": 33, "weights_layer": 33, "weights_iter": 34, "bias": 41},
    **{"weights_peephole": 35, "weights_projection": 36},
}
ARGUMENTS |= {f"diff_{name}": 128 + number for name, number in ARGUMENTS.items()}
ARGUMENTS |= {"mean": 49, "variance": 50, "scale": 51, "shift": 52}
ARGUMENTS |= {"diff_scale": 255, "diff_shift": 256, "workspace": 64, "scratchpad": 80}
ARGUMENTS |= {
    f"{name}_{kind}": flag | ARGUMENTS[name]
    for name in ("src", "dst")
    for kind, flag in (("scales", 4096), ("zero_points", 8192))
}
_QUERY_IMPL, _QUERY_STRIDES, _QUERY_ARGUMENT = 8, 14, 255
_QUERY_BLOCK_COUNT, _QUERY_BLOCK_SIZES, _QUERY_BLOCK_DIMS = 263, 264, 265
_QUERY_FORMAT, _BLOCKED_FORMAT = 262, 2
_USER_SCRATCHPAD = 1
_ALIGNMENT = 64


def forward_kind(direction: str) -> int:
    """The kind of the forward pass, or of the one that comes before a backward pass."""
    return FORWARD_INFERENCE if direction == "FWD_I" else FORWARD_TRAINING


def describe(library: Library, spec: TensorSpec | None) -> Handle:
    """A tensor's memory descriptor."""
    if spec is None:
        return library.ffi.NULL
    if spec.dtype not in _TYPES:
        raise Unsupported("Data type not supported")
    layout, common = spec.layout, (len(spec.shape), spec.shape, _TYPES[spec.dtype])
    tag = library.tags.get(tags.expand(spec.tag, len(spec.shape)))
    if tag and not spec.strides:
        return library.create(
            "memory_desc_create_with_tag", *common, tag, destroy="memory_desc_destroy"
        )
    assert layout
    if layout.is_blocked:
        raise Unsupported(f"oneDNN has no tag {spec.tag}")
    strides = [digits[0].stride for digits in layout.digits]
    return library.create(
        "memory_desc_create_with_strides", *common, strides, destroy="memory_desc_destroy"
    )


def new_attributes(library: Library) -> Handle:
    """Scratch memory comes from the harness too, so that it is guarded."""
    attributes = library.create("primitive_attr_create", destroy="primitive_attr_destroy")
    library.call("primitive_attr_set_scratchpad_mode", attributes, _USER_SCRATCHPAD)
    return attributes


class Primitive:
    """An operation with a chosen implementation, which has settled the layouts left as `any`."""

    def __init__(
        self, library: Library, operation: str, *arguments: object, attributes: Handle = None
    ) -> None:
        self._library = library
        # For arguments of which the library keeps no descriptor.
        self.own_descs: dict[str, Handle] = {}
        self._arguments = (*arguments, attributes or new_attributes(library))
        engine = () if operation == "reorder" else (library.engine,)
        self.desc = library.create(
            f"{operation}_primitive_desc_create",
            *engine,
            *self._arguments,
            destroy="primitive_desc_destroy",
        )

    @classmethod
    def reorder(cls, library: Library, src: Handle, dst: Handle, attributes: Handle = None) -> Self:
        engine = library.engine
        return cls(library, "reorder", src, engine, dst, engine, attributes=attributes)

    @property
    def impl(self) -> str:
        name = self._library.query("primitive_desc_query", "char *", self.desc, _QUERY_IMPL, 0)
        return self._library.text(name)

    def plan(self, specs: dict[str, TensorSpec], context: Context, **extra: Array) -> Plan:
        """Bind the problem's tensors to the first implementation that the user allows."""
        while not context.accepts(self.impl):
            self._library.call("primitive_desc_next_impl", self.desc)
        data = {name: self._place(context, name, spec) for name, spec in specs.items()}
        return Plan(self.impl, self.bind(context, data | extra), context.outputs)

    def allocate(self, context: Context, name: str) -> Array:
        """Memory for an argument that is no tensor of the problem."""
        return context.scratch(self._size(name) + -self._size(name) % _ALIGNMENT)

    def workspace(self, context: Context, **inputs: Array) -> dict[str, Array]:
        """Run this forward pass once, as training would, for what it leaves to the backward one."""
        if not self._size("workspace"):
            return {}
        kept = {"workspace": self.allocate(context, "workspace")}
        self.bind(context, inputs | kept | {"dst": self.allocate(context, "dst")})()
        return kept

    def converted(self, context: Context, name: str, desc: Handle, data: Array) -> Array:
        """A copy of some data in the layout that an argument has here."""
        copy = self.allocate(context, name)
        reorder = self.reorder(self._library, desc, self.desc_of(name))
        reorder.bind(context, {"src": data, "dst": copy})()
        return copy

    def bind(self, context: Context, data: dict[str, Array]) -> Callable[[], None]:
        library = self._library
        unbound = [n for n in ("scratchpad", "workspace") if n not in data and self._size(n)]
        data = {name: self.allocate(context, name) for name in unbound} | data
        memories = {
            ARGUMENTS[name]: library.create(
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
        return _Call(library, call, (self, memories, data)).run

    def desc_of(self, name: str) -> Handle:
        query = self._library.lib.dnnl_primitive_desc_query_md
        return self.own_descs.get(name) or query(self.desc, _QUERY_ARGUMENT, ARGUMENTS[name])

    def _size(self, name: str) -> int:
        return int(self._library.lib.dnnl_memory_desc_get_size(self.desc_of(name)))

    def _place(self, context: Context, name: str, spec: TensorSpec) -> Array:
        def query(what: int, kind: str = "dim *") -> Any:
            return self._library.query("memory_desc_query", kind, self.desc_of(name), what)

        if spec.layout or 0 in spec.shape:  # oneDNN leaves the layout of an empty tensor open.
            return context.tensor(name).data
        if query(_QUERY_FORMAT, "int") != _BLOCKED_FORMAT:  # Packed weights are opaque.
            plain = describe(self._library, spec._replace(tag="abx"))
            return self.converted(context, name, plain, context.tensor(name).data)
        sizes, dims = query(_QUERY_BLOCK_SIZES), query(_QUERY_BLOCK_DIMS)
        blocks = [(sizes[i], dims[i]) for i in range(query(_QUERY_BLOCK_COUNT, "int"))]
        layout = Layout.blocked(
            spec.shape, list(query(_QUERY_STRIDES)[0 : len(spec.shape)]), blocks
        )
        size = self._size(name) * 8 // BITS[spec.dtype]
        return context.tensor(name, replace(layout, least_size=size)).data


@dataclass(frozen=True, slots=True)
class _Call:
    library: Library
    execute: Callable[[], int]
    # C holds pointers into these.
    kept_alive: object

    def run(self) -> None:
        if status := self.execute():
            self.library.check(status, "primitive_execute")
