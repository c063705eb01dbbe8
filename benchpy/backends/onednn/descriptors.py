"""A problem's tensors as the library's memory descriptors."""

from benchpy.backends.onednn.library import Handle, Library
from benchpy.drivers.support import NO_SUCH_TYPE
from benchpy.errors import Unsupported
from benchpy.tensors import tags
from benchpy.tensors.spec import TensorSpec

TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6}


def describe(library: Library, spec: TensorSpec | None) -> Handle:
    """A tensor's memory descriptor."""
    if spec is None:
        return library.ffi.NULL
    if spec.dtype not in TYPES:
        raise Unsupported(NO_SUCH_TYPE)
    layout, common = spec.layout, (len(spec.shape), spec.shape, TYPES[spec.dtype])
    tag = library.tags.get(tags.expand(spec.tag, len(spec.shape)))
    if tag and not spec.strides:
        return library.create(
            "memory_desc_create_with_tag", *common, tag, destroy="memory_desc_destroy"
        )
    assert layout
    if layout.is_blocked:
        raise Unsupported(f"oneDNN has no tag {spec.tag}")
    strides = [digits[0].stride for digits in layout.digits]
    return library.create(
        "memory_desc_create_with_strides", *common, strides, destroy="memory_desc_destroy"
    )
