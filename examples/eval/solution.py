"""A solution of problem.py that adds the residual inside the product."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features, slope):
        super().__init__()
        self.layer, self.slope = nn.Linear(features, features), slope

    def forward(self, x):
        active = torch.maximum(x, x * self.slope)
        return (x + self.layer.bias).addmm_(active, self.layer.weight.T)
