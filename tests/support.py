"""Running benchpy in a test as a user does, and listing problems."""

import csv
import os
import shlex
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest
from outcomes import assert_outcomes

from benchpy.drivers import DRIVERS
from benchpy.harness.fuzzing import Fuzzer
from benchpy.kernels import isa as instruction_sets
from benchpy.syntax.job import Job

ROOT = Path(__file__).parents[1]
SUITES = ROOT.parent / "shared" / "benchdnn"
COMMAND = [sys.executable, "-P", "-m", "benchpy"]
ISAS = instruction_sets.supported()

EDGE_OPTIONS = {
    "conv": "--dir=FWD_B,BWD_D,BWD_WB --alg=direct,wino",
    "pool": "--dir=FWD_D,FWD_I,BWD_D --alg=max,avg_p,avg_np --tag=abx,axb,aBx8b",
    "lrn": "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN --tag=abx,axb,aBx8b,aBx16b",
    "bnorm": "--dir=FWD_D,BWD_DW --flags=CH,CHR --tag=abx,axb,aBx8b,aBx16b",
    "eltwise": "--dir=FWD_D,BWD_D algorithms --alg=tanh --tag=aBx16b",
    "rnn": "--prop=FWD_I,BWD_DW --alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU",
    "reorder": "--sdt=f32,f16,s8 --ddt=f32,bf16,s32 --stag=abx,aBx8b --dtag=axb,xba,ABx16a16b",
    "deconv": "--dir=FWD_B,BWD_D,BWD_WB --alg=direct,wino",
    "ip": "--dir=FWD_B,BWD_D,BWD_WB --wtag=any,abx,xba",
    "softmax": "--dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX --stag=abx,axb,aBx8b,aBx16b",
    "shuffle": "--dir=FWD_D,BWD_D --dt=f32,s8 --tag=abx,axb,aBx8b,aBx16b",
    "concat": "--sdt=f32,u8 --stag=abx,axb,aBx8b --dtag=undef,aBx16b",
    "sum": "--sdt=f32:f32,f16:s8:s32 --stag=abx,aBx8b --dtag=undef,axb --scales=0.3",
    "matmul": "--wtag=any,abx,xba",
    "sdpa": "--dir=FWD_I,BWD_D --mask=none,buffer,buffer_1d,causal_top_left,causal_bottom_right",
    "lnorm": "--dir=FWD_D,BWD_DW --flags=CH,CM --tag=abx,axb",
    "gnorm": "--dir=FWD_D,BWD_DW --flags=CH --tag=abx,axb,aBx8b",
    "binary": "--alg=sub,max,select --sdt=f32:f32,bf16:s8 --stag=abx:any,axb:abx,aBx8b:any",
    "reduction": "--alg=mean,max,mul,norm_lp_sum --p=2 --stag=abx,axb,aBx16b",
    "prelu": "--dir=FWD_D,BWD_DW --sdt=f32,bf16 --stag=abx:any,axb:abx,aBx16b:any",
    "resampling": "--dir=FWD_D,BWD_D --alg=nearest,linear --tag=abx,axb,aBx8b",
}
EDGES = " ".join(f"--{driver} {EDGE_OPTIONS[driver]} edge" for driver in DRIVERS)
SMOKE = " ".join(f"--{driver} smoke" for driver in DRIVERS)
# The drivers of --backend=triton, and the options with which their edge files run there.
TRITON_OPTIONS = {
    "pool": "--dir=FWD_D,BWD_D --alg=max,avg_p,avg_np --tag=abx,axb",
    "lrn": "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN --tag=abx,axb",
    "bnorm": "--dir=FWD_D,BWD_DW --flags=CHR --tag=abx,axb",
    "eltwise": "--dir=FWD_D,BWD_D algorithms --alg=tanh --tag=aBx16b",
    "softmax": "--dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX --stag=abx,axb",
    "lnorm": "--dir=FWD_D,BWD_DW --flags=CH,CM",
    "reorder": "--stag=abx,axb --dtag=abx,xba",
}
# Integer products, and the epilogue in each kernel that has one of its own.
TYPED_EDGES = """
    --conv --dir=FWD_B --dt=u8:s8:u8,s8:s8:f32,s16:s16:s32 --attr-scales=wei:per_oc edge
    --dt=u8:s8:s8 --attr-zero-points=src:common:7+dst:per_dim_1 --attr-post-ops=sum:2:3 edge
    --deconv --dt=s8:s8:s32 --attr-zero-points=src:common:-3 edge --ip --dt=u8:s8:u8 edge
    --conv --alg=direct,wino --attr-post-ops=sum+relu edge
    --dt=bf16 --attr-post-ops=add:s8:per_oc+tanh+mul:f32:per_tensor edge
    --matmul --dt=u8:s8:u8,s8:s8:f32,s8:u8:s32 --attr-scales=wei:per_oc edge
    --dt=f32:u4:f32,f32:s4:bf16,bf16:s8:f8_e4m3,f8_e5m2:f8_e4m3:f32,f4_e2m1,f16 --wtag=any,abx edge
    --reorder --sdt=f32,f8_e4m3,s4 --ddt=f8_e5m2,f4_e2m1,e8m0,u4 --dtag=abx,aBx8b 3x19x5 2x131
"""

