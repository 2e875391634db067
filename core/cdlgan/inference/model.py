"""A trained generator, ready to sample."""

import functools
import io
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from cdlgan.data import load_dataset
from cdlgan.data.stacked import Stacked
from cdlgan.errors import CheckpointError, DivergedError, Problem, SpecError
from cdlgan.formats.checkpoint import (
    MODEL_FILE,
    Header,
    checkpoint_file,
    read_header,
    sampled_generator,
)
from cdlgan.formats.dataset import Dataset
from cdlgan.formats.export import GENERATOR_FILES, Config, write_export
from cdlgan.formats.manifest import ManifestHead
from cdlgan.formats.pictures import grid_png
from cdlgan.inference.interpolation import classes_between, latents_between
from cdlgan.inference.projection import Projected, Search, fitted, psnr
from cdlgan.inference.writers import Batch, Origin, labelled_grid, write_file, write_folder
from cdlgan.networks import build_generator, fill_latents
from cdlgan.runtime.device import pick_device, tensor_float_32
from cdlgan.runtime.seeds import seeded, seeded_initialisation
from cdlgan.runtime.tensors import (
    from_pixels,
    load_tensors,
    save_tensors,
    snapshot,
    tensors_sha256,
    to_pixels,
)
from cdlgan.specs import validate
from cdlgan.specs.checks import check_projection, check_sampling, counted, labels_of
from cdlgan.specs.jobs import ANIMATIONS, Exporting, Sampling

_CALIBRATION_SAMPLES = 512
# 2³² over the golden ratio, so that the runs of seeds that follow 0, 1, 2, … lie far apart.
_SEED_STRIDE = 2_654_435_769
# Sampling gives up on a class past so many copies, and so many more for each sample kept.
_MOST_COPIES, _COPIES_FOR_EACH_KEPT = 100, 20
_DTYPES = {"F32": torch.float32, "F64": torch.float64, "I64": torch.int64, "BOOL": torch.bool}
_FORMATS = {".npz": "npz", ".zip": "zip", ".png": "grid", ".gif": "gif", ".webp": "webp"}

