"""Records traces of three small models in PyTorch: an inference and a training step of each.

python examples/traces.py bert
benchpy replay bert_inference.json
"""

import sys
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, WORDS = 256, 8, 1000


class Rotation(nn.Module):
    """Rotary position embedding."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        half = x.shape[-1] // 2
        angles = torch.arange(x.shape[-2])[:, None] * 10000 ** -(torch.arange(half) / half)
        first, second, cos, sin = x[..., :half], x[..., half:], angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class DecoderLayer(nn.Module):
    """As in Llama: RMS norms, causal attention with shared key heads, and a gated network."""

    def __init__(self) -> None:
        super().__init__()
        self.norms, self.rotation = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2)), Rotation()
        widths = (WIDTH, WIDTH // 4, WIDTH // 4, WIDTH, 3 * WIDTH, 3 * WIDTH)
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(WIDTH, each, bias=False) for each in widths
        )
        self.down = nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.norms[0](x)
        q, k, v = (
            f(h).unflatten(2, (-1, WIDTH // HEADS)).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            self.rotation(q), self.rotation(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (
            (nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
            for _ in range(2)
        )
        self.branch = nn.Sequential(*first, nn.ReLU(), *second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.branch(x))


def language_model(layer: Callable[[], nn.Module]) -> tuple[nn.Module, torch.Tensor]:
    layers = (
        nn.Embedding(WORDS, WIDTH),
        layer(),
        layer(),
        nn.Linear(WIDTH, WORDS),
        nn.Flatten(0, 1),
    )
    return nn.Sequential(*layers), torch.randint(WORDS, (8, 128))


def bert() -> tuple[nn.Module, torch.Tensor]:
    return language_model(
        lambda: nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, "gelu", batch_first=True)
    )


def llama() -> tuple[nn.Module, torch.Tensor]:
    return language_model(DecoderLayer)


def resnet() -> tuple[nn.Module, torch.Tensor]:
    stem = (nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    body = (Residual(64), nn.Conv2d(64, 128, 3, 2, 1), Residual(128))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, WORDS))
    return nn.Sequential(*stem, *body, *head), torch.randn(8, 3, 112, 112)


def record(name: str, model: nn.Module, inputs: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters())

    def inference() -> None:
        with torch.inference_mode():
            model.eval()(inputs)

    def training() -> None:
        optimizer.zero_grad()
        scores = model.train()(inputs)
        functional.cross_entropy(scores, torch.randint(WORDS, scores.shape[:1])).backward()
        optimizer.step()

    for step in (inference, training):
        step()  # A first call also sets things up.
        with torch.profiler.profile(record_shapes=True) as profile:
            step()
        profile.export_chrome_trace(f"{name}_{step.__name__}.json")


for build in (bert, llama, resnet):
    if build.__name__ in sys.argv[1:] or not sys.argv[1:]:
        record(build.__name__, *build())
