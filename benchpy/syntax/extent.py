"""Which run a report belongs to, and how many cases it has when it is complete."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple, Self

from benchpy.syntax.settings import RunOptions


class Extent(NamedTuple):
    """Its fields are columns of the reports."""

    # The same for commands that run the same cases on the same data and back ends, in any shard.
    run: str
    shard: int
    # Shards that have no case do not count.
    shards: int
    # In this shard.
    cases: int

    @classmethod
    def of(cls, options: RunOptions, work: Iterable[object], sizes: Mapping[int, int]) -> Self:
        """`work` describes the cases of all shards. `sizes` counts those of each that has any."""
        named = options.backend, options.ops, options.threads, options.isa, options.seed
        digest = blake2b(digest_size=6)
        for each in chain(named, options.fills, work):
            digest.update(ascii(each).encode())
        shard = options.shard[0]
        # The letter keeps a spreadsheet from taking it for a number.
        return cls(f"r{digest.hexdigest()}", shard, len(sizes), sizes.get(shard, 0))
