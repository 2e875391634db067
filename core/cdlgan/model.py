"""A trained generator, ready to sample."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from cdlgan.device import pick_device
from cdlgan.errors import DivergedError
from cdlgan.formats.checkpoint import Header, read_header, sampled_generator
from cdlgan.formats.pictures import grid_png
from cdlgan.networks import build_generator, fill_latents
from cdlgan.seeds import seeded, seeded_initialisation
from cdlgan.specs.fit import labels_of
from cdlgan.tensors import load_tensors, save_tensors, snapshot, to_pixels

_CALIBRATION_SAMPLES = 512

Classes = Sequence[str | int]


class Model:
    def __init__(self, header: Header, device: torch.device) -> None:
        """With initial weights. `load_model` gives a trained one."""
        self.header, self.device = header, device
        with seeded_initialisation():
            self.generator = build_generator(header.spec.model, header.shape)
        """Latents, and labels if it is conditional, in; N × C × H × W in [−1, 1] out."""
        self.generator.to(device).eval().requires_grad_(False)
        # Always whole batches of one size, so that a sample does not depend on the count.
        self.batch_size = {1: 4096, 128: 32, 256: 16}.get(header.shape.resolution, 64)

    def calibrate(self) -> None:
        """Estimates BatchNorm's statistics for the current weights, from fixed latents."""
        norms = [part for part in self.generator.modules() if isinstance(part, nn.BatchNorm2d)]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
            norm.train()
        for index in range(_CALIBRATION_SAMPLES // self.batch_size if norms else 0):
            self.generator(*self._inputs(("calibration", index)))
        self.generator.eval()

    def _inputs(self, purpose: tuple[int | str, ...], labels: Tensor | None = None) -> list[Tensor]:
        model, sizes, random = (
            self.header.spec.model,
            self.header.shape.class_sizes,
            seeded(*purpose),
        )
        inputs = [fill_latents(model, torch.empty(self.batch_size, model.latent), random)]
        if sizes and labels is None:
            labels = torch.multinomial(
                torch.tensor(sizes, dtype=torch.float64), self.batch_size, True, generator=random
            )
        inputs += [] if labels is None else [labels]
        return [tensor.to(self.device) for tensor in inputs]

    def batch(self, seed: int, index: int, classes: Classes = ()) -> Tensor:
        """A seed's `index`th batch of pixels, on the model's device."""
        labels = None
        if classes:
            turns = torch.arange(index * self.batch_size, (index + 1) * self.batch_size)
            labels = torch.tensor(labels_of(classes, self.header.shape.classes))[
                turns % len(classes)
            ]
        images = self.generator(*self._inputs(("samples", seed, index), labels))
        if not images.isfinite().all():
            raise DivergedError(self.header.step, "its samples are not finite")
        return to_pixels(images)

    def batches(self, count: int, seed: int = 0, classes: Classes = ()) -> Iterator[NDArray[Any]]:
        for index in range(math.ceil(count / self.batch_size)):
            yield self.batch(seed, index, classes)[: count - index * self.batch_size].cpu().numpy()

    def sample(self, count: int, seed: int = 0, classes: Classes = ()) -> NDArray[Any]:
        """uint8, N × H × W × C, or float32 for numbers. Samples take `classes` in turn."""
        return np.concatenate(list(self.batches(count, seed, classes)))

    def preview(self, seed: int = 0, classes: Classes = ()) -> NDArray[Any]:
        """As many samples as make a good grid, or a good histogram. Classes come in turn."""
        classes = classes or self.header.shape.classes
        return self.sample(20_000 if self.header.shape.resolution == 1 else 64, seed, classes)

    def grid(self, count: int | None = None, seed: int = 0, classes: Classes = ()) -> Image.Image:
        samples = self.sample(count, seed, classes) if count else self.preview(seed, classes)
        return Image.open(io.BytesIO(grid_png(samples)))

    def save(self, path: str | Path) -> None:
        header = self.header.model_copy(update={"resumable": False})
        save_tensors(Path(path), snapshot(self.generator), header)


def load_model(path: str | Path, device: str = "auto") -> Model:
    """From a saved model, or from any checkpoint."""
    header = read_header(Path(path))
    prefix = f"{sampled_generator(header)}." if header.resumable else ""
    model = Model(header, pick_device(device))
    model.generator.load_state_dict(load_tensors(Path(path), prefix))
    if header.resumable:
        model.calibrate()
    return model
