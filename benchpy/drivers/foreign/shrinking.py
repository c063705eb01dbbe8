"""Halves a problem's sizes until its tensors are small enough."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import log

Sizes = dict[str, int]
# Gives the elements of each input and of each other tensor, or None if those sizes do not work.
Counts = Callable[[Sizes], tuple[Sequence[int], Sequence[int]] | None]

# A smaller size may be a window's or a stride. It is halved only while an input is too large.
_SMALLEST_HALVED = 4


def shrunk(sizes: Mapping[str, int], free: Sequence[str], counts: Counts, most: int) -> Sizes:
    """The largest of the `free` sizes goes first, so that no axis becomes trivial early."""

    def excess(kinds: int, tried: Sizes) -> float | None:
        found = counts(tried)
        if found is None:
            return None
        return sum(log(count / most) for each in found[:kinds] for count in each if count > most)

    sizes = _halved(sizes, free, partial(excess, 2), _SMALLEST_HALVED)
    return _halved(sizes, free, partial(excess, 1), 2)


def _halved(
    sizes: Mapping[str, int],
    free: Sequence[str],
    excess: Callable[[Sizes], float | None],
    smallest: int,
) -> Sizes:
    best, stuck, has_gained = dict(sizes), set[str](), False
    least = excess(best)
    while least:
        open_ = [name for name in free if best[name] >= smallest and name not in stuck]
        if not open_:
            if not has_gained:
                break
            stuck, has_gained = set(), False  # Other sizes have changed since they were tried.
            continue
        name = max(open_, key=best.__getitem__)
        for names in _together(name, {each: best[each] for each in free}):
            tried = best | {each: best[each] // 2 | best[each] % 2 for each in names}
            if (found := excess(tried)) is not None:
                break
        if found is not None and found < least:
            best, least, has_gained = tried, found, True
        else:
            stuck.add(name)
    return best


def _together(name: str, sizes: Sizes) -> Iterator[list[str]]:
    """A size may have to stay equal to others, or a multiple of one, such as a count of groups."""
    yield [name]
    equal = [each for each, size in sizes.items() if size == sizes[name]]
    if len(equal) > 1:
        yield equal
    for other, size in sizes.items():
        if other != name and size >= _SMALLEST_HALVED and sizes[name] % size == 0:
            yield [name, other]
