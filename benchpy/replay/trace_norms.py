"""PyTorch's normalizations and softmax."""

from benchpy.drivers.base.problem import Problem
from benchpy.replay.trace_rules import Operator, Rules

rules = Rules()
# A backward pass reads statistics that already have the eps in them, so any value will do there.
_USUAL_EPS = 1e-5
_F32_EPS = 2.0**-23


@rules.of("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "_native_batch_norm_legit")
def _batch_norm(op: Operator) -> Problem:
    given = op.given
    at = 3 if len(given) == 6 else 5  # One form has no running statistics.
    trains = given.value(at, False)
    # Updating the running statistics takes a few operations for each channel.
    given.implied(*range(3, at), at + 1)
    flags, eps = op.flags(C=1, H=2) + ("" if trains else "G"), given.value(at + 2, _USUAL_EPS)
    return op.bnorm("FWD_D" if trains else "FWD_I", given.tensor(0), flags, eps)


@rules.of("_native_batch_norm_legit_no_training")
def _batch_norm_for_inference(op: Operator) -> Problem:
    op.given.implied(3, 4, 5)
    flags = op.flags(C=1, H=2) + "G"
    return op.bnorm("FWD_I", op.given.tensor(0), flags, op.given.value(6, _USUAL_EPS))


@rules.of("native_batch_norm_backward")
def _batch_norm_backward(op: Operator) -> Problem:
    given = op.given
    given.implied(3, 4, 5, 6)  # The statistics.
    _, for_scale, for_shift = given.value(9, [True] * 3)
    flags = op.flags(C=2) + "H" * for_shift + ("" if given.value(7, True) else "G")
    direction = "BWD_DW" if for_scale or for_shift else "BWD_D"
    return op.bnorm(direction, given.tensor(1), flags, given.value(8, _USUAL_EPS))


@rules.of("cudnn_batch_norm_backward", "miopen_batch_norm_backward")
def _library_batch_norm_backward(op: Operator) -> Problem:
    op.given.implied(1, 2, 3, 4, 5, 6, 8)  # These take src first, and all of these tensors.
    return op.bnorm("BWD_DW", op.given.tensor(0), "CH", op.given.value(7, _USUAL_EPS))


def _axes(op: Operator, position: int, scale_at: int) -> int:
    """The number of dimensions that a layer norm takes together."""
    scale = op.given.optional(scale_at)
    return len(op.given.value(position, scale.dims if scale else [1]))


@rules.of("native_layer_norm")
def _layer_norm(op: Operator) -> Problem:
    given, flags = op.given, op.flags(C=2, H=3)
    eps = given.value(4, _USUAL_EPS)
    return op.lnorm("FWD_D", given.tensor(0), _axes(op, 1, 2), given.optional(2), flags, eps)


@rules.of("native_layer_norm_backward")
def _layer_norm_backward(op: Operator) -> Problem:
    given, flags = op.given, op.flags(C=5, H=6)
    given.implied(3, 4)  # The statistics.
    direction = "BWD_DW" if any(given.value(7, [bool(flags)] * 3)[1:]) else "BWD_D"
    axes = _axes(op, 2, 5)
    return op.lnorm(direction, given.tensor(1), axes, given.optional(5), flags, _USUAL_EPS)


@rules.of("rms_norm", "_fused_rms_norm")
def _rms_norm(op: Operator) -> Problem:
    given, flags = op.given, op.flags(C=2) + "M"
    eps = given.value(3, _F32_EPS)
    return op.lnorm("FWD_D", given.tensor(0), _axes(op, 1, 2), given.optional(2), flags, eps)


@rules.of("_fused_rms_norm_backward")
def _rms_norm_backward(op: Operator) -> Problem:
    given, direction = op.given, "BWD_DW" if op.given.value(5)[1] else "BWD_D"
    given.implied(3)
    axes, flags = _axes(op, 2, 4), op.flags(C=4) + "M"
    return op.lnorm(direction, given.tensor(1), axes, given.optional(4), flags, _USUAL_EPS)


@rules.of("native_group_norm")
def _group_norm(op: Operator) -> Problem:
    given = op.given
    given.implied(3, 4, 5)  # The sizes of src.
    return op.gnorm("FWD_D", given.tensor(0), given.whole(6), op.flags(C=1, H=2), given.value(7))


@rules.of("native_group_norm_backward")
def _group_norm_backward(op: Operator) -> Problem:
    op.given.implied(2, 3, 5, 6, 7)  # The statistics, and the sizes of src.
    _, for_scale, for_shift = op.given.value(9)
    direction = "BWD_DW" if for_scale or for_shift else "BWD_D"
    flags = op.flags(C=4) + "H" * for_shift
    return op.gnorm(direction, op.given.tensor(1), op.given.whole(8), flags, _USUAL_EPS)


@rules.of("_softmax", "_log_softmax", "_safe_softmax")
def _softmax(op: Operator) -> Problem:
    given, src = op.given, op.given.tensor(0)
    if op.name == "_safe_softmax":
        alg, ddt = "SOFTMAX_INF_AS_ZERO", given.dtype(2, "")
    else:
        alg, ddt = op.name.replace("_", "").upper(), "f32" if given.value(2, False) else ""
    return op.softmax("FWD_D", alg, src, given.whole(1, -1), ddt)


@rules.of("_softmax_backward_data", "_log_softmax_backward_data")
def _softmax_backward(op: Operator) -> Problem:
    dst, alg = op.given.tensor(1), "LOGSOFTMAX" if "log" in op.name else "SOFTMAX"
    src = dst._replace(dtype=op.given.dtype(3, dst.dtype))
    return op.softmax("BWD_D", alg, src, op.given.whole(2, -1), dst.type)
