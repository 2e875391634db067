"""A new dataset from an old one, its base, and more pictures, as if all were imported at once."""

from collections.abc import Iterator, Sequence

from cdlgan.data.batches import BLOCK_BYTES, Decoded
from cdlgan.data.conventions.folders import ClassPath, are_shards, first_difference
from cdlgan.data.import_context import ImportContext, listed, printable
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import Dataset, DatasetInfo

PIXEL_OPTIONS = {"fit", "crop", "background", "black_level", "white_level"}
# No folder has this name, and a label is a path of one part.
_IN_BASE = "/"


def base_images(base: Dataset, context: ImportContext) -> Iterator[Decoded]:
    places = [(_IN_BASE, name) for name in base.info.classes or [base.info.only_class or ""]]
    done = 0
    for shard in base.shards:
        rows = max(1, BLOCK_BYTES // shard[0].nbytes)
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
    depth: int | None = next(shared, deepest)
    if differing is None and (not shortest or len(set(new)) > 1):
        depth = next((d for d in range(shortest) if printable(new[0][d]) in known), None)
        if depth is None and base.classes:
            raise DatasetError(
                f"The base has classes ({listed(base.classes)}), but some new pictures have none. "
                "Put them in folders named as their classes, or set classes_from to none."
            )
    if depth is not None and not base.classes:
        # As in one import, the base's one folder is a class beside others, unless all are shards.
        names = known | {place[depth] for place in new}
        depth = depth if base.only_class and not are_shards(names) else None
    if depth is None:
        if any(new):
            context.note("The dataset has no classes, because its base has none.")
        return [()] * len(places)
    if added := sorted({printable(place[depth]) for place in new} - known):
        context.note(f"Classes that the base does not have: {listed(added)}.")
    return [place[1:] if _is_in_base(place) else (printable(place[depth]),) for place in places]


def _is_in_base(place: ClassPath) -> bool:
    return len(place) == 2 and place[0] == _IN_BASE
