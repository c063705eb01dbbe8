"""`assert_close` on PyTorch's own samples of its operators, each of which is its own reference.

python tests/ops/operators.py [SAMPLES [NAME...]] takes so many samples of each, or of some.
"""

import sys
import warnings
from collections import Counter, defaultdict

import torch
from survey import print_table

import benchpy
from benchpy.numerics.derived.trees import leaves, mapped

_MOST_SAMPLES = 20
PASSED, REFUSED, FALSE_ALARM, CRASHED = "Passed", "Refused", "False alarm", "Crashed"


def samples_of(info, count):
    """Evenly spread over those that PyTorch has."""
    torch.manual_seed(0)
    found = list(info.sample_inputs("cpu", torch.float32))
    return found[:: -(-len(found) // count) or 1]


def outcome(actual, info, sample):
    def reference(given, arguments, options):
        return info.op(given, *arguments, **options)

    try:
        benchpy.assert_close(actual, reference, sample.input, sample.args, sample.kwargs)
    except benchpy.InputError as error:
        return CRASHED if str(error).startswith("the reference raised") else REFUSED, str(error)
    except AssertionError as error:
        return FALSE_ALARM, str(error)
    except Exception as error:
        return CRASHED, repr(error)
    return PASSED, ""


def judged(info, count, wrong):
    """An operator passes if one sample does and none is a false alarm or a crash. Some samples,
    such as empty ones, prove nothing. `wrong` counts whether results 0.1% off are rejected."""

    def is_float(x):
        return bool(torch.is_tensor(x) and (x.is_floating_point() or x.is_complex()))

    def cloned(tree):
        return mapped(lambda x: x.clone() if torch.is_tensor(x) else x, tree)

    outcomes = {}
    for sample in samples_of(info, count):
        state = cloned([sample.args, sample.kwargs])
        actual = cloned(info.op(sample.input, *sample.args, **sample.kwargs))
        sample.args, sample.kwargs = state
        status, why = outcome(actual, info, sample)
        outcomes[status] = why
        floats = [each.to_dense() for each in leaves(actual) if is_float(each)]
        if status == PASSED and any((each.isfinite() & (each != 0)).any() for each in floats):
            off = mapped(lambda x: x * 1.001 if is_float(x) else x, actual)
            is_rejected = outcome(off, info, sample)[0] != PASSED
            wrong[is_rejected] += 1
    order = (CRASHED, FALSE_ALARM, PASSED, REFUSED)
    return next(((x, outcomes[x]) for x in order if x in outcomes), (REFUSED, "it has no sample"))


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    on_cpu = (each for each in op_db if not each.name.startswith("jiterator"))
    return [each for each in on_cpu if torch.float32 in each.supported_dtypes("cpu")]


def report(count=_MOST_SAMPLES, *names):
    print("### operators\n")
    warnings.simplefilter("ignore")
    statuses, wrong, causes = Counter(), Counter(), defaultdict(list)
    for info in (each for each in operators() if not names or each.full_name in names):
        missed = wrong[False]
        status, why = judged(info, count, wrong)
        statuses[status] += 1
        if status in (FALSE_ALARM, CRASHED):
            print(f"{status}: {info.full_name}: {why[:400]}", flush=True)
        elif status == REFUSED:
            causes[why.partition(";")[0]].append(info.full_name)
        if wrong[False] > missed:
            causes["passed though 0.1% off"].append(f"{info.full_name} ({wrong[False] - missed})")
    row = {each: statuses[each] for each in (PASSED, REFUSED, FALSE_ALARM, CRASHED)}
    share = f"{wrong[True]} of {wrong.total()} ({wrong[True] / max(1, wrong.total()):.1%})"
    print_table([row | {"0.1% off, rejected": share}])
    print_table([{"Cause": why, "Operators": ", ".join(each)} for why, each in causes.items()])


if __name__ == "__main__":
    report(*map(int, sys.argv[1:2]), *sys.argv[2:])
