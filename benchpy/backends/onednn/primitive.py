"""From a problem's tensors to a oneDNN primitive with its arguments bound."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.protocol import Context, Plan
from benchpy.errors import Unsupported
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import address
from benchpy.tensors.spec import TensorSpec

FORWARD_TRAINING, FORWARD_INFERENCE = 64, 96

_TYPES = {"f32": 3}
_ARGUMENTS = {
    "src": 1,
    "dst": 17,
    "weights": 33,
    "bias": 41,
    "workspace": 64,
    "scratchpad": 80,
    "diff_src": 129,
    "diff_dst": 145,
    "diff_weights": 161,
    "diff_bias": 169,
}
_QUERY_IMPL, _QUERY_STRIDES, _QUERY_ARGUMENT = 8, 14, 255
_QUERY_BLOCK_COUNT, _QUERY_BLOCK_SIZES, _QUERY_BLOCK_DIMS = 263, 264, 265
_USER_SCRATCHPAD = 1


def describe(library: Library, spec: TensorSpec | None) -> Handle:
    """A tensor's memory descriptor."""
    if spec is None:
        return library.ffi.NULL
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


class Primitive:
    """An operation with a chosen implementation, which has settled the layouts left as `any`."""

    def __init__(self, library: Library, operation: str, *arguments: object) -> None:
        self._library = library
        # Scratch memory comes from the harness too, so that it is guarded.
        attributes = library.create("primitive_attr_create", destroy="primitive_attr_destroy")
        library.call("primitive_attr_set_scratchpad_mode", attributes, _USER_SCRATCHPAD)
        self._arguments = (*arguments, attributes)
        self.desc = library.create(
            f"{operation}_primitive_desc_create",
            library.engine,
            *self._arguments,
            destroy="primitive_desc_destroy",
        )

    @property
    def impl(self) -> str:
        name = self._library.query("primitive_desc_query", "char *", self.desc, _QUERY_IMPL, 0)
        return self._library.text(name)

    def plan(self, specs: dict[str, TensorSpec], context: Context, **extra: Array) -> Plan:
        """Bind the problem's tensors to the first implementation that the user allows."""
        while not context.accepts(self.impl):
            self._library.call("primitive_desc_next_impl", self.desc)
        data = {n: context.tensor(n, self._layout(n, s.shape)).data for n, s in specs.items()}
        return Plan(self.impl, self.bind(context, data | extra), context.outputs)

    def allocate(self, context: Context, name: str) -> Array:
        """Memory for an argument that is no tensor of the problem."""
        return context.scratch(self._library.lib.dnnl_memory_desc_get_size(self._desc_of(name)))

    def bind(self, context: Context, data: dict[str, Array]) -> Callable[[], None]:
        library = self._library
        data = {name: self.allocate(context, name) for name in self._unbound(data)} | data
        memories = {
            _ARGUMENTS[name]: library.create(
                "memory_create",
                self._desc_of(name),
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

    def _unbound(self, data: Iterable[str]) -> list[str]:
        size = self._library.lib.dnnl_memory_desc_get_size
        return [n for n in ("scratchpad", "workspace") if n not in data and size(self._desc_of(n))]

    def _desc_of(self, name: str) -> Handle:
        query = self._library.lib.dnnl_primitive_desc_query_md
        return query(self.desc, _QUERY_ARGUMENT, _ARGUMENTS[name])

    def _layout(self, name: str, shape: tuple[int, ...]) -> Layout:
        def query(what: int, kind: str = "dim *") -> Any:
            return self._library.query("memory_desc_query", kind, self._desc_of(name), what)

        if 0 in shape:  # oneDNN leaves the layout of an empty tensor open.
            return Layout.from_tag("abx", shape)
        sizes, dims = query(_QUERY_BLOCK_SIZES), query(_QUERY_BLOCK_DIMS)
        blocks = [(sizes[i], dims[i]) for i in range(query(_QUERY_BLOCK_COUNT, "int"))]
        return Layout.blocked(shape, list(query(_QUERY_STRIDES)[0 : len(shape)]), blocks)


@dataclass(frozen=True, slots=True)
class _Call:
    library: Library
    execute: Callable[[], int]
    # C holds pointers into these.
    kept_alive: object

    def run(self) -> None:
        if status := self.execute():
            self.library.check(status, "primitive_execute")
