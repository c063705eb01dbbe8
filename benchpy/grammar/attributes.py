"""The `--attr-*` options: scales, zero points, post-ops and the rest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchpy.errors import InputError
from benchpy.grammar.options import option, option_words
from benchpy.grammar.values import (
    BOOLEAN,
    DATA_TYPE,
    LARGEST_INTEGER,
    OPTIONAL_DATA_TYPE,
    STRIDES,
    TAG,
    Grammar,
    choice,
    integer,
    matching,
    real,
)


class Entry(NamedTuple):
    """One `kind:field:field` of a list joined by `+`, with every default filled in."""

    kind: str
    fields: tuple[Any, ...]
    text: str


Entries = tuple[Entry, ...]
# The grammar and default of each field; a default of None means that the field is required.
Fields = Sequence[tuple[Grammar[Any], Any]]

ELTWISE_ALGORITHMS = (
    *("relu", "elu", "tanh", "logistic", "exp", "sqrt", "clip", "clip_v2", "abs", "square"),
    *("linear", "log", "pow", "soft_relu", "swish", "mish", "gelu_erf", "gelu_tanh"),
    *("hardsigmoid", "hardswish", "round"),
    *("relu_dst", "elu_dst", "tanh_dst", "logistic_dst", "exp_dst", "sqrt_dst", "clip_v2_dst"),
)
ELTWISE_ALIASES = {"srelu": "soft_relu"} | {
    f"{name[:-4]}_use_dst_for_bwd": name for name in ELTWISE_ALGORITHMS if name.endswith("_dst")
}
BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "min", "max", "eq", "ne", "lt", "le", "gt", "ge")
_BINARY = (*BINARY_ALGORITHMS, "select")
# Functions of older versions, which had one parameter or none.
OLDER_ALGORITHMS = {"brelu": "brelu", "bounded_relu": "brelu", "logsigmoid": "logsigmoid"}
_POST_OP = choice(
    *("sum", "prelu", "dw", *ELTWISE_ALGORITHMS, *_BINARY),
    aliases=ELTWISE_ALIASES | OLDER_ALGORITHMS | {f"binary_{name}": name for name in _BINARY},
    prefix="eltwise_",
)
# With these, the primitive computes dst's scales itself.
DYNAMIC_POLICIES = ("mx", "dynamic_fp")
_POLICY_NAME = choice(
    *("common", "host_scalar", "per_oc", "per_ocic", "per_tensor", "per_dim_01"),
    *(f"per_dim_{dim}" for dim in range(4)),
    *DYNAMIC_POLICIES,
)
_POLICY: Grammar[str] = Grammar(
    "POLICY", lambda text: str(integer().read(text)) if text.isdigit() else _POLICY_NAME.read(text)
)
_ARGUMENT = choice(
    *("src", "src1", "src2", "dst", "wei", "attr_post_op_dw_wei", "attr_post_op_dw_dst"),
    aliases={"src0": "src"},
)
_OPERAND: Fields = [(DATA_TYPE, None), (_POLICY, "common"), (TAG, "any")]
_SIGNED = integer(-LARGEST_INTEGER - 1)


def _entry(kind: str, texts: Sequence[str], fields: Fields) -> Entry:
    if len(texts) > len(fields):
        raise InputError(f"{kind} takes at most {len(fields)} fields, not {len(texts)}")
    values = [grammar.read(text) for (grammar, _), text in zip(fields, texts, strict=False)]
    for grammar, default in fields[len(texts) :]:
        if default is None:
            raise InputError(f"{kind} needs a field {grammar.form}")
        values.append(default)
    shown = len(values)
    while shown and values[shown - 1] == fields[shown - 1][1]:
        shown -= 1
    parts = (grammar.show(value) for (grammar, _), value in zip(fields, values, strict=True))
    return Entry(kind, tuple(values), ":".join([kind, *parts][: shown + 1]))


def modern_function(algorithm: str, alpha: float, beta: float) -> tuple[str, float, float]:
    """Translate one of OLDER_ALGORITHMS to its current name, alpha and beta. Others pass as is."""
    older = {"brelu": ("clip", 0.0, alpha), "logsigmoid": ("soft_relu", -1.0, 0.0)}
    return older.get(algorithm, (algorithm, alpha, beta))


def _post_op(kind: str, texts: Sequence[str]) -> list[Entry]:
    if older := re.fullmatch("dw_(k3s[12]p1)", kind, re.IGNORECASE):
        kind, texts = "dw", [older[1], *texts]
    kind = _POST_OP.read(kind)
    fields: Fields
    if kind == "sum":
        fields = [(real(), 1.0), (_SIGNED, 0), (OPTIONAL_DATA_TYPE, "undef")]
    elif kind == "prelu":
        fields = [(_POLICY, "common")]
    elif kind == "dw":
        fields = [(matching("kKsSpP", "k[0-9]+s[0-9]+p[0-9]+"), None), (DATA_TYPE, "f32")]
    elif kind == "select":
        return [_select(texts)]
    elif kind in _BINARY:
        fields = [*_OPERAND, (STRIDES, ())] if texts[len(_OPERAND) :] else _OPERAND
    else:
        return _function(kind, texts)
    return [_entry(kind, texts, fields)]


def _select(texts: Sequence[str]) -> Entry:
    """The operand's fields are joined by dots. The last field is any text about the condition."""
    first, *rest = texts or [""]
    entry = _entry("select", first.split(".") if first else [], _OPERAND)
    _entry("select", ["s8", *(part for each in rest for part in each.split("."))], _OPERAND)
    text = ":".join(["select", ".".join(entry.text.split(":")[1:]), *rest])
    return Entry("select", (*entry.fields, ":".join(rest)), text)


