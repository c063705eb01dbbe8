"""A shuffle as PyTorch's models write it: a transposed view, copied."""

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.drivers.shuffle import Shuffle
from benchpy.numerics.expectation import Tensors


def prepare(problem: Shuffle, _: Tensors, context: Context) -> Plan:
    binding, axis = Binding(problem, context, only_moves=True), problem.axis
    source, target = map(binding.tensor, problem.data_names)
    rows = (problem.group, -1) if problem.dir == "BWD_D" else (-1, problem.group)

    def shuffle() -> Results:
        # In a net, source is another tensor in each call, so a view of it cannot be kept.
        transposed = source.unflatten(axis, rows).transpose(axis, axis + 1)
        target.unflatten(axis, rows[::-1]).copy_(transposed)
        return {problem.data_names[1]: target}

    return binding.plan("copy", shuffle)
