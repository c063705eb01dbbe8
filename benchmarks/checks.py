"""How much the checks inside the timing loop change an honest kernel's time."""

from statistics import geometric_mean

from benchmarks.command import print_table, rows_of

# From a few microseconds to a few milliseconds, bound by arithmetic or by memory.
_PROBLEMS = (
    "--eltwise --alg=relu 4096",
    "--ip mb32ic128oc128",
    "--softmax 64x1000",
    "--pool mb8ic64ih56kh3sh2",
    "--bnorm --flags=CH mb8ic64ih56",
    "--eltwise --alg=gelu_erf --inplace=true 8x64x56x56",
    "--reorder --dtag=axb 8x256x56x56",
    "--ip mb512ic1024oc1024",
    "--conv --alg=auto mb8ic64ih56oc64kh3ph1",
)
# Each turn has new buffers, whose placement moves a time by more than the checks do.
_TURNS = 15


def report() -> None:
    print("### checks\n")
    rows, ratios = [], []
    for problem in _PROBLEMS:
        turns = f"--mode=P {problem} --mode=CP {problem} " * _TURNS
        times = rows_of(f"--max-ms-per-prb=50 {turns}").time_min_ms
        unchecked, checked = (times[first::2].median() * 1000 for first in (0, 1))
        ratios.append(checked / unchecked)
        rows.append(
            {
                "Problem": f"`{problem}`",
                "Unchecked, µs": f"{unchecked:,.2f}",
                "Checked, µs": f"{checked:,.2f}",
                "Change": f"{ratios[-1] - 1:+.1%}",
            }
        )
    mean = {"Problem": "Geometric mean", "Change": f"{geometric_mean(ratios) - 1:+.1%}"}
    print_table([*rows, dict.fromkeys(rows[0], "") | mean])
