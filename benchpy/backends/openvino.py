"""OpenVINO's CPU kernels, tuned for latency."""

import os
import sys
from ctypes import POINTER, c_float
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchpy.backends.protocol import Backend, Context, Plan
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.numerics.expectation import Tensors

_ISA_NAMES = {"avx2": "AVX2", "generic": "SSE41"}
# Those of constants, of reshapes, and of a reorder that a transposition has cancelled.
_IDLE_KERNELS = ("unknown", "undef", "reorder_f32")
_CONVERSIONS = ("Reorder", "Transpose")


def load(argument: str, isa: str) -> Backend:
    if argument:
        raise InputError("openvino takes nothing after an @")
    if isa in _ISA_NAMES:
        os.environ["ONEDNN_MAX_CPU_ISA"] = _ISA_NAMES[isa]
    # Importing it would report to its makers, unless this module cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        library, _ = map(import_module, ("openvino", "onnx"))
    except ImportError as error:
        raise InputError(f"{error}; run `pip install 'benchpy-dnn[openvino]'`") from error
    version = library.__version__.partition("-")[0]
    return Backend(
        f"OpenVINO {version}", partial(_prepare, library, library.Core()), copies_weights=True
    )


def precision_for(problem: Problem) -> str:
    """`--attr-fpmath` lets a product round its factors, but no other operator its inputs."""
    is_product = problem.driver in ("conv", "deconv", "ip", "matmul")
    return "bf16" if is_product and problem.fpmath in ("bf16", "any") else "f32"


def _prepare(library: Any, core: Any, problem: Problem, inputs: Tensors, context: Context) -> Plan:
    from benchpy.backends.onnx.operators import graph_of

    settings = {
        "INFERENCE_PRECISION_HINT": precision_for(problem),
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": context.threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    # Where the tag is `any`, take the layout that it has to convert least.
    candidates = []
    for tag in ("axb", "abx") if problem.driver in ("conv", "deconv") else ("abx",):
        graph = graph_of(problem, inputs, tag)
        model = core.compile_model(core.read_model(graph.model()), "CPU", settings)
        candidates.append((sum(kind in _CONVERSIONS for kind, _ in _steps(model)), graph, model))
        if not candidates[-1][0]:
            break
    conversions, graph, model = min(candidates, key=lambda each: each[0])
    request = model.create_infer_request()
    for name in graph.layouts:
        array = graph.buffer(name, context)
        # It refuses a read-only array. The memory itself stays protected.
        alias = np.ctypeslib.as_array(array.ctypes.data_as(POINTER(c_float)), array.shape)
        request.set_tensor(name, library.Tensor(alias, shared_memory=True))
    kernels = dict.fromkeys(kernel for kind, kernel in _steps(model) if kind not in _CONVERSIONS)
    impl = f"ov:{'+'.join([*kernels, *['reorder'] * bool(conversions)])}"
    return Plan(impl, partial(request.infer, share_outputs=True), context.outputs)


def _steps(model: Any) -> list[tuple[str, str]]:
    """The kind and the kernel of each node that does work in a call."""
    nodes = (each.get_rt_info() for each in model.get_runtime_model().get_ordered_ops())
    steps = ((each["layerType"].astype(str), each["primitiveType"].astype(str)) for each in nodes)
    return [(kind, kernel) for kind, kernel in steps if not kernel.startswith(_IDLE_KERNELS)]
