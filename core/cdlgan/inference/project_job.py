"""Project jobs."""

import json
from pathlib import Path

import numpy as np

from cdlgan.formats.dataset import Images
from cdlgan.formats.events import EventSink, FileWritten, Working, ignore
from cdlgan.formats.files import write_whole
from cdlgan.formats.pictures import grid_png
from cdlgan.inference.model import load_model
from cdlgan.runtime.progress import reported_while_busy
from cdlgan.specs.checks import check_projection
from cdlgan.specs.jobs import ProjectSpec

FORMAT_VERSION = 1


def write_projection(
    spec: ProjectSpec,
    model: Path,
    picture: Images,
    folder: Path,
    on_event: EventSink = ignore,
    device: str | None = None,
) -> dict[str, object]:
    """Writes `projection.png` and `projection.json`, and returns what the latter holds."""
    loaded = load_model(model, device or spec.resources.device)
    check_projection(loaded.header.spec.model, picture.info)
    with reported_while_busy(Working(activity="projecting", done=0, total=1), on_event):
        found = loaded.project(picture.take(np.arange(1))[0], spec.class_name, spec.seed)
    result = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": loaded.weights_sha256,
        "step": loaded.header.step,
        "latent": found.latent.tolist(),
        "class_name": found.class_name,
        "psnr": found.psnr,
    }
    pair = grid_png(np.stack([found.target, found.sample]))
    for name, content in (("png", pair), ("json", json.dumps(result).encode())):
        write_whole(path := folder / f"projection.{name}", content)
        on_event(FileWritten(role="samples", step=loaded.header.step, path=path))
    return result
