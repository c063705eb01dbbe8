"""What the problems of all three formats share: their sizes, their words, and why they may skip."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

from benchpy.drivers.functions.example import BYTES_PER_INPUT, MEMORY
from benchpy.drivers.functions.problem import FunctionProblem
from benchpy.errors import Unsupported
from benchpy.tensors import fills
from benchpy.tensors.spec import TensorSpec

DEFAULT_ATTRIBUTE = "--attr-acc-mode=relaxed"
_TOO_LARGE = "a problem too large for this machine's memory; --max-elements shrinks it"


class NamedSizes(NamedTuple):
    name: str
    items: tuple[tuple[str, Any], ...]

    def resized(self, key: str, size: int) -> Self:
        return self

    def __str__(self) -> str:
        return " ".join(f"{name}={written(value)}" for name, value in self.items)


class ForeignProblem(FunctionProblem):
    driver = "eval"

    shape: NamedSizes
    path: str
    # The sizes that the words have to give, because the file has others.
    changed: tuple[tuple[str, Any], ...] = ()

    @abstractmethod
    def input_counts(self) -> Mapping[str, int]:
        """The elements of each input, without making any. Raises Unsupported."""

    @abstractmethod
    def own_words(self) -> list[str]: ...

    @abstractmethod
    def baseline(self, device: str) -> Callable[..., Any]:
        """The reference, to run as it is."""

    def warnings(self) -> list[str]:
        return []

    def words(self, defaults_too: bool = False) -> list[str]:
        """Those of `benchpy eval`, up to the solution."""
        attributes = [each for each in self.attributes.words() if each != DEFAULT_ATTRIBUTE]
        attributes += ["--attr-acc-mode=strict"] * (self.attributes.acc_mode == "strict")
        sizes = (f"--set={name}={written(value)}" for name, value in self.changed)
        return [self.driver, *self.own_words(), *attributes, *sizes, self.path]

    def unsupported_feature(self) -> str:
        return self._obstacle

    def own_tensors(self) -> dict[str, TensorSpec]:
        return {} if self._obstacle else super().own_tensors()

    def ops(self) -> int:
        return 0 if self._obstacle else super().ops()

    def reference_seconds(self) -> float:
        return 0 if self._obstacle else super().reference_seconds()

    @cached_property
    def _obstacle(self) -> str:
        """In a folder, a reference that does not run here must not stop the others."""
        try:
            if BYTES_PER_INPUT * sum(self.input_counts().values()) > MEMORY:
                return _TOO_LARGE
            super().own_tensors()
        except MemoryError:
            return _TOO_LARGE
        except Unsupported as error:
            return str(error)
        return ""


def written(value: Any) -> str:
    """As `--set` takes it."""
    return repr(value).replace(" ", "")


def torch_seed(seed: int) -> int:
    """PyTorch reads only the low 32 bits of a seed, and ours may differ in the high ones alone."""
    return int(fills.generator(seed, 0, "torch").integers(1 << 32))
