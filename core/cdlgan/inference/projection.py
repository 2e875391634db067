"""The latent whose sample lies nearest to a picture.

The error has many local minima. So the search begins at the best of many random latents, moves
several at once by Adam, from coarse pixels to fine, and finishes the best by L-BFGS.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.data import load_dataset
from cdlgan.errors import DatasetError
from cdlgan.formats.checkpoint import DataShape
from cdlgan.runtime.seeds import seeded

_DRAWS, _BATCH, _TRIES = 256, 16, 3
# How many latents go on, for how many steps, at what rate, and the finest side that they see.
_STAGES = ((8, 20, 0.3, 8), (4, 30, 0.2, 16), (2, 30, 0.1, 512))
_POLISH_STEPS = 100
# The weight of |z|² beside the error's logarithm. It keeps latents where G has seen some.
_PRIOR = 1e-3
# About 40 dB, on pixels in [−1, 1].
_CLOSE_ENOUGH = 4e-4


@dataclass(frozen=True)
class Projected:
    latent: NDArray[np.float32]
    class_name: str | None
    """None unless the model is conditional."""
    psnr: float
    """Between `sample` and `target`, in dB. 100 if they are the same."""
    sample: NDArray[np.uint8]
    target: NDArray[np.uint8]
    """The picture, at the model's size."""


def fitted(picture: Any, shape: DataShape, options: dict[str, Any]) -> NDArray[np.uint8]:
    """As an import with these options would store it."""
    source = picture if isinstance(picture, str | Path) else [picture]
    dataset = load_dataset(source, **{**options, "resolution": shape.resolution})
    if len(dataset) != 1:
        raise DatasetError(f"Give one picture to project. This holds {len(dataset):,}.")
    pixels = dataset.take(np.arange(1))[0]
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.array(image.convert("L" if shape.channels == 1 else "RGB")))


def psnr(a: NDArray[np.uint8], b: NDArray[np.uint8]) -> float:
    return -10 * math.log10(max(float(np.square((a.astype(float) - b) / 255).mean()), 1e-10))


class Search:
    def __init__(self, generator: nn.Module, target: Tensor, labels: list[int]) -> None:
        """`target` is 1 × C × H × W. `labels` are those that may be chosen, or [] for none."""
        self.generator, self.target = generator, target
        self.is_conditional = bool(labels)
        self.labels = torch.tensor(labels or [0], device=target.device)

    def nearest(self, latent: int, seed: int) -> tuple[Tensor, int]:
        found = []
        for attempt in range(_TRIES):
            random = seeded("projection", seed, attempt)
            z = torch.randn(_DRAWS, latent, generator=random).to(self.target.device)
            turn = torch.arange(attempt * _DRAWS, (attempt + 1) * _DRAWS) % len(self.labels)
            labels = self.labels[turn]
            for count, steps, rate, side in _STAGES:
                z, labels = self._best(z, labels, count, side)
                z = self._descend(z, labels, steps, rate, side)
            z, labels = self._best(z, labels, 1)
            found.append((z := self._polish(z, labels), labels))
            if self._difference(z, labels).square().mean() < _CLOSE_ENOUGH:
                break
        z, labels = (torch.cat(part) for part in zip(*found, strict=True))
        z, labels = self._best(*self._in_each_class(*self._best(z, labels, 1)), 1)
        return z[0], int(labels[0])

    def _difference(self, z: Tensor, labels: Tensor) -> Tensor:
        images: Tensor = self.generator(z, labels) if self.is_conditional else self.generator(z)
        return images - self.target

    def _loss(self, z: Tensor, labels: Tensor, side: int = 512) -> Tensor:
        difference = self._difference(z, labels)
        difference = F.avg_pool2d(difference, max(1, difference.shape[-1] // side))
        return (difference.square().mean((1, 2, 3)) + 1e-5).log() + _PRIOR * z.square().sum(1)

    def _best(self, z: Tensor, labels: Tensor, count: int, side: int = 512) -> tuple[Tensor, ...]:
        parts = zip(z.split(_BATCH), labels.split(_BATCH), strict=True)
        order = torch.cat([self._loss(*part, side) for part in parts]).argsort()[:count]
        return z[order], labels[order]

    def _descend(self, z: Tensor, labels: Tensor, steps: int, rate: float, side: int) -> Tensor:
        optimizer = torch.optim.Adam([z.requires_grad_()], rate, (0.8, 0.95))
        for _ in range(steps):
            optimizer.zero_grad()
            torch.autograd.backward(self._loss(z, labels, side).sum())
            optimizer.step()
        return z.detach()

    def _polish(self, z: Tensor, labels: Tensor) -> Tensor:
        optimizer: Any = torch.optim.LBFGS(
            [z.requires_grad_()], max_iter=_POLISH_STEPS, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            torch.autograd.backward(value := self._loss(z, labels).sum())
            return value.detach()

        optimizer.step(loss)
        return z.detach()

    def _in_each_class(self, z: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Where a class only shifts z, each can make the picture, and the shortest z decides."""
        latents, labels = [z], [label]
        for part in self.generator.modules():
            if isinstance(part, nn.Embedding) and part.embedding_dim == z.shape[1]:
                shifted = z + part(label) - part(self.labels)
                shortest = shifted.norm(dim=1).argsort()[:_BATCH]
                latents.append(shifted[shortest])
                labels.append(self.labels[shortest])
        return torch.cat(latents), torch.cat(labels)
