"""TIFF through tifffile: what Pillow does not read or would narrow, and the pages of a stack."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from cdlgan.data import limits
from cdlgan.data.images.levels import Observations, Scale, eight_bit
from cdlgan.data.limits import Unreadable

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MORE_PAGES = "hold several pages, and gave their first. Set pages to all for every page."
_MORE_CHANNELS = (
    "hold more channels than a picture has. The first, or red, green and blue, is kept."
)
_MODES = {
    "MINISWHITE": "L",
    "MINISBLACK": "L",
    "PALETTE": "L",
    "RGB": "RGB",
    "SEPARATED": "CMYK",
    "YCBCR": "YCbCr",
    "CIELAB": "LAB",
}
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_PREMULTIPLIED, _STRAIGHT = 1, 2
# GDAL's tag for the value that marks a pixel as not measured.
_NO_DATA = 42113


class Page(NamedTuple):
    path: str
    offset: int
    """Of its directory of tags."""
    frame: int
    """ImageJ writes a large stack as one page, with the other frames' pixels after its own."""


def suits_pillow(image: Any) -> bool:
    """Pillow narrows deep colour to its high bytes, and takes signed bytes for unsigned."""
    tags, names = image.tag_v2, ExifTags.Base
    bits = max(tags.get(names.BitsPerSample, (1,)))
    plain_grey = image.mode.startswith("I;16") and tags.get(names.PhotometricInterpretation) == 1
    unsigned = max(tags.get(names.SampleFormat, (1,))) == 1
    return bool(unsigned and (bits <= 8 or (bits == 16 and plain_grey and _NO_DATA not in tags)))


def pages_of(path: str) -> Iterator[tuple[Page, int]]:
    """With the bytes of each one's pixels. Thumbnails and transparency masks are no pages."""
    with _opened(path) as file:
        frames = (file.imagej_metadata or {}).get("images", 1)
        first = file.pages.first
        if frames > 1 and not file.pages.is_multipage and first.is_final:
            limits.check_file_count(frames)
            yield from ((Page(path, first.offset, frame), first.nbytes) for frame in range(frames))
            return
        limits.check_file_count(len(file.pages))
        for page in file.pages:
            if not page.is_reduced and not page.is_mask:
                yield Page(path, page.offset, 0), page.nbytes
        # tifffile takes a link to a page that is not there for the end of the stack.
        file.filehandle.seek(file.pages.next_page_offset)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise Unreadable("damaged: its later pages are missing")


def measure(source: BinaryIO | Page) -> tuple[int, int]:
    with _page(source) as page:
        return page.imagewidth, page.imagelength


def read(source: BinaryIO | Page, scale: Scale, seen: Observations) -> tuple[Image.Image, int]:
    """An 8-bit picture, and its orientation as EXIF numbers it."""
    with _page(source) as page:
        values = _values(page, source.frame if isinstance(source, Page) else 0)
        mode, alpha = _mode(page)
        kept = Image.getmodebands(mode) + bool(alpha)
        if page.photometric.name == "PALETTE":
            colours = page.colormap.T if page.colormap.max() < 256 else page.colormap.T >> 8
            indices, opacity = values[..., 0].astype(np.uint16), values[..., 1:kept]
            mode, pixels = "RGB", np.dstack([colours[indices], opacity]).astype(np.uint8)
        else:
            bits = page.bitspersample if isinstance(page.bitspersample, int) else None
            no_data = page.nodata if _NO_DATA in page.tags else None
            pixels = eight_bit(values[..., :kept], scale, seen, bool(alpha), bits, no_data)
        if page.photometric.name == "MINISWHITE":
            pixels[..., 0] = 255 - pixels[..., 0]
        size = page.imagewidth, page.imagelength
        suffix = {_PREMULTIPLIED: "a", _STRAIGHT: "A"}.get(alpha, "")
        image = Image.frombytes(mode + suffix, size, pixels.tobytes())
        if alpha == _PREMULTIPLIED:
            image = image.convert(f"{mode}A")
        image.info["icc_profile"] = page.iccprofile
        if values.shape[2] > kept:
            seen.remarks[_MORE_CHANNELS] += 1
        if not isinstance(source, Page) and page.parent.pages.is_multipage:
            seen.remarks[MORE_PAGES] += 1
        return image, page.tags.valueof("Orientation", 1)


def _mode(page: Any) -> tuple[str, int]:
    """Pillow's name for its colours, and the kind of alpha that follows them, or 0."""
    space = getattr(page.photometric, "name", page.photometric)
    mode = _MODES.get(space)
    if not mode or (mode == "LAB" and page.bitspersample != 8):
        raise Unreadable(f"a TIFF in the colour space {space}, which is not read; save it as RGB")
    extra = int(page.extrasamples[0]) if page.extrasamples else 0
    # JPEG's decoder gives RGB. GIS tools mark a colour picture as three grey bands.
    if (mode == "YCbCr" and page.compression in _JPEG_COMPRESSIONS) or (
        space == "MINISBLACK" and page.samplesperpixel == 3 and not extra
    ):
        mode = "RGB"
    return mode, extra if mode in ("L", "RGB") and extra in (_PREMULTIPLIED, _STRAIGHT) else 0


def _values(page: Any, frame: int) -> Any:
    """H × W × C."""
    import tifffile

    handle, shift = page.parent.filehandle, frame * page.nbytes
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) + shift > handle.size:
        raise Unreadable("damaged: it is cut short")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise Unreadable(f"a TIFF with the compression {name}, which is not read; save it with LZW")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise Unreadable("a TIFF whose values are not plain numbers; save it with 8 or 16 bits")
    if frame:
        handle.seek(page.dataoffsets[0] + shift)
        values = handle.read_array(page.parent.byteorder + page.dtype.char, page.size)
    else:
        values = page.asarray(squeeze=False, maxworkers=1)
    planes = values.reshape(page.shaped)[:, 0]
    return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


@contextmanager
def _page(source: BinaryIO | Page) -> Iterator[Any]:
    import tifffile

    with _opened(source.path if isinstance(source, Page) else source) as file:
        if isinstance(source, Page):
            # By its offset, since finding the nth page means walking through all before it.
            file.filehandle.seek(source.offset)
            page = tifffile.TiffPage(file, index=0)
        elif file.pages:
            page = file.pages.first
        else:
            raise Unreadable("damaged: its header is broken or cut short")
        limits.check_pixels(page.imagewidth, page.imagelength)
        if page.nbytes > limits.MAX_DECODED_BYTES:
            raise Unreadable(
                f"too large: past the limit of {limits.MAX_DECODED_BYTES // limits.GIB} GiB a page"
            )
        yield page


def _opened(source: BinaryIO | str) -> Any:
    # tifffile is slow to load, and most sources have no need of it.
    import tifffile

    # As plain pages: an OME header may name other files, and LSM and ScanImage pages share tags.
    return tifffile.TiffFile(source, is_ome=False, is_lsm=False, is_scanimage=False)
