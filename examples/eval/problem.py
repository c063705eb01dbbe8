"""A problem in the format of KernelBench."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features, slope):
        super().__init__()
        self.project, self.slope = nn.Linear(features, features), slope

    def forward(self, x):
        return self.project(nn.functional.leaky_relu(x, self.slope)) + x


batch_size = 64
features = 256


def get_init_inputs():
    return [features, 0.1]


def get_inputs():
    return [torch.rand(batch_size, features)]