# Each line takes a path of the narrow types, or splits one sum among threads.
# Depthwise windows whose rows are stacked, and groups that lie within the lanes of a vector.
NARROW_GROUPS = """
    --conv --dt=u8:s8:u8,s8:s8:f32 --attr-zero-points=,src:common:3+wei:common:1,src:common:3
    g21ic21ih5iw23oc21kh3kw3ph1pw1 g270ic270ih9oc270kh5sh2ph2 g16ic16ih7iw60oc16kh4kw7dh1ph5
    g32ic64ih4oc64kh3ph1 g13ic52ih5oc52kh3ph1 g13ic104ih5oc104kh3sh2 g4ic64ih5oc64kh2
    --dt=u8:s8:s8 --attr-zero-points= --attr-scales=wei:per_oc g13ic104ih5oc104kh3 ic8ih5oc27kh1
"""
# Paths for few channels, pixels, columns or terms.
SMALL_SIDES = """
    --reset --conv --dt=f32,bf16,f16 --dir=FWD_B,BWD_D --stag=any,axb
    g64ic64ih9iw17oc64kh7kw7ph3pw3 g48ic48ih2iw2oc48kh7kw7ph3pw3 g32ic32ih8iw12oc32kh7kw7ph1pw2
    --reset --conv --dt=bf16 --dir=FWD_I --attr-post-ops=sum:0.5+relu --stag=axb --dtag=axb
    g80ic80ih5iw19oc80kh3kw3ph1pw1 g32ic32ih19oc32kh3sh2ph1
    --reset --conv --dt=bf16,u8:s8:u8,s8:s8:f32 --attr-post-ops=,sum+relu
    mb3ic3ih5iw47oc24kh3kw3ph1pw1 mb1ic16ih7iw61oc2kh1kw1sh2sw2 mb1ic1iw600oc8kw3
    --reset --matmul --dt=f32,bf16,f16,u8:s8:f32,s8:s8:s8 --wtag=any,ab,ba 37x1:1x1 1030x2:2x1
    999x21:21x1 --wtag=any 3x35x17:3x17x1
    --reset --matmul --dt=bf16,s8:s8:s8,u8:s8:bf16 1031x1:1x5 100x79:79x3 7x9000:9000x2
    --reset --pool --dir=FWD_I --dt=s8,u8 --alg=max,avg_np,avg_p --tag=axb,aBx16b ic3ih9kh3sh2ph1
    ic24ih11kh7sh2ph3 ic63ih4kh2
    --reset --gnorm --dir=FWD_D,BWD_DW --dt=f32,bf16 --flags=CH --tag=abx,axb,aBx16b
    mb3g2100ic2100ih3 mb5g37ic37ih6 mb1g3ic3ih200
    --reset --resampling --dir=FWD_I,BWD_D --sdt=bf16 --ddt=bf16 --tag=abx,axb,aBx16b ic41ih3oh14
    ic9ih7iw5oh3ow11 ic2id2ih3iw4od3oh5ow3 --dir=FWD_I --sdt=s8 --ddt=s8 ic70ih4oh9
    --reset --reorder --sdt=f32,s32,s8 --ddt=f32,s32,bf16 --stag=abx,axb,aBx16b --dtag=aBx8b,aBx16b
    3x1x5x7 2x3x9x31 2x20x1x1
    --reset --gnorm --dir=FWD_D,BWD_DW --flags=,CH --tag=axb,aBx16b mb2g2ic90ih2 mb2g1ic1247ih1
    --reset --matmul --dt=f32,bf16,u8:s8:f32 --wtag=ab 4x50000:50000x61 9x70001:70001x46
    --reset --prelu --dir=BWD_DW --sdt=bf16:bf16,bf16:f32 5x2100:5x2100 5x70:5x1
    --reset --resampling --alg=linear --sdt=f16 --ddt=f16 --tag=axb,aBx16b ic83ih6oh3 ic16ih3oh7
    --dir=FWD_D,BWD_D --tag=abx ic5ih58iw1oh117ow1
    --reset
"""
TYPED_PATHS = f"""
    {SMALL_SIDES}
    {NARROW_GROUPS}
    --matmul --dt=f32,u8:s8:u8,s8:u8:s32,f32:u4:f32,f16,bf16 --wtag=any,ab,ba
    14x300:300x70 1x5000:5000x1 3x9000:9000x9
    --dt=f32,bf16,u8:s8:f32 --wtag=ab 2x1601:1601x270 --wtag=any,ba 5x3:3x2100
    --dt=s8:s4:f32,s8:u4:bf16,s8:s8:f32,f32:s4:f32,bf16:u8:bf16 --wtag=any,ba
    --attr-scales=src:per_ocic:f32:1x32+wei:per_ocic:f16:64x1
    --attr-zero-points=,wei:per_ocic:s8:32x1 1x64:64x3 7x1088:1088x70
    --ip --dt=bf16 --dir=FWD_B,BWD_D,BWD_WB --wtag=any,abx,xba mb7ic71oc33
    --rnn --cfg=bf16,f16 --prop=FWD_I,BWD_DW --alg=VANILLA_LSTM,LBR_GRU t3mb5sic18
    --sdpa --dt=f32,bf16,f16 --mask=none,causal_bottom_right
    1x4x1x32:1x1x32x900:1x1x900x32 1x1x20x32:1x1x32x900:1x1x900x24
    --conv --reset --dt=bf16,f16 --dir=FWD_B,BWD_D,BWD_WB ic16ih9oc33kh3ph1 ic17ih10oc32kh3sh2
    g48ic48ih9oc48kh3ph1 --dt=bf16 --alg=wino --dir=FWD_B ic19ih14oc35kh3ph1
    --alg=direct --dir=FWD_B,BWD_WB --mb=3,4 ic3ih12oc20kh5sh2 ic53ih5oc70kh1 g4ic56ih5oc48kh2
    --reset --dir=FWD_B --dt=bf16,u8:s8:u8,u8:s8:s8,s8:s8:f32 --attr-post-ops=,sum:0.5+relu,tanh
    ic18ih7oc7kh1 g2ic16ih7oc150kh1 ic1ih9oc20kh3 g20ic80ih6oc80kh3
    --pool --dt=u8,s8 --dir=FWD_I --alg=max,avg_np,avg_p --tag=axb ic70ih9kh3sh2ph1
    --softmax --sdt=f32,bf16 --dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX 1x70001
    --lnorm --dt=f32,bf16,bf16:s8 --flags=CH,GC,CM 37x2 41x3 19x7
"""

