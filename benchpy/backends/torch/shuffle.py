"""A shuffle as PyTorch's models write it: a transposed view, copied."""

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.device import Device, Results
from benchpy.drivers.data import Tensors
from benchpy.drivers.shuffle import Shuffle


def prepare(problem: Shuffle, _: Tensors, context: Context) -> Plan:
    device, axis = Device(problem, context, only_moves=True), problem.axis
    source, target = map(device.tensor, problem.data_names)
    rows = (problem.group, -1) if problem.dir == "BWD_D" else (-1, problem.group)
    dealt = source.unflatten(axis, rows).transpose(axis, axis + 1)

    def shuffle() -> Results:
        target.unflatten(axis, rows[::-1]).copy_(dealt)
        return {problem.data_names[1]: target}

    return device.plan("copy", shuffle)
