"""Turns a logged call's attributes into benchpy options."""

import re

from benchpy.errors import InputError, quoted
from benchpy.replay.lines import Call

# A log gives no values for scales and zero points, so these stand in. They avoid a scale of 1 and a
# zero point of 0, which a kernel might skip.
_SCALES, _ZERO_POINT = {"dst": 2.0}, 1
_OTHER_SCALE = 0.5
_OLDER_NAMES = {"fpmath-mode": "fpmath", "acc": "acc-mode"}
# These only choose who allocates scratch memory, or set constants that the rnn driver picks itself.
_IGNORED = ("scratchpad", "scratchpad-mode", "rnn-data-qparams")
_SAME_SYNTAX = ("fpmath", "acc-mode", "rounding-mode")
_RENAMED_FUNCTIONS = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu"}
# A log has six digits, which are too few for the usual alpha of hardswish and hardsigmoid.
_LOGGED_SIXTH, _SIXTH = "0.166667", "0.16666667"
# In older versions these functions had a fixed alpha and beta, and the log shows zeros for them.
_FIXED_PARAMETERS = {"soft_relu": ("1", "0"), "hardswish": (_SIXTH, "0.5")}


def attribute_options(call: Call) -> dict[str, str]:
    options: dict[str, list[str]] = {}
    for name, text in _names_and_values(call.attributes):
        if name == "post-ops":
            options[name] = [_post_op(each) for each in _entries(text)]
        elif name == "oscale":  # An output scale costs as much as a scale of the weights.
            mask = text.partition(":")[0]
            scale = f"src:{mask}" if call.kind == "reorder" or mask == "0" else "wei:per_oc"
            options.setdefault("scales", []).append(_quantization("scales", scale))
        elif name in ("scales", "zero-points", "precomputed-reductions"):
            options.setdefault(name, []).extend(_quantization(name, e) for e in _entries(text))
        elif name in _SAME_SYNTAX:
            options[name] = [text]
        elif name == "dropout":  # Its rate is not logged, and the case is skipped anyway.
            options[name] = ["0.5"]
        elif name == "deterministic":
            options[name] = ["false" if text == "0" else "true"]
        elif name not in _IGNORED:
            raise InputError(f"benchpy has no attribute {quoted(name)}")
    return {f"attr-{name}": "+".join(entries) for name, entries in options.items()}


def function(name: str, alpha: str, beta: str) -> tuple[str, str, str]:
    """Return an eltwise algorithm's name, alpha and beta, as current oneDNN spells them."""
    name = name.removeprefix("eltwise_")
    name = _RENAMED_FUNCTIONS.get(name, name)
    if name in ("hardswish", "hardsigmoid") and alpha == _LOGGED_SIXTH:
        alpha = _SIXTH
    return (
        (name, *_FIXED_PARAMETERS[name])
        if name in _FIXED_PARAMETERS and alpha == "0"
        else (name, alpha, beta)
    )


def _names_and_values(text: str) -> list[tuple[str, str]]:
    """Split the attributes field into (name, value) pairs.

    Up to v2.2 it reads `oscale:2;post_ops:'sum;';`, and later `attr-oscale:2 attr-post-ops:sum`.
    """
    parts = (each.partition(":") for each in re.findall("(?:[^ ;']|'[^']*')+", text))
    named = ((name.removeprefix("attr-").replace("_", "-"), rest) for name, _, rest in parts)
    return [(_OLDER_NAMES.get(name, name), rest.strip("'")) for name, rest in named]


def _entries(text: str) -> list[str]:
    separator = r";|(?<![0-9]e)\+|(?<=[0-9*])_(?=(?:m?src|wei|dst)[0-9]*:)"
    return list(filter(None, re.split(separator, text)))


def _post_op(text: str) -> str:
    kind, *fields = text.split(":")
    if kind.startswith("eltwise_"):
        alpha, beta, *scale = fields + ["0"] * (2 - len(fields))
        return ":".join([*function(kind, alpha, beta), *scale])
    if kind == "binary_select":
        return f"select:{'.'.join(fields[:3])}"
    return text


def _quantization(kind: str, text: str) -> str:
    """Convert one logged scale or zero point to the option's syntax.

    The log has ARG:MASK, followed by a type and groups or, in older versions, by a value.
    """
    argument, _, rest = text.partition(":")
    mask, *more = rest.split(":")
    more = more if more[:1] and more[0][:1].isalpha() else []
    if mode := next((each for each in more if each.startswith("dynamic_")), ""):
        return ":".join([argument, mode.replace("dynamic_mx", "mx"), *more[:2]])
    if mask != "0":
        return ":".join([argument, mask, *more])
    value = _SCALES.get(argument, _OTHER_SCALE) if kind == "scales" else _ZERO_POINT
    return ":".join([argument, "common", str(value), *more[:1]])
