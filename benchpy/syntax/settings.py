"""The options that belong to no driver."""

import re
from dataclasses import dataclass
from itertools import chain

from benchpy.errors import InputError, quoted
from benchpy.grammar.options import lacking_feature, lacking_option, option
from benchpy.grammar.values import BOOLEAN, NAMES, TEXT, Grammar, T, choice, integer, letters, real
from benchpy.kernels.isa import ISAS
from benchpy.syntax import perf_template
from benchpy.syntax.cold_cache import COLD_CACHE, ColdCache
from benchpy.tensors import named_fills

MOST_THREADS = 1024
_SUMMARY_PART = choice(*(no + p for p in ("failures", "impl", "impl-csv") for no in ("", "no-")))


def _distinct_list(grammar: Grammar[T]) -> Grammar[tuple[T, ...]]:
    def read(text: str) -> tuple[T, ...]:
        values = tuple(map(grammar.read, text.split(",")))
        if len(set(values)) < len(values):
            raise InputError("a value is listed twice")
        return values

    return Grammar(f"{grammar.form},..", read, lambda values: ",".join(map(grammar.show, values)))


def _read_shard(text: str) -> tuple[int, int]:
    part, slash, parts = text.partition("/")
    if not slash:
        raise InputError(f"{quoted(text)} does not have the form I/N")
    count = integer(1).read(parts)
    return integer(1, count).read(part), count


def _read_summary(text: str) -> str:
    return "+".join(map(_SUMMARY_PART.read, text.split("+")))


def _read_engine(text: str) -> str:
    kind, colon, index = text.partition(":")
    kind, number = choice("cpu", "gpu").read(kind), integer().read(index) if colon else 0
    return f"gpu:{number}" if kind == "gpu" and number else kind


def gpu_index(engine: str) -> int:
    return int(engine.partition(":")[2] or 0)


def _read_pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"not a Python regular expression: {error}") from error
    return text


@dataclass(frozen=True)
class RunOptions:
    """benchpy's own options. They apply to the whole run, wherever they appear."""

    backend: tuple[str, ...] = option(
        _distinct_list(Grammar("NAME", str)),
        ("native",),
        "native[@PYTHON], onednn[@PATH], torch[@compile], triton, onnxruntime, openvino or "
        "FILE.py[@TEXT]. Several take turns.",
    )
    ops: tuple[str, ...] = option(
        _distinct_list(Grammar("FILE", str)), (), "Python files whose @benchpy.op become drivers."
    )
    threads: tuple[int, ...] = option(
        _distinct_list(integer(1, MOST_THREADS)),
        (),
        "Thread counts; by default OMP_NUM_THREADS, or the available CPUs.",
    )
    isa: tuple[str, ...] = option(
        _distinct_list(choice(*ISAS)), (), "Instruction sets; by default the CPU's best."
    )
    seed: int = option(integer(0, 2**63 - 1), 0, "Seeds the data.")
    fill: tuple[str, ...] = option(
        _distinct_list(choice(*named_fills.NAMES, "all")),
        (named_fills.DEFAULT,),
        "The data. A case must pass on each, and is timed on the first.",
    )
    timeout: float = option(
        Grammar("SECONDS", real(0.001).read),
        0.0,
        "Fail a case that is silent this long; by default a minute, more for large cases.",
    )
    shard: tuple[int, int] = option(
        Grammar("I/N", _read_shard, lambda shard: f"{shard[0]}/{shard[1]}"),
        (1, 1),
        "Run the I-th of N disjoint parts.",
    )
    strict: bool = option(BOOLEAN, False, "A skipped or mistrusted case fails the run.")
    known_failures: str = option(
        Grammar("FILE", str), "", "A report, or REPRO lines, whose failures do not fail the run."
    )
    resume: bool = option(BOOLEAN, False, "Continue the run that left the --csv or --json file.")
    csv: str = option(Grammar("FILE", str), "", "Write one row per case and back end.")
    json: str = option(Grammar("FILE", str), "", "Write the same rows as JSON Lines.")
    junit: str = option(Grammar("FILE", str), "", "Write JUnit XML.")
    dump: str = option(Grammar("DIR", str), "", "Save each failing case's tensors there, as .npz.")

    @property
    def reports(self) -> dict[str, str]:
        return {"csv": self.csv, "json": self.json, "junit": self.junit}

    @property
    def fills(self) -> list[str]:
        named = (named_fills.NAMES if each == "all" else (each,) for each in self.fill)
        return list(dict.fromkeys(chain.from_iterable(named)))


