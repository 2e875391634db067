"""Which picture a table's cell names, however the path was spelled."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from cdlgan.data.conventions.file_names import stem_of

# A spreadsheet drops a number's leading zeros, and pandas may add ".0".
_NUMBER = re.compile(r"0*([0-9]+)(?:\.0+)?")


class PictureIndex:
    def __init__(self, names: Iterable[str], split_of: Callable[[str], str | None]) -> None:
        """`split_of` is for a folder."""
        self._split_of = split_of
        self._by_path: dict[str, list[str]] = {}
        self._by_ending: dict[str, list[str]] = {}
        self._folders: set[str] = set()
        for name in names:
            parts = _parts(name)
            self._by_path.setdefault("/".join(parts), []).append(name)
            for start in range(len(parts)):
                self._by_ending.setdefault("/".join(parts[start:]), []).append(name)
            while (name := name.rpartition("/")[0]) and name not in self._folders:
                self._folders.add(name)

    def __contains__(self, path: str) -> bool:
        return "/".join(_parts(path)) in self._by_path

    def find(self, cell: str, folder: str, split: str | None) -> str | None:
        """For a cell of a table that lies in `folder`, and is for `split`."""
        found = self._candidates(_parts(cell), _parts(folder, is_file=False))
        if found and folder in self._folders:
            found = [name for name in found if name.startswith(f"{folder}/")] or (
                found if "/" in cell.replace("\\", "/") else []
            )
        if found and split:
            # Train and test pictures are often numbered alike.
            allowed = (None, "test") if split == "test" else (None, "train", "validation")
            found = [name for name in found if self._split(name) in allowed]
        base = cell.replace("\\", "/").rpartition("/")[2]
        preferences: list[Callable[[str], bool]] = [
            lambda name: self._split(name) == (split or "train"),
            lambda name: name.rpartition("/")[2] == base,
            lambda name: stem_of(name.rpartition("/")[2]) == stem_of(base),
        ]
        for prefers in preferences:
            if len(found) > 1:
                found = list(filter(prefers, found)) or found
        return found[0] if len(found) == 1 else None

    def _candidates(self, parts: list[str], beside: list[str]) -> list[str]:
        if found := self._by_path.get("/".join(beside + parts)):
            return found
        if found := self._by_ending.get("/".join(parts)):
            return found
        # The path may be from the machine that wrote the table.
        for start in range(1, len(parts)):
            for path in beside + parts[start:], parts[start:]:
                if found := self._by_path.get("/".join(path)):
                    return found
        return []

    def _split(self, name: str) -> str | None:
        return self._split_of(name.rpartition("/")[0])


def _parts(path: str, is_file: bool = True) -> list[str]:
    folded = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    parts = [part for part in folded.split("/") if part not in ("", ".", "..")]
    if is_file and parts:
        stem = stem_of(parts[-1])
        parts[-1] = number[1] if (number := _NUMBER.fullmatch(stem)) else stem
    return parts
