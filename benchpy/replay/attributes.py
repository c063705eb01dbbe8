"""A logged call's attributes as options. A log gives no values of scales and zero points."""

import re

from benchpy.errors import InputError, quoted
from benchpy.replay.lines import Call

# Any but the neutral ones, which a kernel might skip.
_SCALES, _ZERO_POINT = {"dst": 2.0}, 1
_OTHER_SCALE = 0.5
_OLDER_NAMES = {"fpmath-mode": "fpmath", "acc": "acc-mode"}
# They change who allocates, or constants that the rnn driver chooses itself.
_IMMATERIAL = ("scratchpad", "scratchpad-mode", "rnn-data-qparams")
_SPELT_ALIKE = ("fpmath", "acc-mode", "rounding-mode")
_RENAMED_FUNCTIONS = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu"}
# Functions that had these built in, and were logged with zeros.
_BUILT_IN = {"soft_relu": ("1", "0"), "hardswish": ("0.16666667", "0.5")}


def attribute_options(call: Call) -> dict[str, str]:
    options: dict[str, list[str]] = {}
    for name, text in _named(call.attributes):
        if name == "post-ops":
            options[name] = [_post_op(each) for each in _entries(text)]
        elif name == "oscale":  # It costs what a scale of the weights does.
            mask = text.partition(":")[0]
            scale = f"src:{mask}" if call.kind == "reorder" or mask == "0" else "wei:per_oc"
            options.setdefault("scales", []).append(_quantization("scales", scale))
        elif name in ("scales", "zero-points"):
            options.setdefault(name, []).extend(_quantization(name, e) for e in _entries(text))
        elif name in _SPELT_ALIKE:
            options[name] = [text]
        elif name == "dropout":  # Its rate is not logged, and the case is skipped anyway.
            options[name] = ["0.5"]
        elif name == "deterministic":
            options[name] = ["false" if text == "0" else "true"]
        elif name not in _IMMATERIAL:
            raise InputError(f"benchpy has no attribute {quoted(name)}")
    return {f"attr-{name}": "+".join(entries) for name, entries in options.items()}


def function(name: str, alpha: str, beta: str) -> tuple[str, str, str]:
    """An eltwise algorithm with its parameters, as it is today."""
    name = name.removeprefix("eltwise_")
    name = _RENAMED_FUNCTIONS.get(name, name)
    return (name, *_BUILT_IN[name]) if name in _BUILT_IN and alpha == "0" else (name, alpha, beta)


def _named(text: str) -> list[tuple[str, str]]:
    """Up to v2.2, oscale:2;post_ops:'sum;';. Since then, attr-oscale:2 attr-post-ops:sum."""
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
    return text


def _quantization(kind: str, text: str) -> str:
    """ARG:MASK, and then a type and groups, or in older versions a value."""
    argument, _, rest = text.partition(":")
    mask, *more = rest.split(":")
    more = more if more[:1] and more[0][:1].isalpha() else []
    if mask != "0":
        return ":".join([argument, mask, *more])
    value = _SCALES.get(argument, _OTHER_SCALE) if kind == "scales" else _ZERO_POINT
    return ":".join([argument, "common", str(value), *more[:1]])
