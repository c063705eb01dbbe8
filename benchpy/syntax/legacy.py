"""Spellings of older benchdnn versions: translated where exact, otherwise explained."""

import re

from benchpy.errors import InputError
from benchpy.tensors.dtypes import BITS

_REPLACED = {
    "attr": "--attr-scales and --attr-post-ops",
    "attr-oscale": "--attr-scales, which leaves the bias unscaled",
    "allow-unimpl": "nothing: a case that a back end lacks is skipped",
}
_RENAMED = {"fmt": "tag", "idt": "sdt", "odt": "ddt", "ifmt": "stag", "ofmt": "dtag"}
_TYPE = re.compile("|".join(sorted(BITS, key=len, reverse=True)))


def modernise(name: str, text: str) -> tuple[str, str]:
    """Return today's name and value for an option that the current driver does not know."""
    if name in _REPLACED:
        raise InputError(f"this option was replaced by {_REPLACED[name]}")
    if name == "cfg":
        return "dt", ",".join(map(_types, text.lower().split(",")))
    if name in _RENAMED:
        return _RENAMED[name], text
    if name == "merge" and text.lower() in ("relu", "none", ""):
        return "attr-post-ops", text.lower().replace("none", "")
    return name, text


def _types(configuration: str) -> str:
    """u8s8u8s32 is u8:s8:u8. The accumulator follows from the rest; a suffix chose only a fill."""
    configuration = re.sub("_(full|wino)$", "", configuration)
    types = _TYPE.findall(configuration)
    if "".join(types) != configuration or len(types) > 4:
        raise InputError("--cfg was replaced by --dt, as in --dt=u8:s8:u8")
    return ":".join(types[:3])