Classes = Sequence[str | int]
CopyFilter = Callable[[NDArray[np.uint8]], NDArray[np.bool_]]
"""From N × H × W × C pixels to which of them are copies."""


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

    @tensor_float_32(False)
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

    def _firsts(self, seeds: Sequence[int]) -> list[Tensor]:
        """The inputs of each seed's first sample."""
        rows = ([part[0].clone() for part in self._inputs(("samples", seed, 0))] for seed in seeds)
        return [torch.stack(part) for part in zip(*rows, strict=True)]

    def _wanted_inputs(self, wanted: Sampling) -> Iterator[list[Tensor]]:
        """In whole batches, so the last runs past the count."""
        size = self.batch_size
        labels = torch.tensor(labels_of(wanted.classes, self.header.shape.classes))
        for index in range(math.ceil(wanted.count / size)):
            places = torch.arange(index * size, (index + 1) * size)
            if seeds := wanted.seeds[index * size : (index + 1) * size]:
                inputs = [part[torch.arange(size) % len(seeds)] for part in self._firsts(seeds)]
            else:
                inputs = self._inputs(("samples", wanted.seed, index))
            if given := wanted.latents[index * size : (index + 1) * size]:
                inputs[0][: len(given)] = torch.tensor(given)
            if wanted.classes:
                inputs[1] = labels[places % len(labels)].to(self.device)
            yield inputs

    @tensor_float_32(False)
    def _each_alone(self, inputs: list[Tensor], count: int) -> Tensor:
        """Kernels round differently by the size of a batch, and by the place in it."""
        rows = ([part[row : row + 1].clone() for part in inputs] for row in range(count))
        return torch.cat([self.generator(*row) for row in rows])

    @tensor_float_32(False)
    def _images(self, inputs: list[Tensor], index: int) -> Tensor:
        """A seed's `index`th batch. Its first sample is made alone, as it is among `seeds`."""
        images: Tensor = self.generator(*inputs)
        if index == 0:
            images[:1] = self._each_alone(inputs, 1)
        return images

    def _samples(self, wanted: Sampling) -> Iterator[Batch]:
        for index, (latents, *labels) in enumerate(self._wanted_inputs(wanted)):
            inputs, first = [latents * wanted.truncation, *labels], index * self.batch_size
            places = range(first, min(first + self.batch_size, wanted.count))
            if wanted.seeds or wanted.latents or wanted.count == 1:
                images = self._each_alone(inputs, len(places))
            else:
                images = self._images(inputs, index)[: len(places)]
            seed = None if wanted.latents else wanted.seed
            origins = [
                Origin(wanted.seeds[place], 0, label)
                if wanted.seeds
                else Origin(seed, place, label)
                for place, label in zip(
                    places, labels[0].tolist() if labels else [None] * len(places), strict=False
                )
            ]
            yield Batch(self._pixels(images).cpu().numpy(), origins)

    def _seeded_samples(self, wanted: Sampling, is_copy: CopyFilter | None) -> Iterator[Batch]:
        """Each from a seed of its own. A copy gives way to a further seed, in the same class."""
        classes = self.header.shape.classes
        turn = labels_of(wanted.classes, classes)
        if wanted.per_class:
            turn = list(dict.fromkeys(turn or range(len(classes))))
        seeds = (seed % 2**32 for seed in itertools.count(wanted.seed * _SEED_STRIDE))
        kept, copied = Counter[int | None](), Counter[int | None]()
        for first in range(0, wanted.count, self.batch_size):
            places = range(first, min(first + self.batch_size, wanted.count))
            pending = {place: turn[place % len(turn)] if turn else None for place in places}
            done, dropped = {}, []
            while pending:
                drawn = list(itertools.islice(seeds, len(pending)))
                pixels, labels = self._of_seeds(drawn, list(pending.values()), wanted.truncation)
                copies = is_copy(pixels) if is_copy else [False] * len(pixels)
                for row, place in enumerate(list(pending)):
                    origin = Origin(drawn[row], 0, label := labels[row])
                    if not copies[row]:
                        done[place] = pixels[row], origin
                        kept[label] += 1
                        del pending[place]
                        continue
                    dropped.append(origin)
                    pending[place] = label
                    copied[label] += 1
                    if copied[label] > _MOST_COPIES + _COPIES_FOR_EACH_KEPT * kept[label]:
                        of_class = "" if label is None else f" of the class {classes[label]!r}"
                        message = (
                            f"{copied[label]:,} of {copied[label] + kept[label]:,} samples"
                            f"{of_class} were copies. Take an earlier checkpoint, or train on "
                            "more pictures."
                        )
                        raise SpecError(Problem("drop_copies", message))
            samples, origins = zip(*map(done.__getitem__, places), strict=True)
            yield Batch(np.stack(samples), list(origins), tuple(dropped))

    def _of_seeds(
        self, seeds: list[int], labels: list[int | None], truncation: float
    ) -> tuple[NDArray[Any], list[int | None]]:
        """Pixels and labels. Labels that are None are left to the seeds."""
        latents, *own = self._firsts(seeds)
        if own and None not in labels:
            own = [torch.tensor(labels, device=self.device)]
        images = self._each_alone([latents * truncation, *own], len(seeds))
        return self._pixels(images).cpu().numpy(), own[0].tolist() if own else labels

    def _frames(self, wanted: Sampling) -> Iterator[Batch]:
        """From each sample to the next, and from the last to the first."""
        latents, *labels = map(torch.cat, zip(*self._wanted_inputs(wanted), strict=True))
        rows = torch.arange(self.batch_size, device=self.device)
        for first in range(0, wanted.pictures, self.batch_size):
            start = (first + rows) // wanted.frames % wanted.count
            end, share = (start + 1) % wanted.count, (first + rows) % wanted.frames / wanted.frames
            between = latents_between(latents[start], latents[end], share) * wanted.truncation
            with tensor_float_32(False):
                if labels:
                    old, new = labels[0][start], labels[0][end]
                    tables = classes_between(self.generator, old, new, share)
                    images = torch.func.functional_call(self.generator, tables, (between, rows))
                else:
                    images = self.generator(between)
            yield Batch(self._pixels(images[: wanted.pictures - first]).cpu().numpy(), [])

    def _pixels(self, images: Tensor) -> Tensor:
        if not images.isfinite().all():
            raise DivergedError(self.header.step, "its samples are not finite")
        return to_pixels(images)

    def batch(self, seed: int, index: int) -> Tensor:
        """A seed's `index`th batch of pixels, on the model's device."""
        return self._pixels(self._images(self._inputs(("samples", seed, index)), index))

    def batches(self, wanted: Sampling, is_copy: CopyFilter | None = None) -> Iterator[Batch]:
        """The samples, or the frames of the animation. `wanted` has been `counted`."""
        check_sampling(wanted, self.header.spec.model)
        if wanted.drop_copies and not is_copy:
            raise SpecError(Problem("drop_copies", "Give the training pictures to compare with."))
        if wanted.seeds_each:
            return self._seeded_samples(wanted, is_copy if wanted.drop_copies else None)
        return (self._frames if wanted.is_animation else self._samples)(wanted)

    def _asked(
        self, format: str, count: int | None, seed: int, classes: Classes, fields: dict[str, Any]
    ) -> tuple[Sampling, Iterator[Batch]]:
        # One name is one class, and not a class for each of its letters.
        names = [classes] if isinstance(classes, str) else list(map(str, classes))
        fields = {**fields, **({} if count is None else {"count": count})}
        if (latents := fields.pop("latents", None)) is not None:
            fields["latents"] = _as_rows(latents)
        is_copy = None
        if not isinstance(fields.get("drop_copies", False), bool):
            is_copy = copy_filter(fields.pop("drop_copies"), self.header.shape.resolution)
        usual = {"format": format, "seed": seed, "classes": names, "drop_copies": bool(is_copy)}
        if "format" in fields:
            raise SpecError(Problem("format", "The call, or the name of its file, decides this."))
        wanted = counted(validate(Sampling, usual | fields), self.header.shape.classes)
        return wanted, self.batches(wanted, is_copy)

    def sample(
        self, count: int | None = None, seed: int = 0, classes: Classes = (), **fields: Any
    ) -> NDArray[Any]:
        """uint8, N × H × W × C, or float32 for numbers. Samples take `classes` in turn.

        The other keywords are `seeds`, `latents`, `per_class` and `truncation`, as in a sample
        spec, and `drop_copies`, which here is the training pictures, or a `CopyFilter`.
        """
        _, batches = self._asked("npz", count, seed, classes, fields)
        return np.concatenate([batch.pixels for batch in batches])

    def write(
        self,
        path: str | Path,
        count: int | None = None,
        seed: int = 0,
        classes: Classes = (),
        **fields: Any,
    ) -> Path:
        """What `sample` gives, as .npz, .zip, .png, .gif or .webp, or else as a folder of PNGs."""
        path = Path(path).expanduser()
        format = _FORMATS.get(path.suffix.lower())
        wanted, batches = self._asked(format or "zip", count, seed, classes, fields)
        (write_file if format else write_folder)(path, batches, wanted, self.manifest_head(wanted))
        return path

    @property
    def weights_sha256(self) -> str:
        return tensors_sha256(self.generator.state_dict())

    def manifest_head(self, wanted: Sampling) -> ManifestHead:
        return ManifestHead(
            weights_sha256=self.weights_sha256,
            step=self.header.step,
            truncation=wanted.truncation,
            classes=self.header.shape.classes,
            folders={},
        )

    def latents(self, seeds: Sequence[int]) -> NDArray[np.float32]:
        """N × `latent`: those that `sample(seeds=…)` uses."""
        if not (seeds := validate(Sampling, {"seeds": seeds}).seeds):
            raise SpecError(Problem("seeds", "Give at least one."))
        return self._firsts(seeds)[0].cpu().numpy()

    @tensor_float_32(False)
    def project(
        self, picture: Any, class_name: str | int | None = None, seed: int = 0, **options: Any
    ) -> Projected:
        """The latent, and the class unless it is given, whose sample is nearest to a picture.

        `picture` is a path, an array or a Pillow image. `options` are those of an import.
        """
        shape, model = self.header.shape, self.header.spec.model
        check_projection(model)
        labels = labels_of([] if class_name is None else [class_name], shape.classes)
        target = fitted(picture, shape, options)
        with torch.inference_mode(False), torch.enable_grad():
            image = from_pixels(torch.tensor(target[None], device=self.device))
            search = Search(self.generator, image, labels or list(range(len(shape.classes))))
            z, label = search.nearest(model.latent, seed)
        latent, names = z.cpu().numpy(), shape.classes[label : label + 1]
        [sample] = self.sample(latents=latent, classes=names)
        return Projected(latent, names[0] if names else None, psnr(sample, target), sample, target)

    def preview(self, seed: int = 0, classes: Classes = (), **fields: Any) -> NDArray[Any]:
        """As many samples as make a good grid, or a good histogram. Classes come in turn."""
        count = self._preview_count
        return self.sample(count, seed, classes or self.header.shape.classes[:count], **fields)

    @property
    def _preview_count(self) -> int:
        return 20_000 if self.header.shape.resolution == 1 else 64

    def preview_png(self, samples: NDArray[Any]) -> bytes:
        """The grid of what `preview()` gave, with the names of the classes."""
        classes = self.header.shape.classes
        labels = [place % len(classes) for place in range(len(samples))] if classes else []
        return grid_png(samples, labels, classes)

    def grid(
        self, count: int | None = None, seed: int = 0, classes: Classes = (), **fields: Any
    ) -> Image.Image:
        """What `sample` gives or, with nothing to count, `preview`, as one labelled picture."""
        known = self.header.shape.classes
        if count is None and fields.keys().isdisjoint(("seeds", "latents", "per_class")):
            count, classes = self._preview_count, classes or known[: self._preview_count]
        _, batches = self._asked("npz", count, seed, classes, fields)
        return Image.open(io.BytesIO(labelled_grid(batches, known)))

    def animate(
        self,
        path: str | Path,
        count: int | None = None,
        seed: int = 0,
        classes: Classes = (),
        **fields: Any,
    ) -> Path:
        """Writes a loop that morphs through what `sample` gives, with `frames` for each."""
        if Path(path).suffix.lower().removeprefix(".") not in ANIMATIONS:
            raise SpecError(Problem("path", "Name a file that ends in .gif or .webp."))
        return self.write(path, count, seed, classes, **fields)

    def save(self, path: str | Path) -> None:
        header = self.header.model_copy(update={"resumable": False})
        save_tensors(Path(path).expanduser(), snapshot(self.generator), header)

    @tensor_float_32(False)
    def export(self, folder: str | Path, format: str = "safetensors") -> list[Path]:
        """Writes the generator, `config.json` and a model card, and returns their paths."""
        format = validate(Exporting, {"format": format}).format
        config = Config.of(self.header, self.weights_sha256)

        write: Callable[[Path], None] = self.save
        if format == "onnx":
            # The exporter is slow to import.
            from cdlgan.inference.onnx_export import write_onnx

            write = functools.partial(write_onnx, self.generator, config)
        return write_export(Path(folder).expanduser(), config, format, write)


