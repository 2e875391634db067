"""The units of work that decoder processes are given, and what they give back."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cdlgan.data import limits
from cdlgan.data.archives.entries import THE_FILE, FileEntry, Reader, open_reader, row_name
from cdlgan.data.conventions import file_names
from cdlgan.data.images import decoding
from cdlgan.data.images.framing import Framing
from cdlgan.data.images.levels import Observations, ScaleUnknown, scaled
from cdlgan.data.images.tiffs import Page
from cdlgan.data.limits import Unreadable
from cdlgan.formats.digests import fewest_channels

PILES = 32
# What is decoded, copied or written at a time.
BLOCK_BYTES = 2**22
_SNIFF_ABOVE_BYTES = 2**24


@dataclass
class Decoded:
    """A grey image has one channel here, whatever its file had."""

    piles: dict[int, bytearray] = field(default_factory=dict)
    """Pixels, apart by the first bits of their digests."""
    digests: bytearray = field(default_factory=bytearray)
    channels: bytearray = field(default_factory=bytearray)
    places: list[tuple[str, ...]] = field(default_factory=list)
    blank: bytearray = field(default_factory=bytearray)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    postponed: list[tuple[FileEntry, tuple[str, ...]]] = field(default_factory=list)
    """Files that wait for the dataset's scale."""
    seen: Observations = field(default_factory=Observations)

    def add(self, pixels: Any, place: tuple[str, ...]) -> None:
        data, channels = fewest_channels(pixels)
        digest = hashlib.sha256(data).digest()
        self.piles.setdefault(digest[0] * PILES // 256, bytearray()).extend(data)
        self.digests += digest
        self.channels.append(channels)
        self.places.append(place)
        self.blank.append(data.startswith(memoryview(data)[channels:]))


@dataclass(frozen=True)
class FileBatch:
    entries: list[FileEntry]
    places: list[tuple[str, ...]]
    all_pictures: bool = False
    """Rows of a table, among which there are no notes to pass over."""

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    def singly(self) -> Iterator[tuple[str, "FileBatch"]]:
        for entry, place in zip(self.entries, self.places, strict=True):
            yield entry.name, replace(self, entries=[entry], places=[place])

    def sides(self, framing: Framing) -> Counter[int]:
        def side(data: decoding.Source, suffix: str) -> int:
            return framing.side(*decoding.measure(data, suffix))

        return Counter(found for found, _ in self._each(side, Decoded()))

    def decode(self, framing: Framing) -> Decoded:
        def pixels_of(data: decoding.Source, suffix: str) -> Any:
            return decoding.decode(data, suffix, framing, decoded.seen)

        decoded = Decoded()
        for pixels, place in self._each(pixels_of, decoded):
            decoded.add(pixels, place)
        return decoded

    def _each[T](
        self, use: Callable[[decoding.Source, str], T], decoded: Decoded
    ) -> Iterator[tuple[T, tuple[str, ...]]]:
        with open_reader() as reader, decoding.decoder_settings():
            for entry, place in zip(self.entries, self.places, strict=True):
                suffix, data = file_names.suffix_of(entry.name), b""
                try:
                    if entry.page:
                        yield use(Page(entry.path, *entry.page), suffix), place
                        continue
                    try:
                        data = _content(reader, entry, suffix)
                        yield use(data, suffix), place
                    except decoding.NotAPicture:
                        decoding.refuse_medical(entry.name, data or reader.head(entry))
                        raise
                except ScaleUnknown:
                    decoded.postponed.append((entry, place))
                except MemoryError:
                    decoded.skipped.append((entry.name, "too large for this machine's memory"))
                except Unreadable as error:
                    if self.all_pictures or _would_be_missed(entry, suffix, data, error):
                        decoded.skipped.append((entry.name, str(error)))


def _content(reader: Reader, entry: FileEntry, suffix: str) -> bytes:
    if suffix in file_names.CAMERA_RAW:
        # Pillow would take it for a TIFF, and give the thumbnail or the bare sensor values.
        raise Unreadable("a camera's raw file; export it as JPEG or TIFF")
    large = entry.size > _SNIFF_ABOVE_BYTES
    if large and suffix != "tga" and not decoding.starts_like_a_picture(reader.head(entry)):
        raise decoding.NotAPicture("not a picture in a format that is read")
    if entry.size > limits.MAX_PICTURE_BYTES:
        raise Unreadable(
            f"too large: past the limit of {limits.MAX_PICTURE_BYTES // limits.GIB} GiB a picture"
        )
    return reader.read(entry)


def _would_be_missed(entry: FileEntry, suffix: str, data: bytes, error: Unreadable) -> bool:
    """Captions and other files that never were pictures are passed over in silence."""
    if suffix in file_names.VISUAL or entry.name == THE_FILE or entry.page:
        return True
    if suffix in file_names.DOCUMENTS:
        return False
    is_text = data[:3].isascii() and b"\0" not in data[:512]
    if isinstance(error, decoding.NotAPicture):
        return not suffix and not is_text
    # A caption may start like a picture, as "BMW" does like a bitmap.
    return not (data and is_text)


@dataclass(frozen=True)
class StoredArray:
    """An array that lies plainly in a file."""

    name: str
    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False

    def open(self) -> Any:
        """Mapped anew for each use, so that its pages do not stay with the process."""
        order: Any = "F" if self.fortran else "C"
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order))


@dataclass(frozen=True)
class ArrayBatch:
    array: StoredArray
    shape: tuple[int, ...]
    """Four dimensions, in the array's own order."""
    axes: tuple[int, ...]
    """From that order to N × H × W × C."""
    start: int = 0
    places: list[tuple[str, ...]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def size(self) -> int:
        return len(self) * self.image_bytes

    @property
    def rows(self) -> int:
        """Of the whole array."""
        return self.shape[self.axes[0]]

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) // self.rows * self.array.dtype.itemsize

    @property
    def width_and_height(self) -> tuple[int, int]:
        return self.shape[self.axes[2]], self.shape[self.axes[1]]

    def singly(self) -> Iterator[tuple[str, "ArrayBatch"]]:
        for row, place in enumerate(self.places, self.start):
            yield row_name(self.array.name, row), replace(self, start=row, places=[place])

    def sides(self, framing: Framing) -> Counter[int]:
        try:
            return Counter({framing.side(*self.width_and_height): len(self)})
        except Unreadable:
            return Counter()

    def decode(self, framing: Framing) -> Decoded:
        # Only axes of length 1 are added, or one axis is parted, so this copies nothing.
        images = self.array.open().reshape(self.shape).transpose(self.axes)
        rows = images[self.start : self.start + len(self)]
        if rows.dtype != np.uint8:
            span = None if rows.dtype == bool else framing.scale.span(rows.dtype)
            rows = scaled(rows, *span or (0, 1))
        decoded = Decoded()
        try:
            with decoding.decoder_settings():
                for pixels, place in zip(rows, self.places, strict=True):
                    decoded.add(decoding.framed(pixels, framing, decoded.seen), place)
        except Unreadable as error:
            return Decoded(skipped=[(name, str(error)) for name, _ in self.singly()])
        return decoded


Batch = FileBatch | ArrayBatch
