"""A problem's tensors as the library's memory descriptors."""

from benchpy.backends.onednn.library import Handle, Library
from benchpy.drivers.base.skipping import NO_SUCH_TYPE
from benchpy.errors import Unsupported
from benchpy.tensors import tags
from benchpy.tensors.spec import TensorSpec

TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}


def describe(library: Library, spec: TensorSpec | None) -> Handle:
    """Create a tensor's memory descriptor, or return NULL for no tensor."""
    if spec is None:
        return library.ffi.NULL
    if spec.dtype not in TYPES:
        raise Unsupported(NO_SUCH_TYPE)
    layout, common = spec.layout, (len(spec.shape), spec.shape, TYPES[spec.dtype])
    tag = _tag_number(library, spec)
    if tag and not spec.strides:
        return library.create(
            "memory_desc_create_with_tag", *common, tag, destroy="memory_desc_destroy"
        )
    assert layout
    if layout.is_blocked:
        raise Unsupported(f"oneDNN has no tag {spec.tag}")
    strides = [blocks[0].stride for blocks in layout.dim_blocks]
    return library.create(
        "memory_desc_create_with_strides", *common, strides, destroy="memory_desc_destroy"
    )


def _tag_number(library: Library, spec: TensorSpec) -> int | None:
    """Find oneDNN's number for a tensor's tag, or for another tag with the same layout.

    Different blocked tags can give the same layout if a dimension has a size of 1.
    """
    tag, layout = tags.expand(spec.tag, len(spec.shape)), spec.layout
    if tag in library.tags or not layout or not layout.is_blocked:
        return library.tags.get(tag)
    rank = len(spec.shape)
    for name, number in library.tags.items():
        is_alike = name[rank:] == tag[rank:] and sorted(name[:rank]) == sorted(tag[:rank])
        if is_alike and layout.matches_tag(name):
            return number
    return None
