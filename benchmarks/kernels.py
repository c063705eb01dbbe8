"""Compares the native kernels with a peer's, or with a plain copy where the peer's is scalar."""

import os
from contextlib import closing
from statistics import geometric_mean, median
from typing import Any

import pandas as pd

import benchpy
from benchmarks import chart
from benchmarks.command import RUNS, print_table, require_pass, rows_of
from benchpy.devices import machine
from benchpy.harness.process.messages import MeasureMachine, PeakRates
from benchpy.harness.process.supervisor import Worker

_PASSES = {"forward": "FWD_B", "backward data": "BWD_D", "backward weights": "BWD_WB"}
# With a bias of f32, PyTorch would skip these.
_NARROW_PASSES = dict(zip(_PASSES, ("FWD_I", "BWD_D", "BWD_W"), strict=True))
_LAYOUTS = "--tag=abx,axb,aBx8b"
_INT8 = "--conv --dt=u8:s8:u8 --dir=FWD_I"
# A tag for transposed weights depends on the rank.
_TRANSPOSED = " ".join(
    f"--wtag={'acb' if each.tensors()['weights'].shape[2:] else 'ba'} {each.shape}"
    for each in benchpy.cases("--matmul speed")
)
SETS = {
    **{
        f"conv {algorithm}, {name}": f"--conv --alg={algorithm} --dir={direction} speed"
        for algorithm in ("auto", "direct")
        for name, direction in _PASSES.items()
    },
    "conv auto, forward, abx": "--conv --alg=auto --stag=abx --dtag=abx speed",
    "conv auto, forward, batch 1": "--conv --alg=auto --mb=1 speed",
    "conv auto, forward, other networks": "--conv --alg=auto assorted",
    "conv auto, forward, AVX2": "--isa=avx2 --conv --alg=auto speed",
    "conv direct, forward, AVX2": "--isa=avx2 --conv speed",
    "peers, conv auto": "--conv --alg=auto speed",
    "peers, conv auto, AVX2": "--isa=avx2 --conv --alg=auto speed",
    "conv int8, other networks": f"{_INT8} assorted",
    "conv int8, narrow groups": f"{_INT8} grouped",
    "conv int8, auto": f"{_INT8} --alg=auto speed",
    "conv int8": f"{_INT8} speed",
    "conv int8, no VNNI": f"{_INT8} --skip-impl=vnni speed",
    "conv int8, no VNNI, auto": f"{_INT8} --skip-impl=vnni --alg=auto speed",
    "conv int8, full range": f"--fill=extreme {_INT8} speed",
    "conv int8, AVX2": f"--isa=avx2 {_INT8} speed",
    "conv int8, AVX2, full range": f"--isa=avx2 --fill=extreme {_INT8} speed",
    **{
        f"{driver}, {name}": f"--{driver} --dir={direction} speed"
        for driver in ("deconv", "ip")
        for name, direction in _PASSES.items()
    },
    "ip, plain weights": "--ip --wtag=abx,xba --mb=1,2,4,8 ic4096oc4096 ic2048oc1000 ic512oc256",
    "ip, forward, AVX2": "--isa=avx2 --ip speed",
    **{
        f"{title}, {name} weights": f"--matmul --dt={types} {words}"
        for title, types in (
            ("matmul f32", "f32"),
            ("matmul int8", "u8:s8:f32"),
            ("bf16 matmul", "bf16"),
        )
        for name, words in (
            ("packed", "speed"),
            ("plain", "--wtag=abx speed"),
            ("transposed", _TRANSPOSED),
        )
    },
    "matmul decode": "--matmul decode",
    "experts, f32": "--matmul --wtag=any,acb experts",
    "experts, bf16": "--matmul --dt=bf16 --wtag=any,acb experts",
    "sdpa, forward": "--sdpa speed",
    "sdpa, backward": "--sdpa --dir=BWD_D speed",
    "softmax, forward": "--softmax --alg=SOFTMAX,LOGSOFTMAX speed",
    "softmax, backward": "--softmax --dir=BWD_D --alg=SOFTMAX,LOGSOFTMAX speed",
    "shuffle": "--shuffle --dir=FWD_D,BWD_D --tag=abx,axb,aBx16b speed",
    "concat": "--concat --stag=abx,axb,aBx16b speed",
    "sum": "--sum speed",
    "pool": f"--pool --dir=FWD_D,BWD_D {_LAYOUTS} speed",
    "lrn": f"--lrn --dir=FWD_D,BWD_D {_LAYOUTS} speed",
    "bnorm": f"--bnorm --dir=FWD_D,BWD_DW {_LAYOUTS} speed",
    "eltwise": "--eltwise --dir=FWD_D,BWD_D speed",
    "lnorm": "--lnorm --dir=FWD_D,BWD_DW speed",
    "gnorm": "--gnorm --dir=FWD_D,BWD_DW speed",
    "binary": "--binary speed",
    "reduction": "--reduction speed",
    "prelu": "--prelu --dir=FWD_D,BWD_DW speed",
    "resampling": "--resampling --dir=FWD_D,BWD_D speed",
    "reorder": "--reorder speed",
    "rnn, forward": "--rnn speed",
    "rnn, backward": "--rnn --prop=BWD_DW speed",
    "rnn, forward, AVX2": "--isa=avx2 --rnn speed",
    "rnn, backward, AVX2": "--isa=avx2 --rnn --prop=BWD_DW speed",
    **{
        f"bf16 conv, {name}": f"--conv --dt=bf16 --dir={direction} speed"
        for name, direction in _NARROW_PASSES.items()
    },
    "bf16 ip": f"--ip --dt=bf16 --dir={','.join(_NARROW_PASSES.values())} speed",
    "bf16 ip, plain weights": "--ip --dt=bf16 --dir=FWD_I --wtag=abx,xba speed",
    "bf16 rnn": "--rnn --cfg=bf16 speed",
    "bf16 sdpa": "--sdpa --dt=bf16 speed",
    "bf16 lnorm": "--lnorm --dt=bf16 --dir=FWD_I speed",
    "bf16 softmax": "--softmax --sdt=bf16 --ddt=bf16 speed",
    "bf16 eltwise": "--eltwise --dt=bf16 speed",
    "bf16 binary": "--binary --sdt=bf16:bf16 --ddt=bf16 speed",
    "bf16 reduction": "--reduction --sdt=bf16 --ddt=bf16 speed",
    "bf16 pool": "--pool --dt=bf16 --dir=FWD_I,FWD_D --tag=axb speed",
    "bf16 bnorm": "--bnorm --dt=bf16 --dir=FWD_D,BWD_DW --tag=abx,axb speed",
    "u8 pool": "--pool --dt=u8 --dir=FWD_I --tag=axb speed",
}
# For these drivers even oneDNN's plain C++ calls a matrix product or a vectorised copy, so it never
# counts as scalar code.
_ALWAYS_TUNED = ["conv", "deconv", "ip", "rnn", "concat", "sum", "sdpa"]
# The sets that start with these words race further peers, and count the fastest on each case.
_MORE_PEERS = dict.fromkeys(("matmul f32", "experts", "sdpa", "bf16"), ",torch")
_MORE_PEERS |= {"peers": ",onnxruntime,openvino", "matmul int8": ",onnxruntime"}
_CHARTED = "peers, conv auto"
# Seconds. Where a CPU lacks bf16, a single call of a peer can take longer.
_PATIENCE = 6
TIMING = "--mode=P --max-ms-per-prb=200"


