"""Export jobs."""

import shutil
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file

from cdlgan.formats.checkpoint import arrays_sha256, read_header
from cdlgan.formats.export import Config, write_export
from cdlgan.specs import ExportSpec


def export_file(spec: ExportSpec, model: Path, folder: Path, device: str) -> list[Path]:
    """Exports a model file or a checkpoint. Returns the files, the generator first."""
    header = read_header(model)
    if spec.format == "safetensors" and not header.resumable:
        # The file is as it should be already, and importing torch would be most of the job.
        config = Config.of(header, arrays_sha256(load_file(model)))
        return write_export(folder, config, spec.format, partial(shutil.copyfile, model))

    from cdlgan.inference.model import load_model

    return load_model(model, device).export(folder, spec.format)
