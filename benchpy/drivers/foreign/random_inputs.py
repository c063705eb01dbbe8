"""Values for the inputs that a workload does not give. Their names tell their kinds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchpy.tensors.dtypes import Array

Shapes = Mapping[str, tuple[int, ...]]

_OFFSETS = re.compile("indptr|cu_seq|offsets")
_INDICES = re.compile("indices|table|positions?$|_ids$|slot")
_WIDEST_INTEGER = 1024


def scalar(name: str, dtype: str, shapes: Shapes) -> Any:
    if not dtype.startswith(("float", "bfloat")):
        return False if dtype == "bool" else 0
    widths = [shape[-1] for shape in shapes.values() if shape and shape[-1]]
    is_scale = name.endswith("scale") and widths
    return 1e-6 if "eps" in name else widths[0] ** -0.5 if is_scale else 1.0


def floats(rng: np.random.Generator, name: str, shape: tuple[int, ...], dtype: str) -> Array:
    if is_causal_mask(name, shape):
        visible = np.tri(shape[-2], shape[-1], shape[-1] - shape[-2], dtype=bool)
        return np.broadcast_to(np.where(visible, 0, -np.inf).astype(np.float32), shape).copy()
    values = np.asarray(rng.standard_normal(shape, np.float32))
    if dtype.startswith("float8"):
        return values.clip(-2, 2)
    if re.search("prob", name) and shape:
        return np.asarray(np.exp(values) / np.exp(values).sum(-1, keepdims=True))
    if re.search("(^|_)(var|variance|rstd|std)$", name):
        return np.asarray(np.abs(values) + np.float32(0.1))
    if re.search("weight|proj", name) and len(shape) > 1:
        values *= np.float32(max(1, shape[-1]) ** -0.5)
    return values


def is_causal_mask(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and bool(re.search("(attention|attn|causal)_mask", name))


def integers(
    rng: np.random.Generator,
    name: str,
    dtype: str,
    shapes: Shapes,
    axes: Mapping[str, int],
    constraints: Sequence[str],
    seed: int,
) -> Array:
    shape = shapes[name]
    if dtype == "bool":
        return np.asarray(rng.integers(2, size=shape))
    if _OFFSETS.search(name) and len(shape) == 1:
        return _offsets(shape[0], _total(name, shapes, axes, constraints), seed)
    if "last_page_len" in name:
        return np.asarray(rng.integers(axes.get("page_size", 1), size=shape) + 1)
    if _INDICES.search(name):
        tables = [x for other, x in shapes.items() if x and re.search("cache|embed", other)]
        count, rows = int(np.prod(shape)), max(1, (tables or [shape or (1,)])[0][0])
        return np.asarray(rng.choice(rows, shape, replace=count > rows))
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -_WIDEST_INTEGER), min(limits.max + 1, _WIDEST_INTEGER)
    return np.asarray(rng.integers(low, high, shape))


def _total(name: str, shapes: Shapes, axes: Mapping[str, int], constraints: Sequence[str]) -> int:
    """Where offsets end: as a constraint says, or else at the end of the tensor that they cut."""
    for each in constraints:
        if f"{name}[-1]" in each and "==" in each:
            for word in (word for word in re.findall(r"\w+", each) if word in axes):
                return axes[word]
    stem = _OFFSETS.split(name)[0]
    alike = (shapes.get(f"{stem}indices"), shapes.get(stem[:1]), *shapes.values())
    return next(each[0] for each in alike if each)


def _offsets(count: int, total: int, seed: int) -> Array:
    """All offsets of a workload cut at the same shares, so that queries and keys stay alike."""
    shares = np.sort(np.random.default_rng(seed).random(max(0, count - 2)))
    least = int(total >= count - 1)
    inner = (shares * (total - least * (count - 1))).astype(np.int64)
    return np.array([0, *(inner + least * np.arange(1, count - 1)), total][:count])
