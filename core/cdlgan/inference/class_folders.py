"""Class names, which are any text, as folders that Linux, macOS and Windows all keep apart."""

import re
import unicodedata
from collections.abc import Sequence

from cdlgan.data.conventions.file_names import is_ignored
from cdlgan.formats.manifest import MANIFEST_FILE

_MOST_BYTES = 80
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.I)


def class_folders(classes: Sequence[str]) -> list[str]:
    """A name that is safe stays as it is, unless an earlier one differs only in case or form."""
    safe = list(map(_safe, classes))
    taken, folders = {_folded(MANIFEST_FILE)}, [""] * len(classes)
    for label in sorted(range(len(classes)), key=lambda label: safe[label] != classes[label]):
        folder = safe[label]
        while _folded(folder) in taken:
            folder += f"-{label}"
        taken.add(_folded(folder))
        folders[label] = folder
    return folders


def _safe(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    name = "".join(c if c.isprintable() and c not in '<>:"/\\|?*' else "_" for c in name)
    name = name.encode()[:_MOST_BYTES].decode(errors="ignore").strip(". ")
    return f"_{name}_" if not name or _DEVICE.fullmatch(name) or is_ignored(name) else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).upper().casefold())
