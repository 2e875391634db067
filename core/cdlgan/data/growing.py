"""A new dataset from an old one, its base, and more pictures, as if all were imported at once."""

from collections.abc import Iterator, Sequence

from cdlgan.data.batches import Decoded
from cdlgan.data.conventions.folders import ClassPath, first_difference
from cdlgan.data.import_context import ImportContext, listed, printable
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.specs.imports import ImportOptions

PIXEL_OPTIONS = {"fit", "crop", "background", "black_level", "white_level"}
# No folder has this name, and a label is a path of one part.
_IN_BASE = "/"
_BLOCK_BYTES = 2**22


def inherit_options(options: ImportOptions, base: Dataset) -> ImportOptions:
    """The new pictures are read as the base's were."""
    info = base.info
    if not info.is_pictures:
        raise DatasetError("The base holds numbers, so pictures cannot be added to it.")
    stated = options.model_dump(exclude_defaults=True)
    settled: dict[str, object] = {"resolution": info.resolution}
    if info.pixel_options is not None:
        # Levels are compared once the values are known, since the base may have chosen its own.
        defaults = ImportOptions().model_dump(include={"fit", "crop", "background"})
        settled |= defaults | info.pixel_options
    for name, value in settled.items():
        if stated.get(name, value) != value:
            raise DatasetError(
                f"The base was imported with {f'no {name}' if value is None else f'{name} {value}'}"
                f", and its pixels cannot be read again with {name} {stated[name]}. Remove {name}, "
                "or import all the pictures at once."
            )
    if not base.is_intact():
        raise DatasetError("The base is damaged: it no longer has its hash. Import it again.")
    return ImportOptions.model_validate(stated | settled)


def base_images(base: Dataset, context: ImportContext) -> Iterator[Decoded]:
    places = [(_IN_BASE, name) for name in base.info.classes or [base.info.only_class or ""]]
    done = 0
    for shard in base.shards:
        rows = max(1, _BLOCK_BYTES // shard[0].nbytes)
        for start in range(0, len(shard), rows):
            decoded = Decoded()
            for pixels in shard[start : start + rows]:
                decoded.add(pixels, places[0 if base.labels is None else base.labels[done]])
                done += 1
            context.working("copying the base", done, len(base))
            yield decoded
    context.note(f"Began with the {len(base):,} images of the base, {base.info.sha256[:12]}.")


def merge_classes(
    places: Sequence[ClassPath], base: DatasetInfo, context: ImportContext
) -> list[ClassPath]:
    """`places`, of the base's images and the new ones, cut down to the names of their classes."""
    new = [place for place in places if not _is_in_base(place)]
    known = set(base.classes or [base.only_class or ""])
    # Where the new pictures are all of one class, its folder looks like any folder around them.
    shortest, differing = min(map(len, new)), first_difference(new)
    deepest = shortest - 1 if differing is None else differing
    shared = (d for d in range(deepest + 1) if any(printable(p[d]) in known for p in new))
    depth = next(shared, deepest if base.classes else None)
    if base.classes and differing is None and (not shortest or len(set(new)) > 1):
        depth = next((d for d in range(shortest) if printable(new[0][d]) in known), None)
        if depth is None:
            raise DatasetError(
                f"The base has classes ({listed(base.classes)}), but some new pictures have none. "
                "Put them in folders named as their classes, or set classes_from to none."
            )
    if depth is None:
        if any(new):
            context.note("The dataset has no classes, because its base has none.")
        return [()] * len(places)
    if added := sorted({printable(place[depth]) for place in new} - known):
        context.note(f"Classes that the base does not have: {listed(added)}.")
    return [place[1:] if _is_in_base(place) else (printable(place[depth]),) for place in places]


def _is_in_base(place: ClassPath) -> bool:
    return len(place) == 2 and place[0] == _IN_BASE
