"""The grammar of `--cold-cache`."""

import re
from typing import NamedTuple

from benchpy.errors import InputError, quoted
from benchpy.grammar.values import Grammar, choice

_MODE = choice("none", "wei", "all", "custom")
_UNITS = {"M": 1 << 20, "G": 1 << 30}
_USUAL_TLB_SIZE = "1G"


class ColdCache(NamedTuple):
    mode: str = "none"
    # The size of the memory to touch for evicting the TLB, such as 1G; empty to leave it alone.
    tlb_size: str = ""

    @property
    def tlb_bytes(self) -> int:
        return int(float(self.tlb_size[:-1]) * _UNITS[self.tlb_size[-1]]) if self.tlb_size else 0

    def __str__(self) -> str:
        extension = f"+tlb:{self.tlb_size}".removesuffix(f":{_USUAL_TLB_SIZE}")
        return self.mode + extension if self.tlb_size else self.mode


def _read(text: str) -> ColdCache:
    mode, plus, extension = text.partition("+")
    tlb = re.fullmatch(r"tlb(?::([0-9]{1,4}(?:\.[0-9]+)?[MG]))?", extension, re.IGNORECASE)
    if plus and not tlb:
        raise InputError(f"{quoted(extension)} is not tlb or tlb:SIZE, as in tlb:500M or tlb:2G")
    return ColdCache(_MODE.read(mode), (tlb[1] or _USUAL_TLB_SIZE).upper() if tlb else "")


COLD_CACHE = Grammar("none|wei|all[+tlb[:SIZE]]", _read)
