"""Splits an exec line into fields, in the same form for every version of oneDNN."""

import re
from collections.abc import Iterator
from math import isfinite
from typing import NamedTuple, Self

from benchpy.errors import InputError, quoted
from benchpy.replay import decimal_commas
from benchpy.tensors.dtypes import ONEDNN_TYPES

LONGEST_CALL = 1 << 16

# The pattern starts with a literal, because that is several times as fast to search for as a choice
# between the library's names.
_START = re.compile(
    r"_verbose,(?:(?<=(mkl)dnn_verbose,)|(?<=dnnl_verbose,)|(?<=onednn_verbose,)"
    # In v3.0 and v3.1 the graph component has a prefix of its own.
    r"|(?<=onednn_(graph)_verbose,))"
    r"(?:v[0-9]+,)?(?:[0-9.]+,){0,2}(?:([a-z_]+),)?exec,"
)
_ENGINE = re.compile(r"(?:cpu|gpu)(?::[0-9]+)?(?:2[cg]pu(?::[0-9]+)?)?,")
# A logger may append any text to the time, as long as it does not continue the number.
_TIME = re.compile(r"[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?(?![-+.0-9ex%])")
# name, then : or _, then type:flags:kind:tag, strides from v3.2 on, and further flags.
_MEMORY = re.compile(
    rf"([a-z_]+?)[:_]({'|'.join(ONEDNN_TYPES)}|undef):([a-z0-9]*):(\w+):(\w*)(?::([-0-9x*]*))?:(f[0-9]+\S*)?"
)
# The keys that end a whole descriptor. They tell a line without a time from one that was cut.
_LAST_KEYS = dict.fromkeys(("convolution", "deconvolution", "pooling"), "pw")
_LAST_KEYS |= {"inner_product": "oc", "lrn": "beta|iw", "batch_normalization": "iw|ic"}
_LAST_KEYS |= {"rnn": "dic|dlc|ws", "group_normalization": "iw|ic", "resampling": "ow"}
# v1.0 leaves out some of the spaces between an rnn's tensors.
_MISSING_SPACE = re.compile("(?<=:f0)(?=[a-z])")


class Call(NamedTuple):
    """An exec line without its time, which is all that differs between repeats."""

    on_gpu: bool
    kind: str
    impl: str
    prop: str
    memories: str
    attributes: str
    auxiliary: str
    descriptor: str

    def parameters(self) -> dict[str, str]:
        return dict(each.partition(":")[::2] for each in self.auxiliary.split())


class Memory(NamedTuple):
    name: str
    # Empty where the log does not say.
    dtype: str
    tag: str
    # Whether the application left the layout to the library; None where the log does not say.
    was_any: bool | None = None
    strides: str = ""
    extras: str = ""

    @classmethod
    def all_of(cls, call: Call) -> list[Self]:
        """Parse the tensors that a call has.

        One whose layout no tag describes gets an empty tag.
        """
        found = []
        for text in _MISSING_SPACE.sub(" ", call.memories).split():
            if match := _MEMORY.fullmatch(text):
                name, dtype, flags, kind, tag, strides, extras = match.groups()
                was_any = None if strides is None else "a" in flags
                tag = tag if kind == "blocked" else ""
                found.append(cls(name, dtype, tag, was_any, strides or "", extras or ""))
            elif match := re.fullmatch(r"(?:in|out):([a-z0-9]+)_(\w+)", text):
                found.append(cls("src" if text[0] == "i" else "dst", match[1], match[2]))
            elif match := re.fullmatch(r"f(src|wei|bia|dst|data|diff|ws|mt):([-\w]+)", text):
                found.append(cls(match[1].replace("mt", "data"), "", match[2]))
            elif not re.fullmatch(r"d(t|data|wei):[-\w]+", text):
                raise InputError(f"{quoted(text)} describes no tensor")
        return [each for each in found if "undef" not in (each.dtype, each.tag)]


class Part(NamedTuple):
    """An exec line, or one of several that threads printed on one line."""

    # Set if the line comes from MKL-DNN, the library's name up to v1.0.
    mkldnn: str | None
    component: str | None
    # What follows `exec`.
    text: str


def exec_parts(line: str) -> Iterator[Part]:
    _, *pieces = _START.split(line)
    for start in range(0, len(pieces), 4):
        mkldnn, graph, component, text = pieces[start : start + 4]
        yield Part(mkldnn, graph or component, text)


def read_call(part: Part) -> tuple[Call, float | None]:
    """Parse an exec line into the call and its time in milliseconds, if it has one."""
    if part.component not in (None, "primitive"):
        raise InputError(f"a call of the component {quoted(part.component)}, not of a primitive")
    engine = _ENGINE.match(part.text)
    text = part.text[engine.end() if engine else 0 : LONGEST_CALL]
    fields, rest = _split(text, part)
    time = _TIME.match(rest)
    if not time or "." not in time[0]:
        fields, rest = _split(decimal_commas.in_parameters(text), part)
        time = _TIME.match(decimal_commas.in_time(rest))
    if not (isfinite(float(time[0])) if time else _only_lacks_its_time(fields, rest)):
        raise InputError("the line is cut short, or other output broke into it")
    call = Call._make([bool(engine and "gpu" in engine[0]), *fields])
    return call, float(time[0]) if time else None


def _split(text: str, part: Part) -> tuple[list[str], str]:
    """Return the fields up to the descriptor, and the text after them."""
    fields = text.split(",", 6 if part.mkldnn else 7)
    if part.mkldnn:  # The attributes field was added in v1.1.
        fields.insert(4, "")
    return fields[:7], "".join(fields[7:])


def _only_lacks_its_time(fields: list[str], rest: str) -> bool:
    if len(fields) < 7 or rest.strip():
        return False
    ending = _LAST_KEYS.get(fields[0].removesuffix("_v2"), "")
    return bool(re.search(f"(?:{ending})-?[0-9.]+$", fields[6].strip()))
