"""The time and memory of `assert_close` on deep references, and its false alarms on them."""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from time import perf_counter

import models
import torch
from survey import least_seconds, print_table

import benchpy

RELAXED = {"acc_mode": "relaxed"}
# The reference, and the shape of its input.
MODELS = {
    **{f"Llama, {n} layers": (lambda n=n: models.Llama(n), (1, 32, 512)) for n in (2, 16, 32)},
    "ResNet-18, training": (models.ResNet18, (4, 3, 64, 64)),
    "Newton-Schulz, 5 steps": (lambda: models.newton_schulz, (128, 256)),
    "LSTM, 200 steps": (lambda: models.Lstm(64, 64), (200, 4, 64)),
    "64 experts, top 8": (models.Experts, (64, 128)),
}
SMALL_MODELS = {
    "Llama, 4 layers": (lambda: models.Llama(4, 64), (1, 16, 64)),
    "ResNet-18, training": (lambda: models.ResNet18(4), (8, 3, 32, 32)),
    "Newton-Schulz, 5 steps": (lambda: models.newton_schulz, (32, 48)),
    "LSTM, 20 steps": (lambda: models.Lstm(16, 16), (20, 2, 16)),
    "16 experts, top 4": (lambda: models.Experts(16, 4, 32), (16, 32)),
}


def further_megabytes(call):
    """By how much the call raises this process's resident memory, at its peak."""

    def peak():
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(each.split()[1]) for each in lines if each.startswith("VmHWM")) / 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return peak() - before


def measure(title):
    """In a process of its own, so that no freed memory is at hand."""
    make, shape = MODELS[title]
    model, x, small = make(), torch.randn(shape), torch.randn(9)
    benchpy.assert_close(small.softmax(0), lambda x: x.softmax(0), small)
    plain_memory, actual = further_megabytes(lambda: model(x)), model(x)
    start = perf_counter()
    memory = further_megabytes(lambda: benchpy.assert_close(actual, model, x))
    seconds = perf_counter() - start
    print(f"{least_seconds(lambda: model(x)):.3f} {seconds:.1f} {plain_memory:.0f} {memory:.0f}")


def report_cost():
    columns = "Plain f32, s", "Check, s", "Plain f32, MB", "Check, MB"
    rows = []
    for title in MODELS:
        figures = subprocess.check_output([sys.executable, __file__, title], text=True).split()
        rows.append({"Reference": title} | dict(zip(columns, figures, strict=True)))
    print_table(rows)


def typed(model, dtype):
    return deepcopy(model).to(dtype) if isinstance(model, torch.nn.Module) else model


def right_results(model, x):
    """Each with its reference, its input, and the keywords under which it must pass."""
    yield "f32", model(x), model, x, {}
    for dtype in (torch.bfloat16, torch.float16):
        narrow, given = typed(model, dtype), x.to(dtype)
        name, once = str(dtype).removeprefix("torch."), typed(narrow, torch.float32)(given.float())
        yield f"{name}, rounded once", once.to(dtype), narrow, given, {}
        yield f"{name}, eager", narrow(given), without_plain_call(narrow), given, RELAXED


def without_plain_call(model):
    """`relaxed` passes the reference as it runs by definition, so this one runs only if traced."""

    def reference(x):
        assert torch._C._len_torch_dispatch_stack()
        return model(x)

    return reference


def report_false_alarms(seeds=40):
    rows = []
    for title, (make, shape) in SMALL_MODELS.items():
        row = {"Reference": title, "Checks": 0, "Mistrusted": 0, "Failed": 0}
        for seed in range(seeds):
            torch.manual_seed(seed)
            for kind, actual, reference, x, options in right_results(make(), torch.randn(shape)):
                row["Checks"] += 1
                try:
                    benchpy.assert_close(actual, reference, x, **options)
                except benchpy.InputError:
                    row["Mistrusted"] += 1
                except AssertionError as error:
                    row["Failed"] += 1
                    print(title, kind, seed, str(error).splitlines()[0], flush=True)
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        report_cost()
        report_false_alarms()
