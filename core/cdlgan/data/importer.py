"""An import, from top to bottom."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from PIL import ImageColor

from cdlgan.data import growing
from cdlgan.data.batches import Batch
from cdlgan.data.decoder_pool import Crashed, DecoderPool
from cdlgan.data.images.framing import Framing
from cdlgan.data.images.levels import Observations, Scale
from cdlgan.data.import_context import ImportContext
from cdlgan.data.limits import GIB
from cdlgan.data.selection import Placed, Selection, file_batches
from cdlgan.data.tables.arrays import measure_values
from cdlgan.data.temporary_files import DiskList, temporary_folder
from cdlgan.data.value_ranges import choose_ranges
from cdlgan.data.writer import Writer, refuse_to_overwrite
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import RESOLUTIONS, Dataset, DatasetInfo, ValueRange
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
    *,
    base: Dataset | None = None,
) -> DatasetInfo:
    """Reads a folder, archive, array or table into the new folder `destination`.

    With `base`, the result also holds that dataset's images, as if all were imported at once.
    """
    source, destination = Path(source), Path(destination)
    refuse_to_overwrite(destination)
    if not source.is_dir() and not source.is_file():
        raise DatasetError(f"There is no folder or file at {source}.")
    if base is not None:
        options = options.inheriting(base.info)
        if not base.is_intact():
            raise DatasetError("The base is damaged: it no longer has its hash. Import it again.")
    base_info = None if base is None else base.info
    try:
        with temporary_folder(destination.parent) as folder, closing(DecoderPool()) as pool:
            context = ImportContext(folder, on_event)
            if source.stat().st_size > _WARM_UP_BYTES:
                pool.warm_up()
            selection = Selection(source, options, context)
            framing = Framing(
                options.resolution or RESOLUTIONS[0],
                options.fit == "pad",
                options.crop,
                ImageColor.getrgb(options.background),
                Scale(options.levels),
            )
            if not options.resolution:
                framing = framing._replace(
                    resolution=_choose_resolution(selection, framing, pool, context)
                )
            _check_disk(selection.count + len(base or ()), framing.resolution, folder)
            writer = Writer(framing.resolution, context)
            ranges = _decode(selection, framing, base_info, pool, writer, context)
            pool.close()
            if not len(writer):
                raise DatasetError(_why_no_images(context))
            if base is not None:
                for decoded in growing.base_images(base, context):
                    writer.add(decoded)
            return writer.finish(destination, options, ranges, base_info)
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
                filled = max((r for r in RESOLUTIONS if r <= reach), default=RESOLUTIONS[0])
                fitting[filled] += count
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


def _check_disk(images: int, resolution: int, folder: Path) -> None:
    # The least that it can take: every picture grey.
    needed = images * resolution**2
    if needed > shutil.disk_usage(folder).free:
        raise DatasetError(
            f"The import needs at least {needed / GIB:,.1f} GiB of disk, which is more than is "
            "free. Free some, or choose a lower resolution."
        )


def _decode(
    selection: Selection,
    framing: Framing,
    base: DatasetInfo | None,
    pool: DecoderPool,
    writer: Writer,
    context: ImportContext,
) -> dict[str, ValueRange]:
    """Pictures that need the dataset's scale show their values first, and are then read again."""
    seen = Observations()
    postponed: DiskList[Placed] = DiskList(context.new_path())
    started, done = time.perf_counter(), 0

    def report() -> None:
        # A postponed picture counts when its values are known, and again when it is decoded.
        total = max(1, selection.count + len(postponed))
        context.decoded(done, total, time.perf_counter() - started)

    def run(batches: Iterable[Batch], framing: Framing) -> None:
        nonlocal done
        for length, results in pool.map("decode", batches, framing, report):
            for result in results:
                if isinstance(result, Crashed):
                    context.skip(result, "its decoder crashed or ran out of memory")
                    continue
                writer.add(result)
                seen.add(result.seen)
                for name, reason in result.skipped:
                    context.skip(name, reason)
                for file in result.postponed:
                    postponed.append(file)
            done += length
            report()

    report()
    if selection.arrays:
        measure_values(selection.arrays, seen, context)
    else:
        run(selection.batches(framing.resolution), framing)
    before = base.value_ranges if base else {}
    ranges = choose_ranges(seen.extremes, framing.scale, before, context, bool(selection.arrays))
    spans = {kind: (chosen.black, chosen.white) for kind, chosen in ranges.items()}
    framing = framing._replace(scale=framing.scale._replace(chosen=spans))
    if selection.arrays:
        run(selection.batches(framing.resolution), framing)
    run(file_batches(postponed, framing.resolution, all_pictures=True), framing)
    for remark, count in sorted(seen.remarks.items()):
        context.note(f"{count:,} of the files {remark}")
    if seen.mostly_cropped > len(writer) / 2:
        context.note(
            f"The crop cuts off most of the picture in {seen.mostly_cropped:,} of {len(writer):,}. "
            f"{'Raise crop, or remove it and set' if framing.crop else 'Set'} fit to pad to keep "
            "the whole."
        )
    return ranges


def _why_no_images(context: ImportContext) -> str:
    examples = "; ".join(f"{entry.file}: {entry.reason}" for entry in context.skipped[:3])
    more = f"; and {context.skipped_count - 3:,} more" if context.skipped_count > 3 else ""
    return (
        f"The source holds no images that can be used{f' ({examples}{more})' if examples else ''}. "
        "Give a folder, zip or tar of pictures, or IDX, .npy, .npz or Parquet files."
    )
