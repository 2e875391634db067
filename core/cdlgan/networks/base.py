"""What every backbone's two networks have in common."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import DataShape
from cdlgan.networks.layers import Linear
from cdlgan.networks.verdict import Verdict
from cdlgan.specs.train import ModelSpec

MAX_CHANNELS = 1024


class Discriminator(nn.Module):
    """With classes, each has a linear branch of its own, added to the shared one (projection)."""

    def __init__(
        self,
        body: Sequence[nn.Module],
        features: int,
        outputs: int,
        model: ModelSpec,
        shape: DataShape,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        spectral, classes = model.spectral_norm, len(shape.classes)
        self.head = Linear(features, outputs, spectral=spectral)
        if classes:
            self.branches = Linear(features, classes, bias=False, spectral=spectral)
        self.gain = model.d_gain if spectral else 1

    def forward(self, images: Tensor, *labels: Tensor) -> Verdict:
        features = self.body(images).to(self.head.weight.dtype)
        with torch.autocast(images.device.type, enabled=False):
            logits = self.head(features)
            if labels:
                logits = logits + self.branches(features).gather(1, labels[0][:, None])
        return Verdict(logits * self.gain, features)


def doublings(resolution: int) -> int:
    """How many times 4×4 doubles to reach the image."""
    return resolution.bit_length() - 3


def widening(width: int, count: int, limit: int = MAX_CHANNELS) -> list[int]:
    """Channel counts that double from the image inwards."""
    return [min(width << level, limit) for level in range(count)]


def scaled(channels: Sequence[int], model: ModelSpec) -> list[int]:
    """D's channel counts under `d_scale`."""
    return [min(max(1, round(count * model.d_scale)), MAX_CHANNELS) for count in channels]


def width_of(model: ModelSpec) -> int:
    assert model.width is not None, "only sngan has standard sizes"
    return model.width
