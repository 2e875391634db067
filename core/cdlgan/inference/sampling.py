"""Sample jobs. npz and zip stream to the file, so memory does not grow with the count."""

import zipfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdlgan.formats.events import EventSink, FileWritten, ignore
from cdlgan.formats.files import written_whole
from cdlgan.formats.pictures import grid_png, png, write_animation
from cdlgan.inference.model import load_model
from cdlgan.runtime.progress import ProgressReporter
from cdlgan.specs import SampleSpec

Samples = Iterator[NDArray[Any]]


def _write_npz(path: Path, batches: Samples, spec: SampleSpec) -> None:
    first = next(batches)
    shape = (spec.count, *first.shape[1:])
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
    with (
        zipfile.ZipFile(path, "w") as archive,
        archive.open("images.npy", "w", force_zip64=True) as array,
    ):
        np.lib.format.write_array_header_1_0(array, header)
        for batch in chain([first], batches):
            array.write(batch.tobytes())


def _write_zip(path: Path, batches: Samples, spec: SampleSpec) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for index, pixels in enumerate(chain.from_iterable(batches)):
            archive.writestr(f"{index:06d}.png", png(pixels))


def _write_grid(path: Path, batches: Samples, spec: SampleSpec) -> None:
    path.write_bytes(grid_png(np.concatenate(list(batches))))


def _write_animation(path: Path, batches: Samples, spec: SampleSpec) -> None:
    write_animation(path, batches, spec.format)


_FORMATS: dict[str, tuple[str, Callable[[Path, Samples, SampleSpec], None]]] = {
    "npz": ("samples.npz", _write_npz),
    "zip": ("samples.zip", _write_zip),
    "grid": ("samples.png", _write_grid),
    "gif": ("samples.gif", _write_animation),
    "webp": ("samples.webp", _write_animation),
}


def write_samples(
    spec: SampleSpec,
    model: Path,
    folder: Path,
    on_event: EventSink = ignore,
    device: str | None = None,
) -> Path:
    loaded = load_model(model, device or spec.resources.device)
    pace = ProgressReporter(0, 1, on_event)
    pace.report(0, spec.pictures)

    def batches() -> Samples:
        done = 0
        for batch in loaded.batches(spec):
            yield batch
            done += len(batch)
            pace.report(done, spec.pictures)

    name, write = _FORMATS[spec.format]
    with written_whole(folder / name) as partial:
        write(partial, batches(), spec)
    on_event(FileWritten(role="samples", step=loaded.header.step, path=folder / name))
    return folder / name
