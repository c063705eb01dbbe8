"""ONNX Runtime's CPU kernels, with all its optimizations of the graph."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from benchpy.backends.protocol import Backend, Context, Plan
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.matmul import Matmul
from benchpy.errors import InputError, Unsupported
from benchpy.kernels.isa import supported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array, is_integer

if TYPE_CHECKING:
    import onnx

    from benchpy.backends.onnx.graph import Graph

_ERRORS_ONLY = 3
# The channels in a block of its own layout.
_BLOCKS = {"avx512": 16, "avx2": 8}


def load(argument: str, isa: str) -> Backend:
    if argument:
        raise InputError("onnxruntime takes nothing after an @")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        library, _ = map(import_module, ("onnxruntime", "onnx"))
    except ImportError as error:
        raise InputError(f"{error}; run `pip install 'benchpy-dnn[onnxruntime]'`") from error
    library.disable_telemetry_events()
    library.set_default_logger_severity(_ERRORS_ONLY)
    return Backend(
        f"ONNX Runtime {library.__version__}", partial(_prepare, library), copies_weights=True
    )


def _prepare(library: Any, problem: Problem, inputs: Tensors, context: Context) -> Plan:
    import onnx

    from benchpy.backends.onnx import operators, quantized

    if context.isa != supported()[0]:
        raise Unsupported("ONNX Runtime cannot be held to a lesser instruction set")
    if isinstance(problem, Matmul) and is_integer(problem.dt[1]):
        graph = quantized.graph_of(problem, inputs)
    else:
        graph = operators.graph_of(problem, inputs)
    with TemporaryDirectory() as folder:
        options = library.SessionOptions()
        options.optimized_model_filepath = path = str(Path(folder, "optimized.onnx"))
        options.intra_op_num_threads = 1
        _session(library, graph.model(), options)
        model = onnx.load(path)
    buffers = _without_free_reorders(model.graph, graph, context)

    options = library.SessionOptions()
    options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = context.threads
    options.use_deterministic_compute = problem.attributes.deterministic
    session = _session(library, model.SerializeToString(), options)
    binding = session.io_binding()
    for name, array in buffers.items():
        bind = binding.bind_output if graph.specs[name].role.is_written else binding.bind_input
        bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    names = dict.fromkeys(
        f"{'nchwc_' * ('nchwc' in x.domain)}{x.op_type}" for x in model.graph.node
    )
    return Plan(
        f"ort:{'+'.join(names)}", partial(session.run_with_iobinding, binding), context.outputs
    )


def _session(library: Any, model: bytes, options: Any) -> Any:
    try:
        return library.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except library.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Unsupported(f"ONNX Runtime lacks it: {error}") from None


def _without_free_reorders(
    nodes: "onnx.GraphProto", graph: "Graph", context: Context
) -> dict[str, Array]:
    """Place the tensors. One whose tag is `any` gets the blocked layout, in place of a reorder."""
    buffers, block = {}, _BLOCKS.get(context.isa)
    for edge in (*nodes.input, *nodes.output):
        name, spec = edge.name, graph.specs[edge.name]
        users = [node for node in nodes.node if name in (*node.input, *node.output)]
        if (
            spec.layout
            or not block
            or [x.op_type for x in users] not in (["ReorderInput"], ["ReorderOutput"])
        ):
            buffers[name] = graph.buffer(name, context)
            continue
        (inner,) = {*users[0].input, *users[0].output} - {name}
        nodes.node.remove(users[0])
        for names in (each for node in nodes.node for each in (node.input, node.output)):
            names[:] = [name if each == inner else each for each in names]
        # Its blocked operators declare the logical shape, with the channels rounded up.
        layout, data = context.tensor(name, f"aBx{block}b")
        buffers[name] = data.reshape(layout.padded_shape)
        edge.type.tensor_type.shape.dim[1].dim_value = layout.padded_shape[1]
    del nodes.value_info[:]
    return buffers
