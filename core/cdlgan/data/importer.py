"""An import, from top to bottom."""

import shutil
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from cdlgan.data.decoder_pool import Crashed, DecoderPool
from cdlgan.data.images.framing import Framing
from cdlgan.data.import_context import ImportContext
from cdlgan.data.limits import GIB
from cdlgan.data.selection import Selection
from cdlgan.data.temporary_files import temporary_folder
from cdlgan.data.writer import Writer, refuse_to_overwrite
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import RESOLUTIONS, DatasetInfo
from cdlgan.formats.events import EventSink, ignore
from cdlgan.specs.imports import ImportOptions

DEFAULT_OPTIONS = ImportOptions()
# Larger images cost four times as much to train on at each step up, so they are asked for.
LARGEST_DEFAULT = 64
# MNIST's 28 px becomes 32, and nothing is enlarged by more than that unless it is under 16 px.
_MOST_ENLARGED = 32 / 28
_WARM_UP_BYTES = 2**22


def import_dataset(
    source: Path,
    destination: Path,
    options: ImportOptions = DEFAULT_OPTIONS,
    on_event: EventSink = ignore,
) -> DatasetInfo:
    """Reads a folder, archive, array or table into the new folder `destination`."""
    source, destination = Path(source), Path(destination)
    refuse_to_overwrite(destination)
    if not source.is_dir() and not source.is_file():
        raise DatasetError(f"There is no folder or file at {source}.")
    try:
        with temporary_folder(destination.parent) as folder, closing(DecoderPool()) as pool:
            context = ImportContext(folder, on_event)
            if source.stat().st_size > _WARM_UP_BYTES:
                pool.warm_up()
            selection = Selection(source, options.split, context)
            framing = Framing(
                options.resolution or RESOLUTIONS[0], options.fit == "pad", options.crop
            )
            if not options.resolution:
                framing = framing._replace(
                    resolution=_choose_resolution(selection, framing, pool, context)
                )
            writer = _decode(selection, framing, pool, context)
            pool.close()
            if not len(writer):
                raise DatasetError(_why_no_images(context))
            return writer.finish(destination, options.subset, options.seed)
    except OSError as error:
        if not error.strerror:
            raise
        raise DatasetError(f"The import could not go on: {error.strerror}.") from error


def _choose_resolution(
    selection: Selection, framing: Framing, pool: DecoderPool, context: ImportContext
) -> int:
    """By the median picture, which depends on neither the container nor the order of files."""
    fitting: Counter[int] = Counter()
    done = 0

    def report() -> None:
        context.working("measuring pictures", done, selection.count)

    for length, results in pool.map(
        "sides", selection.batches(framing.resolution), framing, report
    ):
        done += length
        report()
        for sides in (result for result in results if not isinstance(result, Crashed)):
            for side, count in sides.items():
                reach = min(side * _MOST_ENLARGED + 1e-6, LARGEST_DEFAULT)
                fitting[max((r for r in RESOLUTIONS if r <= reach), default=RESOLUTIONS[0])] += (
                    count
                )
        if fitting[LARGEST_DEFAULT] > selection.count / 2:
            break
    chosen = next(
        size
        for size in reversed(RESOLUTIONS)
        if 2 * sum(count for fits, count in fitting.items() if fits >= size) >= fitting.total()
    )
    chosen = min(chosen, LARGEST_DEFAULT)
    context.note(
        f"Chose a resolution of {chosen} px from the size of the pictures. "
        f"Set resolution to one of {', '.join(map(str, RESOLUTIONS))} for another."
    )
    return chosen


def _decode(
    selection: Selection, framing: Framing, pool: DecoderPool, context: ImportContext
) -> Writer:
    # The least that it can take: every picture grey.
    needed = selection.count * framing.resolution**2
    if needed > shutil.disk_usage(context.folder).free:
        raise DatasetError(
            f"The import needs at least {needed / GIB:,.1f} GiB of disk, which is more than is "
            "free. Free some, or choose a lower resolution."
        )
    writer = Writer(framing.resolution, context)
    started, done = time.perf_counter(), 0

    def report() -> None:
        context.decoded(done, max(1, selection.count), time.perf_counter() - started)

    report()
    for length, results in pool.map(
        "decode", selection.batches(framing.resolution), framing, report
    ):
        for result in results:
            if isinstance(result, Crashed):
                context.skip(result, "its decoder crashed or ran out of memory")
                continue
            writer.add(result)
            for name, reason in result.skipped:
                context.skip(name, reason)
        done += length
        report()
    return writer


def _why_no_images(context: ImportContext) -> str:
    examples = "; ".join(f"{entry.file}: {entry.reason}" for entry in context.skipped[:3])
    more = f"; and {context.skipped_count - 3:,} more" if context.skipped_count > 3 else ""
    return (
        f"The source holds no images that can be used{f' ({examples}{more})' if examples else ''}. "
        "Give a folder, zip or tar of pictures, or IDX, .npy, .npz or Parquet files."
    )
