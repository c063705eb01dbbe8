"""Plans lrn_planes.c: LRN across channels in layout abx, with a window of 5 and a beta of 3/4."""

from math import prod

from benchpy.backends.native.common.kernels import balanced_size, ceil_div, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.lrn import Lrn
from benchpy.tensors.layout import Layout

# Each task runs up to four extra steps after the last channel, which few channels do not repay.
_MIN_CHANNELS = 16
_MIN_PIXELS = 64
# Twelve rows of this length take 24 KiB of L1.
_LONGEST_RUN = 512


def supports(problem: Lrn) -> bool:
    parameters, (mb, channels, *spatial) = problem.parameters, problem.shape.dims
    return (
        (problem.alg, parameters.reach, parameters.beta) == ("ACROSS", 2, 0.75)
        and problem.tensors()["src"].dtype == "f32"
        and mb > 0
        and channels >= _MIN_CHANNELS
        and prod(spatial) >= _MIN_PIXELS
        and Layout.from_tag(problem.tag, problem.shape.dims).matches_tag("abx")
    )


def prepare(problem: Lrn, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    mb, channels, *spatial = problem.shape.dims
    vectors = ceil_div(prod(spatial), kernels.lanes)
    share = ceil_div(vectors, ceil_div(context.threads, mb))
    run = balanced_size(vectors, min(share, _LONGEST_RUN // kernels.lanes)) * kernels.lanes
    fields = {
        "threads": context.threads,
        "weight": problem.parameters.weight,
        "k": problem.parameters.k,
        "images": mb,
        "channels": channels,
        "pixels": prod(spatial),
        "run": run,
        "src": program.data("src", "abx"),
        "diff_dst": program.data("diff_dst", "abx"),
        "out": program.data(
            "diff_src" if problem.dir == "BWD_D" else "dst", "abx", dirties_padding=True
        ),
        "scratch": program.zeros(context.threads * kernels.lib.LRN_ROWS * run),
    }
    return program.plan(f"{kernels.isa}:planes", kernels.bind("lrn_planes_run", fields))
