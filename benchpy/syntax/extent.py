"""Which run a report belongs to, and how many cases it has when it is complete."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple, Self

from benchpy.syntax.case import Case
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
    def of(cls, options: RunOptions, cases: Iterable[tuple[int, Case]]) -> Self:
        """`cases` has those of all shards, each after the number of its shard."""
        named = options.backend, options.ops, options.threads, options.isa, options.seed
        digest = blake2b(ascii((*named, options.fills)).encode(), digest_size=6)
        sizes = Counter[int]()
        for shard, case in cases:
            sizes[shard] += 1
            digest.update(ascii((case.mode_words, case.key)).encode())
        # The letter keeps a spreadsheet from taking it for a number.
        return cls(f"r{digest.hexdigest()}", options.shard[0], len(sizes), sizes[options.shard[0]])
