"""Chooses the one scale on which a dataset's values become 8-bit levels, and says so."""

from collections.abc import Mapping

from cdlgan.data.images.levels import Scale, Span, usual_span
from cdlgan.data.import_context import ImportContext
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import ValueRange

# A whole set of floats under this is in some small unit, and is not dark pictures out of 1.
_FAINTEST_OF_ONE = 1 / 16


def choose_ranges(
    extremes: Mapping[str, Span],
    scale: Scale,
    base: Mapping[str, ValueRange],
    context: ImportContext,
    arrays: bool,
) -> dict[str, ValueRange]:
    """For each kind of value that the source or its `base` holds.

    An instrument's floats may have any range. Those of `arrays` were mostly standardised channel
    by channel, which no one scale undoes.
    """
    ranges = dict(base)
    for kind, (low, high) in sorted(extremes.items()):
        if before := base.get(kind):
            low, high = min(low, before.low), max(high, before.high)
        span = scale.given or usual_span(kind, low, high)
        if not span and arrays:
            raise DatasetError(
                f"The arrays' {kind} values run from {low:g} to {high:g}, which is no usual range "
                "for pixels. Set black_level and white_level, or scale them to 0..1 or -1..1."
            )
        faint = kind == "float" and 0 < max(-low, high) < _FAINTEST_OF_ONE
        if not span or (faint and not arrays and not scale.given):
            span = min(low, 0), max(high, 0)
        if before and span != (before.black, before.white):
            raise DatasetError(
                f"The base's {kind} values were read from {before.black:.9g} to "
                f"{before.white:.9g}, but with the new pictures the scale would be {span[0]:.9g} "
                f"to {span[1]:.9g}. Import all the pictures at once, or set black_level to "
                f"{before.black!r} and white_level to {before.white!r}, which clips the new ones."
            )
        context.note(
            f"Read the {kind} values, which run from {low:.7g} to {high:.7g}, with {span[0]:.7g} "
            f"as black and {span[1]:.7g} as white."
            + ("" if scale.given else " Set black_level and white_level for another scale.")
        )
        if scale.given:
            # What lay beyond was clipped, and may be NaN or infinite, which JSON cannot hold.
            low, high = span
        ranges[kind] = ValueRange(low=low, high=high, black=span[0], white=span[1])
    return ranges
