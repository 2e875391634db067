"""What can be checked of a model file from anywhere without torch.

`cdlgan.inference.model.check_tensors` does the rest: it holds the tensors against the spec.
"""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np
from safetensors import safe_open

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import MODEL_FILE, Header, arrays_sha256, read_header

MAX_MODEL_BYTES = 2**30
MAX_HEADER_BYTES = 2**23
_DTYPES = ("F32", "I64")


def unpacked(path: Path, to: Path) -> Path:
    """`path` itself or, if that is a zip of an export, its generator, which is written `to`."""
    with path.open("rb") as start:
        if start.read(4) != b"PK\3\4":
            return path
    try:
        with zipfile.ZipFile(path) as archive:
            found = [e for e in archive.infolist() if PurePosixPath(e.filename).name == MODEL_FILE]
            if len(found) != 1:
                raise CheckpointError(
                    f"The zip holds {len(found)} files named {MODEL_FILE}. "
                    "Give one export, in the format safetensors."
                )
            # zipfile gives no more than an entry declares, but bounds its memory only for these.
            if found[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise CheckpointError(f"The zip is not deflated. Give its {MODEL_FILE} itself.")
            _check_size(found[0].file_size)
            with archive.open(found[0]) as packed, to.open("wb") as file:
                shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"The zip cannot be read: {error!a:.200}") from None
    return to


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
