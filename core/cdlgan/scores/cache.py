"""Tensors that are slow to compute, kept on disk. Losing any of them costs only that time."""

import os
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cdlgan.formats.files import written_whole
from cdlgan.runtime.tensors import load_tensors, tensors_sha256

MAX_BYTES = 4 * 2**30


def read(path: Path) -> dict[str, Tensor] | None:
    """None if it is missing, or not as it was written."""
    with suppress(OSError, SafetensorError):
        with safe_open(path, "pt") as file:
            written = (file.metadata() or {}).get("sha256")
        tensors = load_tensors(path, "")
        if tensors_sha256(tensors) == written:
            os.utime(path)
            return tensors
    return None


def write(path: Path, tensors: dict[str, Tensor]) -> None:
    """Then drops the entries that have gone unused longest, past `MAX_BYTES`."""
    with suppress(OSError, SafetensorError):
        with written_whole(path) as partial:
            save_file(tensors, partial, {"sha256": tensors_sha256(tensors)})
        room = MAX_BYTES
        for entry in sorted(path.parent.glob("*.safetensors"), key=os.path.getmtime, reverse=True):
            room -= entry.stat().st_size
            if room < 0 and entry != path:
                entry.unlink()
