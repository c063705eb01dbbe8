"""Deep references, each with bugs that can be planted in it. A bug is a keyword."""

import torch
from torch import nn
from torch.nn import functional as F


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(width))

    def forward(self, x, eps=1e-5):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
        return self.weight * wide.to(x.dtype)


def rotated(x):
    *_, tokens, size = x.shape
    angles = torch.arange(tokens)[:, None] * 10_000 ** (-torch.arange(0, size, 2) / size)
    cos, sin = (f(angles).repeat(1, 2).to(x.dtype) for f in (torch.cos, torch.sin))
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class LlamaLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList([RmsNorm(width), RmsNorm(width)])
        inner = width * 11 // 4
        shapes = [(width, 3 * width), (width, width), (width, 2 * inner), (inner, width)]
        self.qkv, self.out, self.up, self.down = (nn.Linear(*x, bias=False) for x in shapes)
        for each in (self.qkv, self.out, self.up, self.down):
            nn.init.normal_(each.weight, std=0.02 * (512 / width) ** 0.5)

    def forward(self, x, rope=rotated, activation=F.silu, eps=1e-5):
        heads = self.qkv(self.norms[0](x, eps)).unflatten(-1, (3, -1, 64))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(activation(gate) * up)


class Llama(nn.Module):
    def __init__(self, layers, width=512):
        super().__init__()
        self.layers = nn.ModuleList(LlamaLayer(width) for _ in range(layers))
        self.norm = RmsNorm(width)

    def forward(self, x, bug=""):
        for number, layer in enumerate(self.layers):
            changes = {"rope": lambda x: x} if bug == "no RoPE" else {}
            if bug == "GELU in the last layer" and layer is self.layers[-1]:
                changes["activation"] = F.gelu
            if bug == "eps 1e-3 in one norm" and number == len(self.layers) // 2:
                changes["eps"] = 1e-3
            x = layer(x, **changes)
        return self.norm(x)


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()

        def normed(channels, size, stride):
            conv = nn.Conv2d(channels, outputs, size, stride, size // 2, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs))

        stride = outputs // inputs
        self.first, self.second = normed(inputs, 3, stride), normed(outputs, 3, 1)
        self.shortcut = normed(inputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        widths = [width * each for each in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        stem = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        blocks = map(ResidualBlock, widths, widths[1:])
        self.body = nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *blocks)
        self.classes = nn.Linear(widths[-1], 1000)

    def forward(self, x, bug=""):
        self.body[8].first[1].eps = 1e-3 if bug == "eps 1e-3 in one norm" else 1e-5
        return self.classes(self.body(x).mean((2, 3)))


def newton_schulz(g, bug=""):
    """Five steps towards the nearest orthogonal matrix, as the Muon optimizer takes them."""
    x = g / (g.norm() + 1e-7)
    for step in range(5):
        a = x @ x.T
        cubic = -4.77 if bug == "a coefficient 0.1% off in one step" and step == 2 else -4.775
        x = 3.4445 * x + (cubic * a + 2.0315 * a @ a) @ x
    return x


class Lstm(nn.LSTM):
    def forward(self, x, bug=""):
        if bug != "the cell state is lost at one step":
            return super().forward(x)[0]
        early, (h, c) = super().forward(x[:150])
        return torch.cat([early, super().forward(x[150:], (h, torch.zeros_like(c)))[0]])


class Experts(nn.Module):
    def __init__(self, experts=64, chosen=8, width=128):
        super().__init__()
        self.chosen, self.router = chosen, nn.Linear(width, experts, bias=False)
        self.up = nn.Parameter(torch.randn(experts, width, 2 * width) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, width, width) / width**0.5)

    def forward(self, x, bug=""):
        scores = self.router(x).softmax(-1, torch.float32)
        if bug == "the best expert is skipped":
            scores = scores.scatter(-1, scores.argmax(-1, keepdim=True), 0)
        weights, picks = scores.topk(self.chosen)
        weights, y = (weights / weights.sum(-1, keepdim=True)).to(x.dtype), torch.zeros_like(x)
        for expert in range(len(self.up)):
            tokens, places = torch.where(picks == expert)
            gate, up = (x[tokens] @ self.up[expert]).chunk(2, -1)
            found = (F.silu(gate) * up) @ self.down[expert]
            y.index_add_(0, tokens, found * weights[tokens, places, None])
        return y