def report(titles: list[str]) -> None:
    summaries = []
    for title in titles:
        require_pass(SETS[title])
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE" if "no VNNI" in title else "ALL"
        peers = "onednn" + "".join(x for start, x in _MORE_PEERS.items() if title.startswith(start))
        runs = [_measure(SETS[title], peers) for _ in range(RUNS)]
        cases = _medians(runs)
        print(f"### {title}\n")
        print_table([_case_row(problem, row) for problem, row in cases.iterrows()])
        summaries.append({"Set": title} | _summary(runs))
        if title == _CHARTED:
            chart.draw(cases, max(_peaks(cases, []).gflops for _ in range(RUNS)))
    if summaries:
        print_table(summaries)


def _measure(words: str, peers: str) -> pd.DataFrame:
    """Return one row per case. `ratio` compares with a JIT kernel, and `share` with a copy."""
    rows = rows_of(f"--backend=native,{peers} {TIMING} --timeout={_PATIENCE} {words}").set_index(
        "problem"
    )
    ours, others = rows[rows.backend == "native"], rows[rows.backend != "native"]
    theirs = others.sort_values("time_min_ms").groupby("problem").head(1).reindex(ours.index)
    is_tuned = theirs.impl.fillna("").str.contains("jit|brg") | (theirs.backend != "onednn")
    is_tuned = (is_tuned | ours.driver.isin(_ALWAYS_TUNED)) & theirs.time_min_ms.notna()
    sizes = ours.bytes[~is_tuned]
    rates = _peaks(ours, sizes.tolist()).gbps if len(sizes) else []
    copy = pd.Series(rates, sizes.index, float)
    return ours.assign(
        **{f"{name}_ms": each.time_min_ms for name, each in others.groupby("backend")},
        peer_impl=theirs.impl,
        peer_ms=theirs.time_min_ms,
        ratio=(theirs.time_min_ms / ours.time_min_ms)[is_tuned],
        share=ours.gbps / copy,
    )


def _peaks(cases: pd.DataFrame, copy_bytes: list[int]) -> PeakRates:
    with closing(Worker("native", machine.default_threads(), cases.isa.iloc[0])) as worker:
        return worker.ask(MeasureMachine(copy_bytes), 600)


def _medians(runs: list[pd.DataFrame]) -> pd.DataFrame:
    numbers = pd.concat(runs).groupby("problem", sort=False).median(numeric_only=True)
    return runs[0].assign(**{str(name): numbers[name] for name in numbers})


def _case_row(problem: object, row: "pd.Series[Any]") -> dict[str, str]:
    return {
        "Problem": f"`{problem}`",
        "Kernel": row.impl,
        "GB/s": f"{row.gbps:.0f}",
        "ms": f"{row.time_min_ms:.3f}",
        "Peer": str(row.peer_impl),
        "Peer ms": f"{row.peer_ms:.3f}",
        "Speed": f"{row.share:.0%} of a copy" if pd.isna(row.ratio) else f"{row.ratio:.2f}x",
    }


def _summary(runs: list[pd.DataFrame]) -> dict[str, str]:
    def figures(column: str, form: str) -> list[str]:
        values = [run[column].dropna().tolist() for run in runs]
        if not values[0]:
            return ["", "", ""]
        both = median(geometric_mean(each) for each in values), median(min(each) for each in values)
        return [str(len(values[0])), *map(form.format, both)]

    names = ("Cases", "Ratio", "Worst", "Scalar cases", "Share of a copy", "Worst share")
    return dict(zip(names, figures("ratio", "{:.2f}x") + figures("share", "{:.0%}"), strict=True))
