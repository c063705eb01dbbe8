import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchpy.drivers.base.fuzz_choices import TAGS
from benchpy.errors import InputError
from benchpy.tensors import tags
from benchpy.tensors.layout import Layout


@pytest.mark.parametrize(
    ("tag", "rank", "expanded"),
    [
        ("abx", 4, "abcd"),
        ("axb", 4, "acdb"),
        ("xba", 4, "cdba"),
        ("xcab", 5, "decab"),
        ("aBx16b", 4, "aBcd16b"),
        ("aBx16b", 1, "a"),
        ("x", 1, "a"),
        ("nChw16c", 4, "aBcd16b"),
        ("hwio", 4, "cdba"),
        ("hwigo", 5, "decab"),
        ("OIhw4i16o4i", 4, "ABcd4b16a4b"),
        ("ldgoi", 5, "abdec"),
        ("ldgo", 4, "abcd"),
        ("ntc", 3, "bac"),
    ],
)
def test_tags_expand_by_rule(tag, rank, expanded):
    assert tags.expand(tag, rank) == expanded


@pytest.mark.parametrize("tag", ["abb", "acd", "aBcd", "abcd8b", "aBcd0b", "nhwq", "8b", "ABX"])
def test_malformed_tags_are_refused(tag):
    with pytest.raises(InputError, match="is not a format tag"):
        tags.validate(tag)


def test_a_block_is_innermost_and_padded_with_zeros():
    layout = Layout.from_tag("aBc2b", (1, 3, 2))
    flat = np.full(layout.size, -1)
    layout.write(flat, np.arange(1, 7).reshape(1, 3, 2))
    assert flat.tolist() == [1, 3, 2, 4, 5, 0, 6, 0]


def test_two_blocks_of_one_dimension_nest():
    layout = Layout.from_tag("AB2b3a4b", (3, 8))
    assert [layout.offset(1, index) for index in range(8)] == [0, 1, 2, 3, 12, 13, 14, 15]
    assert layout.offset(0, 1) == 4


def test_overlapping_strides_are_refused():
    with pytest.raises(InputError, match="overlap"):
        Layout.from_strides((3, 1), (2, 4))


@given(st.sampled_from(TAGS), st.lists(st.integers(1, 9), min_size=2, max_size=5))
def test_what_is_written_reads_back(tag, shape):
    layout = Layout.from_tag(tag, shape)
    tensor, flat = np.arange(1, np.prod(shape) + 1).reshape(shape), np.full(layout.size, -1)
    layout.write(flat, tensor)
    assert np.array_equal(layout.read(flat), tensor)
    assert flat.sum() == tensor.sum()
