"""Format tags: plain (acdb), blocked (aBcd8b), meta (aBx8b) and named (nChw8c), all by rule."""

import re
from collections.abc import Collection
from functools import lru_cache
from math import prod

from benchpy.errors import InputError, quoted, suggestion

ANY = "any"
LETTERS = "abcdefghijkl"
MOST_BLOCKS = 12
LARGEST_BLOCK = 1 << 20

# The letters of each family of named tags, mapped to those that every tag of the family has.
_ALPHABETS = {"ncdhw": "nc", "goidhw": "oi", "tnc": "tn", "ldnc": "ldnc", "ldigo": "ldo"}
_FORM = re.compile(r"([a-zA-Z]+)((?:[1-9][0-9]{0,8}[a-z])*)")
_COMMON = ("any", "abx", "axb", "xba", "aBx8b", "aBx16b", "nchw", "nhwc", "nChw8c", "oihw", "hwio")

Blocks = tuple[tuple[int, str], ...]


def validate(tag: str) -> str:
    """Return the tag if it is well formed at some rank."""
    if tag != ANY:
        _split(tag)
    return tag


@lru_cache(maxsize=1024)
def resolve(tag: str, rank: int) -> tuple[str, Blocks]:
    """Return the a-b-c letters of a tag, outermost first, and its inner blocks."""
    order, blocks = _split(tag)
    if "x" in order:
        kept = LETTERS[:rank]
        rest = kept[len(order) - 1 :]
        order = "".join(c for c in order.replace("x", rest) if c.lower() in kept)
        blocks = tuple(block for block in blocks if block[1] in kept)
    if len(order) != rank:
        raise InputError(f"tag {tag} has {len(order)} dimensions, but the tensor has {rank}")
    return order, blocks


def fits(tag: str, rank: int) -> bool:
    order, _ = _split(tag)
    return "x" in order or len(order) == rank


def expand(tag: str, rank: int) -> str:
    """Spell a tag in a-b-c form: nChw8c, or aBx8b at rank 4, is aBcd8b.

    A tag of another rank stays as it is. Its case is skipped, but may still print it.
    """
    if tag == ANY or not fits(tag, rank):
        return tag
    order, blocks = resolve(tag, rank)
    return order + "".join(f"{size}{letter}" for size, letter in blocks)


def plain_with_last(dims: Collection[int], rank: int) -> str:
    """The plain tag with these dimensions innermost, and otherwise in order."""
    return "".join(LETTERS[dim] for dim in sorted(range(rank), key=lambda dim: dim in dims))


def _split(tag: str) -> tuple[str, Blocks]:
    """Parse a tag and rename its letters to a-b-c form, keeping any x."""
    if tag == "x":
        return "a", ()
    if tag.endswith("_s8s8"):
        raise InputError("the suffix _s8s8 was replaced by --oflag=s8s8_comp:1, or :3 with groups")
    form = _FORM.fullmatch(tag)
    if not form:
        raise _malformed(tag, "expected letters, then blocks such as 16b")
    renaming = _renaming(tag, form[1])
    order = form[1].translate(renaming)
    written = re.findall(r"([0-9]+)([a-z])", form[2])
    blocks = tuple((int(size), letter.translate(renaming)) for size, letter in written)
    if {c.lower() for c in form[1] if c.isupper()} != {letter for _, letter in written}:
        raise _malformed(tag, "upper-case letters and inner blocks must name the same dimensions")
    if len(blocks) > MOST_BLOCKS or prod(size for size, _ in blocks) > LARGEST_BLOCK:
        raise _malformed(tag, f"the limit is {MOST_BLOCKS} blocks, {LARGEST_BLOCK} elements in all")
    return order, blocks


def _renaming(tag: str, order: str) -> dict[int, int]:
    letters = set(order.replace("x", "", 1).lower())
    if len(letters) != len(order.replace("x", "", 1)):
        raise _malformed(tag, "a letter is repeated")
    if letters == set(LETTERS[: max(len(letters), 2 if "x" in order else 1)]):
        return {}
    for alphabet, required in _ALPHABETS.items():
        if "x" not in order and set(required) <= letters <= set(alphabet):
            named = "".join(c for c in alphabet if c in letters)
            plain = LETTERS[: len(named)]
            return str.maketrans(named + named.upper(), plain + plain.upper())
    raise _malformed(tag, "its letters are neither a, b, c.. without a gap nor a name like nchw")


def _malformed(tag: str, cause: str) -> InputError:
    return InputError(f"{quoted(tag)} is not a format tag: {cause}{suggestion(tag, _COMMON)}")
