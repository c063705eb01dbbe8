"""What a mismatch report calls the axes of a tensor."""

from benchpy.drivers.base.problem import Problem
from benchpy.tensors.spec import Kind, TensorSpec

_SPATIAL = ("plane", "row", "column")
_ON_IMAGES = ("conv", "deconv", "ip", "pool", "lrn", "bnorm", "gnorm", "resampling")
# These take tensors of any rank, which count as images from three dimensions on.
_ON_ANY_TENSOR = (
    "eltwise",
    "softmax",
    "shuffle",
    "concat",
    "sum",
    "reorder",
    "binary",
    "reduction",
)
_OF_RNN = {
    (Kind.DATA, 3): ("step", "sequence", "channel"),
    (Kind.DATA, 4): ("layer", "direction", "sequence", "channel"),
    (Kind.BIAS, 4): ("layer", "direction", "gate", "channel"),
    (Kind.WEIGHTS, 5): ("layer", "direction", "input channel", "gate", "output channel"),
}
# The names that have a plural in -s. Any other, such as a letter of a user's op, is only a label.
NOUNS = {
    "image",
    "group",
    "head",
    "key",
    *_SPATIAL,
    *(name for each in _OF_RNN.values() for name in each),
}


def axis_names(problem: Problem, spec: TensorSpec) -> tuple[str, ...]:
    """One name for each axis, or none if they are not known."""
    rank, driver = len(spec.shape), problem.driver
    if spec.axis_names:
        return spec.axis_names
    if driver == "lnorm":
        is_matrix = rank == 2 and spec.shape == problem.tensors()["src"].shape
        return ("row", "column") if is_matrix else ()
    if driver == "prelu":
        driver, spec = "eltwise", spec._replace(kind=Kind.DATA)
    if driver not in (*_ON_IMAGES, *_ON_ANY_TENSOR, "rnn"):
        return ()
    if driver == "rnn":
        return _OF_RNN.get((spec.kind, rank), ())
    if driver in _ON_ANY_TENSOR and rank < 3:
        return ("row", "column") if rank == 2 else ()
    if rank == 1:
        return ("channel",)
    leading = ["image", "channel"]
    if spec.kind is Kind.WEIGHTS:
        leading = ["output channel", "input channel"]
        if getattr(problem.shape, "groups", None):
            leading.insert(0, "group")
    spatial = rank - len(leading)
    return (*leading, *_SPATIAL[len(_SPATIAL) - spatial :]) if spatial <= len(_SPATIAL) else ()
