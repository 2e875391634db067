"""What can be checked of a model file from anywhere without torch.

`cdlgan.inference.model.check_tensors` does the rest: it holds the tensors against the spec.
"""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from safetensors import safe_open

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import MODEL_FILE, Header, arrays_sha256, read_header

MAX_MODEL_BYTES = 2**30
MAX_HEADER_BYTES = 2**23
_DTYPES = ("F32", "I64")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError)


def unpacked(path: Path, to: Path) -> Path:
    """`path` itself or, from a zip or tar of an export, its generator, which is written `to`."""
    with path.open("rb") as file:
        start = file.read(262)
    if not (start.startswith(b"PK\3\4") or start.endswith(b"ustar")):
        return path
    try:
        opened = _in_zip if start.startswith(b"PK\3\4") else _in_tar
        with opened(path) as packed, to.open("wb") as file:
            shutil.copyfileobj(packed, file)
    except _DAMAGE as error:
        raise CheckpointError(f"The archive cannot be read: {error!a:.200}") from None
    return to


@contextmanager
def _in_zip(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        entry = _generator((each.filename, each) for each in archive.infolist())
        # zipfile gives no more than an entry declares, but bounds its memory only for these.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CheckpointError(f"The zip is not deflated. Give its {MODEL_FILE} itself.")
        _check_size(entry.file_size)
        yield archive.open(entry)


@contextmanager
def _in_tar(path: Path) -> Iterator[IO[bytes]]:
    with tarfile.open(path, "r:") as archive:
        entry = _generator((each.name, each) for each in archive if each.isfile())
        _check_size(entry.size)
        packed = archive.extractfile(entry)
        assert packed
        yield packed


def _generator[T](entries: Iterable[tuple[str, T]]) -> T:
    found = [entry for name, entry in entries if PurePosixPath(name).name == MODEL_FILE]
    if len(found) != 1:
        raise CheckpointError(
            f"The archive holds {len(found)} files named {MODEL_FILE}. "
            "Give one export, in the format safetensors."
        )
    return found[0]


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise CheckpointError(f"A model may have {MAX_MODEL_BYTES:,} bytes, and this has {size:,}.")


def check_model_file(path: Path) -> tuple[Header, str]:
    """The header and the weights' hash. It takes as much memory as the file is long."""
    _check_size(size := path.stat().st_size)
    with path.open("rb") as start:
        header_bytes, brace = int.from_bytes(start.read(8), "little"), start.read(1)
    if brace != b"{" or header_bytes > size:
        raise CheckpointError(
            "This is not a safetensors file. Give the generator.safetensors of an export."
        )
    if header_bytes > MAX_HEADER_BYTES:
        raise CheckpointError(f"A model's header may have {MAX_HEADER_BYTES:,} bytes, and no more.")
    header, arrays = read_header(path), {}
    if header.resumable:
        raise CheckpointError("This is a checkpoint. Export it, and give its generator.")
    try:
        header.model_dump_json()
    except ValueError:
        raise CheckpointError("Its header holds text that is not Unicode.") from None
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                raise CheckpointError(f"{name[:100]!a} is {dtype}. Give weights in float32.")
            try:
                arrays[name] = file.get_tensor(name)
            except ValueError:
                raise CheckpointError(f"{name[:100]!a} has a shape that no array has.") from None
            if not np.isfinite(arrays[name]).all():
                raise CheckpointError(f"{name[:100]!a} is not finite. Export an earlier step.")
    return header, arrays_sha256(arrays)