needs_onednn = pytest.mark.skipif(
    not os.environ.get("BENCHPY_LIBDNNL"), reason="oneDNN is not installed; run `make onednn`"
)
needs_suites = pytest.mark.skipif(
    not SUITES.is_dir(), reason="oneDNN's own batch files are not at hand"
)
needs_avx2 = pytest.mark.skipif("avx2" not in ISAS, reason="it is about oneDNN's kernels for AVX2")
# Values of ONEDNN_MAX_CPU_ISA. Under the first, oneDNN does the same on every x86 machine.
# --isa=avx2 would not do, since it allows VNNI where the CPU has it.
CAPS = [
    pytest.param("AVX2", marks=needs_avx2),
    pytest.param("ALL", marks=[pytest.mark.full] * ("avx2" in ISAS)),
]


class Run(NamedTuple):
    status: int
    out: str
    err: str
    rows: list[dict[str, str]]

    def column(self, name):
        return [row[name] for row in self.rows]


def fifths(*first, quick=()):
    """Parameters that cut a long run into five shards, each after the values `first`.

    Those whose numbers are not in `quick` run only with --full. Five, because few lists of options
    have that length, so each shard meets every value.
    """
    return [
        pytest.param(*first, f"{number}/5", marks=() if number in quick else pytest.mark.full)
        for number in range(1, 6)
    ]