def _function(kind: str, texts: Sequence[str]) -> list[Entry]:
    """Read an eltwise post-op. An old third field, a scale, becomes a `linear` post-op."""
    alpha, beta, scale = _entry(kind, texts, [(real(), 0.0), (real(), 0.0), (real(), 1.0)]).fields
    chain = [modern_function(kind, alpha, beta)]
    if scale != 1:
        chain.append(("linear", scale, 0.0))
    return [_entry(name, [repr(a), repr(b)], [(real(), 0.0)] * 2) for name, a, b in chain]


def _quantization(value: Grammar[Any], neutral: float, dtype: str) -> Callable[..., list[Entry]]:
    def read(argument: str, texts: Sequence[str]) -> list[Entry]:
        # In older versions a star meant that the value is passed at run time. Now all values are.
        is_older = any(each.endswith("*") for each in texts)
        texts = [each.removesuffix("*") for each in texts]
        if not re.fullmatch("msrc(0|[1-9][0-9]{0,8})", argument):
            argument = _ARGUMENT.read(argument)
        if texts and _POLICY.read(texts[0]) in ("common", "host_scalar", "0"):
            # benchdnn prints this value even when it is the default.
            texts = [texts[0], *(texts[1:] or [str(neutral)])]
            return [_entry(argument, texts, [(_POLICY, None), (value, None), (DATA_TYPE, dtype)])]
        if texts[1:] and re.fullmatch("[-+.0-9][-+.0-9eE]*", texts[1]):
            if not is_older:
                raise InputError(f"only common takes a value; benchpy draws those of {texts[0]}")
            texts = texts[:1]  # That value only seeded the generated ones.
        groups = matching("AxB", "[0-9]+(x[0-9]+)*")
        return [_entry(argument, texts, [(_POLICY, None), (DATA_TYPE, dtype), (groups, "")])]

    return read


def _rounding(argument: str, texts: Sequence[str]) -> list[Entry]:
    mode = choice("environment", "stochastic", "down")
    argument = choice("dst", "diff_src", "diff_weights").read(argument)
    return [_entry(argument, texts, [(mode, None), (integer(), 0)])]


