"""One training step and one inference of a small ResNet in PyTorch, to record a log from.

ONEDNN_VERBOSE=1 python examples/resnet.py > resnet.log
benchpy replay resnet.log
"""

import torch
from torch import nn


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = convolution(inputs, 4 * width, 1, stride)
        self.branch = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU()),
            *(convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.branch(x) + self.shortcut(x))


model = nn.Sequential(
    *(convolution(3, 32, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    *(Bottleneck(32, 32, 1), Bottleneck(128, 64, 2), Bottleneck(256, 128, 2)),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)),
)
images = torch.randn(4, 3, 64, 64)
nn.functional.cross_entropy(model(images), torch.arange(4)).backward()
with torch.no_grad():
    model.eval().to(memory_format=torch.channels_last)(images)
