"""Spellings of older benchdnn versions: translated where exact, otherwise explained."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from benchpy.errors import InputError, quoted
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import SameAs, options_of
from benchpy.tensors.dtypes import ONEDNN_TYPES

# The current options that an old option sets, each with its value as text.
Translation = dict[str, str | SameAs]

# A key in a reader's alternatives. It holds the post-ops that `--merge` puts before all others.
MERGED = "merge"

_REPLACED = {
    "allow-unimpl": "nothing: a case that a back end lacks is skipped",
    "both-dir-dt": "lists in both --sdt and --ddt",
    "both-dir-fmt": "lists in both --stag and --dtag",
    "def-scales": "a list, as in --attr-scales=src:common:0.5,src:common:2",
    "run": "the descriptor itself, which runs where it stands",
}
_RENAMED = {"idt": "sdt", "odt": "ddt", "ifmt": "stag", "ofmt": "dtag", "tag": "stag"}
# For a reorder, each of these sets the option of both the source and the destination.
_SRC_AND_DST = {"dt": ("sdt", "ddt"), "fmt": ("stag", "dtag")}
_ROUNDING = {"nearest": "", "down": "dst:down"}
_TYPE = re.compile("|".join(sorted(ONEDNN_TYPES, key=len, reverse=True)))


def modernise(driver: str, options: Collection[str], name: str, text: str | None) -> Translation:
    """Translate an option that the driver does not have. The result is empty if it never had it."""
    if name in _REPLACED:
        raise InputError(f"this option was replaced by {_REPLACED[name]}")
    found = {} if text is None else _translation(driver, name, text)
    return found if all(each in options or each == MERGED for each in found) else {}


def resolved(alternatives: Mapping[str, tuple[Any, ...]]) -> Mapping[str, tuple[Any, ...]]:
    """Return the alternatives with `--merge`'s post-op put in front of each chain of post-ops."""
    if MERGED not in alternatives:
        return alternatives
    rest, grammar = dict(alternatives), options_of(Attributes)["attr-post-ops"].grammar
    firsts = map(grammar.read, rest.pop(MERGED))
    chains = rest.get("attr-post-ops", ((),))
    return rest | {"attr-post-ops": tuple(first + chain for first in firsts for chain in chains)}


def _translation(driver: str, name: str, text: str) -> Translation:
    if name == "cfg":
        return {"dt": ",".join(map(_types, text.lower().split(",")))}
    if name == "merge" and text.lower() in ("relu", "none", "") and driver:
        return {MERGED: text.lower().replace("none", "")}
    if name == "attr":
        return _attributes(driver, text)
    if name == "attr-oscale":
        return {"attr-scales": ",".join(_scale(driver, each) for each in text.split(","))}
    if driver == "reorder" and name in _SRC_AND_DST:
        return dict.fromkeys(_SRC_AND_DST[name], text)
    if driver == "softmax" and name == "dt":
        return {"sdt": text, "ddt": SameAs("sdt")}
    if name in _RENAMED and (name != "tag" or driver == "softmax"):
        return {_RENAMED[name]: text}
    return {"tag": text} if name == "fmt" else {}


def _types(configuration: str) -> str:
    """Translate a `--cfg` value: u8s8u8s32 becomes u8:s8:u8.

    The accumulator's type follows from the others, and a suffix only chose the fill.
    """
    configuration = re.sub("_(full|wino)$", "", configuration)
    types = _TYPE.findall(configuration)
    if "".join(types) != configuration or len(types) > 4:
        raise InputError("--cfg was replaced by --dt, as in --dt=u8:s8:u8")
    return ":".join(types[:3])


def _attributes(driver: str, text: str) -> Translation:
    """Translate `--attr`, such as irmode=down;oscale=common:2;post_ops='sum:1.5;relu'.

    Any attribute that the text leaves out is reset.
    """
    found: Translation = {"attr-rounding-mode": "", "attr-scales": "", "attr-post-ops": ""}
    for part in re.findall("(?:[^;']|'[^']*'|')+", text.replace('"', "")):
        key, _, value = part.partition("=")
        if key == "irmode" and value.lower() in _ROUNDING:
            found["attr-rounding-mode"] = _ROUNDING[value.lower()]
        elif key == "oscale":
            found["attr-scales"] = _scale(driver, value)
        elif key == "post_ops":
            found["attr-post-ops"] = value.strip("'").strip(";").replace(";", "+")
        else:
            raise InputError(
                f"{quoted(part)} is not irmode=nearest or down, oscale=.. or post_ops='..'; "
                "--attr was replaced by --attr-rounding-mode, --attr-scales and --attr-post-ops"
            )
    return found


def _scale(driver: str, text: str) -> str:
    """Translate an output scale. It also scaled the bias, so only a reorder's has an equivalent."""
    policy, _, value = text.lower().removesuffix("*").partition(":")
    if policy in ("", "none"):
        return ""
    if driver != "reorder":
        raise InputError(
            "the output scale was replaced by --attr-scales=wei:common:X or wei:per_oc, "
            "which leaves the bias unscaled"
        )
    if policy == "common" and re.fullmatch(r"0+(\.0*)?", value):
        raise InputError(f"a scale of 0 was replaced by {_REPLACED['def-scales']}")
    # With any policy but common, the value only seeded the generated scales.
    return f"src:common:{value or 1}" if policy == "common" else f"src:{policy}"
