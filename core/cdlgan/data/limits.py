"""How much an import takes. docs/datasets.md states these limits."""

from cdlgan.errors import DatasetError

GIB = 2**30
MAX_FILES = 10_000_000
MAX_UNPACKED_BYTES = 1024 * GIB
# Pictures hardly compress, so an archive that grows this much holds something else.
MAX_GROWTH = 200
ALWAYS_UNPACKED_BYTES = GIB
MAX_ARCHIVE_DEPTH = 3
MAX_PICTURE_BYTES = GIB
MAX_DECODED_BYTES = 2 * GIB
MAX_LABEL_TABLE_BYTES = 2**28
MAX_PIXELS = 300_000_000
MAX_SIDE = 65_535
MAX_CLASSES = 100_000
MAX_SKIPPED_LISTED = 1000


class Unreadable(Exception):
    """One file cannot be used. The message is the reason, and holds no path."""


def check_file_count(count: int) -> None:
    if count > MAX_FILES:
        raise DatasetError(
            f"The source holds more than {MAX_FILES:,} files or images, which is the limit. "
            "Import a part of it."
        )


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise Unreadable(
            f"too large: {width:,} × {height:,} is past the limit of {MAX_PIXELS // 10**6} "
            f"million pixels, or {MAX_SIDE:,} a side"
        )


class UnpackBudget:
    """One allowance for the whole source, so that nesting archives does not multiply it."""

    def __init__(self) -> None:
        self._packed = self._unpacked = 0

    def earn(self, packed: int) -> None:
        self._packed += packed

    def spend(self, unpacked: int) -> None:
        self._unpacked += unpacked
        allowed = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_GROWTH * self._packed))
        if self._unpacked > allowed:
            raise DatasetError(
                f"The source unpacks to more than {allowed / GIB:,.1f} GiB, the limit for its size "
                f"({MAX_GROWTH} times as large, and {MAX_UNPACKED_BYTES // GIB:,} GiB at most). "
                "Remove what is not pictures, or pack it without compression."
            )
