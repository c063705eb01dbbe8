"""Builds a graph with oneDNN's Graph API, and compiles it as one fused partition."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from benchpy.backends.onednn.descriptors import TYPES
from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.onednn.primitive import Call
from benchpy.errors import Unsupported
from benchpy.tensors.bits import address
from benchpy.tensors.dtypes import BY_NUMPY_NAME, Array
from benchpy.tensors.layout import Layout

# From dnnl_graph_types.h.
_KINDS = {"add": 2, "divide": 20, "matmul": 39, "multiply": 46, "softmax": 64, "subtract": 74}
_KINDS |= {"select": 81, "gen_index": 84, "greater_equal": 85}
_ATTRIBUTES = {"axis": 0x30, "transpose_b": 0x66, "mode": 0x84}
_TYPES = TYPES | {"boolean": 8}
_CPU_ENGINE = _FUSION = _VARIABLE = 1


class Graph:
    """Its values are logical tensors, as pointers."""

    def __init__(self, library: Library) -> None:
        self._library, self._ids = library, count()
        self._graph = library.create(
            "graph_graph_create", _CPU_ENGINE, destroy="graph_graph_destroy"
        )
        # By id: the tensors that have memory.
        self._bound: dict[int, tuple[Handle, Array]] = {}

    def of_array(self, array: Array) -> Handle:
        strides = [each // array.itemsize for each in array.strides]
        tensor = self._logical(array.shape, BY_NUMPY_NAME[array.dtype.name].name, strides)
        self._bound[tensor.id] = tensor, array
        return tensor

    def intermediate(self, shape: Sequence[int], dtype: str = "f32") -> Handle:
        strides = [level.stride for (level,) in Layout.from_tag("abx", shape).dim_blocks]
        return self._logical(shape, dtype, strides)

    def add(
        self, kind: str, inputs: Sequence[Handle], output: Handle, **attributes: object
    ) -> Handle:
        """Add an operation, and return its output."""
        library, arguments = self._library, (next(self._ids), _KINDS[kind], kind.encode())
        op = library.create("graph_op_create", *arguments, destroy="graph_op_destroy")
        for each in inputs:
            library.call("graph_op_add_input", op, each)
        library.call("graph_op_add_output", op, output)
        for name, value in attributes.items():
            if isinstance(value, str):
                library.call(
                    "graph_op_set_attr_str", op, _ATTRIBUTES[name], value.encode(), len(value)
                )
            elif isinstance(value, bool):
                library.call("graph_op_set_attr_bool", op, _ATTRIBUTES[name], [value], 1)
            else:
                library.call("graph_op_set_attr_s64", op, _ATTRIBUTES[name], [value], 1)
        library.call("graph_add_op", self._graph, op)
        return output

    def compiled(self, result: Handle) -> Callable[[], None]:
        library, partition = self._library, self._only_partition()
        port_count = library.query("graph_partition_get_input_ports_num", "size_t", partition)
        ports = library.ffi.new("logical_tensor[]", port_count)
        library.call("graph_partition_get_input_ports", partition, port_count, ports)
        inputs = [self._bound[each.id][0] for each in ports]
        compiled = library.create(
            "graph_compiled_partition_create", partition, destroy="graph_compiled_partition_destroy"
        )
        library.call(
            "graph_partition_compile",
            partition,
            compiled,
            port_count,
            inputs,
            1,
            [result],
            library.engine,
        )
        tensors = [self._with_memory(each) for each in (*inputs, result)]
        handles = library.ffi.new("handle[]", tensors)
        execute = library.lib.dnnl_graph_compiled_partition_execute
        call = partial(
            execute, compiled, library.stream, port_count, handles, 1, handles + port_count
        )
        return Call(library, call, (self, partition, tensors)).run

    def _only_partition(self) -> Handle:
        library = self._library
        library.call("graph_graph_finalize", self._graph)
        library.call("graph_graph_filter", self._graph, _FUSION)
        if library.query("graph_graph_get_partition_num", "size_t", self._graph) != 1:
            raise Unsupported("Case not supported")
        partition = library.query("graph_graph_get_partitions", "handle", self._graph, 1)
        partition = library.ffi.gc(partition, library.lib.dnnl_graph_partition_destroy)
        if not library.query("graph_partition_is_supported", "uint8_t", partition):
            raise Unsupported("Case not supported")
        return partition

    def _logical(self, shape: Sequence[int], dtype: str, strides: Sequence[int]) -> Handle:
        tensor = self._library.ffi.new("logical_tensor *")
        description = next(self._ids), _TYPES[dtype], len(shape), list(shape), strides, _VARIABLE
        self._library.call("graph_logical_tensor_init_with_strides", tensor, *description)
        return tensor

    def _with_memory(self, tensor: Handle) -> Handle:
        library = self._library
        data = library.ffi.cast("void *", address(self._bound[tensor.id][1]))
        return library.create(
            "graph_tensor_create", tensor, library.engine, data, destroy="graph_tensor_destroy"
        )
