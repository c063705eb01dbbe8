"""A problem's tensors as the library's memory descriptors."""

from benchpy.backends.onednn.library import Handle, Library
from benchpy.drivers.base.skipping import NO_SUCH_TYPE
from benchpy.errors import Unsupported
from benchpy.tensors import tags
from benchpy.tensors.dtypes import is_packed
from benchpy.tensors.spec import TensorSpec

TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}
TYPES |= {"f8_e5m2": 9, "f8_e4m3": 10, "s4": 11, "u4": 12, "e8m0": 13, "f4_e2m1": 14}
_RUNTIME_SIZE = -(2**63)


def describe(library: Library, spec: TensorSpec | None, hidden: int = 0) -> Handle:
    """Create a tensor's memory descriptor, or return NULL for no tensor.

    `hidden` has a bit for each size that the library learns only at run time.
    """
    if spec is None:
        return library.ffi.NULL
    if spec.dtype not in TYPES:
        raise Unsupported(NO_SUCH_TYPE)
    shape = [_RUNTIME_SIZE if hidden >> dim & 1 else size for dim, size in enumerate(spec.shape)]
    layout, common = spec.layout, (len(shape), shape, TYPES[spec.dtype])
    value: object
    form, value = "tag", _tag_number(library, spec)
    if spec.strides or not value:
        assert layout
        if layout.is_blocked:
            raise Unsupported(f"oneDNN has no tag {spec.tag}")
        form, value = "strides", [blocks[0].stride for blocks in layout.dim_blocks]
    try:
        function = f"memory_desc_create_with_{form}"
        return library.create(function, *common, value, destroy="memory_desc_destroy")
    except RuntimeError:
        if is_packed(spec.dtype):
            raise Unsupported("oneDNN needs 4-bit values to fill whole bytes") from None
        raise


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
