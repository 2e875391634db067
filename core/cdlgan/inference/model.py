"""A trained generator, ready to sample."""

import functools
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from cdlgan.errors import CheckpointError, DivergedError, Problem, SpecError
from cdlgan.formats.checkpoint import (
    MODEL_FILE,
    Header,
    checkpoint_file,
    read_header,
    sampled_generator,
)
from cdlgan.formats.export import GENERATOR_FILES, Config, write_export
from cdlgan.formats.files import written_whole
from cdlgan.formats.pictures import grid_png, write_animation
from cdlgan.inference.interpolation import classes_between, latents_between
from cdlgan.networks import build_generator, fill_latents
from cdlgan.runtime.device import pick_device
from cdlgan.runtime.seeds import seeded, seeded_initialisation
from cdlgan.runtime.tensors import load_tensors, save_tensors, snapshot, tensors_sha256, to_pixels
from cdlgan.specs import validate
from cdlgan.specs.checks import check_sampling, labels_of
from cdlgan.specs.jobs import ANIMATIONS, Exporting, Sampling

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
        self.batch_size = {1: 4096, 128: 32, 256: 16, 512: 8}.get(header.shape.resolution, 64)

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

    def _inputs(self, purpose: tuple[int | str, ...]) -> list[Tensor]:
        """A batch of latents and, if the model is conditional, labels as common as in the data."""
        model, random = self.header.spec.model, seeded(*purpose)
        inputs = [fill_latents(model, torch.empty(self.batch_size, model.latent), random)]
        if sizes := self.header.shape.class_sizes:
            shares = torch.tensor(sizes, dtype=torch.float64)
            inputs.append(torch.multinomial(shares, self.batch_size, True, generator=random))
        return [tensor.to(self.device) for tensor in inputs]

    def _wanted_inputs(self, wanted: Sampling) -> Iterator[list[Tensor]]:
        """In whole batches, so the last runs past the count."""
        size = self.batch_size
        labels = torch.tensor(labels_of(wanted.classes, self.header.shape.classes))
        for index in range(math.ceil(wanted.count / size)):
            places = torch.arange(index * size, (index + 1) * size)
            if seeds := wanted.seeds[index * size : (index + 1) * size]:
                batches = [self._inputs(("samples", seed, 0)) for seed in seeds]
                firsts = (torch.stack(part)[:, 0] for part in zip(*batches, strict=True))
                inputs = [part[torch.arange(size) % len(seeds)] for part in firsts]
            else:
                inputs = self._inputs(("samples", wanted.seed, index))
            if wanted.classes:
                inputs[1] = labels[places % len(labels)].to(self.device)
            yield inputs

    def _each_alone(self, inputs: list[Tensor], count: int) -> Tensor:
        """Kernels round differently by the size of a batch, and by the place in it."""
        rows = ([part[row : row + 1].clone() for part in inputs] for row in range(count))
        return torch.cat([self.generator(*row) for row in rows])

    def _images(self, inputs: list[Tensor], index: int) -> Tensor:
        """A seed's `index`th batch. Its first sample is made alone, as it is among `seeds`."""
        images: Tensor = self.generator(*inputs)
        if index == 0:
            images[:1] = self._each_alone(inputs, 1)
        return images

    def _samples(self, wanted: Sampling) -> Iterator[Tensor]:
        for index, (latents, *labels) in enumerate(self._wanted_inputs(wanted)):
            inputs = [latents * wanted.truncation, *labels]
            if wanted.seeds or wanted.count == 1:
                left = wanted.count - index * self.batch_size
                yield self._each_alone(inputs, min(left, self.batch_size))
            else:
                yield self._images(inputs, index)

    def _frames(self, wanted: Sampling) -> Iterator[Tensor]:
        """From each sample to the next, and from the last to the first."""
        latents, *labels = map(torch.cat, zip(*self._wanted_inputs(wanted), strict=True))
        rows = torch.arange(self.batch_size, device=self.device)
        for first in range(0, wanted.pictures, self.batch_size):
            start = (first + rows) // wanted.frames % wanted.count
            end, share = (start + 1) % wanted.count, (first + rows) % wanted.frames / wanted.frames
            between = latents_between(latents[start], latents[end], share) * wanted.truncation
            if labels:
                tables = classes_between(self.generator, labels[0][start], labels[0][end], share)
                yield torch.func.functional_call(self.generator, tables, (between, rows))
            else:
                yield self.generator(between)

    def _pixels(self, images: Tensor) -> Tensor:
        if not images.isfinite().all():
            raise DivergedError(self.header.step, "its samples are not finite")
        return to_pixels(images)

    def batch(self, seed: int, index: int) -> Tensor:
        """A seed's `index`th batch of pixels, on the model's device."""
        return self._pixels(self._images(self._inputs(("samples", seed, index)), index))

    def batches(self, wanted: Sampling) -> Iterator[NDArray[Any]]:
        """The samples, or the frames of the animation."""
        check_sampling(wanted, self.header.spec.model)
        for index, images in enumerate(
            (self._frames if wanted.is_animation else self._samples)(wanted)
        ):
            yield self._pixels(images[: wanted.pictures - index * self.batch_size]).cpu().numpy()

    def sample(
        self, count: int | None = None, seed: int = 0, classes: Classes = (), **fields: Any
    ) -> NDArray[Any]:
        """uint8, N × H × W × C, or float32 for numbers. Samples take `classes` in turn.

        The other keywords are `seeds` and `truncation`, as in a sample spec.
        """
        return np.concatenate(list(self.batches(_wanted("npz", count, seed, classes, fields))))

    def preview(self, seed: int = 0, classes: Classes = (), **fields: Any) -> NDArray[Any]:
        """As many samples as make a good grid, or a good histogram. Classes come in turn."""
        count = 20_000 if self.header.shape.resolution == 1 else 64
        return self.sample(count, seed, classes or self.header.shape.classes[:count], **fields)

    def grid(
        self, count: int | None = None, seed: int = 0, classes: Classes = (), **fields: Any
    ) -> Image.Image:
        """What `sample` gives or, with no count or seeds, `preview`, as one picture."""
        if count is None and "seeds" not in fields:
            samples = self.preview(seed, classes, **fields)
        else:
            samples = self.sample(count, seed, classes, **fields)
        return Image.open(io.BytesIO(grid_png(samples)))

    def animate(
        self,
        path: str | Path,
        count: int | None = None,
        seed: int = 0,
        classes: Classes = (),
        **fields: Any,
    ) -> Path:
        """Writes a loop that morphs through what `sample` gives, with `frames` for each."""
        path = Path(path).expanduser()
        if (format := path.suffix.lower().removeprefix(".")) not in ANIMATIONS:
            raise SpecError(Problem("path", "Name a file that ends in .gif or .webp."))
        wanted = _wanted(format, count, seed, classes, fields)
        with written_whole(path) as partial:
            write_animation(partial, self.batches(wanted), format)
        return path

    def save(self, path: str | Path) -> None:
        header = self.header.model_copy(update={"resumable": False})
        save_tensors(Path(path).expanduser(), snapshot(self.generator), header)

    def export(self, folder: str | Path, format: str = "safetensors") -> list[Path]:
        """Writes the generator, `config.json` and a model card, and returns their paths."""
        format = validate(Exporting, {"format": format}).format
        config = Config.of(self.header, tensors_sha256(self.generator.state_dict()))

        write: Callable[[Path], None] = self.save
        if format == "onnx":
            # The exporter is slow to import.
            from cdlgan.inference.onnx_export import write_onnx

            write = functools.partial(write_onnx, self.generator, config)
        return write_export(Path(folder).expanduser(), config, format, write)


