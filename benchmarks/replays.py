"""How close a replay on `torch` comes to its trace's own time, and how much of that it covers.

The models have the sizes of SmolLM2-135M and of all-MiniLM-L6-v2, with random weights.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.command import RUNS, print_table, rows_of

_WIDTH, _HIDDEN, _HEADS, _KEY_HEADS, _LAYERS, _WORDS, _KEYS = 576, 1536, 9, 3, 30, 49152, 256
_ENCODER_WIDTH, _ENCODER_HEADS, _ENCODER_LAYERS, _TOKENS = 384, 12, 6, 128

Step = Callable[[], object]


def report() -> None:
    import torch

    models = {
        "Decoding, f32": _decoder(torch, torch.float32),
        "Decoding, bf16": _decoder(torch, torch.bfloat16),
        "Encoder, f32": _encoder(torch, quantizes=False),
        "Encoder, dynamic int8": _encoder(torch, quantizes=True),
    }
    rows = []
    for name, step in models.items():
        runs = [_figures(torch, step) for _ in range(RUNS)]
        covered, *ratios = map(median, zip(*runs, strict=True))
        cold, warm = ("" if "int8" in name else f"{each:.2f}" for each in ratios)
        row = {"Model": name, "Covered": f"{covered:.1%}"}
        rows.append(row | {"Replayed over traced time": cold, "With warm caches": warm})
    print("### replay\n")
    print_table(rows)


def _figures(torch: Any, step: Step) -> list[float]:
    with TemporaryDirectory() as folder, torch.inference_mode():
        for _ in range(3):  # The profiler has to warm up too.
            with torch.profiler.profile(record_shapes=True) as profile:
                step()
        profile.export_chrome_trace(trace := str(Path(folder, "trace.json")))
        ratios = []
        for caches in ("", "--cold-cache=none"):
            rows = rows_of(f"replay {trace} --backend=torch --mode=P --max-ms-per-prb=50 {caches}")
            timed = rows[rows.time_min_ms.notna()]
            ratios.append((timed.time_min_ms * timed.calls).sum() / timed.logged_ms.sum())
    return [rows.share.sum(), *ratios]


def _decoder(torch: Any, dtype: Any) -> Step:
    """One new token of a Llama, with a KV cache of fixed size."""
    nn, depth = torch.nn, _WIDTH // _HEADS
    sizes = [(_WIDTH, n) for n in (_WIDTH, *[_KEY_HEADS * depth] * 2, _WIDTH, _HIDDEN, _HIDDEN)]
    layers = [
        [nn.Linear(*each, bias=False, dtype=dtype) for each in (*sizes, (_HIDDEN, _WIDTH))]
        for _ in range(_LAYERS)
    ]
    caches = torch.randn(_LAYERS, 2, 1, _KEY_HEADS, _KEYS, depth, dtype=dtype)
    words, norm = nn.Embedding(_WORDS, _WIDTH, dtype=dtype), nn.RMSNorm(_WIDTH, dtype=dtype)

    def step() -> object:
        x = words(torch.tensor([[1]]))
        for (q, k, v, o, gate, up, down), (keys, values) in zip(layers, caches, strict=True):
            h = norm(x)
            query, keys[:, :, -1:], values[:, :, -1:] = (
                f(h).view(1, -1, 1, depth) for f in (q, k, v)
            )
            mixed = nn.functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
            x = x + o(mixed.view(x.shape))
            h = norm(x)
            x = x + down(nn.functional.silu(gate(h)) * up(h))
        return norm(x) @ words.weight.T

    return step


def _encoder(torch: Any, quantizes: bool) -> Step:
    nn, width = torch.nn, _ENCODER_WIDTH
    sizes = [*[(width, width)] * 4, (width, 4 * width), (4 * width, width)]
    layers = nn.ModuleList(
        nn.ModuleList(nn.Linear(*each) for each in sizes) for _ in range(_ENCODER_LAYERS)
    )
    if quantizes:
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls it deprecated.
            layers = torch.ao.quantization.quantize_dynamic(layers, {nn.Linear})
    words, norm = nn.Embedding(_WORDS, width), nn.LayerNorm(width)

    def step() -> object:
        x = norm(words(torch.arange(_TOKENS)[None]))
        for q, k, v, o, up, down in layers:
            heads = (f(x).unflatten(2, (_ENCODER_HEADS, -1)).transpose(1, 2) for f in (q, k, v))
            mixed = nn.functional.scaled_dot_product_attention(*heads)
            x = norm(x + o(mixed.transpose(1, 2).flatten(2)))
            x = norm(x + down(nn.functional.gelu(up(x))))
        return x

    return step
