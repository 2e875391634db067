"""Class labels in G. Networks take them as `*labels`, which is empty without classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.layers import Projection
from cdlgan.networks.residual import Residual


class ClassNorm(nn.Module):
    """BatchNorm with a gain and a bias for each class."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.gains = nn.Parameter(torch.ones(classes, channels))
        self.biases = nn.Parameter(torch.zeros(classes, channels))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        normalised: Tensor = self.norm(x)
        gain, bias = (
            F.embedding(labels, table)[..., None, None].to(normalised.dtype)
            for table in (self.gains, self.biases)
        )
        return (normalised * gain).add_(bias)


class ClassProjection(Projection):
    """Adds a vector for the class to z. Through BatchNorm alone, classes are learnt slowly."""

    def __init__(self, latent: int, channels: int, classes: int) -> None:
        super().__init__(latent, channels)
        self.shifts = nn.Embedding(classes, latent)

    def forward(self, z: Tensor, *labels: Tensor) -> Tensor:
        return super().forward(z + self.shifts(*labels))


class Chain(nn.Sequential):
    """Hands the labels to the layers that use them."""

    def forward(self, x: Tensor, *labels: Tensor) -> Tensor:
        for layer in self:
            x = (
                layer(x, *labels)
                if isinstance(layer, ClassNorm | ClassProjection | Residual)
                else layer(x)
            )
        return x


def projection(latent: int, channels: int, shape: DataShape) -> nn.Module:
    classes = len(shape.classes)
    return ClassProjection(latent, channels, classes) if classes else Projection(latent, channels)


def batch_norm(channels: int, shape: DataShape) -> nn.Module:
    return ClassNorm(channels, len(shape.classes)) if shape.classes else nn.BatchNorm2d(channels)


def batch_norm_relu(channels: int, shape: DataShape) -> list[nn.Module]:
    return [batch_norm(channels, shape), nn.ReLU(inplace=True)]
