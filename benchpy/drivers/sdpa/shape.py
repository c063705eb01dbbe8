"""The descriptor of attention."""

from benchpy.drivers.base.shapes import Operands


class SdpaShape(Operands):
    """The key is given transposed. The sizes are named after a valid problem of rank 4."""

    @property
    def query(self) -> tuple[int, ...]:
        return self.operands[0]

    @property
    def key(self) -> tuple[int, ...]:
        return self.operands[1]

    @property
    def value(self) -> tuple[int, ...]:
        return self.operands[2]

    @property
    def dst(self) -> tuple[int, ...]:
        return (*self.query[:-1], self.value[-1])

    @property
    def queries(self) -> int:
        return self.query[-2]

    @property
    def keys(self) -> int:
        return self.key[-1]

    @property
    def group(self) -> int:
        """How many query heads share one key head."""
        return self.query[1] // max(1, self.key[1])
