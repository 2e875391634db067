"""AVIF's crop box (the clean aperture of ISO/IEC 14496-12), which Pillow does not pass on."""

import struct
from collections.abc import Iterator


def crop_box(data: bytes, size: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom, before any turn. A viewer passes over an invalid box."""
    try:
        aperture = _main_properties(data)[b"clap"]
        numbers = struct.unpack(">4IiIiI", aperture)
        width, height, right, down = (numbers[at] / numbers[at + 1] for at in range(0, 8, 2))
    except (LookupError, struct.error, ZeroDivisionError):
        return None
    left, top = int(right + (size[0] - width) / 2), int(down + (size[1] - height) / 2)
    box = left, top, left + round(width), top + round(height)
    return box if 0 <= left < box[2] <= size[0] and 0 <= top < box[3] <= size[1] else None


def _main_properties(data: bytes) -> dict[bytes, bytes]:
    """Those of the main picture, and not of a thumbnail."""
    meta = dict(_boxes(next((body for kind, body in _boxes(data) if kind == b"meta"), b"")[4:]))
    main, parts = int.from_bytes(meta[b"pitm"][4:]), dict(_boxes(meta[b"iprp"]))
    properties, links = [(b"", b""), *_boxes(parts[b"ipco"])], parts[b"ipma"]
    id_bytes, link_bytes = 4 if links[0] else 2, 2 if links[3] & 1 else 1
    at = 8
    while True:
        item, count = int.from_bytes(links[at : at + id_bytes]), links[at + id_bytes]
        start = at + id_bytes + 1
        at = start + count * link_bytes
        if item == main:
            found = (
                int.from_bytes(links[i : i + link_bytes]) for i in range(start, at, link_bytes)
            )
            # A link's top bit says whether the property is essential.
            return dict(properties[link % 2 ** (8 * link_bytes - 1)] for link in found)


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while (size := int.from_bytes(data[at : at + 4])) >= 8:
        yield data[at + 4 : at + 8], data[at + 8 : at + size]
        at += size
