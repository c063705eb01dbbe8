"""The random choices from which a driver builds a problem for `benchpy fuzz`.

Each choice has a name, and is recorded as a number, with 0 for its simplest value. The fuzzer
shrinks a failing problem by lowering one number at a time while the others stay the same.
"""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple, TypeVar

T = TypeVar("T")

TAGS = ("abx", "axb", "aBx8b", "aBx16b", "aBx4b", "xba", "ABx2a3b")
# The sizes of vectors and register tiles are multiples of these.
_WIDTHS = (4, 8, 16, 32, 48, 64, 128)
_POST_OPS = (
    "relu relu sum sum:0.5:2 relu:0.25 linear:2:1 tanh gelu_erf clip:-1:6 swish:1 abs round "
    "add:f32 add:f32:per_oc add:bf16:per_tensor sub:u8:per_dim_0 mul:s8:per_oc div:f16:per_dim_01 "
    "max:f32:per_tensor:abx min:s32:per_dim_2 ge:f32:per_oc prelu prelu:per_oc"
)


class Sample(NamedTuple):
    # The options by name, with underscores in place of hyphens.
    options: Mapping[str, object]
    descriptor: str


class FuzzChoices:
    """Makes and records choices.

    A choice takes its number from `given` if it is there, or else from `rng`. Without an `rng` it
    takes its simplest value.
    """

    def __init__(self, rng: Random | None = None, given: Mapping[str, int] = {}) -> None:
        self.made: dict[str, int] = {}
        self._rng, self._given = rng, given

    def pick(self, name: str, values: Sequence[T]) -> T:
        """Pick one of the values uniformly. List a value twice to make it twice as likely."""
        number = self._rng.randrange(len(values)) if self._rng else 0
        return values[self._record(name, number, len(values) - 1)]

    def word(self, name: str, words: str) -> str:
        return self.pick(name, words.split())

    def flag(self, name: str) -> bool:
        return self.pick(name, (False, True))

    def size(self, name: str, most: int, least: int = 1) -> int:
        """Pick a size. It is often `least`, and often within 1 of a multiple of a vector width."""
        size = least
        if rng := self._rng:
            ragged = rng.choice(_WIDTHS) * rng.choice((1, 1, 2, 3)) + rng.choice((-1, 0, 1))
            sizes = (least, least + rng.randrange(8), ragged, ragged, rng.randint(least, most))
            size = rng.choice([each for each in sizes if least <= each <= most])
        return least + self._record(name, size - least, most - least)

    def tag(self, name: str, default: str = "abx") -> str:
        return self.pick(name, (default, default, *TAGS[:2], *TAGS))

    def data_type(self, name: str, *integers: str) -> str:
        """Pick a data type: usually f32, and otherwise bf16, f16 or one of `integers`."""
        return self.pick(name, ("f32",) * (4 + len(integers)) + ("bf16", "f16", *integers))

    def post_ops(self) -> dict[str, str]:
        """Pick a chain of post-ops, which is often empty, and return it as an option."""
        length = self.pick("post-ops", (0, 0, 0, 0, 0, 1, 1, 2, 4))
        chain = (self.word(f"post-op {number}", _POST_OPS) for number in range(length))
        return {"attr_post_ops": "+".join(chain)}

    def _record(self, name: str, number: int, most: int) -> int:
        self.made[name] = min(self._given.get(name, number), most)
        return self.made[name]
