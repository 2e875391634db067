"""Sample jobs."""

from collections.abc import Iterator
from pathlib import Path

from cdlgan.formats.dataset import Images
from cdlgan.formats.events import EventSink, FileWritten, Warned, ignore
from cdlgan.inference.model import CopyFilter, copy_filter, load_model
from cdlgan.inference.writers import Batch, write_file
from cdlgan.runtime.progress import ProgressReporter
from cdlgan.specs import SampleSpec
from cdlgan.specs.checks import counted


def write_samples(
    spec: SampleSpec,
    model: Path,
    folder: Path,
    on_event: EventSink = ignore,
    device: str | None = None,
    trained_on: Images | CopyFilter | None = None,
) -> Path:
    """`trained_on` is needed by a spec that drops copies."""
    loaded = load_model(model, device or spec.resources.device)
    spec = counted(spec, loaded.header.shape.classes)
    resolution = loaded.header.shape.resolution
    is_copy = copy_filter(trained_on if spec.drop_copies else None, resolution)
    pace = ProgressReporter(0, 1, on_event)
    pace.report(0, spec.pictures)

    def batches() -> Iterator[Batch]:
        done = dropped = 0
        for batch in loaded.batches(spec, is_copy):
            yield batch
            done, dropped = done + len(batch.pixels), dropped + len(batch.dropped)
            pace.report(done, spec.pictures)
        if dropped:
            on_event(Warned(message=f"Dropped {dropped:,} copies, and drew others in their place."))

    path = folder / f"samples.{'png' if spec.format == 'grid' else spec.format}"
    write_file(path, batches(), spec, loaded.manifest_head(spec))
    on_event(FileWritten(role="samples", step=loaded.header.step, path=path))
    return path