def some_quick(values, step):
    """Parameters of which each `step`-th runs without --full too."""
    return [
        pytest.param(x, marks=[pytest.mark.full] * bool(n % step)) for n, x in enumerate(values)
    ]


# The sources are the same, so without --full the instruction sets share the shards.
ISA_SHARDS = fifths(ISAS[0], quick=range(len(ISAS) + 1, 6)) + [
    each for number, isa in enumerate(ISAS[1:], 1) for each in fifths(isa, quick=[number])
]


def triton_files(dtype):
    """The words that run those drivers' smoke and edge files, the latter in one type."""
    types = {"softmax": f"--sdt={dtype} --ddt={dtype}", "reorder": f"--sdt=f32 --ddt={dtype}"}
    smoke = [f"--{driver} smoke" for driver in TRITON_OPTIONS if dtype == "f32"]
    edges = (f"--{d} {types.get(d, f'--dt={dtype}')} {o} edge" for d, o in TRITON_OPTIONS.items())
    return " ".join([*smoke, *edges])


def split(words):
    return shlex.split(words) if isinstance(words, str) else [str(word) for word in words]


def benchpy(words, report=True, **options):
    """Run the command, and read back the CSV that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.csv")
        words = split(words)
        first = int(words[:1] in (["fuzz"], ["gate"], ["compare"], ["net"], ["replay"], ["eval"]))
        command = [*COMMAND, *words[:first], *[f"--csv={path}"] * report, *words[first:]]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
        return Run(done.returncode, done.stdout, done.stderr, read_rows(path))


def read_rows(path):
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def suite_files():
    """oneDNN's own batch files for the drivers that benchpy has, with their numbers of cases."""
    rows = (row for name in ("counts", "more-counts") for row in read_table(SUITES / f"{name}.tsv"))
    return [row for row in rows if row["driver"] in DRIVERS]


def smoke_files():
    """The words that run oneDNN's own."""
    rows = [row for row in suite_files() if "smoke" in row["file"]]
    return shlex.join(
        word for row in rows for word in (f"--{row['driver']}", str(SUITES / row["file"]))
    )


def assert_all_pass(run):
    """No case fails, skips or is mistrusted. outcomes.py is for runs in which some do."""
    assert_outcomes(run, {})


def problems(words):
    return [case.problem for case in Job(split(words)).cases()]


def generated(words, count, seed):
    """Problems as `benchpy fuzz` draws them."""
    return [each.case.problem for each in islice(Fuzzer(split(words)).cases(seed), count)]


def batch_text(words, count, seed):
    return "\n".join(map(str, generated(words, count, seed)))


def listed(words):
    return [case.key for case in Job(split(words)).cases()]