@dataclass(frozen=True)
class Measurement:
    """The global options that REPRO text shows before the driver."""

    mode: str = option(
        choice("C", "P", "CP", "F", "S", "L", "I", "R", "B", aliases={"pc": "CP"}),
        "",
        "C checks, P times, F times briefly, S times one call, L lists, I only prepares, R only "
        "runs, B compares two calls bit by bit. By default: check, then time for 20 ms.",
    )
    mode_modifier: str = option(
        letters("PM"),
        "",
        "P and M allow benchdnn shortcuts in its untimed set-up. benchpy takes none of them, so "
        "its results are the same.",
    )
    max_ms_per_prb: float = option(
        Grammar("MS", real(0.001).read, real().show), 0.0, "Timing budget per case, 10 to 60000."
    )
    fix_times_per_prb: int = option(integer(), 0, "Time exactly this many calls instead.")

    @property
    def checks(self) -> bool:
        return self.mode in ("", "C", "CP")

    @property
    def times(self) -> bool:
        return self.mode in ("", "P", "CP", "F", "S")

    @property
    def is_brief(self) -> bool:
        """Whether this is the default mode with its default budget."""
        return not self.mode and not self.max_ms_per_prb

    @property
    def prints_perf(self) -> bool:
        return self.times and not self.is_brief


@dataclass(frozen=True)
class Globals:
    """benchdnn's other global options. They apply to later problems and survive `--reset`."""

    engine: str = option(Grammar("cpu|gpu[:N]", _read_engine), "cpu", "The device.")
    canonical: bool = option(BOOLEAN, False, "REPRO text shows defaults too.")
    atol: float = option(real(0), 0.0, "An output may also err by this much.")
    rtol: float = option(real(0), 0.0, "An output may also err by this share of its right value.")
    mem_check: bool = option(BOOLEAN, True, "Skip cases too large for the free memory.")
    check_ref_impl: bool = option(BOOLEAN, False, "Fail an implementation named ref.")
    execution_mode: str = lacking_option(
        choice("direct", "graph", "native_graph"), "direct", "records a GPU's calls as a graph"
    )
    memory_kind: str = lacking_option(
        choice("usm", "buffer", "usm_device", "usm_shared"), "usm", "chooses a GPU's kind of memory"
    )
    stream_kind: str = lacking_option(
        choice("def", "in_order", "out_of_order"), "def", "chooses the order of a GPU's stream"
    )
    allow_enum_tags_only: bool = option(BOOLEAN, True, "Accepted; every tag is allowed.")
    fast_ref: bool = option(
        BOOLEAN,
        True,
        "Allows the library to compute the reference. benchpy always uses its own, which suits "
        "both values.",
    )
    attr_same_pd_check: bool = lacking_option(
        BOOLEAN, False, "fails a case whose attributes change its kernel"
    )
    buffer_prefix: str = lacking_option(TEXT, "", "reads the inputs from files")
    cold_cache: ColdCache = option(
        COLD_CACHE, ColdCache(), "Before each timed call, evict the weights or all tensors."
    )
    cpu_isa_hints: str = option(
        choice("none", "no_hints", "prefer_ymm"), "none", "prefer_ymm skips cases; see --isa."
    )
    num_streams: int = option(integer(1), 1, "Other values skip timed cases.")
    start: int = option(integer(), 0, "Skip the cases numbered below this.", printed=False)
    repeats_per_prb: int = option(integer(1), 1, "Run each case this often.", printed=False)
    verbose: int = option(
        integer(),
        0,
        "Also -vN. 1 announces each case, 5 names its kernel, 6 gives its worst error.",
        printed=False,
    )
    summary: str = option(
        Grammar("PARTS", _read_summary),
        "failures+impl",
        "The closing tables: failures, impl, impl-csv, joined by +; no- turns one off.",
        printed=False,
    )
    perf_template: str = option(
        Grammar("def|csv|TEXT", perf_template.validate),
        "def",
        "The line that a timed case prints.",
        printed=False,
    )
    global_impl: tuple[str, ...] = option(NAMES, (), "Overrides --impl.", printed=False)
    global_skip_impl: tuple[str, ...] = option(NAMES, (), "Overrides --skip-impl.", printed=False)

    def skip_reason(self, timed: bool) -> str:
        """Return why these options make a case skip, or an empty string if they do not."""
        if feature := lacking_feature(self):
            return f"Case not supported: {feature}"
        if self.cpu_isa_hints == "prefer_ymm":
            return "Case not supported: --cpu-isa-hints"
        if timed and self.cold_cache.mode == "custom":
            return "Case not supported: --cold-cache=custom"
        return "Case not supported: --num-streams" if timed and self.num_streams > 1 else ""

    def summarises(self, part: str) -> bool:
        """Whether `--summary` asks for a closing table. Its last mention of the table decides."""
        mentions = [p for p in f"failures+impl+{self.summary}".split("+") if p.endswith(part)]
        return mentions[-1:] == [part]


@dataclass(frozen=True)
class Selection:
    """The filters that `--reset` clears."""

    match: str = option(
        Grammar("REGEX", _read_pattern), "", "Keep the cases whose REPRO text matches."
    )
    impl: tuple[str, ...] = option(NAMES, (), "Use only a kernel whose name has one of these.")
    skip_impl: tuple[str, ...] = option(NAMES, (), "Use no kernel whose name has one of these.")
