"""oneDNN's matrix product."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.matmul import Matmul
from benchpy.drivers.matmul.groups import ROWS, Groups
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import is_packed


def prepare(library: Library, problem: Matmul, _: Tensors, context: Context) -> Plan:
    if problem.groups:
        return _product_for_each_group(library, problem, problem.groups, context)
    specs, hidden = problem.tensors(), problem.hidden_dims
    hidden["bias"] = hidden["dst"] & problem.bia_mask
    names = ("src", "weights", "bias", "dst")
    descs = (describe(library, specs.get(name), hidden[name]) for name in names)
    primitive = Primitive(library, "matmul", *descs, of=problem)
    primitive.own_descs |= {
        n: describe(library, specs[n]) for n in names if hidden[n] and n in specs
    }
    return primitive.plan(specs, context)


def _product_for_each_group(
    library: Library, problem: Matmul, groups: Groups, context: Context
) -> Plan:
    """oneDNN's own grouped product is experimental, and its usual builds leave it out."""
    specs = problem.tensors()
    is_plain = not any(
        is_packed(x.dtype) or (x.layout and x.layout.is_blocked) for x in specs.values()
    )
    if groups.axis != ROWS or problem.operands or not is_plain:
        raise Unsupported(
            "a loop of oneDNN's products takes plain groups of rows, without operands"
        )
    whole = {name: context.tensor(name).logical() for name in specs if name != "offsets"}
    calls, impls = [], set()
    for group, rows in enumerate(groups.ranges):
        if rows.start == rows.stop:
            continue
        parts: dict[str, int | slice] = {
            "src": rows,
            "dst": rows,
            "weights": group,
            "bias": slice(group, group + 1),
        }
        views = {name: values[parts[name]] for name, values in whole.items()}
        own = {
            name: specs[name]._replace(
                shape=x.shape, tag="ab", strides=tuple(each // x.itemsize for each in x.strides)
            )
            for name, x in views.items()
        }
        given = describe(library, own["weights"])
        if not specs["weights"].layout:
            own["weights"] = own["weights"]._replace(tag="any", strides=())
        descs = (describe(library, own.get(name)) for name in ("src", "weights", "bias", "dst"))
        primitive = Primitive(library, "matmul", *descs, of=problem)
        primitive.choose_impl(context)
        if not specs["weights"].layout:
            views["weights"] = primitive.converted(context, "weights", given, views["weights"])
        calls.append(primitive.bind(context, views))
        impls.add(primitive.impl)

    def run() -> None:
        for call in calls:
            call()

    return Plan(f"loop:{'+'.join(sorted(impls))}", run, context.outputs)
