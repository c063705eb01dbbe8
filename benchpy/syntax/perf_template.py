"""The grammar of `--perf-template`: text with tokens such as `%-Gflops%`."""

import re

from benchpy.errors import InputError, quoted, suggestion

TOKEN = re.compile(r"%(?P<statistic>[-0+]?)(?P<unit>[KMG]?)(?P<name>\w*)%")
UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_STATISTICS = {"": "", "-": "min_", "0": "avg_", "+": "max_"}

NUMBERS = (
    *("time", "clocks", "freq", "ops", "flops", "ibytes", "obytes", "iobytes", "bw"),
    *("cpdtime", "cptime", "ctime"),
)
CASE_TEXTS = ("prb", "desc", "name", "attr", "driver", "engine", "impl", "mb", "idx")
# A driver that lacks one of these prints nothing for it.
PROBLEM_TEXTS = (
    *("dir", "prop", "alg", "cfg", "dt", "sdt", "ddt", "tag", "stag", "wtag", "dtag"),
    *("flags", "activation", "direction", "axis", "group", "stat_tag", "eps"),
    *("ctx_init", "ctx_exe"),
)
_NAMES = (*NUMBERS, *CASE_TEXTS, *PROBLEM_TEXTS)
_OLD_NAMES = dict(
    zip("ndzOtpcF", ("name", "prb", "dir", "ops", "time", "flops", "clocks", "freq"), strict=True)
)

_PRESET = "perf,%engine%,%impl%,%name%,{},%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"


def validate(template: str) -> str:
    if old := re.search(f"(?<!\\w)%([-0+]?[KMG]?)([{''.join(_OLD_NAMES)}])(?![\\w%])", template):
        raise InputError(f"the token {old[0]} was replaced by %{old[1]}{_OLD_NAMES[old[2]]}%")
    for token in TOKEN.finditer(template):
        name = token["name"]
        if name not in _NAMES:
            today = [_OLD_NAMES[name]] if name in _OLD_NAMES else []
            hint = suggestion(today[0] if today else name, _NAMES)
            raise InputError(f"unknown token {quoted(token[0])}{hint}")
    if "%" in TOKEN.sub("", template):
        raise InputError("a % belongs to no token; a token looks like %-Gflops%")
    return template


def header(template: str) -> str:
    return TOKEN.sub(lambda t: _STATISTICS[t["statistic"]] + t["unit"] + t["name"], template)


def resolve(template: str, columns: list[str]) -> str:
    """Expand the presets `def` and `csv` into templates, given the driver's own columns."""
    if template == "def":
        return _PRESET.format("%prb%")
    if template == "csv":
        return _PRESET.format(",".join(f"%{name}%" for name in (*columns, "attr", "desc")))
    return template