def _entries(
    form: str, read_entry: Callable[..., list[Entry]], keyed: bool = True
) -> Grammar[Entries]:
    """The grammar of entries joined by `+`.

    If `keyed`, each argument may be named only once, and entries print in a fixed order.
    """

    def read(text: str) -> Entries:
        # A plus sign inside an exponent, as in 1e+3, does not end the entry.
        parts = [part.split(":") for part in re.split(r"(?<![0-9.][eE])\+", text)] if text else []
        entries = [entry for kind, *texts in parts for entry in read_entry(kind, texts)]
        if keyed:
            if len({entry.kind for entry in entries}) < len(entries):
                raise InputError("an argument is named twice")
            entries.sort(key=lambda e: (not e.kind.startswith("src"), e.kind))
        return tuple(entry for entry in entries if entry.fields[:1] != ("environment",))

    return Grammar(form, read, lambda entries: "+".join(entry.text for entry in entries))


def _or_default(grammar: Grammar[str], default: str) -> tuple[Grammar[str], str]:
    """An empty item in a list of attributes means that the attribute is not set."""
    return Grammar(grammar.form, lambda text: grammar.read(text) if text else default), default


_FPMATH = matching("MODE", "(strict|bf16|f16|tf32|any)(:(true|false))?")
_CONTEXT = _or_default(matching("THREADS", "(auto|[0-9]+)(:(auto|[0-9]+)){0,2}"), "auto")


@dataclass(frozen=True)
class Attributes:
    """The attribute options, declared in benchdnn's loop order."""

    scales: Entries = option(
        _entries("ARG:POLICY[:X]", _quantization(real(0), 1, "f32")), (), "Scales.", "attr-scales"
    )
    zero_points: Entries = option(
        _entries("ARG:POLICY[:N]", _quantization(_SIGNED, 0, "s32")),
        (),
        "Zero points.",
        "attr-zero-points",
    )
    precomputed_reductions: Entries = option(
        _entries("ARG:POLICY[:X]", _quantization(_SIGNED, 0, "s32")),
        (),
        "Sums of src, as a shortcut. benchpy lacks that, and skips the cases that ask for it.",
        "attr-precomputed-reductions",
    )
    post_ops: Entries = option(
        _entries("OP[:..]+..", _post_op, keyed=False), (), "Post-ops.", "attr-post-ops"
    )
    scratchpad_choice: str = option(
        *_or_default(choice("library", "user"), ""),
        "Who allocates a library's scratch memory. By default benchpy does, where it can guard it.",
        "attr-scratchpad",
    )
    fpmath: str = option(
        *_or_default(Grammar("MODE", lambda t: _FPMATH.read(t).removesuffix(":false")), "strict"),
        "The lowest precision allowed. With :true, also for integer weights.",
        "attr-fpmath",
    )
    acc_mode: str = option(
        *_or_default(choice("strict", "relaxed", "any", "f32", "s32", "f16"), "strict"),
        "Accumulation.",
        "attr-acc-mode",
    )
    deterministic: bool = option(BOOLEAN, False, "Equal bits on every call.", "attr-deterministic")
    dropout: str = option(
        *_or_default(matching("P[:SEED]", r"[0-9.]+(:[0-9]+(:\w+){0,3})?"), ""),
        "Dropout.",
        "attr-dropout",
    )
    rounding_mode: Entries = option(
        _entries("ARG:MODE", _rounding), (), "Rounding.", "attr-rounding-mode"
    )
    ctx_init: str = option(*_CONTEXT, "Threads at creation.")
    ctx_exe: str = option(*_CONTEXT, "Threads at execution.")
    # No option. The harness sets it on the copy from which it derives a GPU's bounds.
    on_gpu: bool = field(default=False, repr=False)

    @property
    def scratchpad(self) -> str:
        """`--attr-scratchpad` with benchdnn's default."""
        return self.scratchpad_choice or "library"

    @property
    def rounds_down(self) -> bool:
        return any((each.kind, each.fields[0]) == ("dst", "down") for each in self.rounding_mode)

    def words(self) -> list[str]:
        """Return the options in benchdnn's printing order, which has the rounding mode earlier."""
        late = ("--attr-deterministic", "--attr-dropout", "--ctx")
        return sorted(option_words(self), key=lambda word: word.startswith(late))
