"""Writes down what a release offers, for test_released.py. Run it with that release's Python:

.gate/COMMIT/venv/bin/python tests/released/record.py tests/released/COMMIT

The folder also holds the release's examples/. Nothing in it changes afterwards.
"""

import dataclasses
import inspect
import os
import pkgutil
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import benchpy

HERE = Path(__file__).resolve().parent
# Passed, failed, crashed, skipped and mistrusted rows, run from this folder.
REPORT = (
    "--backend=native,faulty.py --threads=1 --isa=generic --fix-times-per-prb=3"
    " --reorder 2x3_n=a,b --pool ic1iw4kw2 --alg=avg_np ic1iw1ow2kw1pw1 --lrn ic3"
    " --conv --dir=FWD_B,BWD_WB mb0ic3ih5oc4kh3 --conv --alg=direct,wino ic8ih9oc8kh1"
)
WINDOW = "kernel strides padding right_padding dilation"
# Problems, each with what the manual names besides its options.
PROBLEMS = {
    "--conv --dt=u8:s8:s8 --attr-scales=src:common:2+wei:per_oc --attr-zero-points=src:common:3"
    " --attr-post-ops=sum:2:1+relu:0.5+add:f32:per_oc --attr-rounding-mode=dst:down"
    " g2ic4ih9iw8oc6kh3kw2sh2ph1pw0dw1nlayer": WINDOW,
    "--conv --dir=BWD_WB --stag=aBx8b --attr-fpmath=bf16 ic3iw5oc4kw3": WINDOW,
    "--deconv --dir=BWD_D ic3iw5oc4kw3sw2": WINDOW,
    "--ip --dt=bf16 mb3ic5oc4": "",
    "--pool --dir=BWD_D --tag=axb ic3iw9kw3sw2pw1": WINDOW,
    "--lrn --alg=WITHIN ic3ih4ls3": "",
    "--bnorm --dir=BWD_DW --flags=CHR ic3ih4": "",
    "--eltwise --alg=elu --alpha=0.5 --inplace=true 2x3": "",
    "--rnn --cfg=u8u8u8u8 --alg=VANILLA_LSTM --scaling=per_oc t2sic2": (
        "weight_scales('weights_layer').tolist()"
    ),
    "--rnn --prop=BWD_DW --alg=VANILLA_LSTM --with-peephole=true --with-projection=true sic2": "",
    "--reorder --ddt=s8 --dtag=ba --oflag=s8s8_comp:1 2x3": "",
    "--softmax --dir=BWD_D --alg=LOGSOFTMAX 2x3": "",
    "--shuffle --group=2 2x4": "",
    "--concat --attr-scales=msrc0:common:2 2x3:2x4": "",
    "--sum --sdt=f32:s8 --scales=0.5:2 2x3": "scales",
}


def signature(name, count=None):
    """Without annotations. Of the parameters after the first `count`, only those without a default,
    since no other breaks a call."""
    parameters = []
    for number, each in enumerate(
        inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    ):
        is_plain = each.default is each.empty or isinstance(each.default, str | float | int | None)
        if count is None or number < count or each.default is each.empty:
            default = each.default if is_plain or each.default == () else ...
            parameters.append(each.replace(annotation=each.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


def public_functions():
    yield from (f"benchpy.{name}" for name in ("Plan", "cases", "check", "run"))
    for each in pkgutil.iter_modules(benchpy.reference.__path__, "benchpy.reference."):
        for name, value in vars(import_module(each.name)).items():
            if name[0] != "_" and callable(value) and value.__module__ == each.name:
                yield f"{each.name}.{name}"


def facts(expression, names):
    """Python expressions that are true, and together give the value of this one."""
    value = eval(expression, names)
    fields = getattr(value, "_fields", ())
    if dataclasses.is_dataclass(value):
        fields = [each.name for each in dataclasses.fields(value)]
    if fields:
        for field in (each for each in fields if each != "lists_channels"):
            yield from facts(f"{expression}.{field}", names)
    elif isinstance(value, tuple | list) and value and hasattr(value[0], "_fields"):
        yield f"len({expression}) == {len(value)}"
        for number in range(len(value)):
            yield from facts(f"{expression}[{number}]", names)
    else:
        yield f"{expression} == {value!r}"


def prepare(problem, inputs, context):
    """As a back end, this file prints what a kernel can read."""
    (words,) = (each for each in PROBLEMS if benchpy.cases(each) == [problem])
    is_first = words == next(iter(PROBLEMS))
    fields = [each.name for each in dataclasses.fields(problem)]
    if "--attr" not in words:
        fields.remove("attributes")
    asked = [f"problem.{each}" for each in ("driver", *fields, *PROBLEMS[words].split())]
    asked += ["problem.post_ops", "str(problem)", "sorted(problem.tensors())", "sorted(inputs)"]
    asked += [f"context.{each}" for each in ("threads", "isa", "engine") if is_first]
    asked += ["context.scratch(100).nbytes"] * is_first
    for name in problem.tensors():
        asked += [f"spec(problem.tensors()[{name!r}])", f"placed(context.tensor({name!r}))"]
    asked += [f"array(inputs[{next(iter(inputs))!r}])", "sorted(context.outputs())"]
    names = vars(import_module("reader")) | locals()
    lines = [words, *(f"    {fact}" for each in asked for fact in facts(each, names))]
    with Path(os.environ["RELEASED"], "kernels_read.txt").open("a") as file:
        print(*lines, sep="\n", file=file)
    raise benchpy.Unsupported("recorded")


def main(folder):
    command = [sys.executable, "-P", "-m", "benchpy"]
    (folder / "all.txt").write_text("".join(f"{name}\n" for name in benchpy.__all__))
    (folder / "signatures.txt").write_text("".join(f"{signature(f)}\n" for f in public_functions()))

    (folder / "reports").mkdir(exist_ok=True)
    files = [f"--csv={folder}/reports/run.csv", f"--json={folder}/reports/run.jsonl"]
    subprocess.run([*command, *files, *shlex.split(REPORT)], cwd=HERE, timeout=100)

    (folder / "kernels_read.txt").write_text("")
    words = f"--backend=record.py --mode=C --threads=3 --isa=generic {' --reset '.join(PROBLEMS)}"
    env = os.environ | {"RELEASED": str(folder)}
    subprocess.run([*command, *shlex.split(words)], cwd=HERE, env=env, timeout=100)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
