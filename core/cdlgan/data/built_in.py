"""The datasets that need no import."""

import hashlib
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np

from cdlgan.data.import_context import ImportContext
from cdlgan.data.importer import DEFAULT_OPTIONS, import_dataset
from cdlgan.data.temporary_files import temporary_folder
from cdlgan.data.writer import publishing, refuse_to_overwrite
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.formats.digests import shape_hash
from cdlgan.formats.events import EventSink, ignore
from cdlgan.specs.base import suggestion
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS, GAUSSIAN

DOWNLOAD_SILENCE_SECONDS = 60.0
_TORCHVISION_CLASSES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}


def build_built_in(
    name: str,
    destination: Path,
    on_event: EventSink = ignore,
    options: ImportOptions = DEFAULT_OPTIONS,
    *,
    base: Dataset | None = None,
) -> DatasetInfo:
    if name not in BUILT_IN_DATASETS:
        raise DatasetError(
            f"{name!a} is not a built-in dataset. {suggestion(name, BUILT_IN_DATASETS)}"
        )
    refuse_to_overwrite(destination)
    with temporary_folder(destination.parent) as folder:
        if name == GAUSSIAN:
            if options != DEFAULT_OPTIONS or base is not None:
                raise DatasetError(f"{GAUSSIAN} holds numbers, and takes no options for pictures.")
            return _gaussian(destination, folder / "dataset")
        if name == "digits":
            splits = {"train": _digits()}
        else:
            splits = _fetch(name, options.split, ImportContext(folder, on_event))
        source = folder / "arrays"
        source.mkdir()
        for split, (images, labels) in splits.items():
            np.save(source / f"{split}-images.npy", images)
            np.save(source / f"{split}-labels.npy", labels)
        if base is None and not options.resolution:
            options = options.model_copy(update={"resolution": BUILT_IN_DATASETS[name].resolution})
        return import_dataset(source, destination, options, on_event, base=base)


def _gaussian(destination: Path, folder: Path) -> DatasetInfo:
    outline = BUILT_IN_DATASETS[GAUSSIAN]
    # RandomState's stream is frozen, so these are the same draws under any NumPy.
    draws = np.random.RandomState(0).standard_normal((outline.images, 1, 1, 1)).astype("<f4")
    sha256 = shape_hash(outline.images, outline.resolution, outline.channels, outline.dtype)
    sha256.update(draws.tobytes())
    info = outline.model_copy(update={"sha256": sha256.hexdigest()})
    with publishing(info, destination, folder):
        np.save(folder / info.shard_files[0], draws)
    return info


def _digits() -> tuple[Any, Any]:
    """Reads scikit-learn's file, since importing scikit-learn takes longer than all the rest."""
    package: Any = find_spec("sklearn")
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images = np.rint(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8)
    return images, table[:, -1].astype(np.int64)


def _fetch(name: str, split: str | None, context: ImportContext) -> dict[str, tuple[Any, Any]]:
    """torchvision knows the addresses and the formats, but its own downloads never time out."""
    from torchvision import datasets

    kind = getattr(datasets, _TORCHVISION_CLASSES[name])
    if name == "cifar10":
        folder, files = context.folder, [([kind.url], kind.tgz_md5)]
    else:
        folder = context.folder / kind.__name__ / "raw"
        files = [([mirror + file for mirror in kind.mirrors], md5) for file, md5 in kind.resources]
    folder.mkdir(parents=True, exist_ok=True)
    for urls, md5 in files:
        datasets.utils.extract_archive(_download(name, urls, md5, folder, context))

    def read(train: bool) -> tuple[Any, Any]:
        fetched = kind(context.folder, train=train)
        # Classes are ordered by name, so the number keeps Fashion-MNIST's own order.
        names = {
            "fashion-mnist": [f"{label} {text}" for label, text in enumerate(fetched.classes)],
            "cifar10": fetched.classes,
        }.get(name, range(10))
        return np.asarray(fetched.data), np.asarray(names)[np.asarray(fetched.targets)]

    parts = ["train"] if split in (None, "train") else ["train", "test"]
    return {part: read(part == "train") for part in parts}


def _download(name: str, urls: list[str], md5: str, folder: Path, context: ImportContext) -> Path:
    """From the first of `urls` that gives the right bytes."""
    for url in urls:
        path, digest = folder / url.rpartition("/")[2], hashlib.md5(usedforsecurity=False)
        try:
            with urlopen(url, timeout=DOWNLOAD_SILENCE_SECONDS) as reply, path.open("wb") as file:
                while chunk := reply.read1(2**20):
                    file.write(chunk)
                    digest.update(chunk)
                    context.working("downloading", file.tell(), file.tell())
        except (OSError, HTTPException) as error:
            cause = str(error)
            continue
        if digest.hexdigest() == md5:
            return path
        cause = f"{path.name} came with the wrong checksum"
    raise DatasetError(
        f"{name} could not be downloaded ({cause}). Check the network, or get the files "
        f"another way and add them: cdlgan datasets add {name} PATH"
    )
