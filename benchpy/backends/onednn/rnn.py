"""oneDNN's recurrent networks."""

from benchpy.backends.onednn.attributes import ALGORITHMS, PrimitiveAttributes
from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.onednn.primitive import BACKWARD, Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.skipping import NO_SUCH_TYPE
from benchpy.drivers.rnn import Rnn
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.reference.rnn_cells import RELU_SLOPE
from benchpy.tensors import tags
from benchpy.tensors.spec import Role, TensorSpec

_DIRECTIONS = {"left2right": 1, "right2left": 2, "concat": 3, "sum": 4}
# The mask of each tensor's output channels. weights_iter shares the scales of weights_layer.
_WEIGHT_MASKS = {"weights_layer": 0b11000, "weights_projection": 0b1000}
_PLAIN = ("src_layer", "src_iter", "weights_layer", "weights_iter", "bias", "dst_layer", "dst_iter")
_WITH_ATTENTION = (*_PLAIN[:2], "attention", *_PLAIN[2:])
_LSTM = (
    *(*_PLAIN[:2], "src_iter_c", *_PLAIN[2:4], "weights_peephole", "weights_projection"),
    *(*_PLAIN[4:], "dst_iter_c"),
)
# Each cell's name in the library, and the tensors that its functions take, in their order.
_CELLS = {
    "VANILLA_RNN": ("vanilla_rnn", _PLAIN),
    "VANILLA_LSTM": ("lstm", _LSTM),
    "VANILLA_GRU": ("gru", _PLAIN),
    "LBR_GRU": ("lbr_gru", _PLAIN),
    "VANILLA_AUGRU": ("augru", _WITH_ATTENTION),
    "LBR_AUGRU": ("lbr_augru", _WITH_ATTENTION),
}


def prepare(library: Library, problem: Rnn, _: Tensors, context: Context) -> Plan:
    specs, forward_specs = problem.tensors(), problem.forward_tensors()
    if not problem.is_backward:
        return _primitive(library, problem, specs).plan(specs, context)
    # oneDNN accepts these types with a projection, but then fails to run.
    if problem.with_projection and problem.cfg != "f32":
        raise Unsupported(NO_SUCH_TYPE)
    # The two passes want their weights in different layouts.
    free = {n: s._replace(tag=tags.ANY) for n, s in forward_specs.items() if len(s.shape) == 5}
    forward = _primitive(library, problem, forward_specs | free)
    backward = _primitive(library, problem, forward_specs | specs, forward.desc)
    results = [name for name, spec in forward_specs.items() if spec.role is Role.OUTPUT]
    kept = {name: forward.allocate(context, name) for name in (*results, "workspace")}
    plan = backward.plan(specs, context, **kept)
    inputs = {
        name: forward.converted(context, name, backward.desc_of(name), context.tensor(name).data)
        for name in forward_specs
        if name not in results
    }
    forward.bind(context, inputs | kept)()
    return plan


def _primitive(
    library: Library, problem: Rnn, specs: dict[str, TensorSpec], forward: Handle = None
) -> Primitive:
    """Create the forward primitive, or the backward one if `forward` is given."""
    cell, names = _CELLS[problem.alg]
    names += tuple(f"diff_{name}" for name in names if forward)
    is_vanilla = problem.alg == "VANILLA_RNN"
    arguments: list[Handle] = [
        BACKWARD if forward else forward_kind(problem.prop),
        *([ALGORITHMS[problem.activation.lower()]] if is_vanilla else []),
        _DIRECTIONS[problem.direction],
        *(describe(library, specs.get(name)) for name in names),
        int(problem.flags == "O"),
        *([RELU_SLOPE, 0.0] if is_vanilla else []),
        *([forward] if forward else []),
    ]
    operation = f"{cell}_{'backward' if forward else 'forward'}"
    types = [{int: "int", float: "float"}.get(type(each), "handle") for each in arguments]
    library.declare(f"{operation}_primitive_desc_create", ["handle *", "handle", *types, "handle"])
    return Primitive(library, operation, *arguments, of=_attributes(library, problem))


def _attributes(library: Library, problem: Rnn) -> PrimitiveAttributes:
    attributes = PrimitiveAttributes(library, problem)
    if quantization := problem.quantization:
        attributes.applies_to_weights_reorder = True
        attributes.set("rnn_data_qparams", quantization.scale, quantization.shift)
        for name, mask in _WEIGHT_MASKS.items():
            if name in problem.tensors():
                scales = problem.weight_scales(name).ravel().tolist()
                setter = f"rnn_{name.removesuffix('_layer')}_qparams"
                attributes.set(setter, len(scales), mask if len(scales) > 1 else 0, scales)
    return attributes