def _wanted(
    format: str, count: int | None, seed: int, classes: Classes, fields: dict[str, Any]
) -> Sampling:
    # One name is one class, and not a class for each of its letters.
    names = [classes] if isinstance(classes, str) else list(map(str, classes))
    counted = {} if count is None else {"count": count}
    return validate(Sampling, dict(format=format, seed=seed, classes=names, **counted, **fields))


def load_model(path: str | Path, device: str = "auto") -> Model:
    """From an exported folder, a run's folder, a saved model, or any checkpoint.

    A run's folder gives its last model, unless an earlier step scored clearly better.
    """
    given = Path(path).expanduser()
    file = given / MODEL_FILE if given.is_dir() else given
    if given.suffix == ".onnx" or (
        not file.exists() and (given / GENERATOR_FILES["onnx"]).exists()
    ):
        raise CheckpointError("ONNX is for other runtimes. To load a model, export safetensors.")
    header = read_header(file)
    better = header.history.preferred(header.step)
    if better and given.is_dir() and (earlier := given / checkpoint_file(better.step)).exists():
        return load_model(earlier, device)
    prefix = f"{sampled_generator(header)}." if header.resumable else ""
    model = Model(header, pick_device(device))
    model.generator.load_state_dict(load_tensors(file, prefix))
    if header.resumable:
        model.calibrate()
    return model
