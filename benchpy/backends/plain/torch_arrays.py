"""A problem's tensors as torch tensors."""

from benchpy.backends.plain.arrays import AnyArray, NumpyArrays
from benchpy.backends.torch import binding
from benchpy.drivers.base.problem import Problem


class TorchArrays(NumpyArrays):
    """Views of the guarded buffers, on the CPU or a GPU."""

    def write(self, name: str, values: AnyArray) -> None:
        self.tensor(name).data.copy_(binding.as_torch(values))

    def _use_engine(self, problem: Problem) -> None:
        binding.use_engine(problem, self._context)

    def _converted(self, values: AnyArray) -> AnyArray:
        return binding.as_torch(values)
