"""The datasets that need no import."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np

from cdlgan.data.importer import import_dataset
from cdlgan.data.workspace import Workspace, hidden_folder
from cdlgan.data.writer import publishing, refuse_to_overwrite, shape_hash
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import DatasetInfo
from cdlgan.formats.events import EventSink, ignore
from cdlgan.specs.base import suggestion
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS, GAUSSIAN

GAUSSIAN_DRAWS = 100_000
_TORCHVISION_CLASSES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}


def build_built_in(
    name: str, destination: Path, on_event: EventSink = ignore, options: ImportOptions | None = None
) -> DatasetInfo:
    if name not in BUILT_IN_DATASETS:
        raise DatasetError(
            f"{name!a} is not a built-in dataset. {suggestion(name, BUILT_IN_DATASETS)}"
        )
    options = options or ImportOptions()
    refuse_to_overwrite(destination)
    with hidden_folder(destination.parent) as folder:
        if name == GAUSSIAN:
            if options != ImportOptions():
                raise DatasetError(f"{GAUSSIAN} holds numbers, and takes no options for pictures.")
            return _gaussian(destination, folder / "dataset")
        if name == "digits":
            splits, resolution = {"train": _digits()}, 16
        else:
            splits, resolution = _fetch(name, options.split, Workspace(folder, on_event)), 32
        source = folder / "arrays"
        source.mkdir()
        for split, (images, labels) in splits.items():
            np.save(source / f"{split}-images.npy", images)
            np.save(source / f"{split}-labels.npy", labels)
        options = options.model_copy(update={"resolution": options.resolution or resolution})
        return import_dataset(source, destination, options, on_event)


def _gaussian(destination: Path, folder: Path) -> DatasetInfo:
    # RandomState's stream is frozen, so these are the same draws under any NumPy.
    draws = np.random.RandomState(0).standard_normal((GAUSSIAN_DRAWS, 1, 1, 1)).astype("<f4")
    sha256 = shape_hash(GAUSSIAN_DRAWS, 1, 1, "float32")
    sha256.update(draws.tobytes())
    info = DatasetInfo(
        images=GAUSSIAN_DRAWS,
        resolution=1,
        channels=1,
        dtype="float32",
        sha256=sha256.hexdigest(),
        shard_images=GAUSSIAN_DRAWS,
    )
    with publishing(info, destination, folder):
        np.save(folder / info.shard_files[0], draws)
    return info


def _digits() -> tuple[Any, Any]:
    """Reads scikit-learn's file, since importing scikit-learn takes longer than all the rest."""
    package: Any = find_spec("sklearn")
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images = np.rint(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8)
    return images, table[:, -1].astype(np.int64)


def _fetch(name: str, split: str | None, workspace: Workspace) -> dict[str, tuple[Any, Any]]:
    def download(train: bool) -> tuple[Any, Any]:
        from torchvision import datasets

        kind = getattr(datasets, _TORCHVISION_CLASSES[name])
        fetched = kind(workspace.folder, train=train, download=True)
        # Classes are ordered by name, so the number keeps Fashion-MNIST's own order.
        names = {
            "fashion-mnist": [f"{label} {text}" for label, text in enumerate(fetched.classes)],
            "cifar10": fetched.classes,
        }.get(name, range(10))
        return np.asarray(fetched.data), np.asarray(names)[np.asarray(fetched.targets)]

    parts = ["train"] if split in (None, "train") else ["train", "test"]
    try:
        with _reporting_bytes(workspace):
            return {part: download(part == "train") for part in parts}
    except (OSError, RuntimeError, HTTPException, EOFError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise DatasetError(
            f"{name} could not be downloaded ({cause}). Check the network, or get the files "
            f"another way and add them: cdlgan datasets add {name} PATH"
        ) from error


@contextmanager
def _reporting_bytes(workspace: Workspace) -> Iterator[None]:
    """torchvision has no hook for progress, so the folder is watched. A stall reports nothing."""
    finished = Event()

    def watch() -> None:
        seen = 0
        while not finished.wait(0.25):
            size = sum(path.stat().st_size for path in workspace.folder.rglob("*"))
            if size != seen:
                seen = size
                workspace.working("downloading", size, size)

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
