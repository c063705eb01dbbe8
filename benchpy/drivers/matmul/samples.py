"""The problems that `benchpy fuzz --matmul` draws."""

from itertools import pairwise

from benchpy.drivers.base.fuzz_choices import FuzzChoices, Sample
from benchpy.tensors import tags

_FLOATS = ("bf16", "f16", "bf16:bf16:f32", "f8_e4m3", "f8_e5m2:f8_e4m3:bf16", "f16:f8_e5m2:f16")
_INTEGERS = ("u8:s8:u8", "u8:s8:f32", "s8:s8:s32", "s8:u8:bf16", "s8:s4:f32", "u8:u4:s8")
_COMPRESSED = ("f32:u4:f32", "f32:s4:f32", "bf16:u4:bf16", "f32:s8:f32", "f16:u8:f16")
_FOUR_BIT_FLOATS = ("f4_e2m1", "f4_e2m1:f4_e2m1:f32", "f32:f4_e2m1:f32")
# G stands for the size of a group along K.
_SRC_SCALES = ("", "", "src:common:0.3", "src:per_tensor:e8m0:1xG", "src:per_ocic:f16:1xG", "src:1")
_WEIGHT_SCALES = (
    *("", "wei:common:0.5", "wei:per_oc", "wei:per_oc:bf16", "wei:per_ocic:f16:Gx1"),
    *("wei:per_tensor:f32:Gx1", "wei:per_tensor:f8_e4m3:Gx2", "wei:per_ocic"),
)
_SRC_ZERO_POINTS = ("", "", "src:common:3", "src:per_ocic:s8:1xG")
_WEIGHT_ZERO_POINTS = (
    "",
    "wei:common:-2",
    "wei:per_oc:s8",
    "wei:per_tensor:u4:Gx1",
    "wei:per_ocic:s4:Gx1",
)


def sample(choices: FuzzChoices) -> Sample:
    rank = choices.pick("rank", (2, 2, 2, 3, 3, 4))
    kinds = ("f32",) * 14 + _FLOATS + _INTEGERS + _COMPRESSED + _FOUR_BIT_FLOATS
    options: dict[str, object] = {"dt": (types := choices.pick("dt", kinds))}
    if choices.flag("layouts"):
        plain = tags.LETTERS[:rank]
        layouts = ("any", plain, plain[:-2] + plain[:-3:-1], plain[::-1], "aBx8b")
        options |= {
            name: choices.pick(name, layouts[:3] + layouts) for name in ("stag", "wtag", "dtag")
        }
    options["bia_dt"] = choices.word("bias", "undef undef undef f32 f32 bf16")
    options["bia_mask"] = choices.pick("bias mask", (1 << rank - 1, *range(1 << rank)))
    m = choices.size("m", choices.pick("most rows", (9, 70)))
    k, n = choices.size("k", 300), choices.size("n", 200)
    if types != "f32" and choices.flag("is quantized"):
        group = choices.pick("group", (32, 16, 8, 3, 128))
        k = -(-k // group) * group
        options |= {
            name: text.replace("G", str(group))
            for name, text in _quantization(choices, types).items()
        }
    if types in _COMPRESSED:
        options["attr_fpmath"] = choices.word("fpmath", "strict:true strict:true bf16:true")
    options |= choices.post_ops()
    if choices.pick("select", (False,) * 9 + (True,)):
        options["attr_post_ops"] = choices.word("operand", "select:f32 relu+select:s8.per_tensor")
    src, weights = [m, k], [k, n]
    if rank == 2 and choices.pick("experts", (False, False, False, True)):
        axis, count = choices.pick("split axis", (0, 0, 1)), choices.size("groups", 6)
        cuts = sorted(src[axis] * choices.pick(f"cut {n}", range(9)) // 8 for n in range(count - 1))
        sizes = (str(stop - start) for start, stop in pairwise([0, *cuts, src[axis]]))
        options["grouped"] = f"{axis}:{count}:{'+'.join(sizes)}"
        weights[:0] = [] if axis else [count]
        if axis:  # Most of these vary along K, which the groups would cut.
            options |= {"attr_scales": "", "attr_zero_points": ""}
        name = "dtag" if axis else "wtag"  # That tensor has a dimension more.
        tag = str(options.get(name, "any"))
        options[name] = {"ab": "abc", "ba": "acb"}.get(tag, tag)
    for dim in range(rank - 2):
        size, sides = choices.size(f"batch {dim}", 4), choices.word(f"sides {dim}", "sw sw s w")
        src.insert(0, size if "s" in sides else 1)
        weights.insert(0, size if "w" in sides else 1)
    return Sample(options, ":".join("x".join(map(str, each)) for each in (src, weights)))


def _quantization(choices: FuzzChoices, types: str) -> dict[str, str]:
    scales = [
        choices.pick("src scales", _SRC_SCALES),
        choices.pick("weight scales", _WEIGHT_SCALES),
        choices.pick("dst scales", ("", "", "dst:common:3", "dst:per_oc")),
    ]
    zero_points = []
    if types in _INTEGERS:
        zero_points.append(choices.pick("src zero points", _SRC_ZERO_POINTS))
    if types in _INTEGERS + _COMPRESSED:
        zero_points.append(choices.pick("weight zero points", _WEIGHT_ZERO_POINTS))
    entries = {"attr_scales": scales, "attr_zero_points": zero_points}
    return {name: "+".join(filter(None, each)) for name, each in entries.items()}
