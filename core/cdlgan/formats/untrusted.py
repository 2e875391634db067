"""What can be checked of a model file from anywhere without torch.

`cdlgan.inference.model.check_tensors` does the rest: it holds the tensors against the spec.
"""

from pathlib import Path

import numpy as np
from safetensors import safe_open

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import Header, arrays_sha256, read_header

MAX_MODEL_BYTES = 2**30
MAX_HEADER_BYTES = 2**23
_DTYPES = ("F32", "I64")


def check_model_file(path: Path) -> tuple[Header, str]:
    """The header and the weights' hash. It takes as much memory as the file is long."""
    if (size := path.stat().st_size) > MAX_MODEL_BYTES:
        raise CheckpointError(f"A model may have {MAX_MODEL_BYTES:,} bytes, and this has {size:,}.")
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
