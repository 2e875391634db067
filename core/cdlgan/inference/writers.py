"""Samples as files. npz, zip and folders stream, so memory does not grow with the count."""

import shutil
import uuid
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdlgan.errors import Problem, SpecError
from cdlgan.formats.files import written_whole
from cdlgan.formats.manifest import MANIFEST_FILE, Manifest, ManifestHead, new_manifest
from cdlgan.formats.pictures import grid_png, png, write_animation
from cdlgan.inference.class_folders import class_folders
from cdlgan.specs.jobs import Sampling


class Origin(NamedTuple):
    """A sample is at this `place` in the row of `seed`. One from a given latent has no seed."""

    seed: int | None
    place: int
    label: int | None


class Batch(NamedTuple):
    pixels: NDArray[Any]
    origins: list[Origin]
    """Empty for the frames of an animation."""
    dropped: tuple[Origin, ...] = ()


def write_file(path: Path, batches: Iterator[Batch], wanted: Sampling, head: ManifestHead) -> None:
    with written_whole(path) as partial:
        if wanted.is_animation:
            write_animation(partial, (batch.pixels for batch in batches), wanted.format)
        elif wanted.format == "grid":
            partial.write_bytes(labelled_grid(batches, head.classes))
        else:
            with zipfile.ZipFile(partial, "w") as archive, new_manifest(head) as manifest:

                def create(name: str) -> IO[bytes]:
                    is_large = not name.endswith(".png")
                    return archive.open(name, "w", force_zip64=is_large)

                write = _write_arrays if wanted.format == "npz" else _write_pictures
                write(create, batches, wanted, manifest)
                # Any other zip holds nothing but pictures.
                if wanted.seeds_each:
                    with create(MANIFEST_FILE) as file:
                        manifest.write(file)


def write_folder(
    path: Path, batches: Iterator[Batch], wanted: Sampling, head: ManifestHead
) -> None:
    """What a zip would hold, always with a manifest. It appears whole or not at all."""
    if (path := path.resolve()).exists() and (path.is_file() or any(path.iterdir())):
        raise SpecError(Problem("path", f"{path} is not an empty folder. Name a new one."))
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")

    def create(name: str) -> IO[bytes]:
        (partial / name).parent.mkdir(parents=True, exist_ok=True)
        return (partial / name).open("xb")

    try:
        with new_manifest(head) as manifest:
            _write_pictures(create, batches, wanted, manifest)
            with create(MANIFEST_FILE) as file:
                manifest.write(file)
        if not path.exists():
            partial.rename(path)
        else:
            # It may be a mount point, or somebody's working directory.
            for entry in list(partial.iterdir()):
                shutil.move(entry, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def labelled_grid(batches: Iterable[Batch], classes: tuple[str, ...]) -> bytes:
    pixels, origins, _ = zip(*batches, strict=True)
    labels = [origin.label for origin in chain(*origins) if origin.label is not None]
    return grid_png(np.concatenate(pixels), labels, classes)


def _row(origin: Origin, manifest: Manifest) -> dict[str, Any]:
    name = None if origin.label is None else manifest.head.classes[origin.label]
    return {"seed": origin.seed, "index": origin.place, "class": name}


def _noting_dropped(batches: Iterator[Batch], manifest: Manifest) -> Iterator[Batch]:
    for batch in batches:
        for origin in batch.dropped:
            manifest.add("dropped", _row(origin, manifest))
        yield batch


def _write_pictures(
    create: Callable[[str], IO[bytes]],
    batches: Iterator[Batch],
    wanted: Sampling,
    manifest: Manifest,
) -> None:
    classes = manifest.head.classes if wanted.per_class else ()
    folders, counts = class_folders(classes), Counter[str]()
    manifest.head.folders = dict(zip(folders, classes, strict=True))
    for batch in _noting_dropped(batches, manifest):
        for pixels, origin in zip(batch.pixels, batch.origins, strict=True):
            folder = f"{folders[origin.label or 0]}/" if folders else ""
            name = f"{folder}{counts[folder]:06d}.png"
            counts[folder] += 1
            with create(name) as file:
                file.write(png(pixels))
            manifest.add("files", {"file": name, **_row(origin, manifest)})


def _write_arrays(
    create: Callable[[str], IO[bytes]],
    batches: Iterator[Batch],
    wanted: Sampling,
    manifest: Manifest,
) -> None:
    first, labels = next(batches), []
    shape = (wanted.count, *first.pixels.shape[1:])
    header = {"descr": first.pixels.dtype.str, "fortran_order": False, "shape": shape}
    with create("images.npy") as array:
        np.lib.format.write_array_header_1_0(array, header)
        for batch in _noting_dropped(chain([first], batches), manifest):
            array.write(batch.pixels.tobytes())
            for origin in batch.origins:
                labels.append(origin.label)
                if wanted.seeds_each:
                    manifest.add("files", _row(origin, manifest))
    if classes := manifest.head.classes:
        for name, values in (("labels", np.array(labels, np.int64)), ("classes", classes)):
            with create(f"{name}.npy") as array:
                np.save(array, values)