def copy_filter(pictures: Any, resolution: int) -> CopyFilter | None:
    """For a dataset, or anything that `load_dataset` takes. A filter, or None, stays as it is."""
    if pictures is None or callable(pictures):
        return cast(CopyFilter | None, pictures)
    # The package of scores imports this module.
    from cdlgan.scores.copies import CopyDetector

    if not isinstance(pictures, Dataset | Stacked):
        pictures = load_dataset(pictures, resolution=resolution)
    detector = CopyDetector(pictures)
    return lambda pixels: detector.match(pixels).is_copy


def _as_rows(latents: ArrayLike) -> Any:
    try:
        return np.atleast_2d(np.asarray(latents, np.float32)).tolist()
    except (TypeError, ValueError, RuntimeError):
        raise SpecError(Problem("latents", "Give an array of numbers, N × latent.")) from None


def check_tensors(file: Path, header: Header) -> None:
    """Holds G's names, shapes and types against its spec, and allocates neither."""
    with torch.device("meta"), seeded_initialisation():
        outline = build_generator(header.spec.model, header.shape).state_dict()
    prefix = _generator_prefix(header)
    with safe_open(file, "pt") as stored:
        parts = {name: stored.get_slice(name) for name in stored.keys() if name.startswith(prefix)}  # noqa: SIM118
        found = {
            name.removeprefix(prefix): (_DTYPES.get(part.get_dtype()), part.get_shape())
            for name, part in parts.items()
        }
    wanted = {name: (tensor.dtype, list(tensor.shape)) for name, tensor in outline.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if found.get(name) != wanted.get(name):
            raise CheckpointError(
                f"{file.name} does not fit its own spec: {name[:100]!a} is "
                f"{found.get(name, 'missing')!s:.100}, and should be "
                f"{wanted.get(name, 'absent')}. Export the model again."
            )


def _generator_prefix(header: Header) -> str:
    return f"{sampled_generator(header)}." if header.resumable else ""


def generator_tensors(file: Path, header: Header) -> dict[str, Tensor]:
    """Those that make the samples, checked, since the file may come from anywhere."""
    check_tensors(file, header)
    tensors = load_tensors(file, _generator_prefix(header))
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise CheckpointError(f"{file.name} is damaged: {name} is not finite.")
    return tensors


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
    tensors = generator_tensors(file, header)
    model = Model(header, pick_device(device))
    model.generator.load_state_dict(tensors)
    if header.resumable:
        model.calibrate()
    return model
