"""A dataset for a notebook, imported once and then kept in a cache."""

import hashlib
import os
import time
from collections.abc import Callable
from functools import cache as once
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdlgan.data.archives.listing import folder_entries
from cdlgan.data.built_in import build_built_in
from cdlgan.data.cache import cached
from cdlgan.data.importer import import_dataset
from cdlgan.data.temporary_files import temporary_folder
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import INFO_FILE, Dataset
from cdlgan.runtime.cache import default_cache
from cdlgan.specs import validate
from cdlgan.specs.base import suggestion
from cdlgan.specs.imports import ImportOptions
from cdlgan.specs.names import BUILT_IN_DATASETS

# File times are coarse: a file could change again within one tick, and keep its time.
_TICK_SECONDS = 0.02
_WHOLE_SECOND_TICK = 2.0


def load_dataset(
    source: str | os.PathLike[str] | NDArray[Any],
    *,
    labels: ArrayLike | None = None,
    cache: Path | None = None,
    **options: Any,
) -> Dataset:
    """Opens a built-in dataset by name, a stored dataset, a path to import, or an array.

    `options` are the fields of `ImportOptions`. `labels` go with an array.
    """
    chosen = validate(ImportOptions, options)
    root = Path(cache or default_cache()) / "datasets"

    def kept(identity: str, build: Callable[[Path], object]) -> Dataset:
        key = f"{_code_digest()} {chosen.model_dump_json()} {identity}"
        return cached(root / hashlib.sha256(key.encode()).hexdigest()[:32], build)

    if not isinstance(source, str | os.PathLike):
        given = {"images": source} | ({} if labels is None else {"labels": labels})
        arrays = {name: _plain_array(name, values) for name, values in given.items()}
        return kept(_array_digest(arrays), lambda folder: _import_arrays(arrays, folder, chosen))
    if labels is not None:
        raise DatasetError("labels go with an array. For files, make a folder for each class.")
    if isinstance(source, str) and (name := source.lower()) in BUILT_IN_DATASETS:
        return kept(name, lambda folder: build_built_in(name, folder, options=chosen))
    path = Path(source).expanduser()
    if not path.exists():
        raise DatasetError(
            f"There is no folder or file at {path}, and no built-in dataset of that name. "
            + suggestion(str(source), BUILT_IN_DATASETS)
        )
    if (path / INFO_FILE).is_file() and (path / "images-00000.npy").is_file():
        stored = Dataset.open(path)
        if not stored.is_intact():
            raise DatasetError(f"{path} is damaged: it no longer has its hash. Import it again.")
        if chosen in (
            ImportOptions(),
            ImportOptions.model_construct(resolution=stored.info.resolution),
        ):
            return stored
    return kept(_files_digest(path), lambda folder: import_dataset(path, folder, chosen))


@once
def _code_digest() -> str:
    """An upgrade that changes how pictures are read must not be served older results."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _files_digest(source: Path) -> str:
    files = (
        [("", source)]
        if source.is_file()
        else (
            (entry.name, Path(entry.path) if entry.path else None)
            for entry in folder_entries(source)
        )
    )
    total, settled = 0, 0.0
    for name, path in files:
        facts: list[object] = [name]
        if path:
            status = path.stat()
            facts += [
                status.st_dev,
                status.st_ino,
                status.st_size,
                status.st_mtime_ns,
                status.st_ctime_ns,
            ]
            tick = _TICK_SECONDS if status.st_ctime_ns % 10**9 else _WHOLE_SECOND_TICK
            settled = max(settled, status.st_ctime + tick)
        # A sum, since folders are listed in no fixed order.
        total += int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest())
    time.sleep(min(max(0, settled - time.time()), _WHOLE_SECOND_TICK))
    return hex(total)


def _plain_array(name: str, values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    if name == "labels" and array.dtype.hasobject:
        array = array.astype(str)
    if array.dtype.hasobject:
        raise DatasetError("Give the images as one array of numbers, N × H × W × C.")
    return np.ascontiguousarray(array)


def _array_digest(arrays: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _import_arrays(
    arrays: dict[str, NDArray[Any]], destination: Path, options: ImportOptions
) -> None:
    with temporary_folder(destination.parent) as folder:
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
        import_dataset(folder, destination, options)
