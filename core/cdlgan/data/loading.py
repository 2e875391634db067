"""A dataset for a notebook, imported once and then kept in a cache."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from functools import cache as once
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from cdlgan.data import in_memory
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
    source: str | os.PathLike[str] | ArrayLike | Sequence[Any],
    *,
    labels: ArrayLike | None = None,
    base: Dataset | str | os.PathLike[str] | None = None,
    cache: Path | None = None,
    **options: Any,
) -> Dataset:
    """Opens a built-in dataset by name, a stored dataset, a path to import, or images in memory.

    `options` are the fields of `ImportOptions`. `labels` go with images in memory: an array, a
    tensor, or a list of those or of Pillow images. `base` is a dataset to add the source to.
    """
    chosen = validate(ImportOptions, options)
    old = base if base is None or isinstance(base, Dataset) else load_dataset(base, cache=cache)
    root = Path(cache or default_cache()) / "datasets"

    def kept(identity: str, build: Callable[[Path], object]) -> Dataset:
        key = f"{_code_digest()} {chosen.model_dump_json()} {identity}"
        # Its hash alone would not do, since that leaves out the names of its classes.
        key += "" if old is None else old.info.model_dump_json()
        return cached(root / hashlib.sha256(key.encode()).hexdigest()[:32], build)

    if not isinstance(source, str | os.PathLike):
        files = in_memory.as_files(source, labels)
        identity = in_memory.digest_of(files)
        return kept(identity, lambda folder: _import_files(files, folder, chosen, old))
    if labels is not None:
        raise DatasetError("labels go with an array. For files, use class folders or a table.")
    if isinstance(source, str) and (name := source.lower()) in BUILT_IN_DATASETS:
        return kept(name, lambda folder: build_built_in(name, folder, options=chosen, base=old))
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
        if old is None and chosen in (
            ImportOptions(),
            ImportOptions.model_construct(resolution=stored.info.resolution),
        ):
            return stored
    return kept(_files_digest(path), lambda folder: import_dataset(path, folder, chosen, base=old))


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


def _import_files(
    files: in_memory.Files, destination: Path, options: ImportOptions, base: Dataset | None
) -> None:
    with temporary_folder(destination.parent) as folder:
        in_memory.write_files(files, folder)
        import_dataset(folder, destination, options, base=base)
