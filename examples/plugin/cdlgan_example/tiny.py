"""A backbone: fully connected networks, which see a picture as a row of numbers."""

from typing import Any

from pydantic import Field

from cdlgan.specs import Backbone, Options


class TinyOptions(Options):
    depth: int = Field(default=1, ge=1, le=8)
    """G's hidden layers."""


def generator(model: Any, shape: Any) -> Any:
    from torch import nn

    hidden, image = 8 * model.width, (shape.channels, shape.resolution, shape.resolution)

    class Generator(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first = nn.Linear(model.latent, hidden)
            self.classes = nn.Embedding(len(shape.classes), hidden) if shape.classes else None
            self.rest = nn.Sequential(nn.ReLU())
            for _ in range(model.options.depth - 1):
                self.rest.extend([nn.Linear(hidden, hidden), nn.ReLU()])
            pixels = shape.channels * shape.resolution**2
            self.rest.extend([nn.Linear(hidden, pixels), nn.Tanh(), nn.Unflatten(1, image)])

        def forward(self, latents: Any, *labels: Any) -> Any:
            x = self.first(latents)
            return self.rest(x + self.classes(*labels) if self.classes else x)

    return Generator()


def discriminator(model: Any, shape: Any, outputs: int) -> Any:
    from torch import nn

    from cdlgan.networks import Discriminator
    from cdlgan.networks.layers import Linear

    hidden, pixels = 8 * model.width, shape.channels * shape.resolution**2
    first = Linear(pixels, hidden, spectral=model.spectral_norm)
    body = [nn.Flatten(), first, nn.LeakyReLU(model.d_leak)]
    return Discriminator(body, hidden, outputs, model, shape)


BACKBONE = Backbone(
    generator,
    discriminator,
    defaults={"width": 16, "latent": 32},
    tuned=lambda workload: {"optimizer": {"g_lr": 2e-3, "d_lr": 2e-3}},
    options=TinyOptions,
)
